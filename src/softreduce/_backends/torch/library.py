"""The namespace `torch.ops.softreduce`."""

from collections.abc import Callable
from typing import Any

import torch

from ..._shelter import sheltered

LIBRARY = torch.library.Library("softreduce", "FRAGMENT")


def define_for_scripts(schema: str, function: Callable[..., Any]) -> None:
    """Lets TorchScript call a Python function as an operator. An import that was interrupted may ask again."""
    name = schema.partition("(")[0]

    def define() -> None:
        if not hasattr(torch.ops.softreduce, name):
            LIBRARY.define(schema)
            LIBRARY.impl(name, function, "CompositeImplicitAutograd")

    sheltered(define)
