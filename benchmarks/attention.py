"""A whole training step, with Adam, of two attention layers of 8 heads of 16 channels, fused and stock.

Edges are unsorted, with power-law in-degrees. "MiB" is how far a step raises the resident memory. The tuned allocator
is glibc's with `M_MMAP_MAX` at 0 and a large trim threshold, for both sides, which spares stock PyG its page faults.
"""

import copy
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional
from torch_geometric import nn

from softreduce.compat.pyg import fuse

from .grouped import draw_index
from .harness import OURS, Call, Case, Contest

LAYERS = ("GATConv", "GATv2Conv", "TransformerConv")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class Model(torch.nn.Module):
    def __init__(self, layer: str) -> None:
        super().__init__()
        self.first, self.second = (getattr(nn, layer)(width, 16, heads=8) for width in (64, 128))
        self.head = torch.nn.Linear(128, 10)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        return self.head(functional.elu(self.second(functional.elu(self.first(x, edges)), edges)))


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    for section, graphs in [
        ("Small graphs", [(2708, 10_556)]),
        ("Large graphs", [(25_000, 250_000), (50_000, 500_000), (100_000, 2_000_000)]),
        ("With the allocator tuned", [(50_000, 500_000)]),
    ]:
        for nodes, edges in graphs:
            for layer in LAYERS:
                build = functools.partial(_build, layer, nodes, edges, "tuned" in section)
                yield Case(section, f"{layer}, {nodes} nodes, {edges} edges", build)


def steps(layer: str, nodes: int, edges: int, device: str = "cpu") -> tuple[Call, Call, Call]:
    """Returns a training step that is fused, one that is stock, and one that is stock and compiled."""
    x, labels = torch.randn(nodes, 64, device=device), torch.randint(10, (nodes,), device=device)
    edge_index = torch.stack([torch.randint(nodes, (edges,)), draw_index(edges, nodes, "power-law")]).to(device)

    def step_of(model: Any) -> Call:
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-9)  # So slow that all contenders stay comparable.

        def step() -> Any:
            optimizer.zero_grad()
            logits = model(x, edge_index)
            functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            return logits.detach(), model.head.weight.grad

        return step

    stock = Model(layer).to(device)
    fused, compiled = copy.deepcopy(stock), copy.deepcopy(stock)
    fuse(fused)
    torch.compiler.reset()
    return step_of(fused), step_of(stock), step_of(torch.compile(compiled))


def _build(layer: str, nodes: int, edges: int, tuned: bool) -> Contest:
    fused, stock, compiled = steps(layer, nodes, edges)
    if tuned:
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        return Contest(fused, {"PyG": stock})
    return Contest(fused, {"PyG": stock, "torch.compile": compiled}, weighed=(OURS, "PyG"))
