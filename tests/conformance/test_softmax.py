"""Softmax, log-softmax and logsumexp against the reference, over whole axes and groups."""

from functools import partial

import numpy as np
import pytest

import softreduce

from .. import reference
from ..kinds import assert_close, read, rounded
from .inputs import DENSE, GROUPED, cases, draw_index

NORMALISATIONS = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


def check_normalisation(kind, random, name, function, x, axis, index=None, size=None, temperature=1.0, where=True):
    dtype = x.dtype.name
    upstream = rounded(random.normal(size=x.shape), dtype)
    result, gradient = kind.run(function, kind.make(x), upstream)
    logits = np.where(where, reference.exact(x) / temperature, -np.inf)
    assert result.dtype == x.dtype
    assert_close(result, reference.per_row(getattr(reference, name), axis, index, size, logits), dtype)
    if gradient is not None:
        rule = getattr(reference, name + "_gradient")
        expected = reference.per_row(rule, axis, index, size, logits, upstream) / temperature
        magnitude = reference.per_row(partial(rule, sign=1), axis, index, size, logits, abs(upstream)) / temperature
        # The gradient starts from the rounded result, and exp amplifies the rounding of a logarithm.
        assert_close(gradient, expected, dtype, magnitude, 1 if x.itemsize > 2 else 8 if "log" in name else 4)


@NORMALISATIONS
@cases("dtype, shape, axis", DENSE)
def test_whole_axes(kind, random, name, dtype, shape, axis):
    x = rounded(random.normal(size=shape) * (6 if dtype in ("float32", "float64") else 2), dtype)
    check_normalisation(kind, random, name, partial(getattr(softreduce, name), axis=axis), x, axis)


@cases("dtype, shape, axis", DENSE)
def test_logsumexp(kind, random, dtype, shape, axis):
    x = rounded(random.normal(size=shape) * 3, dtype)
    expected = reference.per_group(reference.logsumexp, -np.inf, axis, None, None, x)
    upstream = rounded(random.normal(size=expected.shape), dtype)
    result, gradient = kind.run(partial(softreduce.logsumexp, axis=axis, keepdims=True), kind.make(x), upstream)
    assert_close(result, expected, dtype, abs(expected) + 1)
    if gradient is not None:
        assert_close(gradient, reference.per_row(reference.softmax, axis, None, None, x) * upstream, dtype)


@NORMALISATIONS
@cases("dtype, shape, axis, size, arrangement", GROUPED)
def test_groups(kind, random, name, dtype, shape, axis, size, arrangement):
    x, index = rounded(random.normal(size=shape) * 2, dtype), draw_index(random, shape[axis], size, arrangement)
    function = partial(getattr(softreduce, "group_" + name), groups=kind.make(index), axis=axis, temperature=0.7)
    check_normalisation(kind, random, name, function, x, axis, index, size, 0.7)


@NORMALISATIONS
@cases("shape, axis, mask_shape", [((37, 9), 1, (37, 9)), ((2, 3, 1000), 2, (3, 1000)), ((21, 64), 0, (21, 1))])
def test_masks(kind, random, name, shape, axis, mask_shape):
    x, where = rounded(random.normal(size=shape), "float32"), random.random(mask_shape) < 0.7
    where[1] = False
    x[~np.broadcast_to(where, shape)] = np.nan
    function = partial(getattr(softreduce, name), axis=axis, where=kind.make(where), temperature=3)
    check_normalisation(kind, random, name, function, x, axis, temperature=3, where=where)


@cases("shape, axis, mask_shape", [((37, 9), 1, (37, 9)), ((2, 3, 1000), 2, (3, 1000)), ((21, 64), 0, (21, 1))])
def test_logsumexp_with_a_mask(kind, random, shape, axis, mask_shape):
    x, where = rounded(random.normal(size=shape), "float32"), random.random(mask_shape) < 0.7
    where[1] = False
    logits = np.where(where, x, -np.inf)
    x = np.where(where, x, rounded(random.choice([np.nan, np.inf, 1e30], shape), "float32"))
    expected = reference.per_group(reference.logsumexp, -np.inf, axis, None, None, logits)
    upstream = rounded(random.normal(size=expected.shape), "float32")
    function = partial(softreduce.logsumexp, axis=axis, keepdims=True, where=kind.make(where))
    result, gradient = kind.run(function, kind.make(x), upstream)
    assert_close(result, expected, "float32", abs(expected) + 1)
    if gradient is not None:
        assert_close(gradient, reference.per_row(reference.softmax, axis, None, None, logits) * upstream, "float32")


