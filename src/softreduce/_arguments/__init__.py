"""Checks of the arguments that several public functions share."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from .._backends import Backend, arrays
from .._backends.loading import load_tensor_backend
from .._backends.protocol import Matrices
from .._errors import SymbolicArgumentError
from .._types import Array, ArrayLike, Data, DType

# mypy compares the module with its protocols here.
_ARRAYS: Backend[np.ndarray] = arrays
_MATRICES: Matrices[np.ndarray, np.dtype] = arrays
_FOR_ARRAYS: Backend[Any] = _ARRAYS

Option = TypeVar("Option", bound=str)
Function = TypeVar("Function", bound=Callable[..., Any])


class Default:
    """The default of an argument, told apart from the same value passed on purpose."""

    def __init__(self, value: int | None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<unset>"})()
FIRST_AXIS: Any = Default(0)
LAST_AXIS: Any = Default(-1)
CLASS_AXIS: Any = Default(None)

# Options beyond these, or beyond their inverses, would overflow or lose their digits in the type of the computation.
_LARGEST_OPTION = {False: 1e30, True: 1e290}


def fx_leaf(function: Function) -> Function:
    """Makes `torch.fx.symbolic_trace` record a call of the function as one node, as it does for torch's own."""

    @functools.wraps(function)
    def leaf(*arguments: Any, **named: Any) -> Any:
        try:
            return function(*arguments, **named)
        except SymbolicArgumentError as error:
            return error.proxy.tracer.create_proxy("call_function", leaf, arguments, named)

    return cast(Function, leaf)


def backend_of(x: ArrayLike) -> Backend[Array]:
    """Its caller may then use only what arrays and tensors have in common."""
    if type(x) is np.ndarray:
        return _FOR_ARRAYS
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor):
        return _FOR_ARRAYS
    backend: Backend[Any]
    if not torch.compiler.is_dynamo_compiling():
        backend = load_tensor_backend()
    else:
        import softreduce._backends.torch as backend  # Dynamo cannot follow the loader into its thread.
    return backend


def axis_or_dim(axis: Any, dim: Any) -> Any:
    if dim is UNSET:
        return axis.value if isinstance(axis, Default) else axis
    if not isinstance(axis, Default) and axis != dim:
        raise TypeError(f"axis={axis} and dim={dim} name the same thing. Pass only one of them.")
    return dim


def softmax_axes(axis: Any, dim: Any) -> Any:
    if dim is None:
        raise TypeError("dim=None lets PyTorch guess one axis. Name that axis, or pass axis=None for all axes at once.")
    return axis_or_dim(axis, dim)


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
    if backend_of(value).is_traced_size(value):
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    return operator.index(value)


def count(value: object, name: str) -> int:
    amount = integer(value, name)
    if type(amount) is int and amount < 0:
        raise ValueError(f"{name} is {amount}, but it must be 0 or more.")
    return amount


def number(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{name} must be a plain number, and gets no gradient. To learn it, apply it to the input.")
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a single number, not {value!r}.")
    return float(value)


def positive(value: float, name: str) -> float:
    value = number(value, name)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} is {value}, but it must be positive and finite.")
    return value


def check_magnitude(value: float, name: str, dtype: DType) -> None:
    """Refuses a positive option that data of `dtype` cannot be computed with."""
    is_double = dtype.itemsize == 8
    largest = _LARGEST_OPTION[is_double]
    if not 1 / largest <= value <= largest:
        remedy = "" if is_double else " Cast the data to float64 for a wider range."
        raise ValueError(f"{name} is {value:g}, but {dtype} data needs it from {1 / largest:g} to {largest:g}.{remedy}")


def inverse_temperature(temperature: float, dtype: DType) -> float:
    if type(temperature) is float and temperature == 1:
        return 1.0
    temperature = positive(temperature, "temperature")
    check_magnitude(temperature, "temperature", dtype)
    return 1 / temperature


def fraction(value: float, name: str) -> float:
    value = number(value, name)
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is {value}, but it must lie between 0 and 1.")
    return value


def choice(value: Option, options: tuple[str, ...], name: str) -> Option:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} is {value!r}, but it must be one of {', '.join(map(repr, options))}.")
    return value


def as_ids(backend: Backend[Data], ids: Data, name: str, kinds: str = "iu") -> Data:
    """Returns an index or class ids as int32 or int64."""
    # An empty list has no integers to tell NumPy its dtype.
    if backend.kind(ids) not in kinds and 0 not in ids.shape:
        raise TypeError(
            f"{name} has dtype {ids.dtype}, but it must hold integers. Cast it, "
            "or use Groups.from_keys to number arbitrary keys."
        )
    return backend.as_ids(ids, name)


def as_vector(backend: Backend[Data], ids: Data, name: str) -> Data:
    if ids.ndim != 1:
        raise ValueError(f"{name} has shape {tuple(ids.shape)}, but it must be 1-D, with one entry per row.")
    return as_ids(backend, ids, name)


def memory_position(backend: Backend[Data], x: Data, axis: int) -> int:
    """Returns where `axis` lies in memory among the others; moved there, transposed data needs no copy."""
    if backend.is_contiguous(x) or x.shape[axis] == 1:
        return axis
    strides = backend.strides(x)
    position = 0
    for other in range(x.ndim):
        if other != axis and x.shape[other] != 1 and (strides[other] == 0 or abs(strides[other]) > abs(strides[axis])):
            position = other + 1 if other < axis else other
    return position


def same_floats(backend: Backend[Array], **named: ArrayLike | None) -> list[ArrayLike]:
    """Returns the arguments in the kind of the first and in one float type. A list takes the type of the others."""
    name, first = next(iter(named.items()))
    first = backend.as_data(first, name, is_operand=True)
    given = [each for each in named.values() if each is not None]
    if backend.kind(first) == "f" and all(type(each) is type(first) and each.dtype == first.dtype for each in given):
        return [x if x is None else backend.as_companion(x, first, name, is_operand=True) for name, x in named.items()]
    read: dict[str, ArrayLike] = {
        name: each if each is None else backend.as_companion(each, first, name) for name, each in named.items()
    }
    typed = [read[name] for name, each in named.items() if hasattr(each, "dtype") and backend.kind(read[name]) == "f"]
    dtype = functools.reduce(backend.promote, [each.dtype for each in typed] or [backend.default_float()])
    return [each if each is None else backend.astype(each, dtype) for each in read.values()]


def as_factors(backend: Backend[Data], weights: Data, like: Data) -> Data:
    """Returns weights in the dtype in which `like` is computed."""
    return backend.astype(weights, backend.float64 if like.itemsize == 8 else backend.float32)
