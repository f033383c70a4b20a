"""Checks of the arguments that several public functions share."""

import math
import operator
import sys
from typing import Any

import numpy as np

from . import _numpy
from ._types import Array, Backend

UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<unset>"})()


def backend_of(x: Any) -> Backend:
    torch = sys.modules.get("torch")
    if torch is None or type(x) is np.ndarray or not isinstance(x, torch.Tensor):
        return _numpy
    import softreduce._torch as backend

    return backend


def axis_or_dim(axis: Any, dim: Any, default: Any) -> Any:
    if dim is UNSET:
        return axis
    if axis is not default and axis != dim:
        raise TypeError(f"axis={axis} and dim={dim} name the same thing. Pass only one of them.")
    return dim


def one_axis(axis: Any, ndim: int) -> int:
    """Returns `axis` counted from the front."""
    if type(axis) is not int:
        if isinstance(axis, list) or getattr(axis, "ndim", 0) > 0 or hasattr(axis, "from_keys"):
            raise TypeError(
                f"axis must be an integer, not a {type(axis).__name__}. To work within groups given by an index, "
                "use group_softmax(x, index) or another group_ function; pass several axes as a tuple."
            )
        axis = integer(axis, "axis")
    if not -ndim <= axis < ndim:
        raise IndexError(f"axis is {axis}, but the data has {ndim} axes. Use one from {-ndim} to {ndim - 1}.")
    return axis % ndim


def integer(value: Any, name: str) -> int:
    """Returns an integer argument, and leaves it symbolic while PyTorch traces it."""
    if type(value) is int or type(value).__name__ == "SymInt":
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    return operator.index(value)


def count(value: Any, name: str) -> int:
    value = integer(value, name)
    if value < 0:
        raise ValueError(f"{name} is {value}, but it must be 0 or more.")
    return value


def number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{name} must be a plain number, and gets no gradient. To learn it, apply it to the input.")
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a single number, not {value!r}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    value = number(value, name)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} is {value}, but it must be positive and finite.")
    return value


def fraction(value: Any, name: str) -> float:
    value = number(value, name)
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is {value}, but it must lie between 0 and 1.")
    return value


def choice(value: Any, options: tuple[str, ...], name: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, options))}.")
    return value


def as_ids(backend: Backend, ids: Array, name: str, kinds: str = "iu") -> Array:
    """Returns an index or class ids as int32 or int64."""
    # An empty list has no integers to tell NumPy its dtype.
    if backend.kind(ids) not in kinds and 0 not in ids.shape:
        raise TypeError(
            f"{name} has dtype {ids.dtype}, but it must hold integers. Cast it, "
            "or use Groups.from_keys to number arbitrary keys."
        )
    return backend.as_ids(ids, name)


def as_vector(backend: Backend, ids: Array, name: str) -> Array:
    if ids.ndim != 1:
        raise ValueError(f"{name} has shape {tuple(ids.shape)}, but it must be 1-D, with one entry per row.")
    return as_ids(backend, ids, name)


def memory_position(backend: Backend, x: Array, axis: int) -> int:
    """Returns where `axis` lies in memory among the others; moved there, transposed data needs no copy."""
    if backend.is_contiguous(x) or x.shape[axis] == 1:
        return axis
    strides = backend.strides(x)
    position = 0
    for other in range(x.ndim):
        if other != axis and x.shape[other] != 1 and (strides[other] == 0 or abs(strides[other]) > abs(strides[axis])):
            position = other + 1 if other < axis else other
    return position
