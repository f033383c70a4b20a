"""PyG's attention layers with their message passing fused. The rest of each `forward` is PyG's own."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, GATv2Conv, SumAggregation, TransformerConv

from ..._attention import dot_product_scores, edge_aggregate, gatv2_scores
from ..._backends import torch as tensors
from ..._backends.torch.private import assume, forward_hooks, forward_pre_hooks
from ..._grouped import group_softmax
from ..._groups import as_partition
from ..._types import Partition

_HOOKS = [
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for when in ("", "_pre")
]
_REPLACEABLE = ("message", "aggregate", "update", "edge_update")


def obstacle(layer: Any) -> str | None:
    """Returns why the layer's message passing differs from the one that is fused."""
    state = vars(layer)
    if layer.flow != "source_to_target":
        return f"its flow is {layer.flow!r}"
    if type(layer.aggr_module) is not SumAggregation:
        return f"its aggregation is {layer.aggr!r}"
    if layer.explain:
        return "an explainer masks its edges"
    if layer.decomposed_layers != 1:
        return "it has decomposed layers"
    if any(state[name] for name in _HOOKS) or forward_hooks(layer.aggr_module) or forward_pre_hooks(layer.aggr_module):
        return "it has message hooks"
    if any(name in state for name in _REPLACEABLE):
        return "one of its message functions was replaced"
    return None


def stock_propagate(layer: Any, stock: Any) -> Any:
    """PyG's generated version knows nothing of explainers and decomposed layers."""
    return stock._orig_propagate if layer.explain or layer.decomposed_layers != 1 else stock.propagate


