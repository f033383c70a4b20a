"""Reductions of messages, against autograd on the messages written out in float64."""

import numpy as np
import pytest
import torch

from softreduce import Groups, edge_aggregate

from ..kinds import assert_close, read, rounded
from .inputs import draw_index

SOURCES, SIZE, FEATURES = 23, 17, 3
REDUCTIONS = ["sum", "mean", "min", "max", "softmax"]


def written_out(source, index, how, activation, values, weights=None, edge=None, edge_projection=None, scale=1.0):
    messages = values[source]
    if edge is not None:
        messages = messages + (edge if edge_projection is None else (edge @ edge_projection.T).view(messages.shape))
    messages = messages.relu() if activation else messages
    if weights is not None:
        messages = messages * weights.view(*weights.shape, *[1] * (messages.ndim - weights.ndim))
    reduce = {"min": torch.amin, "max": torch.amax, "mean": torch.mean, "sum": torch.sum}.get(
        how, lambda rows, axis: ((rows * scale).softmax(axis) * rows).sum(axis)
    )
    groups = [messages[index == node] for node in range(SIZE)]
    return torch.stack([reduce(rows, 0) if len(rows) else rows.sum(0) for rows in groups])


def check(kind, random, how, *, row, parts, activation=None, dtype="float64", edges=150, arrangement="unsorted"):
    source, index = random.integers(SOURCES - 1, size=edges), draw_index(random, edges, SIZE, arrangement)
    source[: edges * 3 // 4 * (arrangement == "hub")] = 5  # A hub for the backward pass too.
    shapes = {
        "values": (SOURCES, *row),
        "weights": (edges, *row[:-1]),
        "edge": (edges, FEATURES) if "edge_projection" in parts else (edges, *row),
        "edge_projection": (int(np.prod(row)), FEATURES),
        "scale": row[-1:],
    }
    names = ["values", *[name for name in parts if name != "scale" or how == "softmax"]]
    # Eighths make the messages exact in every dtype, with ties that no rounding can break.
    inputs = [rounded(random.integers(-16, 17, shapes[name]) / 8, dtype) for name in names]
    upstream = rounded(random.normal(size=(SIZE, *row)), dtype).astype("float64")

    def function(*given):
        named = {"weights": None} | dict(zip(names, given, strict=True))
        ends = {"source": kind.make(source), "groups": kind.make(index)}
        return edge_aggregate(**named, **ends, size=SIZE, reduce=how, activation=activation)

    result, gradients = kind.run_all(function, list(map(kind.make, inputs)), upstream)
    leaves = [torch.tensor(x.astype("float64"), requires_grad=True) for x in inputs]
    expected = written_out(source, index, how, activation, **dict(zip(names, leaves, strict=True)))
    wanted = torch.autograd.grad(expected, leaves, torch.tensor(upstream), materialize_grads=True)
    assert result.dtype == inputs[0].dtype
    for found, exact in zip([result, *gradients], map(read, [expected, *wanted]), strict=False):
        assert_close(found, exact, dtype, abs(exact).max(initial=0), slack=1 if dtype == "float32" else 4)


@pytest.mark.parametrize("how", REDUCTIONS)
@pytest.mark.parametrize(
    "row, parts, activation",
    [
        ((5,), [], None),
        ((), ["weights"], None),
        ((2, 4), ["weights", "edge"], None),
        ((16,), ["edge", "scale"], "relu"),
        ((3, 3), ["weights", "edge", "edge_projection", "scale"], "relu"),
        ((4,), ["edge", "edge_projection"], None),
    ],
    ids=str,
)
def test_forms(kind, random, how, row, parts, activation):
    check(kind, random, how, row=row, parts=parts, activation=activation)


@pytest.mark.parametrize("how", ["mean", "max", "softmax"])
@pytest.mark.parametrize(
    "dtype, edges, channels, arrangement",
    [
        ("float32", 60, 300, "sorted"),
        ("float32", 6000, 7, "hub"),
        ("float32", 0, 7, "unsorted"),
        ("float32", 20, 0, "unsorted"),
        ("bfloat16", 150, 8, "unsorted"),
    ],
)
def test_sizes_and_dtypes(kind, random, how, dtype, edges, channels, arrangement):
    parts = ["weights", "edge", "scale", *["edge_projection"] * (dtype == "float32")]
    options = {"dtype": dtype, "edges": edges, "arrangement": arrangement}
    check(kind, random, how, row=(channels,), parts=parts, activation="relu", **options)


@pytest.mark.parametrize("how", ["mean", "softmax"])
@pytest.mark.parametrize("arrangement", ["sorted", "unsorted", "hub"])
def test_projections_in_spans_of_nodes(kind, random, monkeypatch, how, arrangement):
    monkeypatch.setattr("softreduce._backends.torch.projected_edges._SPAN", 100)
    parts = ["weights", "edge", "edge_projection", "scale"]
    check(kind, random, how, row=(3, 3), parts=parts, activation="relu", arrangement=arrangement)


def test_one_weight_serves_all_heads(kind, random):
    values, weights = kind.make(random.normal(size=(3, 2, 4))), kind.make([2.0, -1.0])
    result = edge_aggregate(weights, values, Groups(kind.make([2, 0]), 3), Groups.from_sizes(kind.make([0, 2])))
    assert_close(result, [np.zeros((2, 4)), read(2 * values[2] - values[0])], "float64")


@pytest.mark.parametrize(
    "how, expected, slopes",
    [
        ("max", [1e4 + 1, 2, np.nan, -np.inf], [0, 1, 0, 1]),
        ("softmax", [1e4 + 0.7310586, 2, np.nan, 0], [0.0723295, 0.9276705, 0, 1]),
    ],
)
def test_large_and_absent_messages(kind, how, expected, slopes):
    values = kind.make([1e4, 1e4 + 1, -np.inf, 2, np.nan, 1, -np.inf], "float32")
    ends = kind.make(range(7)), kind.make([0, 0, 1, 1, 2, 2, 3])
    result, gradient = kind.run(lambda x: edge_aggregate(None, x, *ends, reduce=how), values)
    np.testing.assert_allclose(result, expected, rtol=2e-7)
    if gradient is not None:
        np.testing.assert_allclose(gradient[:4], slopes, atol=2e-3)  # The result's own last digit is 1e-3.


@pytest.mark.parametrize(
    "options, message",
    [
        ({"reduce": "prod"}, "reduce is 'prod'"),
        ({"activation": "gelu"}, "activation is 'gelu'"),
        ({"weights": np.ones((2, 3))}, r"weights has shape \(2, 3\)"),
        ({"weights": np.ones(3)}, "source covers 2 rows"),
        ({"groups": [0, 0, 0]}, "groups covers 3 rows"),
        ({"edge": np.ones((2, 2))}, r"edge has shape \(2, 2\)"),
        ({"edge_projection": np.ones((3, 2))}, "needs edge"),
        ({"edge": np.ones((2, 2)), "edge_projection": np.ones((2, 3))}, "edge_projection has shape"),
        ({"scale": 2.0}, "only for reduce='softmax'"),
        ({"scale": np.ones(2), "reduce": "softmax"}, "must broadcast"),
    ],
)
def test_bad_arguments(kind, options, message):
    given = {"weights": None, "values": np.ones((4, 3)), "source": [0, 1], "groups": [0, 0]} | options
    with pytest.raises(ValueError, match=message):
        edge_aggregate(**{name: x if isinstance(x, str | float | None) else kind.make(x) for name, x in given.items()})
