"""Reductions of groups, and gather. Floats are accumulated in the wide type.

An element is *left out* where the mask is false, and with `skips_nan` where it or its weight is NaN. It may hold
anything. A weight says how many times its element counts.
"""

from typing import NamedTuple, TypeAlias

from .._program import Broadcast, Elements, Line, PerLine, PerPosition, Symbol, program

Gradients: TypeAlias = tuple[Elements | None, Elements | None]  # Of the elements, and of their weights.


class Wanted(NamedTuple):
    x: bool
    weight: bool


def kept(x: Symbol, weight: Symbol | None, where: Symbol | None, skips_nan: bool) -> Symbol | None:
    """Returns None if all are."""
    if not skips_nan:
        return where
    is_number = x == x if weight is None else (x == x) & (weight == weight)
    return is_number if where is None else is_number & where


def _or_else(x: Symbol, is_kept: Symbol | None, other: int = 0) -> Symbol:
    return x if is_kept is None else x.where(is_kept, other)


class _Sample:
    """A line's elements and weights in the wide type, both 0 where they are left out."""

    def __init__(self, line: Line, x: Symbol, weight: Symbol | None, where: Symbol | None, skips_nan: bool) -> None:
        self._line, self.is_kept = line, kept(x, weight, where, skips_nan)
        self.x = line.wide(_or_else(x, self.is_kept))
        self.weight = None if weight is None else line.wide(_or_else(weight, self.is_kept))
        shares = self.weight if self.weight is not None or self.is_kept is None else line.wide(self.is_kept)
        self.count = line.count() if shares is None else line.sum(shares)
        self.divisor = self.count.masked_fill(self.count == 0, 1)

    def weighted(self, x: Symbol) -> Symbol:
        return x if self.weight is None else x * self.weight

    def mean(self) -> Symbol:
        return self._line.sum(self.weighted(self.x)) / self.divisor

    def moments(self) -> tuple[Symbol, Symbol]:
        """Returns each element's deviation from the mean, and the sum of their squares."""
        deviation = _or_else(self.x - self.mean().detach(), self.is_kept)
        # The drift is the rounding error of the mean. With it, a constant group has a variance of exactly 0.
        total = self._line.sum(self.weighted(deviation))
        drift = total / self.divisor
        return deviation - drift, (self._line.sum(self.weighted(deviation) * deviation) - total * drift).clamp_min(0)

    def gradients(self, of_x: Symbol | None, of_weight: Symbol | None, is_flat: Symbol) -> Gradients:
        """Takes the slopes of an element of weight 1, and whether the result does not depend on the line."""
        is_used = is_flat.logical_not() if self.is_kept is None else self.is_kept & is_flat.logical_not()
        return (
            None if of_x is None else self.weighted(of_x).where(is_used, 0),
            None if of_weight is None else of_weight.where(is_used, 0),
        )


@program
def total(
    line: Line, x: Elements, weight: Broadcast | None, where: Broadcast | None, skips_nan: bool, is_float: bool
) -> PerLine:
    is_kept = kept(x, weight, where, skips_nan)
    terms = _or_else(x, is_kept) if weight is None else _or_else(x, is_kept) * _or_else(weight, is_kept)
    return line.sum(line.wide(terms) if is_float else terms)


@program(copies_bits=True)
def gather(line: Line, values: PerLine) -> Elements:
    """The gradient of a plain `total`, whose own gradient `total` is."""
    return values


@program
def total_gradients(
    line: Line,
    x: Elements,
    weight: Broadcast | None,
    where: Broadcast | None,
    grad: PerLine,
    skips_nan: bool,
    wanted: Wanted,
) -> Gradients:
    is_kept = kept(x, weight, where, skips_nan)
    of_x = _or_else(grad if weight is None else grad * _or_else(weight, is_kept), is_kept)
    return of_x if wanted.x else None, _or_else(grad * _or_else(x, is_kept), is_kept) if wanted.weight else None


