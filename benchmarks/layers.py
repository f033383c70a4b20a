"""A whole training step, with Adam, of two message-passing layers, fused and stock.

Edges are unsorted, with power-law in-degrees. softreduce gets a new copy of them in each step, so that it sorts and
normalises them inside the time; "same graph" is the same model given one tensor throughout, as in full-batch training.
"CSR" is PyG with a sparse matrix that was built, and for GCN normalised, outside the time. GINE and GENConv project 16
edge features, or where a row says so take them at full width. "MiB" is how far a step raises the resident memory.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn import functional
from torch_geometric import nn, utils
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from softreduce.compat.pyg import fuse

from .grouped import draw_index
from .harness import OURS, Call, Case, Contest
from .molecules import draw_batch

_EDGE_FEATURES, _CLASSES = 16, 10
_MOLECULE_STEPS = 20


def _mlp(width: int) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, width))


LAYERS: dict[str, Callable[[int], Any]] = {
    "GCN": lambda width: nn.GCNConv(width, width),
    "SAGE, mean": lambda width: nn.SAGEConv(width, width),
    "SAGE, max": lambda width: nn.SAGEConv(width, width, "max"),
    "GIN": lambda width: nn.GINConv(_mlp(width)),
    "GINE": lambda width: nn.GINEConv(_mlp(width), edge_dim=_EDGE_FEATURES),
    "GENConv": lambda width: nn.GENConv(width, width, edge_dim=_EDGE_FEATURES),
}
_OTHERS: dict[str, Callable[[int], Any]] = {
    "GINE, full-width edge features": lambda width: nn.GINEConv(_mlp(width)),
    "GENConv, no edge features": lambda width: nn.GENConv(width, width),
    "APPNP": lambda _: nn.APPNP(K=5, alpha=0.1),
    "ChebConv": lambda width: nn.ChebConv(width, width, K=3),
    "PNA": lambda width: nn.PNAConv(width, width, ["mean", "min", "max", "std"], ["identity"], torch.ones(20)),
}
_WITH_CSR = ("GCN", "SAGE, mean", "SAGE, max", "GIN")


class Model(torch.nn.Module):
    def __init__(self, layer: str, width: int) -> None:
        super().__init__()
        self.first, self.second = ((LAYERS | _OTHERS)[layer](width) for _ in range(2))
        self.embedding, self.head = torch.nn.Linear(_EDGE_FEATURES, width), torch.nn.Linear(width, _CLASSES)

    def forward(self, x: torch.Tensor, *graph: torch.Tensor) -> torch.Tensor:
        return self.head(self.second(self.first(self.embedding(x), *graph).relu(), *graph).relu())


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    for section, layers, graphs in [
        ("Large graphs", LAYERS, [(25_000, 250_000, 64), (60_000, 600_000, 32)]),
        ("Other layers", _OTHERS, [(25_000, 250_000, 64)]),
    ]:
        for (nodes, edges, width), layer in itertools.product(graphs, layers):
            name = f"{layer}, {nodes} nodes, {edges} edges, {width} channels"
            yield Case(section, name, functools.partial(on_one_graph, layer, nodes, edges, width))
    for width, layer in itertools.product((64, 300), LAYERS):
        name = f"{layer}, {width} channels, {_MOLECULE_STEPS} steps"
        yield Case("Batches of 32 molecules", name, functools.partial(_on_molecules, layer, width))


def _batch(layer: str, nodes: int, edges: torch.Tensor, width: int) -> list[torch.Tensor]:
    """Returns the labels, and then the model's arguments."""
    lengths = {"GINE": _EDGE_FEATURES, "GENConv": _EDGE_FEATURES, "GINE, full-width edge features": width}
    attributes = [torch.randn(edges.shape[1], lengths[layer])] if layer in lengths else []
    return [torch.randint(_CLASSES, (nodes,)), torch.randn(nodes, _EDGE_FEATURES), edges, *attributes]


def _step_of(model: Any, batches: Iterable[list[torch.Tensor]]) -> Call:
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-9)  # So slow that all contenders stay comparable.
    upcoming = iter(batches)

    def step() -> Any:
        labels, *arguments = next(upcoming)
        optimizer.zero_grad()
        logits = model(*arguments)
        functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        return logits.detach(), model.head.weight.grad

    return step


def _fused(stock: Any) -> Any:
    fuse(model := copy.deepcopy(stock))
    return model


def _with_new_edges(batches: Iterable[list[torch.Tensor]]) -> Iterator[list[torch.Tensor]]:
    return ([labels, x, edges.clone(), *rest] for labels, x, edges, *rest in batches)


def on_one_graph(layer: str, nodes: int, count: int, width: int, device: str = "cpu") -> Contest:
    # A sparse matrix would join repeated edges, and treat loops differently.
    edges = torch.stack([torch.randint(nodes, (2 * count,)), draw_index(2 * count, nodes, "power-law")]).to(device)
    edges = utils.coalesce(utils.remove_self_loops(edges)[0])
    edges = edges[:, torch.randperm(edges.shape[1], device=device)[:count]]
    batch, stock = [each.to(device) for each in _batch(layer, nodes, edges, width)], Model(layer, width).to(device)
    torch.compiler.reset()
    peers = {
        "PyG": _step_of(stock, itertools.repeat(batch)),
        "torch.compile": _step_of(torch.compile(copy.deepcopy(stock)), itertools.repeat(batch)),
    }
    if layer in _WITH_CSR and (device == "cpu" or "max" not in layer):
        sparse, (edges, weights) = (
            copy.deepcopy(stock),
            gcn_norm(edges, None, nodes) if layer == "GCN" else (edges, None),
        )
        sparse.first.normalize = sparse.second.normalize = False
        matrix = utils.to_torch_csr_tensor(edges.flip(0), weights, nodes)
        peers["CSR"] = _step_of(sparse, itertools.repeat([*batch[:2], matrix]))
    return Contest(
        _step_of(_fused(stock), _with_new_edges(itertools.repeat(batch))),
        peers,
        yardsticks={"same graph": _step_of(_fused(stock), itertools.repeat(batch))} if device == "cpu" else {},
        tolerance=1e-2,
        weighed=(OURS, "PyG"),
        on_gpu=device != "cpu",
    )


def _on_molecules(layer: str, width: int) -> Contest:
    graphs = [draw_batch(neighbours=2) for _ in range(500)]
    batches, stock = [_batch(layer, len(places), edges, width) for places, _, edges, _ in graphs], Model(layer, width)

    def steps(model: Any) -> Call:
        step = _step_of(model, _with_new_edges(itertools.cycle(batches)))
        return lambda: [step() for _ in range(_MOLECULE_STEPS)][-1]

    return Contest(steps(_fused(stock)), {"PyG": steps(stock)}, tolerance=1e-2)
