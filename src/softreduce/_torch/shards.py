"""The engine for losses that are computed in parts: a chunk of the linear head, or one rank's classes."""

from typing import Any

from torch import Tensor

from .. import _cpu
from .routing import engine_name, engine_of


class _ThroughHost:
    """The CPU engine for tensors on a device that runs no kernels."""

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, out: Tensor | None = None) -> Any:
            device = arguments[0].device
            results = getattr(_cpu, name)(*[each.cpu() if isinstance(each, Tensor) else each for each in arguments])
            return tuple(each.to(device) for each in results) if isinstance(results, tuple) else results.to(device)

        return call


def engine_for_shards(x: Tensor) -> Any:
    return engine_of(x) if engine_name(x) else _ThroughHost()