class _Fused:
    """Precedes a PyG layer among the bases, and hands it whatever is not fused."""

    stock: Any
    training: bool
    dropout: float

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would write its generated `propagate` over ours on unpickling, so it gets the stock class."""
        stock = object.__new__(self.stock)
        vars(stock).update(vars(self))
        stock._set_jittable_templates(raise_on_error)

    def __setattr__(self, name: str, value: Any) -> None:
        # Switching `explain` or `decomposed_layers` pins one of PyG's own `propagate`s to the instance.
        if name != "propagate" or getattr(value, "__func__", None) not in vars(self.stock).values():
            super().__setattr__(name, value)

    def _fuses(self, edge_index: Any, size: Any, sources: Tensor, destinations: Tensor | None) -> bool:
        if tensors.is_exported():  # What leaves Python is then exactly the stock layer.
            return False
        if not isinstance(edge_index, Tensor) or edge_index.layout is not torch.strided or obstacle(self):
            return False
        if isinstance(edge_index, EdgeIndex):
            size = edge_index.sparse_size()
        counts = (sources.shape[0], None if destinations is None else destinations.shape[0])
        fits = size is None or all(a is None or b is None or a == b for a, b in zip(size, counts, strict=True))
        return fits and edge_index.ndim == 2 and edge_index.shape[0] == 2

    def _stock_propagate(self: Any, edge_index: Any, **arguments: Any) -> Tensor:
        return stock_propagate(self, self.stock)(self, edge_index, **arguments)

    def _dropout(self, weights: Tensor) -> Tensor:
        return torch.nn.functional.dropout(weights, self.dropout, self.training)


def _ends(edge_index: Any, size: Any, sources: Tensor, destinations: Tensor | None) -> tuple[Partition, Partition]:
    if isinstance(edge_index, EdgeIndex):
        edge_index, size = edge_index.as_tensor(), edge_index.sparse_size()
    count = (
        size[1]
        if size is not None and size[1] is not None
        else (sources if destinations is None else destinations).shape[0]
    )
    return (
        as_partition(tensors, edge_index[0], sources.shape[0], sources, None, "edge_index[0]", keeps=True),
        as_partition(tensors, edge_index[1], count, sources, None, "edge_index[1]", keeps=True),
    )


def _can_carry(weights: Tensor) -> bool:
    return torch.compiler.is_dynamo_compiling() or tensors.is_plain(weights)


class _TwoSteps(_Fused):
    """A layer whose `forward` calls `edge_updater` for the weights, and then `propagate`."""

    def _weights(self, scores: Tensor, ends: tuple[Partition, Partition]) -> Tensor:
        weights = self._dropout(group_softmax(scores, ends[1]))
        if _can_carry(weights):  # They carry the sorted edges to `propagate`, with no state in the layer.
            weights._ends = ends  # type: ignore[attr-defined]
        return weights

    def propagate(self, edge_index: Any, x: Any, alpha: Tensor, size: Any = None) -> Tensor:
        if not self._fuses(edge_index, size, *x):
            return self._stock_propagate(edge_index, x=x, alpha=alpha, size=size)
        ends = getattr(alpha, "_ends", None) if _can_carry(alpha) else None
        if ends is not None:
            alpha._ends = None  # type: ignore[attr-defined]
        return edge_aggregate(alpha, x[0], *(ends or _ends(edge_index, size, *x)))


class FusedGATConv(_TwoSteps, GATConv):
    stock = GATConv

    def edge_updater(self, edge_index: Any, alpha: Any, edge_attr: Tensor | None, size: Any = None) -> Tensor:
        if torch.compiler.is_exporting() and self.add_self_loops and isinstance(edge_index, Tensor):
            assume(edge_index.shape[1] != 0)  # PyG asks this, and the ONNX exporter cannot work it out.
        if not self._fuses(edge_index, size, *alpha):
            return GATConv.edge_updater(self, edge_index, alpha=alpha, edge_attr=edge_attr, size=size)
        ends = _ends(edge_index, size, *alpha)
        key, edge = alpha[0].unsqueeze(2), None
        query = key.new_zeros(ends[1].size, self.heads, 1) if alpha[1] is None else alpha[1].unsqueeze(2)
        if edge_attr is not None and self.lin_edge is not None and ends[1].length:
            # The projection and the attention are both linear, so they join into one small matrix.
            edge_attr = edge_attr.reshape(ends[1].length, -1)
            basis = torch.eye(edge_attr.shape[1], dtype=edge_attr.dtype, device=edge_attr.device)
            joined = (self.lin_edge(basis).view(-1, self.heads, self.out_channels) * self.att_edge).sum(2)
            edge = (edge_attr @ joined).unsqueeze(2)
        scores = gatv2_scores(
            query, key, key.new_ones(self.heads, 1), *ends, negative_slope=self.negative_slope, edge=edge
        )
        return self._weights(scores, ends)


class FusedGATv2Conv(_TwoSteps, GATv2Conv):
    stock = GATv2Conv

    def edge_updater(self, edge_index: Any, x: Any, edge_attr: Tensor | None, size: Any = None) -> Tensor:
        if not self._fuses(edge_index, size, *x) or (edge_attr is not None and self.lin_edge is None):
            return GATv2Conv.edge_updater(self, edge_index, x=x, edge_attr=edge_attr, size=size)
        ends, edge = _ends(edge_index, size, *x), None
        if edge_attr is not None:
            edge = self.lin_edge(edge_attr.view(-1, 1) if edge_attr.ndim == 1 else edge_attr)
            edge = edge.view(-1, self.heads, self.out_channels)
        scores = gatv2_scores(x[1], x[0], self.att[0], *ends, negative_slope=self.negative_slope, edge=edge)
        return self._weights(scores, ends)


class FusedTransformerConv(_Fused, TransformerConv):
    stock = TransformerConv

    def propagate(
        self, edge_index: Any, query: Tensor, key: Tensor, value: Tensor, edge_attr: Tensor | None, size: Any = None
    ) -> Tensor:
        if not self._fuses(edge_index, size, key, query) or (edge_attr is None) != (self.lin_edge is None):
            return self._stock_propagate(edge_index, query=query, key=key, value=value, edge_attr=edge_attr, size=size)
        source, groups = _ends(edge_index, size, key, query)
        scores = dot_product_scores(query, key, source, groups)
        if edge_attr is not None:
            edge = self.lin_edge(edge_attr).view(-1, self.heads, self.out_channels)
            each = tensors.singletons(groups.length, edge)
            scores = scores + dot_product_scores(query, edge, each, groups)
        self._alpha = group_softmax(scores, groups, temperature=self.out_channels**0.5)
        weights = self._dropout(self._alpha)
        result = edge_aggregate(weights, value, source, groups)
        return result if edge_attr is None else result + edge_aggregate(weights, edge, each, groups)


FUSED = {each.stock: each for each in (FusedGATConv, FusedGATv2Conv, FusedTransformerConv)}
