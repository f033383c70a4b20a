"""The backend for arrays: conversions, and the CPU engine's primitives as they are."""

import functools
import sys
from typing import Any

import numpy as np

from .. import _cpu, _errors, _operations
from .._cpu import partition  # noqa: F401
from .._loading import load_tensor_backend
from .._projection import Head, project
from .._types import Array, LossOptions, Partition

broadcast_to = np.broadcast_to
where = np.where
int64 = np.dtype(np.int64)
uint64 = np.dtype(np.uint64)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)

softmax = functools.partial(_operations.softmax, _cpu)
logsumexp = functools.partial(_operations.logsumexp, _cpu)
entropy = functools.partial(_operations.entropy, _cpu)
reduce = functools.partial(_operations.reduce, _cpu)
extreme = functools.partial(_operations.extreme, _cpu)
gather = functools.partial(_operations.gather, _cpu)
aggregate = functools.partial(_operations.aggregate, _cpu)
dot_scores = functools.partial(_operations.dot_scores, _cpu)
additive_scores = functools.partial(_operations.additive_scores, _cpu)

_KINDS = {np.dtype(code): np.dtype(code).kind for code in "?bBhHiIlLqQefd"}
_ONE = np.ones((), float32)
_IDS = (int64, np.dtype(np.int32))


def as_data(x: Any, name: str) -> np.ndarray:
    """Returns `x` as an array of real numbers in native byte order."""
    if type(x) is not np.ndarray:
        x = _read(x, name)
    if x.dtype in _KINDS or x.dtype.name == "bfloat16":
        return x
    native = x.dtype.newbyteorder("=") if x.dtype.kind in "iuf" else x.dtype
    if native not in _KINDS:
        hint = " For groups named by such keys, use Groups.from_keys." if name in ("groups", "index") else ""
        raise TypeError(f"{name} has dtype {x.dtype}, but it must hold real numbers of up to 64 bits. Cast it.{hint}")
    return x.astype(native)


def _read(x: Any, name: str) -> np.ndarray:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(x, masked.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost. Pass its .data, with where=~mask "
            "where the function takes where=, or drop the masked rows."
        )
    torch = sys.modules.get("torch")
    if torch and isinstance(x, torch.fx.Proxy):
        raise _errors.SymbolicArgumentError(x, name)
    if torch and isinstance(x, torch.Tensor):
        if hasattr(x, "placements"):
            raise TypeError(f"{name} is a DTensor, but the data is an array. Pass .full_tensor().")
        if not x.is_cpu:
            raise ValueError(f"{name} is on {x.device}, but the data is an array on the CPU. Use one device.")
        load_tensor_backend()
        return sys.modules["softreduce._backends.torch"].as_array(x, name)
    try:
        array = np.asarray(decoded(x))
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error} For ragged data use the group_ functions.") from None
    if array.dtype == object and hasattr(x, "dtypes"):
        return np.asarray(array.tolist())  # pandas boxes nullable and mixed numeric columns.
    return array


def decoded(column: Any) -> Any:
    """Returns an Arrow dictionary column as its values. NumPy would read a null there as some other value."""
    arrow_type = getattr(column, "type", None)
    return column.cast(arrow_type.value_type) if hasattr(arrow_type, "index_type") else column  # type: ignore[union-attr]


def as_companion(value: Any, x: Array, name: str) -> np.ndarray:
    """Returns another argument as an array that can go with `x`."""
    return as_data(value, name)


def as_ids(ids: np.ndarray, name: str) -> np.ndarray:
    if ids.dtype in _IDS:
        return ids
    if ids.dtype == np.uint64:
        _errors.check_range(ids, 2**63, name)
    return ids.astype(int64)


def as_float(x: np.ndarray) -> np.ndarray:
    return x if kind(x) == "f" else x.astype(float64)


def widest_float(x: Array) -> np.dtype:
    return float64


def default_float() -> np.dtype:
    return float64


def kind(x: np.ndarray) -> str:
    """Returns "f", "i", "u" or "b", as NumPy names floats, signed and unsigned integers and booleans."""
    return _KINDS.get(x.dtype, "f")


def astype(x: np.ndarray, dtype: Any) -> np.ndarray:
    return x.astype(dtype, copy=False)


def promote(a: np.dtype, b: np.dtype) -> np.dtype:
    return a if a == b else float32 if a.itemsize == b.itemsize else max(a, b, key=lambda each: each.itemsize)


def near_one(weights: np.ndarray) -> np.ndarray:
    """Scales weights that are so small or so large that their products would leave the range of float32."""
    largest = float(abs(weights).max(initial=0))
    return weights if largest == 0 or 1e-6 < largest < 1e6 else weights.astype(float64) / largest


