"""torch_scatter's conventions on integers, empty groups and `out=`, for all of its families at once.

A family is "scatter", "coo" or "csr".
"""

import torch
from torch import Tensor

from ..._arguments import as_ids, count, fx_leaf, one_axis
from ..._backends import arrays
from ..._backends import torch as tensors
from ..._backends.torch.library import define_for_scripts
from ..._grouped import group_gather, group_log_softmax, group_reduce, group_softmax, reduce_floats
from ..._shapes import resized
from ._broadcasting import order_that_joins, without_broadcast
from ._grouping import Grouping
from ._native import Sum, try_sum

_ROUNDINGS = {"scatter": "floor", "coo": "trunc", "csr": "trunc"}  # Of a mean of integers.


def run(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, how: str, family: str
) -> list[Tensor]:
    """Returns the result, and for "argmin" and "argmax" the positions too. TorchScript reaches it as an operator."""
    if torch.jit.is_scripting():
        results = torch.ops.softreduce.scatter(src, index, dim, out, size, how, family)
        if out is not None:
            results[0] = out
        return results
    else:
        return _run(src, index, dim, out, size, how, family)


def run_named(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduce: str, family: str
) -> Tensor:
    """Runs the `reduce=` argument of `scatter`, `segment_coo` or `segment_csr`."""
    if reduce not in ["sum", "add", "mul", "mean", "min", "max"]:
        raise ValueError(f"reduce is '{reduce}', but it must be one of 'sum', 'add', 'mul', 'mean', 'min', 'max'.")
    how = "sum" if reduce == "add" else "prod" if reduce == "mul" else reduce
    return run(src, index, dim, out, size, how, family)[0]


@fx_leaf
def _run(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, how: str, family: str
) -> list[Tensor]:
    if not isinstance(src, Tensor):
        arrays.as_data(src, "src")  # Recognises a proxy of torch.fx.
        raise TypeError(f"src is a {type(src).__name__}, but it must be a tensor. For arrays, use group_reduce.")
    dim = one_axis(dim, src.ndim)
    if src.is_complex() and how in ("sum", "mean", "gather"):
        return [_run_complex(src, index, dim, out, size, how, family)]
    name, gathers = "indptr" if family == "csr" else "index", how == "gather"
    tensors.as_data(src, "src")
    index = as_ids(tensors, tensors.as_companion(index, src, name), name)
    if out is not None and tensors.as_companion(out, src, "out").ndim == src.ndim:
        size = out.shape[dim]
    elif size is not None:
        size = count(size, "dim_size")
    entries = index.shape[-1] if gathers or family == "csr" else src.shape[dim]
    given = without_broadcast(index, src.shape, dim, entries, name)
    if out is not None and (out.ndim != src.ndim or resized(out.shape, dim, 0) != resized(src.shape, dim, 0)):
        raise ValueError(
            f"out has shape {tuple(out.shape)}, but except along dim it must have src's {tuple(src.shape)}."
        )
    order = None if len(given.varying) == 1 else order_that_joins(given.varying, src)
    if family != "csr" and not gathers:
        has_large_out = out is not None and not tensors.is_traced(out) and out.shape[dim] > 2 * entries
        if how in ("sum", "mean"):
            call = Sum(src, given.ids, dim, out, size, how == "mean", _ROUNDINGS[family])
            result = try_sum(call, at_any_size=order is not None or (has_large_out and how == "sum"))
            if result is not None:
                return [result]
        if out is not None and has_large_out and given.ids.ndim == 1:
            return _on_named_rows(src, given.ids, dim, out, how, family)
    if order:
        return _in_order(order, src, given.ids, dim, out, size, how, family)
    return _in_groups(src, Grouping(src, given, dim, size, family == "csr", gathers), out, how, family)


def _on_named_rows(src: Tensor, index: Tensor, dim: int, out: Tensor, how: str, family: str) -> list[Tensor]:
    """Touches only the rows of `out` that the index names."""
    tensors.check(tensors.partition(index, out.shape[dim], "index"))
    rows, compact = index.long().unique(return_inverse=True)
    values, *positions = _run(src, compact, dim, out.index_select(dim, rows), None, how, family)
    out.index_copy_(dim, rows, values)
    return [out, *[each.new_full(out.shape, src.shape[dim]).index_copy_(dim, rows, each) for each in positions]]


def _in_order(
    order: list[int], src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, how: str, family: str
) -> list[Tensor]:
    """Moves the data's axes, which costs less than an index in the data's shape would."""
    back = [order.index(k) for k in range(src.ndim)]
    moved_out = None if out is None else out.permute(order)
    results = _run(src.permute(order), index.permute(order), back[dim], moved_out, size, how, family)
    return [out if out is not None and each is moved_out else each.permute(back).contiguous() for each in results]


