"""Switches the attention layers of a PyG model to fused message passing, and back."""

from typing import Any, NamedTuple

from torch.nn import Module


class Report(NamedTuple):
    """What `fuse` did, by the names of `named_modules`."""

    fused: list[str]
    skipped: dict[str, str]  # With the reason.


def fuse(model: Module) -> Report:
    """Fuses every `GATConv`, `GATv2Conv` and `TransformerConv` in place. The `state_dict` is unchanged.

    A fused layer still takes PyG's own path for sparse adjacency input, and while it has hooks or an explainer.
    """
    from .layers import FUSED, obstacle  # Imports PyG, which the other functions of this package do not need.

    report = Report([], {})
    for name, layer in model.named_modules():
        if not isinstance(layer, tuple(FUSED)):
            continue
        if type(layer) in FUSED.values():
            report.fused.append(name)
        elif reason := obstacle(layer) if type(layer) in FUSED else f"it is a subclass, {type(layer).__name__}":
            report.skipped[name] = reason
        elif "edge_updater" in vars(layer) or not _has_stock_propagate(layer):
            report.skipped[name] = "its message passing was replaced"
        else:
            vars(layer).pop("propagate", None)
            layer.__class__ = FUSED[type(layer)]
            report.fused.append(name)
    return report


def unfuse(model: Module) -> list[str]:
    """Undoes `fuse` in place, and returns the names of the layers that it switched back."""
    from .layers import FUSED, stock_propagate

    layers = {name: layer for name, layer in model.named_modules() if type(layer) in FUSED.values()}
    for layer in layers.values():
        layer.__class__ = layer.stock
        if (propagate := stock_propagate(layer, type(layer))) is not type(layer).propagate:
            layer.propagate = propagate.__get__(layer)
    return list(layers)


def _has_stock_propagate(layer: Any) -> bool:
    """An explainer that has finished leaves PyG's own method pinned to the layer."""
    return getattr(layer.propagate, "__func__", None) in vars(type(layer)).values()
