"""What a program can ask of its line. `tracing` answers with symbols, and the PyTorch backend with tensors."""

from typing import Protocol

from .symbol import Symbol, Value


class Exponentials(Protocol):
    """The exponentials of a line, relative to its maximum so that none overflows.

    The sums here can be merged across the pieces of a long line, which is then read only once.
    """

    @property
    def peak(self) -> Symbol:
        """The maximum, which is -inf if there is nothing else."""

    @property
    def gap(self) -> Symbol:
        """`(x - peak) * scale`, and -inf where `x` is."""

    @property
    def power(self) -> Symbol:
        """`exp(gap)`."""

    def mass(self, only: Symbol | None = None) -> Symbol:
        """Returns the sum of the powers, or of those for which `only` holds."""

    def rest(self) -> Symbol:
        """Returns the mass without the peak's own term, which is exactly 1 and would drown the others' digits."""

    def weighted_masses(self, weight: Symbol) -> tuple[Symbol, Symbol]:
        """Returns `sum(weight * power)` in two parts: over the elements that equal the peak, and over the others."""

    def sum_of_gaps(self, weight: Symbol) -> Symbol:
        """Returns `sum(weight * gap)`, in which a weight of 0 adds 0. The weight may be boolean."""

    def sum_of_power_gaps(self) -> Symbol:
        """Returns `sum(power * gap)`, in which a power of 0 adds 0."""


class Line(Protocol):
    """A whole axis, a group or a node's edges."""

    # Whether autograd will differentiate this very program. A branch that `where` discards must then stay finite.
    is_differentiated: bool

    @property
    def position(self) -> Symbol:
        """Where each element lies along the axis."""

    def as_position(self, ids: Symbol) -> Symbol:
        """Returns integers in the type of `position`, where those that it cannot hold become -1."""

    def count(self) -> Symbol:
        """Returns the number of elements, as a wide float."""

    def sum(self, x: Symbol) -> Symbol: ...

    def total(self, x: Symbol) -> Symbol:
        """Returns the sum of a value for each line over all lines, as a wide float."""

    def product(self, x: Symbol) -> Symbol:
        """No partial result of wide floats overflows or underflows."""

    def product_of_others(self, x: Symbol) -> Symbol:
        """Returns, for each element, the product of all the other wide floats."""

    def extreme(self, x: Symbol, *, largest: bool, empty: Value, only: Symbol | None = None) -> Symbol:
        """Returns the maximum or minimum of the floats for which `only` holds: NaN if there is one, `empty` if none."""

    def first_extreme(
        self, x: Symbol, *, largest: bool, empty: Value, nowhere: Value, only: Symbol | None = None
    ) -> tuple[Symbol, Symbol]:
        """Returns `extreme`, for integers too, and its first position, which is `nowhere` if there is nothing."""

    def exponentials(self, x: Symbol, scale: Value, *, for_log: bool) -> Exponentials:
        """Without `for_log`, only ratios of powers and masses may be used, which some engines find faster."""

    def channel_sum(self, x: Symbol) -> Symbol:
        """Sums over each head's channels, for each edge."""

    def place(self, value: Symbol, at: Symbol) -> Symbol:
        """Returns the line's `value` at the position `at`, and 0 elsewhere."""

    def lookup(self, table: Symbol, ids: Symbol) -> Symbol:
        """Returns the entries of a `Lookup` operand at ids that are in range."""

    def wide(self, x: Value) -> Symbol:
        """Returns `x` in the widest float type that the device has."""

    def single(self, x: Symbol) -> Symbol:
        """Returns `x` as float32."""

    def is_double(self, x: Symbol) -> bool:
        """Whether `x` is float64, for a program whose constants depend on the precision."""

    def exp(self, x: Symbol, scale: Value = 1.0) -> Symbol:
        """Returns `exp(x * scale)`, which must not overflow."""

    def expm1(self, x: Symbol) -> Symbol:
        """Returns `exp(x) - 1`, which must not overflow."""

    def log(self, x: Symbol) -> Symbol:
        """Returns the logarithm of a positive, normal number below half of the largest."""

    def log1p(self, x: Symbol) -> Symbol:
        """Returns `log(1 + x)` for finite `x > -1`."""

    def tanh(self, x: Symbol, scale: Value = 1.0) -> Symbol: ...

    def needed_only_if(self, condition: Symbol) -> None:
        """Lets engines skip the other lines, whose elements' results must be 0 and whose folds must not matter."""

    def refuse(self, condition: Symbol) -> None:
        """Reports bad input. The CPU raises and the GPU asserts. The formulas' caller must check first."""
