"""What the public functions hand to the primitives."""

from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any  # A NumPy array or a tensor; naming the union would import PyTorch.
Backend: TypeAlias = Any  # The module `_numpy` or `_torch`.


class _Formats(dict[Any, str]):
    def __missing__(self, dtype: Any) -> str:
        return self.setdefault(dtype, str(dtype).removeprefix("torch."))


FORMATS = _Formats()  # "float32" and the like, for a dtype of either library


class Partition:
    """The assignment of `length` rows to `size` groups, as an index or as a pointer.

    Both are int32 or int64, of the data's kind and on its device. Their values are unchecked until an engine first
    uses them. It then keeps what it derived, such as a sort, in `plan`, so the values must not change afterwards.
    """

    def __init__(self, index: Array, ptr: Array, size: int, length: int, name: str = "groups") -> None:
        self.index = index
        self.ptr = ptr
        self.size = size
        self.length = length
        self.has_length = type(length) is not int or length >= 0  # -1 stands for a pointer's unread end.
        self.name = name  # The argument that errors blame.
        self.plan: Any = None
        self.device_plans: dict[Any, Any] = {}  # By stream.


class LossOptions(NamedTuple):
    """The scalar options of a cross-entropy."""

    ignore_index: int = -100
    smoothing: float = 0.0
    scale: float = 1.0  # 1 / temperature
    softcap: float = 0.0  # 0 for none
    z_loss: float = 0.0


class Shard(NamedTuple):
    """Where the logits at hand lie among all classes."""

    first: int
    classes: int
