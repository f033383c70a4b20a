"""Reductions of groups, and gather. Floats are accumulated in the wide type."""

from .._program import Elements, Line, PerLine, PerPosition, Symbol, program


@program
def total(line: Line, x: Elements, *, is_float: bool) -> PerLine:
    return line.sum(line.wide(x) if is_float else x)


@program(copies_bits=True)
def gather(line: Line, values: PerLine) -> Elements:
    """The gradient of `total`, whose own gradient `total` is."""
    return values


@program
def mean(line: Line, x: Elements, fill: float) -> PerLine:
    count = line.count()
    return (line.sum(line.wide(x)) / count.clamp_min(1)).masked_fill(count == 0, fill)


@program
def mean_gradient(line: Line, grad: Elements, counts: PerPosition) -> Elements:
    """Runs along the table of groups, and gives what `gather` then hands to their rows."""
    return grad / counts.to(grad.dtype).clamp_min(1)


@program
def product(line: Line, x: Elements, *, is_float: bool) -> PerLine:
    return line.product(line.wide(x) if is_float else x)


@program
def product_gradient(line: Line, x: Elements, grad: PerLine) -> Elements:
    return line.product_of_others(line.wide(x)) * grad


@program
def extreme(line: Line, x: Elements, fill: float, *, largest: bool) -> PerLine:
    return line.extreme(x, largest=largest, empty=fill)


@program
def first_extreme(line: Line, x: Elements, fill: float, length: int, *, largest: bool) -> tuple[PerLine, PerLine]:
    return line.first_extreme(x, largest=largest, empty=fill, nowhere=length)


@program(copies_bits=True)
def extreme_gradient(line: Line, grad: PerLine, positions: PerLine) -> Elements:
    return line.place(grad, positions)


def _moments(line: Line, x: Symbol) -> tuple[Symbol, Symbol]:
    """Returns each element's deviation from the mean, and the sum of their squares."""
    x, count = line.wide(x), line.count().clamp_min(1)
    deviation = x - (line.sum(x) / count).detach()
    # The drift is the rounding error of the mean. With it, a constant group has a variance of exactly 0.
    total = line.sum(deviation)
    drift = total / count
    return deviation - drift, (line.sum(deviation * deviation) - total * drift).clamp_min(0)


def _root(variance: Symbol) -> Symbol:
    return variance.masked_fill(variance == 0, 1).sqrt().masked_fill(variance == 0, 0)  # Its slope at 0 is then 0.


@program
def variance(line: Line, x: Elements, fill: float, ddof: float, *, root: bool) -> PerLine:
    freedom = line.count() - ddof
    result = _moments(line, x)[1] / freedom.where(freedom > 0, 1)
    return (_root(result) if root else result).where(freedom > 0, fill)


@program
def variance_gradient(line: Line, x: Elements, grad: PerLine, ddof: float, *, root: bool) -> Elements:
    (deviation, squares), freedom = _moments(line, x), line.count() - ddof
    slope = (grad / (freedom * _root(squares / freedom))).where(squares != 0, 0) if root else 2 * grad / freedom
    slope = slope.where(freedom > 0, 0)
    return (deviation * slope).masked_fill(slope == 0, 0)
