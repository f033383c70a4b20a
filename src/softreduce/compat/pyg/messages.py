"""Fuses any layer whose `message` has a known form, by `edge_aggregate`. The rest of its `forward` is its own."""

import contextlib
import dis
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.nn.conv import gcn_conv

from ..._backends import torch as tensors
from ..._backends.torch.private import hooks_of
from ..._edges import aggregate_messages
from ..._types import Messages, replace
from .aggregations import reductions_of
from .graphs import Ends, gcn_norm, remembered_ends, with_counts
from .passing import FusedLayer

# For messages of fewer elements in all, as in a batch of molecules, a sum gains less than sorting and launching cost.
_FEW_ELEMENTS = 2**19


class Form(NamedTuple):
    """A message, by the names of the arguments of `propagate` and of the layer's attributes."""

    values: str
    weights: str | None = None
    edge: str | None = None  # It is added, and a relu follows.
    edge_is_optional: bool = False
    projection: str | None = None  # A module that the edge features pass through first.
    offset: str | None = None  # A number that is added last.


_WITH_EDGE_FEATURES = {
    nn.GINEConv.message: Form("x", edge="edge_attr", projection="lin"),
    nn.GENConv.message: Form("x", edge="edge_attr", edge_is_optional=True, projection="lin_edge", offset="eps"),
}


def _instructions(function: Callable[..., Any]) -> tuple[object, ...]:
    """Returns what a function does, whatever it calls its parameters."""
    named = (*dis.hasconst, *dis.hasname)
    steps = [
        (each.opname, each.argval if each.opcode in named else each.arg) for each in dis.get_instructions(function)
    ]
    return function.__code__.co_argcount, *steps


_WEIGHTED_SOURCES = {
    _instructions(each)
    for each in (
        lambda self, x: x,
        lambda self, x, w: w.view(-1, 1) * x,
        lambda self, x, w: x * w.view(-1, 1),
        lambda self, x, w: w.unsqueeze(1) * x,
        lambda self, x, w: x * w.unsqueeze(1),
        nn.GCNConv.message,  # The weights may be None.
    )
}


def form_of(stock: Any) -> Form | None:
    """Returns None for a class whose message is of no known form."""
    message = stock.message
    if message in _WITH_EDGE_FEATURES:
        return _WITH_EDGE_FEATURES[message]
    if not inspect.isfunction(message) or _instructions(message) not in _WEIGHTED_SOURCES:
        return None
    _, values, *weights = message.__code__.co_varnames[: message.__code__.co_argcount]
    is_per_edge = not any(each.endswith(("_i", "_j")) or each in stock.special_args for each in weights)
    return Form(values[:-2], weights[0] if weights else None) if values.endswith("_j") and is_per_edge else None


class FusedMessages(FusedLayer):
    replacements = {gcn_conv.gcn_norm: gcn_norm}  # noqa: RUF012
    _message_form: Form | None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._message_form = form_of(cls.stock)

    @classmethod
    def obstacle(cls, layer: Any) -> str | None:
        if reductions_of(layer.aggr_module) is None:
            return f"its aggregation is {layer.aggr!r}"
        return FusedLayer.obstacle(layer)

    def propagate(self: Any, edge_index: Any, *others: Any, **named: Any) -> Tensor:
        result = None if others else _propagate(self, edge_index, named)
        return self._stock_propagate(edge_index, *others, **named) if result is None else result


