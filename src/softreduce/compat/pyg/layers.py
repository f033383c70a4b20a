"""Chooses how to fuse each module of a PyG model."""

from typing import Any

from torch_geometric import nn

from .aggregations import FusedSoftmax, LayerWithReductions, WithReductions
from .attention import FusedGAT, FusedGATv2, FusedTransformer
from .messages import FusedMessages, form_of
from .passing import FusedLayer
from .switching import Switched, redirected_methods, stock_class, subclass_of

_ATTENTION = {nn.GATConv: FusedGAT, nn.GATv2Conv: FusedGATv2, nn.TransformerConv: FusedTransformer}

# Stored pickles name these classes.
FusedGATConv, FusedGATv2Conv, FusedTransformerConv = (subclass_of(*each) for each in _ATTENTION.items())


def fusion_of(layer: Any) -> type[FusedLayer] | str:
    """Returns the mixin that fuses a layer's message passing, or the reason why none does."""
    kind, original = type(layer), next((each for each in _ATTENTION if isinstance(layer, each)), None)
    steps = ("aggregate", "update") if original is None else ("message", "aggregate", "update", "edge_update")
    for step in steps:
        if getattr(kind, step) is not getattr(original or nn.MessagePassing, step):
            return f"it has its own {step}()"
    if "edge_updater" in vars(layer) or not all(_is_from_pyg(layer, step) for step in ("propagate", "edge_updater")):
        return "its message passing was replaced"
    if original is None and form_of(kind) is None:
        return "its message is of no form that is fused"
    mixin = FusedMessages if original is None else _ATTENTION[original]
    return mixin.obstacle(layer) or mixin


def _is_from_pyg(layer: Any, step: str) -> bool:
    """PyG generates these methods for each class, in a module that is named after the step."""
    method = getattr(getattr(layer, step), "__func__", None)
    return method is getattr(nn.MessagePassing, step) or getattr(method, "__module__", "").endswith(f"_{step}")


def reductions_for(module: Any) -> type[Switched] | None:
    """Returns the mixin that gives a module our reductions, if it calls any of PyG's."""
    if type(module) is nn.SoftmaxAggregation:
        return FusedSoftmax
    mixin = LayerWithReductions if isinstance(module, nn.MessagePassing) else WithReductions
    return mixin if redirected_methods(stock_class(module), mixin) else None
