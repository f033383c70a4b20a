"""The message passing of PyG's attention layers, fused. The rest of each `forward` is PyG's own."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SumAggregation

from ..._attention import dot_product_scores, gatv2_scores
from ..._backends import torch as tensors
from ..._backends.torch.private import assume, compiles_tensor_attributes, is_exporting
from ..._edges import edge_aggregate
from ..._grouped import group_softmax
from .graphs import Ends, ends_of, with_counts
from .passing import FusedLayer
from .switching import stock_class


class FusedAttention(FusedLayer):
    training: bool
    dropout: float

    @classmethod
    def obstacle(cls, layer: Any) -> str | None:
        if layer.flow != "source_to_target":
            return f"its flow is {layer.flow!r}"
        if stock_class(layer.aggr_module) is not SumAggregation:
            return f"its aggregation is {layer.aggr!r}"
        return FusedLayer.obstacle(layer)

    def _fuses_nodes(self, edge_index: Any, size: Any, sources: Tensor, destinations: Tensor | None) -> bool:
        return self._fuses(edge_index, size, *_counts(sources, destinations))

    def _dropout(self, weights: Tensor) -> Tensor:
        return torch.nn.functional.dropout(weights, self.dropout, self.training)


def _counts(sources: Tensor, destinations: Tensor | None) -> tuple[int, int | None]:
    return sources.shape[0], None if destinations is None else destinations.shape[0]


def _ends(edge_index: Any, size: Any, sources: Tensor, destinations: Tensor | None) -> Ends:
    return ends_of(*with_counts(edge_index, size, *_counts(sources, destinations)))


def _can_carry(weights: Tensor) -> bool:
    return compiles_tensor_attributes if torch.compiler.is_dynamo_compiling() else tensors.is_plain(weights)


class _TwoSteps(FusedAttention):
    """A layer whose `forward` calls `edge_updater` for the weights, and then `propagate`."""

    def _weights(self, scores: Tensor, ends: Ends) -> Tensor:
        weights = self._dropout(group_softmax(scores, ends[1]))
        if _can_carry(weights):  # They carry the sorted edges to `propagate`, with no state in the layer.
            weights._ends = ends  # type: ignore[attr-defined]
        return weights

    def propagate(self, edge_index: Any, x: Any, alpha: Tensor, size: Any = None) -> Tensor:
        if not self._fuses_nodes(edge_index, size, *x):
            return self._stock_propagate(edge_index, x=x, alpha=alpha, size=size)
        ends = getattr(alpha, "_ends", None) if _can_carry(alpha) else None
        if ends is not None:
            alpha._ends = None  # type: ignore[attr-defined]
        return edge_aggregate(alpha, x[0], *(ends or _ends(edge_index, size, *x)))


class FusedGAT(_TwoSteps):
    def edge_updater(self: Any, edge_index: Any, alpha: Any, edge_attr: Tensor | None, size: Any = None) -> Tensor:
        if is_exporting() and self.add_self_loops and isinstance(edge_index, Tensor):
            assume(edge_index.shape[1] != 0)  # PyG asks this, and the ONNX exporter cannot work it out.
        if not self._fuses_nodes(edge_index, size, *alpha):
            return self.stock.edge_updater(self, edge_index, alpha=alpha, edge_attr=edge_attr, size=size)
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


class FusedGATv2(_TwoSteps):
    def edge_updater(self: Any, edge_index: Any, x: Any, edge_attr: Tensor | None, size: Any = None) -> Tensor:
        if not self._fuses_nodes(edge_index, size, *x) or (edge_attr is not None and self.lin_edge is None):
            return self.stock.edge_updater(self, edge_index, x=x, edge_attr=edge_attr, size=size)
        ends, edge = _ends(edge_index, size, *x), None
        if edge_attr is not None:
            edge = self.lin_edge(edge_attr.view(-1, 1) if edge_attr.ndim == 1 else edge_attr)
            edge = edge.view(-1, self.heads, self.out_channels)
        scores = gatv2_scores(x[1], x[0], self.att[0], *ends, negative_slope=self.negative_slope, edge=edge)
        return self._weights(scores, ends)


class FusedTransformer(FusedAttention):
    def propagate(
        self: Any,
        edge_index: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edge_attr: Tensor | None,
        size: Any = None,
    ) -> Tensor:
        if not self._fuses_nodes(edge_index, size, key, query) or (edge_attr is None) != (self.lin_edge is None):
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