def _propagate(layer: Any, edge_index: Any, named: dict[str, Any]) -> Tensor | None:
    """Returns None for arguments that PyG must judge."""
    form, axis, is_forward = type(layer)._message_form, layer.node_dim, layer.flow == "source_to_target"
    assert form is not None
    values, destinations = named.get(form.values), None
    if isinstance(values, (tuple, list)) and len(values) == 2:
        values, destinations = values
    if not (isinstance(values, Tensor) and values.is_floating_point() and values.layout is torch.strided):
        return None
    # Against the flow, PyG's own two paths disagree on which features of a pair are the sources.
    if values.ndim < 2 or (destinations is not None and not is_forward and destinations is not values):
        return None
    counts = [values.shape[axis], None if destinations is None else destinations.shape[axis]]
    counts, size = counts if is_forward else counts[::-1], named.get("size")
    if not layer._fuses(edge_index, size, *counts):
        return None
    edge_index, first, second = with_counts(edge_index, size, *counts)
    edges, reductions = edge_index.shape[1], reductions_of(layer.aggr_module) or []
    is_small = not tensors.is_traced(values) and edges * values.shape[-1] <= _FEW_ELEMENTS and values.ndim == 2
    messages = _messages(layer, form, values, named, edges, keeps_projection=is_small)
    if messages is None:
        return None
    if is_small and form.offset is None and len(reductions) == 1 and reductions[0][0] in ("sum", "mean"):
        with contextlib.suppress(IndexError, RuntimeError):  # The kernels will say what is wrong with the input.
            source, destination = edge_index.unbind()[:: 1 if is_forward else -1]
            return _sum_by_torch(messages, source, destination, second if is_forward else first, reductions[0][0])
    ends = remembered_ends(edge_index, first, second)
    results = [
        _reduced(layer, form, replace(messages, scale=scale), ends if is_forward else ends[::-1], how)
        for how, scale in reductions
    ]
    if values.ndim > 2:
        results = [each.movedim(0, axis).contiguous() for each in results]
    return results[0] if len(results) == 1 else layer.aggr_module.combine(results)


def _sum_by_torch(messages: Messages[Any], source: Tensor, destination: Tensor, size: int, how: str) -> Tensor:
    """PyG's own operations, without its Python around them."""
    rows = messages.values.index_select(0, source)
    if messages.edge is not None:
        rows = (rows.add_(messages.edge) if rows.dtype is messages.edge.dtype else rows + messages.edge).relu_()
    if messages.weights is not None:
        rows = rows * messages.weights.view(-1, 1)
    total = rows.new_zeros(size, rows.shape[1]).scatter_add_(0, destination.view(-1, 1).expand_as(rows), rows)
    if how == "sum":
        return total
    return total.div_(destination.bincount(minlength=size).clamp_min_(1).unsqueeze(1).to(total.dtype))


def _messages(
    layer: Any, form: Form, values: Tensor, named: dict[str, Any], edges: int, *, keeps_projection: bool
) -> Messages[Any] | None:
    axis, weights = layer.node_dim % values.ndim, None if form.weights is None else named.get(form.weights)
    if axis != values.ndim - 2 and (axis or weights is not None):
        return None
    if weights is not None and not (isinstance(weights, Tensor) and weights.shape in ((edges,), (edges, 1))):
        return None
    edge = None if form.edge is None else named.get(form.edge)
    if edge is None:
        is_missing = form.edge is not None and not form.edge_is_optional
        return None if is_missing else Messages(tensors.moveaxis(values, axis, 0), weights, None, None, None)
    if values.ndim != 2 or edge.ndim != 2 or edge.shape[0] != edges:
        return None
    linear = getattr(layer, form.projection or "", None)
    if linear is None:
        return Messages(values, None, edge, None, None) if edge.shape[1] == values.shape[1] else None
    if keeps_projection or not _is_plain_product(linear, edge, values):
        return Messages(values, None, linear(edge), None, None)
    return Messages(values if linear.bias is None else values + linear.bias, None, edge, linear.weight, None)


def _is_plain_product(linear: Any, edge: Tensor, values: Tensor) -> bool:
    if type(linear) is not nn.Linear or hooks_of(linear) or "forward" in linear.__dict__:  # A lazy one has a hook.
        return False
    fits = linear.weight.shape == (values.shape[1], edge.shape[1]) and linear.weight.dtype is edge.dtype
    return fits and (values.is_meta or not torch.is_autocast_enabled(values.device.type))


def _reduced(layer: Any, form: Form, messages: Messages[Any], ends: Ends, how: str) -> Tensor:
    result = aggregate_messages(messages, *ends, None, how, has_relu=form.edge is not None)
    if form.offset is None:
        return result
    # A number that every message has passes through each of the reductions.
    counts = tensors.counts_of(ends[1]).view(-1, *[1] * (result.ndim - 1))
    return result.add((counts if how == "sum" else counts > 0).to(result.dtype), alpha=getattr(layer, form.offset))