@NORMALISATIONS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@cases("features, size", [((), 50), ((), 5000), ((3,), 700), ((8,), 5000)])
def test_large_logits_among_many_ordinary_groups(kind, random, name, dtype, features, size):
    """Unsorted narrow rows, where an engine may first try exponentials with no shift."""
    length, size = (2000, min(size, 300)) if kind.is_slow else (40_000, size)
    index = draw_index(random, length, size, "unsorted")
    offsets = np.zeros(size)
    offsets[3::17], offsets[4::17], offsets[5::17], offsets[6::17] = 500, -500, 88, -88
    x = random.normal(size=(length, *features)) * 2 + offsets[index].reshape(-1, *[1] * len(features))
    x[(index % 5 == 0) & (random.random(length) < 0.3)] = -1e9
    x[index == 7] = -1e9  # A finite mask on a whole group leaves it uniform.
    function = partial(getattr(softreduce, "group_" + name), groups=kind.make(index), size=size)
    check_normalisation(kind, random, name, function, rounded(x, dtype), 0, index, size)


@NORMALISATIONS
@pytest.mark.parametrize("dtype, offset", [("float32", 1e6), ("float64", 1e14)])
@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_a_large_offset_costs_no_accuracy(kind, random, name, dtype, offset, temperature):
    x = rounded(random.uniform(-10, 10, (2, 1000)) + offset, dtype)
    expected = reference.per_row(getattr(reference, name), 1, None, None, (reference.exact(x) - offset) / temperature)
    assert_close(getattr(softreduce, name)(kind.make(x), temperature=temperature), expected, dtype)


@pytest.mark.parametrize("shape, axis", [((37, 9), 1), ((8, 1000), 1), ((64, 300), 0), ((6, 300_007), 1)])
def test_special_values_stay_in_their_row(kind, random, shape, axis):
    x = rounded(random.normal(size=shape), "float32")
    rows = np.moveaxis(x, axis, 1)
    rows[0], rows[1, -1], rows[2, 1], rows[3, :-1] = -np.inf, np.inf, np.nan, -np.inf
    rows[4], rows[4, 2] = -np.inf, np.nan
    for name in ("softmax", "log_softmax"):
        expected = reference.per_row(getattr(reference, name), axis, None, None, x)
        assert_close(getattr(softreduce, name)(kind.make(x), axis), expected, "float32")
    expected = reference.per_group(reference.logsumexp, -np.inf, axis, None, None, x).squeeze(axis)
    assert_close(softreduce.logsumexp(kind.make(x), axis), expected, "float32")


@pytest.mark.parametrize("wild", [[], [500, 501], [-500, -501], [np.inf, 0]])
def test_special_values_stay_in_their_softmax(kind, wild):
    groups = [[1, np.nan, 2], [-np.inf, -np.inf], [-31, 31, -np.inf], [5], wild]
    x, index = rounded(np.concatenate(groups), "float32")[::-1], np.repeat(np.arange(5), list(map(len, groups)))[::-1]
    expected = reference.per_row(reference.softmax, 0, index, 5, x)
    assert_close(softreduce.group_softmax(kind.make(x), kind.make(index)), expected, "float32")


@pytest.mark.parametrize("axis", [None, (0, 2), (1, 2), (-1,), ()])
def test_several_axes(kind, random, axis):
    x = rounded(random.normal(size=(3, 4, 5)), "float32")
    sums = np.exp(reference.exact(x)).sum(axis, keepdims=True)
    assert_close(softreduce.softmax(kind.make(x), axis), np.exp(reference.exact(x)) / sums, "float32")
    assert_close(softreduce.logsumexp(kind.make(x), axis, keepdims=True), np.log(sums), "float32")
    assert read(softreduce.logsumexp(kind.make(x), dim=axis)).shape == x.sum(axis).shape


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 0, 3), (2, 3, 0)])
def test_empty_axes(kind, shape):
    x = kind.make(np.zeros(shape), "float32")
    assert kind.run(partial(softreduce.softmax, axis=1), x)[0].shape == shape
    result, _ = kind.run(partial(softreduce.logsumexp, axis=1), x)
    np.testing.assert_array_equal(result, np.full(shape[:1] + shape[2:], -np.inf))