def _in_groups(src: Tensor, grouping: Grouping, out: Tensor | None, how: str, family: str) -> list[Tensor]:
    dim = grouping.dim
    if out is not None:
        shape = (*src.shape[:dim], grouping.length if how == "gather" else grouping.size, *src.shape[dim + 1 :])
        if out.shape != shape:
            raise ValueError(f"out has shape {tuple(out.shape)}, but it must have the result's shape {shape}.")
    if how == "gather":
        return [_gather(src, grouping, out)]
    if how in ("softmax", "log_softmax"):
        normalise = group_softmax if how == "softmax" else group_log_softmax
        return [_unshared(grouping.rows(normalise(grouping.fold(src), grouping.groups, grouping.axis)))]
    if how in ("std", "unbiased std", "logsumexp"):
        src = _unshared(src)
    start = None if family == "csr" else out
    if how in ("min", "max", "argmin", "argmax"):
        results = _extreme(src, grouping, start, how)
    else:
        results = [_accumulate(src, grouping, start, how, _ROUNDINGS[family])]
    if out is not None and results[0] is not out:
        results[0] = out.copy_(results[0])
    return results


def _run_complex(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, how: str, family: str
) -> Tensor:
    """Runs a linear operation on the real and imaginary parts, as one more axis."""
    parts = torch.view_as_real(src.resolve_conj())
    start = None if out is None else torch.view_as_real(out.resolve_conj()).clone()
    result = torch.view_as_complex(_run(parts, index, dim, start, size, how, family)[0])
    return result.clone() if out is None else out.copy_(result)  # A view would refuse some changes in place.


define_for_scripts(
    "scatter(Tensor src, Tensor index, int dim, Tensor(a!)? out, SymInt? size, str how, str family) -> Tensor[]", _run
)


def _unshared(x: Tensor) -> Tensor:
    """Copies a tensor that our backward pass reads and torch_scatter's does not, so that callers may change it."""
    return tensors.copy(x) if tensors.needs_grad(x) and not tensors.is_exported() else x


def _reduce(src: Tensor, grouping: Grouping, how: str, ddof: int = 0) -> Tensor:
    rows = grouping.fold(src)
    if rows.is_floating_point() and rows.is_contiguous():  # It needs none of the public function's conversions.
        return grouping.table(reduce_floats(tensors, rows, grouping.groups, grouping.axis, how, 0.0, float(ddof)))
    return grouping.table(group_reduce(rows, grouping.groups, how, grouping.axis, ddof=ddof))  # type: ignore[arg-type]


def _gather(src: Tensor, grouping: Grouping, out: Tensor | None) -> Tensor:
    def spread(table: Tensor) -> Tensor:
        return grouping.rows(group_gather(grouping.fold_table(table), grouping.groups, grouping.axis))

    result = spread(src)
    if out is not None and grouping.spare:
        result = result.where(spread(torch.ones_like(src, dtype=torch.bool)), out)
    return result if out is None else out.copy_(result)


def _accumulate(src: Tensor, grouping: Grouping, start: Tensor | None, how: str, rounding: str) -> Tensor:
    """Returns a reduction that also takes in `start`, which it may update in place."""
    if how in ("sum", "prod"):
        result = tensors.astype(_reduce(src, grouping, how), src.dtype)
        return result if start is None else start.add_(result) if how == "sum" else start.mul_(result)
    if how == "mean" and not src.is_floating_point():
        total = _reduce(src, grouping, "sum") + (0 if start is None else start)
        return total.div(grouping.counts().clamp(min=1), rounding_mode=rounding).to(src.dtype)
    if how == "mean":
        mean = _reduce(src, grouping, how)
        return mean if start is None else mean + start / grouping.counts().clamp(min=1)
    if how == "logsumexp":
        result = _reduce(src, grouping, how)
        if start is None:
            return result.masked_fill(grouping.counts() == 0, 0)
        return tensors.logsumexp(torch.stack([start, result]), axis=0)[0]
    ddof = int(how == "unbiased std")
    if start is None:
        return _reduce(src, grouping, "std", ddof)
    counts = grouping.counts()
    variance = _reduce(src, grouping, "var", ddof) + start / (counts - ddof).clamp(min=1)
    flat = (counts == 0) | (variance == 0)
    return variance.masked_fill(flat, 1).sqrt().where(~flat, start)


def _extreme(src: Tensor, grouping: Grouping, start: Tensor | None, how: str) -> list[Tensor]:
    if start is None and how in ("min", "max"):
        return [_reduce(src, grouping, how)]
    rows, largest = grouping.fold(src), how.endswith("max")
    values, positions = tensors.extreme(
        rows if src.is_floating_point() else rows.long(), grouping.groups, grouping.axis, largest=largest
    )
    values, positions = tensors.astype(grouping.table(values), src.dtype), grouping.positions(positions)
    if start is None:
        return [values, positions]
    wins = ((values > start if largest else values < start) | values.isnan()) & (positions != grouping.length)
    return [values.where(wins, start), positions.where(wins, grouping.length)]
