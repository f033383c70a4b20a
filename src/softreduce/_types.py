"""What the public functions hand to the primitives."""

import sys
from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

if sys.version_info >= (3, 11):
    from typing import NamedTuple
else:
    from typing_extensions import NamedTuple  # That of Python 3.10 cannot be generic.


Fields = TypeVar("Fields", bound=tuple[Any, ...])


def replace(record: Fields, **changes: Any) -> Fields:
    """A named tuple's `_replace`, which `torch.compile` cannot trace in PyTorch 2.5."""
    kind: Any = type(record)
    return kind(*[changes.get(name, value) for name, value in zip(kind._fields, record, strict=True)])


class DType(Protocol):
    @property
    def itemsize(self) -> int: ...


class Array(Protocol):
    """What code that serves both libraries may ask of a NumPy array or a tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def T(self: "Data") -> "Data": ...

    # The libraries type the operands and results of these in ways that no one signature covers.
    def reshape(self, *lengths: Any, **_: Any) -> Any: ...
    def squeeze(self, *axis: Any, **_: Any) -> Any: ...
    def clip(self, *bounds: Any, **named: Any) -> Any: ...
    def sum(self, *axis: Any, **dtype: Any) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __add__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __xor__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __eq__(self, other: Any, /) -> Any: ...
    def __ne__(self, other: Any, /) -> Any: ...


Data = TypeVar("Data", bound=Array)  # Arrays, or else tensors, throughout one call.
ArrayLike: TypeAlias = Any  # Of a kind that is known only at run time: a tensor, or whatever `np.asarray` reads.

Reduction: TypeAlias = Literal[
    "sum", "mean", "prod", "min", "max", "argmin", "argmax", "var", "std", "logsumexp", "count", "median"
]
EdgeReduction: TypeAlias = Literal["sum", "mean", "min", "max", "softmax"]
Activation: TypeAlias = Literal["relu"]
LossReduction: TypeAlias = Literal["mean", "sum", "none"]


class _Formats(dict[Any, str]):
    def __missing__(self, dtype: Any) -> str:
        return self.setdefault(dtype, str(dtype).removeprefix("torch."))


FORMATS = _Formats()  # "float32" and the like, for a dtype of either library
FLOAT_FORMATS = ("float16", "bfloat16", "float32", "float64")


class Partition:
    """The assignment of `length` rows to `size` groups, as an index or as a pointer.

    Both are int32 or int64, of the data's kind and on its device. Their values are unchecked until an engine first
    uses them. It then keeps what it derived, such as a sort, in `plan`, so the values must not change afterwards.
    """

    def __init__(self, index: ArrayLike, ptr: ArrayLike, size: int, length: int, name: str = "groups") -> None:
        self.index = index
        self.ptr = ptr
        self.size = size
        self.length = length
        self.has_length = type(length) is not int or length >= 0  # -1 stands for a pointer's unread end.
        self.name = name  # The argument that errors blame.
        self.plan: Any = None
        self.unwrapped: Partition | None = None  # The same groups, without the wrappers of `torch.func`.
        self.device_plans: dict[Any, Any] = {}  # By stream.
        # In a compiled graph for a GPU: the checked index, the order of the rows, and the pointer into that order.
        self.sort: tuple[Any, ...] = ()
        self.keeps_sort = False  # It was made in that graph, whose tensors must not stay on anything older.


class Selection(NamedTuple, Generic[Data]):
    """Which elements a reduction takes, and how often. Both arrays have the shape of the data."""

    weight: Data | None
    where: Data | None
    skips_nan: bool


EVERY_ELEMENT: Selection[Any] = Selection(None, None, False)


class Window(NamedTuple):
    """The ranks of a group that must be put in order, for `n` numbers in it.

    They start at `floor(first * (n - 1))`, and end `span` after `floor(last * (n - 1))`.
    """

    first: float
    last: float
    span: int


class Ranking(NamedTuple, Generic[Data]):
    positions: (
        Data  # In the shape of the data: group by group, and by rank within each. Any outside the window is junk.
    )
    counts: Data  # For each group, how many elements are not left out,
    nans: Data  # and how many of those are NaN.


class LossOptions(NamedTuple):
    """The scalar options of a cross-entropy."""

    ignore_index: int = -100
    smoothing: float = 0.0
    scale: float = 1.0  # 1 / temperature
    softcap: float = 0.0  # 0 for none
    z_loss: float = 0.0
    focal_gamma: float = 0.0


class Shard(NamedTuple):
    """Where the logits at hand lie among all classes."""

    first: int
    classes: int


class Split(NamedTuple):
    """How the vocabulary is divided among ranks."""

    shard: Shard
    widest: int  # The most classes on any rank, so that all ranks cut the same chunks.
    exchange: Callable[[Any], Any]  # Stacks what all ranks pass to it.


class Linear(NamedTuple, Generic[Data]):
    """What gives the logits `hidden @ weight.T + bias`. `hidden` has at least one leading axis."""

    hidden: Data
    weight: Data
    bias: Data | None


class Head(NamedTuple, Generic[Data]):
    """The tensors of `linear_cross_entropy`. `hidden` has at least one leading axis."""

    hidden: Data
    weight: Data
    bias: Data | None
    target: Data
    class_weight: Data | None
    sample_weight: Data | None


class Messages(NamedTuple, Generic[Data]):
    """The tensors of `edge_aggregate`."""

    values: Data  # (sources, heads, channels)
    weights: Data | None  # (edges, heads)
    edge: Data | None  # (edges, heads, channels), or (edges, features) before a projection.
    projection: Data | None  # (heads * channels, features)
    scale: Data | None  # (heads, channels)


class BinaryOperands(NamedTuple, Generic[Data]):
    """The tensors of `binary_cross_entropy`, all of one shape with at least one axis."""

    logits: Data
    target: Data
    pos_weight: Data | None
    weight: Data | None
    sample_weight: Data | None  # Unlike `weight`, it also scales the mean's denominator.
