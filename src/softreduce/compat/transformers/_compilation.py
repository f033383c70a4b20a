"""How `torch.compile` treats the parts of a fused call.

Before PyTorch 2.12 it cannot pass a model to a function that runs while it compiles. There the parts that find and
defer the head run as plain Python, between the graphs of the model's own code.
"""

import torch

from ..._backends.torch.private import Function

_MAKES_ONE_GRAPH = torch.__version__ >= "2.12"


def traced(function: Function) -> Function:
    return function if _MAKES_ONE_GRAPH else torch.compiler.disable(function, recursive=False)


def run_while_compiling(function: Function) -> Function:
    """For a function that cannot be traced, and whose result does not change."""
    return (torch.compiler.assume_constant_result if _MAKES_ONE_GRAPH else torch.compiler.disable)(function)
