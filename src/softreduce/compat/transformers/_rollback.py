"""Runs a model without leaving a trace on it."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from ..._backends.torch import private


@contextmanager
def rolled_back(model: Module) -> Iterator[None]:
    """Records no gradients, and puts back the model's attributes, hooks, buffers, weights and the random state."""
    devices = {parameter.device for parameter in model.parameters() if parameter.device.type != "cpu"}
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(private.without_compilation())  # Compiled layers would compile for this call.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "None of the inputs have requires_grad")  # From checkpointed layers.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for device in devices:
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        for module in model.modules():
            # Parameters, buffers and hooks live in dictionaries of their own.
            for table in [vars(module), *(each for each in vars(module).values() if type(each) in (dict, OrderedDict))]:
                stack.callback(_refill, table, dict(table))
            buffers = private.buffers_of(module)
            buffers.update({name: each.clone() for name, each in buffers.items() if each is not None})
        with _UndoWrites(model, stack):
            yield


def _refill(table: dict[Any, Any], items: dict[Any, Any]) -> None:
    table.clear()
    table.update(items)


class _UndoWrites(TorchFunctionMode):
    """Saves a weight before the model changes it in place, as RWKV does when its mode has changed."""

    def __init__(self, model: Module, stack: ExitStack) -> None:
        super().__init__()
        self.weights, self.stack = {id(each) for each in model.parameters()}, stack

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name.endswith("_") and not name.endswith("__") and args and id(args[0]) in self.weights:
            self.stack.callback(Tensor.copy_, args[0], args[0].clone())
        return function(*args, **(kwargs or {}))
