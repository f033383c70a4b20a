"""Training steps of small graph models, in which each batch has another size. They are rows of `corners`."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from softreduce.compat import pyg, torch_scatter

from .harness import Call, Case, Contest
from .peers import installed

_MOLECULES, _BATCHES, _RADIAL = 32, 500, 20
_STEPS = 20  # In one timed call, so that the batches' sizes even out.


class Potential(torch.nn.Module):
    """A network of continuous filters, like SchNet, that predicts each molecule's energy from its atoms' places."""

    def __init__(self, width: int, layers: int = 3) -> None:
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(10, width), torch.nn.Linear(width, 1)
        self.filters = torch.nn.ModuleList(torch.nn.Linear(_RADIAL, width) for _ in range(layers))
        self.updates = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(layers))

    def forward(self, scatter: Any, places: Any, elements: Any, edges: Any, molecule: Any) -> torch.Tensor:
        distances = (places[edges[0]] - places[edges[1]]).norm(dim=1, keepdim=True)
        radial, hidden = (distances - torch.linspace(0, 5, _RADIAL)).square().neg().exp(), self.embedding(elements)
        for filter, update in zip(self.filters, self.updates, strict=True):
            messages = hidden.index_select(0, edges[0]) * filter(radial)
            hidden = hidden + functional.silu(update(scatter(messages, edges[1], dim=0, dim_size=len(hidden))))
        return scatter(self.head(hidden), molecule, dim=0)


def draw_batch(neighbours: int) -> tuple[torch.Tensor, ...]:
    atoms = torch.randint(9, 30, (_MOLECULES,))
    molecule = torch.arange(_MOLECULES).repeat_interleave(atoms)
    first, source = (atoms.cumsum(0) - atoms)[molecule], torch.arange(len(molecule)).repeat_interleave(neighbours)
    count = atoms[molecule][source]
    step = 1 + (torch.rand(len(source)) * (count - 1)).long()
    edges = torch.stack([source, first[source] + (source - first[source] + step) % count])
    return torch.randn(len(molecule), 3), torch.randint(10, molecule.shape), edges, molecule


def cases() -> Iterator[Case]:
    for how, neighbours, width in (
        itertools.product(("sum", "mean"), (3, 15), (64, 128)) if installed("torch_scatter") else ()
    ):
        name = f"scatter_{how}, {neighbours} neighbours, {width} features, {_STEPS} steps with forces"
        yield Case("Batches of 32 molecules", name, functools.partial(_forces, how, neighbours, width))
    for nodes in (600, 10_000) if installed("torch_geometric") else ():
        name = f"GATv2Conv with edge features, {nodes} nodes, second derivative"
        yield Case("A fused layer", name, functools.partial(_attention, nodes))


def _forces(how: str, neighbours: int, width: int) -> Contest:
    model, batches = Potential(width), [draw_batch(neighbours) for _ in range(_BATCHES)]

    def steps(library: Any) -> Call:
        scatter, upcoming = getattr(library, f"scatter_{how}"), itertools.cycle(batches)

        def step() -> Any:
            places, *graph = next(upcoming)
            energy = model(scatter, places := places.detach().requires_grad_(), *graph)
            (forces,) = torch.autograd.grad(energy.sum(), places, create_graph=True)
            return torch.autograd.grad(energy.square().mean() + forces.square().mean(), list(model.parameters()))

        return lambda: [step() for _ in range(_STEPS)][-1]

    return Contest(steps(torch_scatter), {"torch_scatter": steps(installed("torch_scatter"))})


def _attention(nodes: int) -> Contest:
    stock = installed("torch_geometric.nn").GATv2Conv(64, 16, heads=4, edge_dim=_RADIAL)
    pyg.fuse(fused := copy.deepcopy(stock))
    x, edges = torch.randn(nodes, 64), torch.randint(nodes, (2, 10 * nodes))
    features = torch.randn(10 * nodes, _RADIAL, requires_grad=True)

    def step(layer: Any) -> Any:
        (forces,) = torch.autograd.grad(layer(x, edges, features).square().sum(), features, create_graph=True)
        return torch.autograd.grad(forces.square().sum(), [layer.att, layer.lin_l.weight, layer.lin_edge.weight])

    return Contest(functools.partial(step, fused), {"PyG": functools.partial(step, stock)})