@program
def count(line: Line, x: Elements, where: Broadcast | None, skips_nan: bool) -> PerLine:
    return _Sample(line, x, None, where, skips_nan).count.to(line.position.dtype)


@program
def mean(
    line: Line, x: Elements, weight: Broadcast | None, where: Broadcast | None, skips_nan: bool, fill: float
) -> PerLine:
    sample = _Sample(line, x, weight, where, skips_nan)
    return sample.mean().masked_fill(sample.count == 0, fill)


@program
def mean_gradient(line: Line, grad: Elements, counts: PerPosition) -> Elements:
    """For a plain mean. It runs along the table of groups, and gives what `gather` then hands to their rows."""
    return grad / counts.to(grad.dtype).clamp_min(1)


@program
def mean_gradients(
    line: Line,
    x: Elements,
    weight: Broadcast | None,
    where: Broadcast | None,
    grad: PerLine,
    skips_nan: bool,
    wanted: Wanted,
) -> Gradients:
    sample = _Sample(line, x, weight, where, skips_nan)
    share = grad / sample.divisor
    of_weight = share * (sample.x - sample.mean()) if wanted.weight else None
    return sample.gradients(share if wanted.x else None, of_weight, is_flat=sample.count == 0)


@program
def product(line: Line, x: Elements, where: Broadcast | None, skips_nan: bool, is_float: bool) -> PerLine:
    x = _or_else(x, kept(x, None, where, skips_nan), 1)
    return line.product(line.wide(x) if is_float else x)


@program
def product_gradient(line: Line, x: Elements, where: Broadcast | None, grad: PerLine, skips_nan: bool) -> Elements:
    is_kept = kept(x, None, where, skips_nan)
    return _or_else(line.product_of_others(line.wide(_or_else(x, is_kept, 1))) * grad, is_kept)


@program
def extreme(line: Line, x: Elements, where: Broadcast | None, skips_nan: bool, fill: float, largest: bool) -> PerLine:
    return line.extreme(x, largest=largest, empty=fill, only=kept(x, None, where, skips_nan))


@program
def first_extreme(
    line: Line, x: Elements, where: Broadcast | None, skips_nan: bool, fill: float, length: int, largest: bool
) -> tuple[PerLine, PerLine]:
    return line.first_extreme(x, largest=largest, empty=fill, nowhere=length, only=kept(x, None, where, skips_nan))


@program(copies_bits=True)
def extreme_gradient(line: Line, grad: PerLine, positions: PerLine) -> Elements:
    return line.place(grad, positions)


def _root(variance: Symbol) -> Symbol:
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)  # Its slope at 0 is then 0.


@program
def variance(
    line: Line,
    x: Elements,
    weight: Broadcast | None,
    where: Broadcast | None,
    skips_nan: bool,
    fill: float,
    ddof: float,
    root: bool,
) -> PerLine:
    sample = _Sample(line, x, weight, where, skips_nan)
    freedom = sample.count - ddof
    result = sample.moments()[1] / freedom.masked_fill(freedom <= 0, 1)
    return (_root(result) if root else result).masked_fill(freedom <= 0, fill)


@program
def variance_gradients(
    line: Line,
    x: Elements,
    weight: Broadcast | None,
    where: Broadcast | None,
    grad: PerLine,
    skips_nan: bool,
    wanted: Wanted,
    ddof: float,
    root: bool,
) -> Gradients:
    sample = _Sample(line, x, weight, where, skips_nan)
    (deviation, squares), freedom = sample.moments(), sample.count - ddof
    is_flat, freedom = (freedom <= 0) | (squares == 0) if root else freedom <= 0, freedom.masked_fill(freedom <= 0, 1)
    slope = grad / (freedom * (squares / freedom).masked_fill(is_flat, 1).sqrt()) if root else 2 * grad / freedom
    of_weight = (deviation * deviation - squares / freedom) * (slope / 2) if wanted.weight else None
    is_flat = is_flat if line.is_differentiated else is_flat | (slope == 0)  # Even if the line holds NaN.
    return sample.gradients(deviation * slope if wanted.x else None, of_weight, is_flat)