def dropout(x: np.ndarray, probability: float) -> np.ndarray:
    kept = np.random.random(x.shape) >= probability
    return x * (kept / (1 - probability or 1)).astype(x.dtype)


def copy(x: np.ndarray) -> np.ndarray:
    return x.copy()


def moveaxis(x: np.ndarray, source: Any, destination: Any) -> np.ndarray:
    return x if source == destination else np.moveaxis(x, source, destination)


def is_contiguous(x: np.ndarray) -> bool:
    return x.flags.c_contiguous


def strides(x: np.ndarray) -> tuple[int, ...]:
    return x.strides


def device(x: Array) -> None:
    return None


def needs_grad(x: Array) -> bool:
    return False


def records_grad() -> bool:
    return False


def is_plain(x: Array) -> bool:
    return True


def is_sharded(x: Any) -> bool:
    return False


def is_on_cpu(x: Array) -> bool:
    return True


def is_exported() -> bool:
    return False


def drops_rows(like: Array) -> bool:
    return True


def is_traced_size(value: Any) -> bool:
    return False


def is_traced(x: Array) -> bool:
    return False


def unbox(x: np.ndarray) -> Any:
    """Turns a 0-D result into a scalar, as NumPy's reductions do."""
    return x if x.ndim else x[()]


def check_out(out: Any, x: np.ndarray) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out is a {type(out).__name__}, but it must be an array, like the result.")
    if not out.flags.writeable:
        raise ValueError("out is read-only. Pass a writable array.")


def assign(out: np.ndarray, value: np.ndarray) -> None:
    out[...] = value


def check(groups: Partition) -> None:
    _cpu.plan_of(groups)


def index_of(groups: Partition) -> np.ndarray:
    return _cpu.plan_of(groups).index().astype(int64, copy=False)


def counts_of(groups: Partition) -> np.ndarray:
    return _cpu.plan_of(groups).counts().copy()


def ptr_of_sizes(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], sizes.cumsum(dtype=int64)])


def cross_entropy(*arguments: Any) -> Any:
    return _operations.cross_entropy(_cpu, *arguments)[0]


def cross_entropy_with_grad(*arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    loss, state = _operations.cross_entropy(_cpu, *arguments)
    ones = np.ones(loss.shape, state.dtype) if loss.ndim else _ONE
    return loss, _operations.cross_entropy_backward(_cpu, ones, state, *arguments)


def softmax_into(out: np.ndarray, x: np.ndarray, mask: np.ndarray | None, axis: int, scale: float, log: bool) -> None:
    if _cpu.can_write_into(out, x):
        softmax(x, mask, None, axis, scale, log, out)
    else:
        out[...] = softmax(x, mask, None, axis, scale, log)


def checked_ids(ids: np.ndarray, size: int, name: str, ignore: int) -> np.ndarray:
    _errors.check_range(ids, size, name, ignore)
    return ids


def checked_counts(target: np.ndarray, is_one_hot: bool) -> np.ndarray:
    _errors.check_counts(target, is_one_hot)
    return target


def without_empty_groups(groups: Partition) -> Partition:
    distinct, index = np.unique(index_of(groups), return_inverse=True)
    return Partition(index, None, len(distinct), groups.length, groups.name)


def empty(like: Array, shape: Any, dtype: np.dtype) -> np.ndarray:
    return np.empty(shape, dtype)


def zeros(like: Array, shape: Any, dtype: np.dtype) -> np.ndarray:
    return np.zeros(shape, dtype)


def places(chosen: np.ndarray | None, shape: tuple[int, ...], like: Array) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.ones(shape, bool) if chosen is None else chosen)


def multiply(out: np.ndarray, a: np.ndarray, b: np.ndarray, accumulates: bool) -> None:
    if accumulates:
        out += a @ b
    else:
        np.matmul(a, b, out=out)


def linear_loss_with_grad(head: Head, summed: bool, options: LossOptions, wants: bool = True) -> tuple[Any, ...]:
    dtype = promote(float32, promote(head.hidden.dtype, head.weight.dtype))  # BLAS has no half precision.
    wanted = tuple(wants and each is not None for each in head[:3])
    losses, denominator, gradients = project(sys.modules[__name__], _cpu, head, options, dtype, wanted)
    return losses.sum(dtype=float64).astype(dtype) if summed else losses, denominator, gradients


def linear_loss(head: Head, summed: bool, options: LossOptions) -> tuple[Any, ...]:
    return linear_loss_with_grad(head, summed, options, False)[:2]
