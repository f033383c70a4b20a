"""Switches the modules of a PyG model to fused message passing and to our reductions, and back."""

from typing import Any, NamedTuple

from torch.nn import Module

from .switching import Switched, stock_class, subclass_of


class Report(NamedTuple):
    """What `fuse` did, by the names of `named_modules`. It names every message-passing layer.

    Attributes:
        fused: The layers whose message passing is fused, and the other modules, such as for pooling, that now use our
            reductions.
        skipped: The other layers, each with the reason.
    """

    fused: list[str]
    skipped: dict[str, str]

    def __str__(self) -> str:
        outcomes = dict.fromkeys(self.fused, "fused") | {name: f"not fused: {x}" for name, x in self.skipped.items()}
        names = {name or "(the model)": outcome for name, outcome in outcomes.items()}
        width = max(map(len, names), default=0)
        lines = [f"{name:{width}}  {outcome}" for name, outcome in names.items()]
        return "\n".join(lines) or "The model has no message-passing layer or aggregation."


def fuse(model: Module) -> Report:
    """Fuses a PyG model in place. Its `state_dict` is unchanged.

    The attention layers, `GINEConv`, `GENConv`, and every layer whose message is its source's features, with or without
    a weight, then make no tensor with a row of features for each edge. Other modules get our reductions and softmax.
    A fused layer still takes PyG's own path for sparse adjacency input, and while it has hooks or an explainer.
    """
    from torch_geometric.nn import MessagePassing  # The other functions of this package do not need PyG.

    from .layers import fusion_of, reductions_for
    from .passing import FusedLayer

    report, aggregations = Report([], {}), set[Module]()
    for name, module in model.named_modules():
        if module in aggregations:
            continue
        if not isinstance(module, MessagePassing):
            if _switch(module, reductions_for(module)):
                report.fused.append(name)
            continue
        own = [*module.aggr_module.modules()] if module.aggr_module is not None else []
        fusion = None if isinstance(module, FusedLayer) else fusion_of(_switched_back(module))
        if isinstance(fusion, str):
            switched = [_switch(each, reductions_for(each)) for each in (module, *own)]
            report.skipped[name] = fusion + ", but it uses our reductions" * any(switched)
        else:
            vars(module).pop("propagate", None)  # An explainer that has finished leaves PyG's own pinned to the layer.
            _switch(module, fusion)
            report.fused.append(name)
        aggregations.update(each for each in own if not isinstance(each, MessagePassing))
    return report


def unfuse(model: Module) -> list[str]:
    """Undoes `fuse` in place, and returns the names of the modules that it switched back."""
    from .passing import FusedLayer, stock_propagate

    modules: dict[str, Any] = {name: each for name, each in model.named_modules() if isinstance(each, Switched)}
    for module in modules.values():
        was_fused, stock = isinstance(module, FusedLayer), type(_switched_back(module))
        if was_fused and (propagate := stock_propagate(module, stock)) is not stock.propagate:
            module.propagate = propagate.__get__(module)
    return list(modules)


def _switch(module: Any, mixin: Any) -> bool:
    """Returns whether the module is switched now."""
    if mixin is not None and not isinstance(module, Switched):
        module.__class__ = subclass_of(stock_class(module), mixin)
    return isinstance(module, Switched)


def _switched_back(module: Any) -> Any:
    if isinstance(module, Switched) and "stock" not in vars(type(module)):
        raise TypeError(
            f"This {type(module).__name__} was given its class after fuse, by FSDP or a parametrization perhaps. "
            "Undo that first."
        )
    module.__class__ = stock_class(module)
    return module
