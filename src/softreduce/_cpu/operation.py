"""`Operation`: what is computed for each line, apart from how lines are found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .compiler import setting
from .vectors import VectorType

SUMMARISE = setting("SUMMARISE")
MERGE = setting("MERGE")
EMIT = setting("EMIT")
FINISH = setting("FINISH")
START = setting("START")
TERM = setting("TERM")
EMITS = setting("EMITS")
STATE = setting("STATE")  # The types of the state's fields.

Hook = Callable[..., Any] | None


@dataclass(frozen=True, eq=False)
class Operation:
    """Jitted functions that reduce a line to a state, a tuple of vectors, and then use that state.

    `a`, `b` and `out` are `Strip`s, and `extras` is a named tuple of the operation's own arguments.

    Attributes:
        state: The setting that types each field of the state, such as "REAL".
        summarise: `(line, a, b, out, extras) -> state`
        merge: `(state, state, extras) -> state` joins two pieces of a line. Without it, each piece stands alone.
        emit: `(state, line, a, b, out, extras)` writes a result for each element. Otherwise,
        finish: `(state, line, extras)` writes a result for the line.
        start: `() -> state` of an empty line. With `term`, it lets `stream` run the operation.
        term: `(value, center, position, extras) -> state` of one element, given its group's `extras.center`.
        settings: Further settings that these functions use.
        stacks: Whether short rows should run several at a time. That hides latency, but slows a light pass.
    """

    state: tuple[str, ...]
    summarise: Hook
    merge: Hook = None
    emit: Hook = None
    finish: Hook = None
    start: Hook = None
    term: Hook = None
    settings: dict[str, Any] = field(default_factory=dict)
    stacks: bool = True

    def specialised(self, vectors: dict[str, Any]) -> dict[str, Any]:
        """Returns all settings, given those of the vectors."""
        hooks = {
            name.upper(): getattr(self, name) for name in ("summarise", "merge", "emit", "finish", "start", "term")
        }
        state = tuple(vectors[name] for name in self.state)
        row_state = tuple(VectorType(each.format, vectors["WIDTH"]) for each in state)
        layout = {"ORDERED": False, "STAGED": False, "FUSED": False, "EMITS": self.emit is not None}
        return hooks | layout | vectors | self.settings | {"STATE": state, "ROW_STATE": row_state}

    def table_format(self, vectors: dict[str, Any]) -> str:
        """Returns a format that holds every field of the state."""
        formats = {vectors[name].format for name in self.state}
        return formats.pop() if len(formats) == 1 else "int64" if "int64" in formats else "float64"
