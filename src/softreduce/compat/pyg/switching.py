"""Switches a module to a subclass that is made for it, which leaves its parameters and other state alone."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from torch.nn import Module

Function = Callable[..., Any]


class Switched:
    """Precedes a module's own class, `stock`, among the bases."""

    stock: Any
    # Functions of PyG that the module's methods call, and what they are to call instead.
    replacements: Mapping[Function, Function] = {}

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            f"This model's {self.stock.__name__} is fused, so it cannot be scripted. "
            "Call softreduce.compat.pyg.unfuse(model) first."
        )

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle could not find the subclass by its name."""
        state: Any = self.__getstate__()
        return new_module, (self.stock, type(self).__bases__[0]), state


def new_module(stock: Any, mixin: Any) -> Module:
    """Stored pickles name this function, and the mixins."""
    return object.__new__(subclass_of(stock, mixin))


def stock_class(module: object) -> Any:
    return type(module).stock if isinstance(module, Switched) else type(module)


@functools.cache
def subclass_of(stock: Any, mixin: Any) -> Any:
    methods = {name: each for name, each in redirected_methods(stock, mixin).items() if not hasattr(mixin, name)}
    return type(f"Fused{stock.__name__}", (mixin, stock), {"stock": stock, "__module__": mixin.__module__, **methods})


@functools.cache
def redirected_methods(stock: Any, mixin: Any) -> dict[str, Function]:
    """Returns copies of PyG's methods that see the replacements among their globals. PyG's modules stay unchanged."""
    copies = {}
    for name, method in {name: each for base in stock.__mro__[::-1] for name, each in vars(base).items()}.items():
        if not isinstance(method, types.FunctionType) or name == "__init__":
            continue
        # The globals of other code may yet change, which a copy of them would miss.
        if not method.__globals__.get("__name__", "").startswith("torch_geometric.nn."):
            continue
        used = {each: method.__globals__.get(each) for each in method.__code__.co_names}
        new = {each: ours for each, x in used.items() for theirs, ours in mixin.replacements.items() if x is theirs}
        if new:
            copies[name] = _with_globals(method, new)
    return copies


def _with_globals(method: types.FunctionType, new: dict[str, Function]) -> Function:
    scope = method.__globals__ | new
    del scope["__name__"]  # Or Dynamo would look the globals up in the module of that name.
    copy = types.FunctionType(method.__code__.replace(), scope, None, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return functools.update_wrapper(copy, method)
