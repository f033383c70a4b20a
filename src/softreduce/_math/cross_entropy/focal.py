"""The focal loss `-sum(q * (1 - p)**gamma * log(p))`. Its gradient is the plain one for a target of `q * steepness`."""

from typing import NamedTuple

from ..._program import Line, Symbol


class Focus(NamedTuple):
    damping: Symbol  # (1 - p)**gamma
    steepness: Symbol  # damping * (1 - gamma * p * log(p) / (1 - p))


def least_normal(line: Line, like: Symbol) -> float:
    return 1e-307 if line.is_double(like) else 1e-37


def focus_of(line: Line, power: Symbol, rest: Symbol, surprisal: Symbol, gamma: float) -> Focus:
    """Takes a class's power and `-log(p)`. At the peak, `1 - p` comes from the rest alone, and does not cancel."""
    others = rest + (1 - power)
    is_certain, is_absent = others < least_normal(line, rest), power == 0
    others = others.masked_fill(is_certain, 1)  # With a gamma below 1, the damping's own slope is infinite there.
    damping = line.exp(line.log(others * (1 / (rest + 1))), gamma).masked_fill(is_certain, 0).masked_fill(is_absent, 1)
    return Focus(damping, damping * (1 + power * surprisal.masked_fill(is_absent, 0) / others * gamma))
