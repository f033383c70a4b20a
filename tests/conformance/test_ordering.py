"""Sorting, top-k, quantiles and sampling within groups, against NumPy and the distribution."""

from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch

import softreduce as sr

from .. import reference
from ..kinds import assert_close, read, rounded
from .inputs import cases, draw_index

ORDERED = cases(
    "dtype, shape, axis, size, arrangement",
    [
        ("float32", (501,), 0, 40, "unsorted"),
        ("float64", (9000,), 0, 300, "hub"),
        ("float32", (2, 700, 3), 1, 9, "sorted hub"),
        ("bfloat16", (5, 203), 1, 20, "unsorted"),
        ("float64", (0, 2), 0, 4, "sorted"),
    ],
)


def with_ties(random, shape, dtype):
    special = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0], shape)
    return rounded(np.where(random.random(shape) < 0.2, special, random.normal(size=shape)), dtype)


def expected_order(x, index, axis, descending):
    def order(line):
        return np.lexsort((-line if descending else line, index))

    return np.apply_along_axis(order, axis, x.astype(np.float64)) if x.size else x.astype(np.int64)


@ORDERED
@pytest.mark.parametrize("descending", [False, True])
def test_argsort(kind, random, dtype, shape, axis, size, arrangement, descending):
    x, index = with_ties(random, shape, dtype), draw_index(random, shape[axis], size, arrangement)
    found = sr.group_argsort(kind.make(x), index, axis, descending=descending)
    np.testing.assert_array_equal(read(found), expected_order(x, index, axis, descending), strict=True)


@pytest.mark.parametrize("pattern", ["rising", "falling", "equal", "sawtooth"])
def test_argsort_of_patterns(kind, pattern):
    steps = np.arange(50_000.0)
    x = {"rising": steps, "falling": -steps, "equal": 0 * steps, "sawtooth": steps % 3}[pattern]
    np.testing.assert_array_equal(
        read(sr.group_argsort(kind.make(x), sr.Groups.from_sizes([len(x)]))), x.argsort(kind="stable")
    )


@ORDERED
@pytest.mark.parametrize("k, largest", [(0, True), (3, True), (40, False)])
def test_topk(kind, random, dtype, shape, axis, size, arrangement, k, largest):
    x, index = with_ties(random, shape, dtype), draw_index(random, shape[axis], size, arrangement)
    order, lines = (np.moveaxis(each, axis, 0) for each in (expected_order(x, index, axis, largest), x))
    positions, bounds = np.full((size, k, *order.shape[1:]), len(index)), np.sort(index).searchsorted(range(size + 1))
    for group in range(size):
        best = order[bounds[group] : bounds[group + 1]][:k]
        positions[group, : len(best)] = best
    padded = np.concatenate([lines, np.full((1, *lines.shape[1:]), 7, x.dtype)])
    values = np.take_along_axis(padded[None], positions, 1)
    function = partial(sr.group_topk, groups=index, k=k, axis=axis, size=size, largest=largest, fill=7)
    found, gradient = kind.run(lambda x: function(x)[0], kind.make(x))
    assert found.dtype == x.dtype
    assert_close(found, np.moveaxis(values, (0, 1), (axis, axis + 1)), "float64")
    np.testing.assert_array_equal(read(function(kind.make(x))[1]), np.moveaxis(positions, (0, 1), (axis, axis + 1)))
    if gradient is not None:
        taken = np.zeros(padded.shape)
        np.put_along_axis(taken, positions.reshape(size * k, *lines.shape[1:]), 1, 0)
        assert_close(gradient, np.moveaxis(taken[:-1], 0, axis), "float64")


@ORDERED
@pytest.mark.parametrize("skipna", [False, True])
def test_quantiles(kind, random, dtype, shape, axis, size, arrangement, skipna):
    x = rounded(np.where(random.random(shape) < 0.02, np.nan, random.normal(size=shape)), dtype)
    index, where = draw_index(random, shape[axis], size, arrangement), random.random(shape) < 0.8

    def quantile(q, rows, kept):
        def of_line(line):
            line = line[line != np.inf]
            line = line[line == line] if skipna else line
            return np.quantile(line, q) if len(line) else np.float64(7)

        return np.apply_along_axis(of_line, 0, np.where(kept, rows, np.inf).astype(np.float64))

    expected = [reference.per_group(partial(quantile, q), 7, axis, index, size, x, where) for q in (0, 0.31, 0.5, 1)]
    options = {"axis": axis, "size": size, "fill": 7, "where": where, "skipna": skipna}
    assert_close(sr.group_quantile(kind.make(x), index, [0, 0.31, 0.5, 1], **options), expected, dtype, 1)
    assert_close(sr.group_quantile(kind.make(x), index, 0.31, **options), expected[1], dtype, 1)
    assert_close(sr.group_reduce(kind.make(x), index, "median", **options), expected[2], dtype, 1)


