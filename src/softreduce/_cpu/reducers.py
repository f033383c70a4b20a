"""The grouped reductions, each as a start, a term for one element, a merge and a finish."""

from typing import Any, NamedTuple

from .compiler import jitted, setting
from .lines import Line, Strip, lane_is_inside, look_ahead, per_line, positions, put, read
from .operation import MERGE, START, TERM, Operation
from .pointers import Pointer, present
from .settings import ALONG, IS_DOUBLE, KEY, LONG, ROW, WIDE
from .vectors import State, Vector, cast, fold, maximum, reinterpret, select, sqrt

LARGEST = setting("LARGEST")
ON_INTEGERS = setting("ON_INTEGERS")
ROOT = setting("ROOT")

_NOWHERE = 2**63 - 1


class Reduction(NamedTuple):
    """The arguments of a reducer. All tables have one row per group."""

    result: Pointer
    fill: float = 0.0
    center: Pointer = None
    second: Pointer = None  # Another result.
    upstream: Pointer = None  # With it, `result` and `second` become the tables that the gradient needs.
    limit: float = 0.0  # ddof, or the length of the axis.


@jitted
def reduce_line(line: Line, x: Strip, _: Strip, __: Strip, extras: Any) -> State:
    center = per_line(WIDE, extras.center, line, 0)
    state = START()
    for step in range(line.steps):
        look_ahead(x, line, step)
        term = TERM(read(x, line, step, 0), center, positions(line, step), extras)
        if ALONG:
            term = select(lane_is_inside(line, step), term, START())
        state = MERGE(state, term, extras)
    if ALONG:
        return fold(MERGE, state, ROW, extras)
    return state


def reducer(state: tuple[str, ...], start: Any, term: Any, merge: Any, finish: Any, **settings: Any) -> Operation:
    return Operation(state, reduce_line, merge, None, finish, start, term, settings)


@jitted
def zero() -> State:
    return (cast(WIDE, 0),)


@jitted
def two_zeros() -> State:
    return cast(WIDE, 0), cast(WIDE, 0)


@jitted
def add(a: State, b: State, _: Any) -> State:
    return (a[0] + b[0],)


@jitted
def add_two(a: State, b: State, _: Any) -> State:
    return a[0] + b[0], a[1] + b[1]


@jitted
def _itself(x: Vector, _: Vector, __: Vector, ___: Reduction) -> State:
    return (cast(WIDE, x),)


@jitted
def keep(state: State, line: Line, extras: Reduction) -> None:
    put(extras.result, line, state[0])


SUM = reducer(("WIDE",), zero, _itself, add, keep)


@jitted
def _counted(x: Vector, _: Vector, __: Vector, ___: Reduction) -> State:
    return cast(WIDE, x), cast(WIDE, 1)


@jitted
def _divide(state: State, line: Line, extras: Reduction) -> None:
    total, count = state
    put(extras.result, line, select(count > 0, total / count, extras.fill))


MEAN = reducer(("WIDE", "WIDE"), two_zeros, _counted, add_two, _divide)


@jitted
def _one() -> State:
    return (cast(WIDE, 1),)


@jitted
def _multiply(a: State, b: State, _: Reduction) -> State:
    return (a[0] * b[0],)


PROD = reducer(("WIDE",), _one, _itself, _multiply, keep)


@jitted
def _no_moments() -> State:
    return cast(WIDE, 0), cast(WIDE, 0), cast(WIDE, 0)


@jitted
def _deviation(x: Vector, center: Vector, _: Vector, __: Reduction) -> State:
    deviation = cast(WIDE, x) - center
    return cast(WIDE, 1), deviation, deviation * deviation


@jitted
def _merge_moments(a: State, b: State, _: Reduction) -> State:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@jitted
def _finish_moments(state: State, line: Line, extras: Reduction) -> None:
    count, total, squares = state
    drift, freedom = total / count, count - extras.limit  # The drift is the rounding error of the center.
    result = maximum(0.0, squares - total * drift) / freedom
    if ROOT:
        result = sqrt(result)
    if present(extras.upstream):
        slope = 1.0 / (freedom * result) if ROOT else 2.0 / freedom
        flat = (freedom <= 0) | ((result == 0) & ROOT)
        put(extras.result, line, select(flat, 0.0, slope * per_line(WIDE, extras.upstream, line, 1)))
        put(extras.second, line, per_line(WIDE, extras.center, line, 0) + drift)
    else:
        put(extras.result, line, select(freedom > 0, result, extras.fill))


VAR, STD = (
    reducer(("WIDE",) * 3, _no_moments, _deviation, _merge_moments, _finish_moments, ROOT=root)
    for root in (False, True)
)


@jitted
def _highest_key() -> int:
    return 2**63 - 1 if IS_DOUBLE or ON_INTEGERS else 2**31 - 1


@jitted
def _key(x: Vector) -> Vector:
    """Returns integers that rise as `x` gets more extreme. NaN has the highest, and no float has the lowest."""
    if ON_INTEGERS:
        return x if LARGEST else ~x
    bits = reinterpret(x + 0.0 if LARGEST else 0.0 - x)  # Both turn -0 into 0.
    return select(x != x, _highest_key(), select(bits < 0, bits ^ _highest_key(), bits))


@jitted
def _value(key: Vector) -> Vector:
    if ON_INTEGERS:
        return key if LARGEST else ~key
    x = reinterpret(select(key < 0, key ^ _highest_key(), key))
    return x if LARGEST else 0.0 - x


@jitted
def _no_key() -> State:
    return (cast(KEY, ~_highest_key()),)


@jitted
def _keyed(x: Vector, _: Vector, __: Vector, ___: Reduction) -> State:
    return (_key(x),)


@jitted
def _higher(a: State, b: State, _: Reduction) -> State:
    return (maximum(a[0], b[0]),)


@jitted
def _finish_key(state: State, line: Line, extras: Reduction) -> None:
    put(extras.result, line, select(state[0] == ~_highest_key(), extras.fill, _value(state[0])))


MIN, MAX = (
    reducer(("KEY",), _no_key, _keyed, _higher, _finish_key, LARGEST=largest, ON_INTEGERS=False)
    for largest in (False, True)
)


@jitted
def _nowhere() -> State:
    return cast(KEY, ~_highest_key()), cast(LONG, _NOWHERE)


@jitted
def _located(x: Vector, _: Vector, position: Vector, __: Reduction) -> State:
    return _key(x), position


@jitted
def _first_highest(a: State, b: State, _: Reduction) -> State:
    return select((b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])), b, a)


@jitted
def _finish_located(state: State, line: Line, extras: Reduction) -> None:
    key, position = state
    put(extras.result, line, select(position == _NOWHERE, extras.fill, _value(key)))
    put(extras.second, line, select(position == _NOWHERE, extras.limit, position))


# By whether the largest is wanted, and whether the data is integers.
EXTREME = {
    (largest, integers): reducer(
        ("KEY", "LONG"), _nowhere, _located, _first_highest, _finish_located, LARGEST=largest, ON_INTEGERS=integers
    )
    for largest in (False, True)
    for integers in (False, True)
}
