"""The two backends, `arrays` and `torch`. Each converts arguments of its kind, and hands operations to an engine."""

from .protocol import Backend
