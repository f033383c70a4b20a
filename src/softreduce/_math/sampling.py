"""Draws one element of a line from its softmax: the one whose power, over an exponential variate, is the largest."""

from .._program import Broadcast, Elements, Line, PerLine, Symbol, program
from .softmax import masked

# The golden ratio's step, and the multipliers of the 32-bit mixer "lowbias32" by Chris Wellons, as signed integers.
_STEP, _FIRST, _SECOND = 0x9E3779B9 - 2**32, 0x7FEB352D, 0x846CA68B - 2**32


def _folded(bits: Symbol, shift: int) -> Symbol:
    return bits ^ ((bits >> shift) & (2 ** (32 - shift) - 1))


def _exponential_variates(line: Line, seeds: Symbol) -> Symbol:
    """Each depends only on its line's int32 seed and its own position, and so not on how the work is shared out."""
    bits = seeds + line.position.to(seeds.dtype) * _STEP
    bits = _folded(_folded(_folded(bits, 16) * _FIRST, 15) * _SECOND, 16)
    uniform = (line.single(bits & (2**31 - 1)) + 0.5) * ((1 - 2.0**-23) / 2**31)  # Rounding must not reach 1.
    return -line.log1p(-uniform)


@program
def draw(line: Line, x: Elements, where: Broadcast | None, seeds: PerLine, scale: float, length: int) -> PerLine:
    power = line.single(line.exponentials(masked(x, where), scale, for_log=True).power)
    keys = power / _exponential_variates(line, seeds)
    best, position = line.first_extreme(keys, largest=True, empty=0.0, nowhere=length)
    return position.where(best > 0, length)
