"""The two backends, `arrays` and `torch`. Each converts arguments of its kind, and hands operations to an engine."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .protocol import Backend as Backend
else:
    Backend = Any  # Only type checkers need the protocol, so importing softreduce does not build it.
