"""Reductions of messages along edges, which lead from `source` to `groups`. Node data is `(nodes, heads, channels)`."""

from typing import Any

from .._engine import Engine
from .._math import messages as programs
from .._math.messages import Form, Wanted
from .._types import Data, Partition
from .reductions import sum_of_rows


def reduce_messages(
    engine: Engine,
    values: Data,
    weights: Data | None,
    edge: Data | None,
    scale: Data | None,
    source: Partition,
    groups: Partition,
    form: Form,
    *,
    with_state: bool = False,
) -> tuple[Data, Data | None, Data | None]:
    """Returns the result, and the anchor and the divisor if they are asked for and the reduction has them."""
    operands: dict[str, Any] = {"values": values, "weights": weights, "edge": edge, "scale": scale}
    return engine.run(programs.reduced, 0, groups, source=source, **operands, form=form, with_state=with_state)


def reduce_neighbours(engine: Engine, values: Data, source: Partition, groups: Partition, how: str) -> Data:
    return reduce_messages(engine, values, None, None, None, source, groups, Form(how))[0]


def message_gradients(
    engine: Engine,
    source: Partition,
    groups: Partition,
    form: Form,
    wanted: Wanted,
    *,
    overwrites_edge: bool,
    **operands: Data | None,
) -> tuple[Data, Data | None, Data | None, Data | None]:
    """Takes the operands of the program `gradients`, and returns those of the values, weights, edge and scale."""
    named: dict[str, Any] = operands
    out = [None, None, operands["edge"] if overwrites_edge and wanted.edge else None, None]
    of_values, of_weights, of_edge, parts = engine.run(
        programs.gradients, 0, source, source=groups, out=out, **named, form=form, wanted=wanted
    )
    of_scale = None if parts is None else sum_of_rows(engine, parts)
    return of_values, of_weights, of_edge, of_scale
