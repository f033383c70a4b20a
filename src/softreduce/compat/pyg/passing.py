"""What all fused layers share: when PyG's own message passing must run, and how to reach it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import EdgeIndex

from ..._backends import torch as tensors
from ..._backends.torch.private import forward_hooks, forward_pre_hooks
from .switching import Switched

_HOOKS = [
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for when in ("", "_pre")
]


def has_hooks(module: Module) -> bool:
    return bool(forward_hooks(module) or forward_pre_hooks(module))


def stock_propagate(layer: Any, stock: Any) -> Any:
    """PyG's generated version knows nothing of explainers and decomposed layers."""
    return stock._orig_propagate if layer.explain or layer.decomposed_layers != 1 else stock.propagate


class SwitchedLayer(Switched):
    """A layer that passes messages."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would write its generated `propagate` over ours on unpickling, so it gets the stock class."""
        stock = object.__new__(self.stock)
        vars(stock).update(vars(self))
        stock._set_jittable_templates(raise_on_error)


class FusedLayer(SwitchedLayer):
    """A layer with a `propagate` of ours, which hands PyG whatever is not fused."""

    @classmethod
    def obstacle(cls, layer: Any) -> str | None:
        """Returns why the layer's message passing differs from the one that is fused. Every call asks."""
        state = layer.__dict__
        if layer.explain:
            return "an explainer masks its edges"
        if layer.decomposed_layers != 1:
            return "it has decomposed layers"
        if any(map(state.get, _HOOKS)) or has_hooks(layer.aggr_module):
            return "it has message hooks"
        if "message" in state or "aggregate" in state or "update" in state or "edge_update" in state:
            return "one of its message functions was replaced"
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        # Switching `explain` or `decomposed_layers` pins one of PyG's own `propagate`s to the instance.
        if name != "propagate" or getattr(value, "__func__", None) not in vars(self.stock).values():
            super().__setattr__(name, value)

    def _fuses(self, edge_index: Any, size: Any, *counts: int | None) -> bool:
        """`counts` are the numbers of nodes at the two ends, where the data shows them."""
        if tensors.is_exported():  # What leaves Python is then exactly the stock layer.
            return False
        if not isinstance(edge_index, Tensor) or edge_index.layout is not torch.strided or self.obstacle(self):
            return False
        if isinstance(edge_index, EdgeIndex):
            size = edge_index.sparse_size()
        fits = size is None or all(a is None or b is None or a == b for a, b in zip(size, counts, strict=True))
        return fits and edge_index.ndim == 2 and edge_index.shape[0] == 2

    def _stock_propagate(self: Any, edge_index: Any, /, *others: Any, **named: Any) -> Tensor:
        return stock_propagate(self, self.stock)(self, edge_index, *others, **named)
