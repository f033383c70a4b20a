"""The two ends of an `edge_index`, and GCN's normalisation of it.

On the CPU, what was derived from an `edge_index` is kept while that tensor lives, for the next layer and the next step.
Each use compares the tensor with a copy, which is far cheaper than sorting it, so it may change in any way.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import add_remaining_self_loops

from ..._arguments import as_ids
from ..._backends import torch as tensors
from ..._backends.torch.private import version_of
from ..._grouped import group_gather, group_reduce
from ..._groups import as_partition
from ..._types import Partition

_MOST_GRAPHS = 64  # A data set may keep any number alive.

Ends = tuple[Partition, Partition]


class _Graph:
    def __init__(self, edge_index: Tensor) -> None:
        self.edges = edge_index.clone(memory_format=torch.contiguous_format)
        self.ends: dict[tuple[int, int], Ends] = {}
        self.normalised: dict[tuple[object, ...], tuple[Tensor, Tensor, list[int]]] = {}


_graphs = WeakIdKeyDictionary()


def _graph_of(edge_index: Tensor) -> _Graph:
    graph = _graphs.get(edge_index)
    if graph is None or graph.edges.dtype is not edge_index.dtype or not graph.edges.equal(edge_index):
        if len(_graphs) >= _MOST_GRAPHS:
            _graphs.clear()
        graph = _graphs[edge_index] = _Graph(edge_index)
    return graph


def with_counts(edge_index: Any, size: Any, *counts: Any) -> tuple[Tensor, Any, Any]:
    """Returns a plain tensor and the numbers of nodes at its two ends, of which at least one is among `counts`."""
    if isinstance(edge_index, EdgeIndex):
        edge_index, size = edge_index.as_tensor(), edge_index.sparse_size()
    first, second = (a if a is not None else b for a, b in zip(counts, size or (None, None), strict=True))
    return edge_index, first if first is not None else second, second if second is not None else first


def ends_of(edge_index: Tensor, first: int, second: int) -> Ends:
    return (
        as_partition(tensors, edge_index[0], first, edge_index, None, "edge_index[0]", keeps=True),
        as_partition(tensors, edge_index[1], second, edge_index, None, "edge_index[1]", keeps=True),
    )


def remembered_ends(edge_index: Tensor, first: int, second: int) -> Ends:
    if tensors.is_traced(edge_index):
        return ends_of(edge_index, first, second)
    graph = _graph_of(tensors.as_data(edge_index, "edge_index"))
    if (first, second) not in graph.ends:
        ids = as_ids(tensors, graph.edges, "edge_index")
        graph.ends[first, second] = (
            tensors.partition(ids[0], first, "edge_index[0]"),
            tensors.partition(ids[1], second, "edge_index[1]"),
        )
    return graph.ends[first, second]


def gcn_norm(
    edge_index: Any,
    edge_weight: Tensor | None = None,
    num_nodes: int | None = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> Any:
    """Stands in for PyG's function of this name."""
    if isinstance(edge_index, EdgeIndex) and tensors.is_plain(edge_index.as_tensor()):
        edge_index = edge_index.as_tensor()
    is_usual = type(edge_index) is Tensor and edge_index.layout is torch.strided and edge_index.ndim == 2
    has_floats = (dtype is None or dtype.is_floating_point) if edge_weight is None else edge_weight.is_floating_point()
    if num_nodes is None or not (is_usual and has_floats) or tensors.is_traced(edge_index):
        return gcn_conv.gcn_norm(edge_index, edge_weight, num_nodes, improved, add_self_loops, flow, dtype)
    dtype, options = dtype or torch.get_default_dtype(), (num_nodes, improved, add_self_loops, flow)
    if edge_weight is not None:
        return _normalised(edge_index, edge_weight, dtype, *options)
    graph = _graph_of(tensors.as_data(edge_index, "edge_index"))
    known = graph.normalised.get((dtype, *options))
    if known is None or [*map(version_of, known[:2])] != known[2]:  # A hook may have changed them.
        with torch.inference_mode(False):  # Training may come next.
            edges, weights = _normalised(graph.edges if add_self_loops else graph.edges.clone(), None, dtype, *options)
        known = graph.normalised[(dtype, *options)] = edges, weights, [version_of(edges), version_of(weights)]
    return known[:2]


def _normalised(
    edges: Tensor, weights: Tensor | None, dtype: torch.dtype, nodes: int, improved: bool, adds_loops: bool, flow: str
) -> tuple[Tensor, Tensor]:
    if adds_loops:
        edges, weights = _with_one_loop_each(edges, weights, nodes, fill=2.0 if improved else 1.0)
    ends = remembered_ends(edges, nodes, nodes)
    receivers = ends[flow == "source_to_target"]
    degrees = tensors.counts_of(receivers).to(dtype) if weights is None else group_reduce(weights, receivers)
    factors = degrees.masked_fill(degrees == 0, 1).rsqrt().masked_fill(degrees == 0, 0)
    product = group_gather(factors, ends[0]) * group_gather(factors, ends[1])
    return edges, product if weights is None else product * weights


def _with_one_loop_each(edges: Tensor, weights: Tensor | None, nodes: int, fill: float) -> tuple[Tensor, Tensor | None]:
    """As in PyG, the graph's own loops go, and new ones come last. Without weights, PyG ignores `fill`."""
    is_loop = edges[0] == edges[1]
    if has_loops := is_loop.any():
        tensors.check(tensors.partition(as_ids(tensors, edges[0][is_loop], "edge_index"), nodes, "edge_index's loops"))
    if weights is not None:
        return add_remaining_self_loops(edges, weights, fill, nodes)
    if has_loops:
        kept = is_loop.logical_not_().nonzero().view(-1)
        edges = torch.stack([each.index_select(0, kept) for each in edges])
    return torch.cat([edges, torch.arange(nodes, device=edges.device).expand(2, -1)], 1), None
