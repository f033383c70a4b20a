"""Attention, sums and scores over edges against the reference."""

from functools import partial

import numpy as np
import pytest

from softreduce import Groups, dot_product_scores, edge_aggregate, gatv2_scores, graph_attention

from .. import reference
from ..kinds import assert_close, read, rounded
from ..reference import edge_sum, exact
from .inputs import cases, draw_index

SOURCES, SIZE = 23, 17
GRAPHS = cases(
    "dtype, edges, heads, channels, arrangement",
    [
        ("float32", 200, 8, 16, "unsorted"),
        ("float32", 200, 3, 1, "sorted"),
        ("float32", 200, 2, 7, "unsorted"),
        ("float32", 60, 2, 300, "unsorted"),
        ("float32", 6000, 2, 7, "hub"),
        ("float32", 0, 3, 1, "sorted"),
        ("float64", 200, 3, 4, "unsorted"),
        ("float16", 200, 3, 4, "unsorted"),
        ("bfloat16", 200, 3, 4, "unsorted"),
    ],
)


def draw(random, dtype, edges, arrangement, *shapes):
    ends = random.integers(SOURCES - 1, size=edges), draw_index(random, edges, SIZE, arrangement)
    return *ends, *[rounded(random.normal(size=shape), dtype) for shape in shapes]


def check(kind, function, inputs, upstream, formulas, slack=1):
    """`formulas(wrap)` gives the result and then each input's gradient; with `abs` for `wrap`, their magnitudes."""
    expected, magnitudes = formulas(exact), formulas(lambda x: abs(exact(x)))
    result, gradients = kind.run_all(function, list(map(kind.make, inputs)), upstream)
    assert result.dtype == inputs[0].dtype
    for found, wanted, magnitude in zip([result, *gradients], expected, magnitudes, strict=False):
        assert_close(found, wanted, result.dtype.name, magnitude, slack)


@GRAPHS
def test_attention(kind, random, dtype, edges, heads, channels, arrangement):
    shapes = (edges, heads), (SOURCES, heads, channels), (SIZE, heads, channels)
    source, index, scores, values, upstream = draw(random, dtype, edges, arrangement, *shapes)
    weights = reference.per_row(reference.softmax, 0, index, SIZE, scores)[..., None]

    def formulas(wrap):
        pull = (wrap(upstream)[index] * wrap(values)[source]).sum(2)
        rule = partial(reference.softmax_gradient, sign=int(wrap(-1)))
        return (
            edge_sum(weights * wrap(values)[source], index, SIZE),
            reference.per_row(rule, 0, index, SIZE, scores, pull),
            edge_sum(weights * wrap(upstream)[index], source, SOURCES),
        )

    function = partial(graph_attention, source=kind.make(source), groups=kind.make(index), size=SIZE)
    check(kind, function, (scores, values), upstream, formulas, slack=1 if scores.itemsize > 2 else 3)


@GRAPHS
def test_dot_product_scores(kind, random, dtype, edges, heads, channels, arrangement):
    shapes = (SIZE, heads, channels), (SOURCES, heads, channels), (edges, heads)
    source, index, query, key, upstream = draw(random, dtype, edges, arrangement, *shapes)

    def formulas(wrap):
        q, k, pull = wrap(query)[index], wrap(key)[source], wrap(upstream)[..., None] / 4
        return (q * k).sum(2) / 4, edge_sum(pull * k, index, SIZE), edge_sum(pull * q, source, SOURCES)

    function = partial(dot_product_scores, source=kind.make(source), groups=kind.make(index), scale=0.25)
    check(kind, function, (query, key), upstream, formulas)


@GRAPHS
def test_gatv2_scores(kind, random, dtype, edges, heads, channels, arrangement):
    shapes = (SIZE, heads, channels), (SOURCES, heads, channels), (heads, channels), (edges, heads, channels)
    source, index, *inputs, upstream = draw(random, dtype, edges, arrangement, *shapes, (edges, heads))
    inputs = inputs if channels == 7 else inputs[:3]

    def formulas(wrap):
        signed, z = (
            each(inputs[0])[index] + each(inputs[1])[source] + sum(map(each, inputs[3:])) for each in (exact, wrap)
        )
        slopes = np.where(signed > 0, 1, 0.3)
        pull = wrap(upstream)[..., None] * slopes
        of_z = pull * wrap(inputs[2])
        scores = (z * slopes * wrap(inputs[2])).sum(2)
        return scores, edge_sum(of_z, index, SIZE), edge_sum(of_z, source, SOURCES), (pull * z).sum(0), of_z

    def function(query, key, attention, edge=None):
        return gatv2_scores(query, key, attention, kind.make(source), kind.make(index), negative_slope=0.3, edge=edge)

    check(kind, function, inputs, upstream, formulas)


@pytest.mark.parametrize("dropout", [0, 0.25, 1])
def test_returned_weights_are_the_ones_used(kind, random, dropout):
    source, index, scores, values = draw(random, "float32", 200, "unsorted", (200, 8), (SOURCES, 8, 16))
    scores[index == 1] = -np.inf
    ends = Groups(kind.make(source), SOURCES), Groups(kind.make(index))
    result, weights = graph_attention(kind.make(scores), kind.make(values), *ends, dropout=dropout, return_weights=True)
    np.testing.assert_array_equal(read(result), read(edge_aggregate(weights, kind.make(values), *ends)))
    kept = read(weights) != 0
    assert not kept[index == 1].any()
    assert kept[index != 1].mean() == pytest.approx(1 - dropout, abs=0.07)
    expected = reference.per_row(reference.softmax, 0, index, SIZE, scores)
    assert_close(read(weights)[kept], expected[kept] / (1 - dropout or 1), "float32")
