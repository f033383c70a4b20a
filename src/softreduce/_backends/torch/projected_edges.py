"""Runs the operations on messages, and projects the edge features for them.

Projected features live only during a pass: the backward pass computes them again, and writes over them. On the CPU, a
large graph is taken one span of nodes at a time, so that they stay in cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import _cpu, _operations
from ..._engine import Engine
from ..._operations import Form, Wanted
from ..._types import Messages, Partition
from .formulas import Formulas
from .tensors import astype

_SPAN = 2**20  # Projected elements.

Results = Sequence[Any]  # Tensors, or None.


class _Span(NamedTuple):
    nodes: slice
    edges: Tensor  # Theirs, node by node.
    messages: Messages[Tensor]  # With only those edges.
    near: Partition  # Of the edges, by these nodes,
    far: Partition  # and by those at their other end.


def forward(
    engine: Engine, messages: Messages[Tensor], source: Partition, groups: Partition, form: Form, with_state: bool
) -> Results:
    def run(messages: Messages, source: Partition, groups: Partition) -> Any:
        (values, weights, _, _, scale), edge = messages, _edge_rows(engine, messages)
        return _operations.reduce_messages(
            engine, values, weights, edge, scale, source, groups, form, with_state=with_state
        )

    if not _takes_spans(engine, messages, form):
        return run(messages, source, groups)
    parts = [run(span.messages, span.far, span.near) for span in _spans(messages, near=groups, far=source)]
    return [None if each[0] is None else torch.cat(each) for each in zip(*parts, strict=True)]


def backward(
    engine: Engine,
    messages: Messages[Tensor],
    source: Partition,
    groups: Partition,
    form: Form,
    wanted: Sequence[bool],
    upstream: dict[str, Tensor | None],
) -> Results:
    """Returns the gradient of the values, and of each other field of `messages` that is wanted."""
    _, wants_weights, wants_edge, wants_projection, wants_scale = wanted

    def run(messages: Messages, source: Partition, groups: Partition) -> Any:
        values, weights, edge, projection, scale = messages
        of_values, of_weights, of_edge, of_scale = _operations.message_gradients(
            engine,
            source,
            groups,
            form,
            Wanted(weights=wants_weights, edge=wants_edge or wants_projection, scale=wants_scale),
            overwrites_edge=projection is not None and not isinstance(engine, Formulas),
            values=values,
            weights=weights,
            edge=_edge_rows(engine, messages),
            scale=scale,
            **upstream,
        )
        of_projection = None
        if of_edge is not None and edge is not None and projection is not None:
            of_rows = of_edge.reshape(edge.shape[0], projection.shape[0])
            of_projection = _product(engine, of_rows.T, edge) if wants_projection else None
            of_edge = _product(engine, of_rows, projection) if wants_edge else None
        return of_values, of_weights, of_edge, of_projection, of_scale

    if not _takes_spans(engine, messages, form):
        return run(messages, source, groups)
    with_rows = (messages.values, messages.weights if wants_weights else None, messages.edge if wants_edge else None)
    wholes = [None if each is None else _cpu.empty(each, each.shape) for each in with_rows]
    shared = []
    for span in _spans(messages, near=source, far=groups):
        parts = run(span.messages._replace(values=messages.values[span.nodes]), span.near, span.far)
        for whole, part, rows in zip(wholes, parts, (span.nodes, span.edges, span.edges), strict=False):
            if whole is not None:
                whole[rows] = part
        shared.append(parts[len(wholes) :])
    return [*wholes, *[None if each[0] is None else torch.stack(each).sum(0) for each in zip(*shared, strict=True)]]


def _takes_spans(engine: Engine, messages: Messages[Tensor], form: Form) -> bool:
    """An extreme is found again by its bits, which a product of another shape might not repeat."""
    if engine is not _cpu or messages.edge is None or messages.projection is None or form.how in ("min", "max"):
        return False
    return messages.edge.shape[0] * messages.projection.shape[0] > 2 * _SPAN


def _spans(messages: Messages[Tensor], *, near: Partition, far: Partition) -> Iterator[_Span]:
    assert messages.edge is not None and messages.projection is not None
    (ptr, order), far_index = _cpu.plan_of(near).segments(), torch.as_tensor(_cpu.plan_of(far).index(), device="cpu")
    targets = np.arange(0, near.length, _SPAN // messages.projection.shape[0] or 1)
    for first, last in itertools.pairwise(np.union1d(ptr.searchsorted(targets), [near.size]).tolist()):
        start, stop = ptr[[first, last]].tolist()
        edges = torch.from_numpy(np.arange(start, stop) if order is None else order[start:stop])
        picks = _cpu.partition(edges, near.length, "edges")
        weights, edge, far_ends = (
            None if each is None else _operations.gather(_cpu, each, picks, 0)
            for each in (messages.weights, messages.edge, far_index)
        )
        yield _Span(
            slice(first, last),
            edges,
            messages._replace(weights=weights, edge=edge),
            near=Partition(None, torch.from_numpy(ptr[first : last + 1] - start), last - first, stop - start),
            far=Partition(far_ends, None, far.size, stop - start),
        )


def _product(engine: Engine, a: Tensor, b: Tensor) -> Tensor:
    """With `out`, autocast leaves the product alone, and a large one gets huge pages."""
    if isinstance(engine, Formulas):
        return astype(a @ b, a.dtype)
    return torch.mm(a, b, out=engine.empty(a, (a.shape[0], b.shape[1])))


def _edge_rows(engine: Engine, messages: Messages[Tensor]) -> Tensor | None:
    if messages.edge is None or messages.projection is None:
        return messages.edge
    return _product(engine, messages.edge, messages.projection.T).unflatten(1, messages.values.shape[1:])
