"""What the public functions can ask of a backend. The modules `arrays` and `torch` are the two implementations."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from .._types import (
    Array,
    ArrayLike,
    BinaryOperands,
    Data,
    DType,
    Head,
    Linear,
    LossOptions,
    Messages,
    Partition,
    Ranking,
    Selection,
    Window,
)

Type = TypeVar("Type", bound=DType)
Given = TypeVar("Given", contravariant=True)


class Conversions(Protocol[Data, Type]):
    """Reads arguments, and changes types and layouts."""

    @property
    def int64(self) -> Type: ...

    @property
    def uint64(self) -> Type: ...

    @property
    def float32(self) -> Type: ...

    @property
    def float64(self) -> Type: ...

    def as_data(self, x: ArrayLike, name: str, *, is_operand: bool = False) -> Data:
        """Returns the first argument of a function as dense, real numbers.

        With `is_operand`, the caller hands contiguous floats straight to an operation, which checks their memory.
        """

    def as_companion(self, value: ArrayLike, x: Data, name: str, *, is_operand: bool = False) -> Data:
        """Returns another argument in the kind of `x` and on its device."""

    def as_index(self, value: ArrayLike, x: Data, name: str) -> Data:
        """`as_companion`, for a caller that hands contiguous int32 or int64 straight to `partition` or a loss."""

    def as_ids(self, ids: Data, name: str) -> Data:
        """Returns integers as int32 or int64."""

    def as_float(self, x: Data) -> Data: ...

    def astype(self, x: Data, dtype: Type) -> Data: ...

    def kind(self, x: Data) -> str:
        """Returns "f", "i", "u" or "b", as NumPy names floats, signed and unsigned integers and booleans."""

    def default_float(self) -> Type: ...

    def float_type(self, dtype: object) -> Type:
        """Returns the argument `dtype` as one of the four float types."""

    def widest_float(self, x: Data) -> Type: ...

    def promote(self, a: Type, b: Type, /) -> Type: ...

    def near_one(self, weights: Data) -> Data:
        """Rescales weights that are so small or so large that their products would leave the range of float32."""

    def filled(self, like: Data, shape: tuple[int, ...], value: float) -> Data:
        """Returns floats beside `like`, in the dtype in which it is computed."""

    def copy(self, x: Data) -> Data: ...

    def where(self, condition: Data, x: Data, other: Any, /) -> Data: ...

    def take(self, x: Data, positions: Data, axis: int) -> Data:
        """`positions` has the shape of `x`, except along the axis."""

    def stack(self, parts: list[Data], /) -> Data: ...

    def arange(self, length: int, like: Data) -> Data: ...

    def random_seeds(self, shape: tuple[int, ...], like: Any, generator: Any) -> Data:
        """Returns int32 from a generator of this backend's library, or from its global one."""

    def moveaxis(self, x: Data, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> Data: ...

    def broadcast_to(self, x: Data, shape: tuple[int, ...], /) -> Data: ...

    def is_contiguous(self, x: Data) -> bool: ...

    def strides(self, x: Data) -> tuple[int, ...]: ...

    def device(self, x: Data) -> object:
        """Returns None for an array."""

    def unbox(self, x: Data) -> Array:
        """Turns a 0-D array into a scalar, as NumPy's reductions do."""

    def check_out(self, out: object, x: Data) -> None:
        """Raises unless `out` is of the kind of `x`, and may be written to."""

    def assign(self, out: Data, value: Data) -> None: ...


class Modes(Protocol[Given]):
    """What PyTorch is doing with a call. For arrays, the answers are constant."""

    def needs_grad(self, x: Given) -> bool: ...

    def records_grad(self) -> bool: ...

    def is_exported(self) -> bool:
        """Whether the call is recorded into a program that must run without softreduce."""

    def is_plain(self, x: Given) -> bool:
        """Whether `x` is ordinary memory that outlives the call."""

    def is_traced(self, x: Given) -> bool:
        """Whether reading the values of `x` is impossible, or would make the host wait for a device."""

    def is_traced_size(self, value: Given) -> bool:
        """Whether `value` stands for a size while `torch.jit.trace` records, and must stay a tensor."""

    def is_sharded(self, x: object) -> bool: ...


class Indices(Protocol[Data]):
    """Builds, checks and reads partitions."""

    def partition(self, index: Data, size: int | None, name: str, copies: bool = False) -> Partition:
        """By default, the size is the largest index plus one. With `copies`, later changes of `index` do no harm."""

    def check(self, groups: Partition) -> None:
        """Checks the values now where that is free of a wait; elsewhere the first use does."""

    def index_of(self, groups: Partition) -> Data: ...

    def counts_of(self, groups: Partition) -> Data: ...

    def ptr_of_sizes(self, sizes: Data) -> Data: ...

    def highest(self, ids: Data, lowest: int) -> Data:
        """Returns the maximum, and at least `lowest`."""

    def read_count(self, value: Data) -> int: ...

    def without_empty_groups(self, groups: Partition) -> Partition: ...

    def checked_ids(self, ids: Data, size: int, name: str, ignore: int) -> Data:
        """Returns class ids that lie in `[0, size)` or equal `ignore`."""

    def checked_counts(self, target: Data, is_one_hot: bool) -> Data:
        """Returns an integer target that is not negative, and with `is_one_hot`, not above 1."""


class Operations(Protocol[Data]):
    """Those of `_operations`, on the engine that fits the data, and differentiable for tensors.

    Without `groups`, the whole axis is one line. A mask has the shape of `x`, and `scale` multiplies `x`.
    """

    def softmax(
        self,
        x: Data,
        axis: int,
        *,
        mask: Data | None = None,
        groups: Partition | None = None,
        scale: float = 1.0,
        log: bool = False,
        format: str | None = None,
    ) -> Data:
        """`format` names the result's dtype, where that is not the one of `x`."""

    def softmax_into(self, out: Data, x: Data, axis: int, *, mask: Data | None, scale: float, log: bool) -> None: ...

    def logsumexp(self, x: Data, axis: int, *, mask: Data | None = None, groups: Partition | None = None) -> Data:
        """A whole axis stays, with length 1."""

    def weighted_logsumexp(
        self,
        x: Data,
        weight: Data,
        mask: Data | None,
        groups: Partition | None,
        axis: int,
        skips_nan: bool,
        is_signed: bool,
        /,
    ) -> tuple[Data, Data]:
        """Also returns the sign of the sum. Unless `is_signed`, a negative one gives NaN."""

    def divergence(self, x: Data, y: Data, mask: Data | None, axis: int, scale: float, share: float, /) -> Data:
        """`share` is that of `y` in the mixture of Jensen-Shannon, or 0 for KL. The axis stays, with length 1."""

    def entropy(self, x: Data, axis: int, *, mask: Data | None, groups: Partition | None = None, scale: float) -> Data:
        """A whole axis stays, with length 1."""

    def reduce(
        self,
        x: Data,
        groups: Partition,
        axis: int,
        how: str,
        *,
        fill: float = 0,
        ddof: float = 0.0,
        selection: Selection[Data] | None = None,
    ) -> Data:
        """With a selection, `how` may also be "count", "argmin" and "argmax", and an extreme of integers."""

    def draw(self, x: Data, mask: Data | None, seeds: Data, groups: Partition, axis: int, scale: float, /) -> Data: ...

    def rank(
        self, x: Data, mask: Data | None, groups: Partition, axis: int, descends: bool, window: Window, /
    ) -> Ranking[Data]:
        """Takes floats or int64. NaN comes after all numbers, and what the mask leaves out has no rank."""

    def extreme(self, x: Data, groups: Partition, axis: int, *, largest: bool, fill: float = 0) -> tuple[Data, Data]:
        """Returns each group's first maximum or minimum, and its position."""

    def gather(self, values: Data, groups: Partition, axis: int, /) -> Data: ...

    def aggregate(self, weights: Data, values: Data, source: Partition, groups: Partition, /) -> Data: ...

    def reduce_messages(
        self, messages: Messages[Data], source: Partition, groups: Partition, how: str, *, has_relu: bool
    ) -> Data: ...

    def dot_scores(self, query: Data, key: Data, source: Partition, groups: Partition, /) -> Data: ...

    def additive_scores(
        self,
        query: Data,
        key: Data,
        edge: Data | None,
        attention: Data,
        source: Partition,
        groups: Partition,
        slope: float,
        /,
    ) -> Data: ...

    def dropout(self, x: Data, probability: float) -> Data: ...

    def cross_entropy(
        self,
        logits: Data,
        target: Data,
        axis: int,
        *,
        weight: Data | None = None,
        sample_weight: Data | None,
        groups: Partition | None = None,
        reduction: str,
        options: LossOptions,
        return_grad: bool,
    ) -> tuple[Data, Data | None]:
        """Returns the loss, and with `return_grad`, the gradient of its sum in place of any autograd."""

    def binary_cross_entropy(
        self, operands: BinaryOperands[Data], reduction: str, options: LossOptions, *, return_grad: bool
    ) -> tuple[Data, Data | None]: ...

    def linear_statistics(self, linear: Linear[Data], target: Data, options: LossOptions) -> tuple[Data, Data]:
        """Returns each token's log-probability and entropy, stacked; and its best class."""

    def linear_divergence(
        self, first: Linear[Data], second: Linear[Data], sample_weight: Data | None, summed: bool, scale: float
    ) -> tuple[Data, Data]:
        """Returns the KL divergence, summed or of each row, and the mean's denominator."""

    def linear_loss(self, head: Head[Data], summed: bool, options: LossOptions) -> tuple[Data, Data]:
        """Returns the loss, summed or of each row, and the mean's denominator."""

    def linear_loss_with_grad(
        self, head: Head[Data], summed: bool, options: LossOptions
    ) -> tuple[Data, Data, list[Data | None]]:
        """Also returns the gradients of the summed loss for the hidden states, the weight and the bias."""


class BackendOf(Conversions[Data, Type], Modes[Data], Indices[Data], Operations[Data], Protocol[Data, Type]):
    """All of a backend. mypy checks each implementation against it, with its own types."""


Backend: TypeAlias = BackendOf[Data, Any]


class Matrices(Protocol[Data, Type]):
    """What `projection` needs beside an engine."""

    @property
    def int64(self) -> Type: ...

    @property
    def float32(self) -> Type: ...

    @property
    def float64(self) -> Type: ...

    def widest_float(self, x: Data) -> Type: ...

    def astype(self, x: Data, dtype: Type) -> Data: ...

    def checked_ids(self, ids: Data, size: int, name: str, ignore: int) -> Data: ...

    def is_on_cpu(self, x: Data) -> bool: ...

    def drops_rows(self, like: Data) -> bool:
        """Whether rows that do not count can be left out."""

    def coordinates(self, chosen: Data | None, shape: tuple[int, ...], like: Data) -> tuple[Data, ...]:
        """Returns the coordinates of the chosen entries, or of all for None."""

    def where(self, condition: Data, x: Data, other: int, /) -> Data: ...

    def empty(self, like: Data, shape: Sequence[int], dtype: Type) -> Data: ...

    def zeros(self, like: Data, shape: Sequence[int], dtype: Type) -> Data: ...

    def multiply(self, out: Data, a: Data, b: Data, accumulates: bool) -> None:
        """Sets `out` to `a @ b`, or adds that to it."""
