"""The backend for arrays, as `protocol` describes it: NumPy's conversions, and the operations on the CPU engine."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _cpu, _errors, _operations
from .._cpu import partition, rank  # noqa: F401
from .._types import (
    EVERY_ELEMENT,
    FLOAT_FORMATS,
    Array,
    ArrayLike,
    BinaryOperands,
    Head,
    Linear,
    LossOptions,
    Messages,
    Partition,
    Selection,
)
from . import heads
from .loading import load_tensor_backend
from .projection import Job
from .reading import KINDS, as_real_array

broadcast_to = np.broadcast_to
stack = np.stack
int64 = np.dtype(np.int64)
uint64 = np.dtype(np.uint64)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)

weighted_logsumexp = functools.partial(_operations.weighted_logsumexp, _cpu)
draw = functools.partial(_operations.draw, _cpu)
gather = functools.partial(_operations.gather, _cpu)
aggregate = functools.partial(_operations.aggregate, _cpu)
dot_scores = functools.partial(_operations.dot_scores, _cpu)
additive_scores = functools.partial(_operations.additive_scores, _cpu)

_MATRICES: Any = sys.modules[__name__]  # This module also has what `projection` needs.
_IDS = (int64, np.dtype(np.int32))


def as_data(x: ArrayLike, name: str, *, is_operand: bool = False) -> np.ndarray:
    if type(x) is np.ndarray:
        if x.dtype in KINDS:
            return x
    elif (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return _copy_of_tensor(x, name)
    return as_real_array(x, name)


def _copy_of_tensor(x: ArrayLike, name: str) -> np.ndarray:
    if hasattr(x, "placements"):
        raise TypeError(f"{name} is a DTensor, but the data is an array. Pass .full_tensor().")
    if not x.is_cpu:
        raise ValueError(f"{name} is on {x.device}, but the data is an array on the CPU. Use one device.")
    load_tensor_backend()
    from .torch.tensors import as_array

    return as_real_array(as_array(x, name), name)


def as_companion(value: ArrayLike, x: np.ndarray, name: str, *, is_operand: bool = False) -> np.ndarray:
    return value if type(value) is np.ndarray and value.dtype in KINDS else as_data(value, name)


as_index = as_companion


def as_ids(ids: np.ndarray, name: str) -> np.ndarray:
    if ids.dtype in _IDS:
        return ids
    if ids.dtype == np.uint64:
        _errors.check_range(ids, 2**63, name)
    return ids.astype(int64)


def as_float(x: np.ndarray) -> np.ndarray:
    return x if KINDS.get(x.dtype, "f") == "f" else x.astype(float64)


def widest_float(x: Array) -> np.dtype:
    return float64


def default_float() -> np.dtype:
    return float64


def float_type(dtype: Any) -> np.dtype:
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = int64
    if found.name not in FLOAT_FORMATS:
        raise TypeError(f"dtype is {dtype!r}, but for an array it must be a NumPy float type of 16 to 64 bits.")
    return found.newbyteorder("=")


def kind(x: np.ndarray) -> str:
    return KINDS.get(x.dtype, "f")


def astype(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return x.astype(dtype, copy=False)


def promote(a: np.dtype, b: np.dtype) -> np.dtype:
    return a if a == b else float32 if a.itemsize == b.itemsize else max(a, b, key=lambda each: each.itemsize)


def near_one(weights: np.ndarray) -> np.ndarray:
    magnitudes = abs(weights)
    largest = float(magnitudes.item(magnitudes.argmax())) if weights.size else 0.0  # `max` takes longer to start.
    return weights.astype(float64) / largest if 0 < largest <= 1e-6 or 1e6 <= largest < np.inf else weights


def reduce_messages(
    messages: Messages[np.ndarray], source: Partition, groups: Partition, how: str, *, has_relu: bool
) -> np.ndarray:
    values, weights, edge, projection, scale = messages
    if edge is not None and projection is not None:
        edge = (edge @ projection.T).astype(values.dtype, copy=False).reshape(groups.length, *values.shape[1:])
    form = _operations.Form(how, has_relu)
    return _operations.reduce_messages(_cpu, values, weights, edge, scale, source, groups, form)[0]


def filled(like: np.ndarray, shape: tuple[int, ...], value: float) -> np.ndarray:
    return np.full(shape, value, float64 if like.itemsize == 8 else float32)


def dropout(x: np.ndarray, probability: float) -> np.ndarray:
    kept = np.random.random(x.shape) >= probability
    return x * (kept / (1 - probability or 1)).astype(x.dtype)


def copy(x: np.ndarray) -> np.ndarray:
    return x.copy()


def moveaxis(x: np.ndarray, source: int | tuple[int, ...], destination: int | tuple[int, ...]) -> np.ndarray:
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


def is_sharded(x: object) -> bool:
    return False


def where(condition: Any, x: Any, other: Any) -> np.ndarray:
    if type(other) is float and getattr(x, "itemsize", 0) == 2 and x.dtype.name == "bfloat16":
        other = x.dtype.type(other)  # NumPy 1 would take it for a float16, which has no common type with that.
    return np.where(condition, x, other)


def is_on_cpu(x: Array) -> bool:
    return True


def is_exported() -> bool:
    return False


def drops_rows(like: Array) -> bool:
    return True


def is_traced_size(value: object) -> bool:
    return False


def is_traced(x: Array) -> bool:
    return False


def unbox(x: np.ndarray) -> Array:
    return x if x.ndim else x[()]


def check_out(out: object, x: np.ndarray) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out is a {type(out).__name__}, but it must be an array, like the result.")
    if not out.flags.writeable:
        raise ValueError("out is read-only. Pass a writable array.")


def assign(out: np.ndarray, value: np.ndarray) -> None:
    out[...] = value


def check(groups: Partition) -> None:
    _cpu.plan_of(groups).check()


def index_of(groups: Partition) -> np.ndarray:
    return _cpu.plan_of(groups).index().astype(int64, copy=False)


def counts_of(groups: Partition) -> np.ndarray:
    return _cpu.plan_of(groups).counts().copy()


def ptr_of_sizes(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], sizes.cumsum(dtype=int64)])


def read_count(value: np.ndarray) -> int:
    return int(value)


def softmax(
    x: np.ndarray,
    axis: int,
    *,
    mask: np.ndarray | None = None,
    groups: Partition | None = None,
    scale: float = 1.0,
    log: bool = False,
    format: str | None = None,
) -> np.ndarray:
    return _operations.softmax(_cpu, x, mask, groups, axis, scale, log, format)


def softmax_into(
    out: np.ndarray, x: np.ndarray, axis: int, *, mask: np.ndarray | None, scale: float, log: bool
) -> None:
    if _cpu.can_write_into(out, x):
        _operations.softmax(_cpu, x, mask, groups=None, axis=axis, scale=scale, log=log, out=out)
    else:
        out[...] = softmax(x, axis, mask=mask, scale=scale, log=log)


def logsumexp(
    x: np.ndarray, axis: int, *, mask: np.ndarray | None = None, groups: Partition | None = None
) -> np.ndarray:
    return _operations.logsumexp(_cpu, x, mask, groups, axis)


def divergence(
    x: np.ndarray, y: np.ndarray, mask: np.ndarray | None, axis: int, scale: float, share: float
) -> np.ndarray:
    return _operations.divergence(_cpu, x, y, mask, axis, scale, share)[0]


def entropy(
    x: np.ndarray, axis: int, *, mask: np.ndarray | None, groups: Partition | None = None, scale: float
) -> np.ndarray:
    return _operations.entropy(_cpu, x, mask, groups, axis, scale)


def reduce(
    x: np.ndarray,
    groups: Partition,
    axis: int,
    how: str,
    *,
    fill: float = 0,
    ddof: float = 0.0,
    selection: Selection[np.ndarray] | None = None,
) -> np.ndarray:
    return _operations.reduce(_cpu, x, groups, axis, how, fill, ddof, selection or EVERY_ELEMENT)


def take(x: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    return x.take(positions) if x.ndim == 1 else np.take_along_axis(x, positions, axis)


def arange(length: int, like: Array) -> np.ndarray:
    return np.arange(length)


def highest(ids: np.ndarray, lowest: int) -> np.ndarray:
    return ids.max(initial=lowest)


def random_seeds(shape: tuple[int, ...], like: Any, generator: Any) -> np.ndarray:
    generator = np.random if generator is None else generator
    draw = generator.integers if isinstance(generator, np.random.Generator) else generator.randint
    return draw(-(2**31), 2**31, shape, np.int32)


def extreme(
    x: np.ndarray, groups: Partition, axis: int, *, largest: bool, fill: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    return _operations.extreme(_cpu, x, groups, axis, largest, fill)


def cross_entropy(
    logits: np.ndarray,
    target: np.ndarray,
    axis: int,
    *,
    weight: np.ndarray | None = None,
    sample_weight: np.ndarray | None,
    groups: Partition | None = None,
    reduction: str,
    options: LossOptions,
    return_grad: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    when = "now" if return_grad else "never"
    return _operations.cross_entropy(
        _cpu, logits, target, weight, sample_weight, groups, axis, reduction, options, when
    )


def binary_cross_entropy(
    operands: BinaryOperands[np.ndarray], reduction: str, options: LossOptions, *, return_grad: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    is_one_visit = return_grad and (reduction != "mean" or operands.logits.itemsize > 2)  # A half would round twice.
    loss, factor, gradient = _operations.binary_cross_entropy(
        _cpu, operands, reduction, options, with_gradient=is_one_visit
    )
    if not return_grad or factor is None or (gradient is not None and factor == 1):
        return loss, gradient
    if gradient is not None:
        return loss, np.multiply(gradient, factor, out=gradient)
    grad = broadcast_to(factor, operands.logits.shape)
    return loss, _operations.binary_cross_entropy_backward(_cpu, grad, operands, options)


def checked_ids(ids: np.ndarray, size: int, name: str, ignore: int) -> np.ndarray:
    _errors.check_range(ids, size, name, ignore)
    return ids


def checked_counts(target: np.ndarray, is_one_hot: bool) -> np.ndarray:
    _errors.check_counts(target, is_one_hot)
    return target


def without_empty_groups(groups: Partition) -> Partition:
    distinct, index = np.unique(index_of(groups), return_inverse=True)
    return Partition(index, None, len(distinct), groups.length, groups.name)


def empty(like: Array, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return np.empty(shape, dtype)


def zeros(like: Array, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return np.zeros(shape, dtype)


def coordinates(chosen: np.ndarray | None, shape: tuple[int, ...], like: Array) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.ones(shape, bool) if chosen is None else chosen)


def multiply(out: np.ndarray, a: np.ndarray, b: np.ndarray, accumulates: bool) -> None:
    if accumulates:
        out += a @ b
    else:
        np.matmul(a, b, out=out)


def _job(*linears: Sequence[Any], with_gradients: bool = False) -> Job:
    dtypes = [each.dtype for linear in linears for each in linear[:2]]
    wanted = [with_gradients and each is not None for linear in linears for each in linear[:3]]
    return Job(_MATRICES, _cpu, functools.reduce(promote, dtypes, float32), wanted)  # BLAS has no half precision.


def linear_loss(head: Head[np.ndarray], summed: bool, options: LossOptions) -> tuple[np.ndarray, np.ndarray]:
    return heads.cross_entropy(_job(head), head, summed, options)[:2]


def linear_loss_with_grad(head: Head[np.ndarray], summed: bool, options: LossOptions) -> heads.Outcome[np.ndarray]:
    return heads.cross_entropy(_job(head, with_gradients=True), head, summed, options)


def linear_statistics(
    linear: Linear[np.ndarray], target: np.ndarray, options: LossOptions
) -> tuple[np.ndarray, np.ndarray]:
    return heads.token_statistics(_job(linear), linear, target, options)[:2]


def linear_divergence(
    first: Linear[np.ndarray], second: Linear[np.ndarray], sample_weight: np.ndarray | None, summed: bool, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    return heads.kl_divergence(_job(first, second), first, second, sample_weight, summed, scale)[:2]