def test_quantiles_of_special_values(kind):
    x, index = [4, 1, 2, 8, np.inf, np.inf, 0.1, 0.1, np.inf, 1, np.nan], [0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4]
    function = partial(sr.group_quantile, groups=index, q=0.3, skipna=True)
    result, gradient = kind.run(function, kind.make(x))
    assert result[1:].tolist() == [np.inf, 0.1, np.inf, 0]
    assert_close(result[0], 1.9, "float64")
    if gradient is not None:
        assert_close(gradient[[0, 1, 2, 3, 10]], [0, 0.1, 0.9, 0, 0], "float64")


def test_ordering_integers_and_rows_without_a_group(kind):
    x, groups = (
        kind.make(np.array([2**64 - 1, 5, 2**64 - 2, 9, 1], np.uint64)),
        sr.Groups([1, -1, 1, 0, -1], ignore_index=-1),
    )
    assert read(sr.group_argsort(x, groups)).tolist() == [3, 2, 0, 1, 4]
    values, positions = sr.group_topk(x, groups, 2, fill=3)
    assert (read(values).tolist(), read(positions).tolist()) == ([[9, 3], [2**64 - 1, 2**64 - 2]], [[3, 5], [0, 2]])


@pytest.mark.parametrize("dtype, offset", [("float32", 1e4), ("float64", 0), ("bfloat16", 0)])
@pytest.mark.parametrize("layout", ["groups", "columns"])
def test_samples_follow_the_softmax(kind, random, dtype, offset, layout):
    logits, draws = rounded(np.array([0, 1, -np.inf, -4, 2, 5, 0.5]) + offset, dtype), 2000 if kind.is_slow else 60_000
    where, chances = np.arange(7) != 5, scipy.special.softmax(logits.astype(np.float64)[[0, 1, 3, 4, 6]] / 1.5)
    sample = partial(sr.group_sample, temperature=1.5, generator=random)
    if layout == "groups":
        drawn = (
            read(sample(kind.make(logits.repeat(draws)), np.tile(np.arange(draws), 7), where=where.repeat(draws)))
            // draws
        )
    else:
        drawn = read(sample(kind.make(logits[:, None].repeat(draws, 1)), [0] * 7, where=where))[0]
    counts = np.bincount(drawn, minlength=7)
    assert counts[2] == counts[5] == 0
    assert scipy.stats.chisquare(counts[[0, 1, 3, 4, 6]], chances * draws).pvalue > 1e-3
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 4 / draws**0.5


def test_samples_of_a_long_group_are_even(kind, random):
    drawn = read(sr.group_sample(kind.make(np.zeros((1000, 2000)), "float32"), [0] * 1000, generator=random))[0]
    for classes in (drawn % 20, drawn // 50):
        assert scipy.stats.chisquare(np.bincount(classes)).pvalue > 1e-3


def test_groups_with_nothing_to_draw(kind):
    logits = kind.make([-np.inf, -np.inf, 3, 1, np.nan, np.inf, 0, -1e30], "float32")
    assert read(sr.group_sample(logits, [0, 0, 2, 3, 3, 4, 4, 5])).tolist() == [8, 8, 2, 8, 8, 7]


@pytest.mark.parametrize(
    "make", [np.random.default_rng, np.random.RandomState, lambda seed: torch.Generator().manual_seed(seed)]
)
def test_a_seed_repeats_its_samples(kind, make):
    sample, generator = partial(sr.group_sample, kind.make(np.zeros(900)), np.arange(900) % 30), make(1)
    first, second, again = (read(sample(generator=each)).tolist() for each in (generator, generator, make(1)))
    assert first == again != second
