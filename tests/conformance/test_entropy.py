"""Entropy against the reference and SciPy, over whole axes and groups."""

from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats

import softreduce

from .. import reference
from ..kinds import assert_close, read, rounded
from .inputs import DENSE, GROUPED, cases, draw_index


def check_entropy(kind, random, x, axis, index=None, size=None, temperature=1.0, where=None, kept=None):
    """`kept` is `where` in a shape that broadcasts to `x`, if it does not already."""
    options = {"axis": axis, "temperature": temperature, "where": None if where is None else kind.make(where)}
    if index is None:
        function = partial(softreduce.entropy, **options)
    else:
        function = partial(softreduce.group_entropy, groups=kind.make(index), size=size, **options)
    kept = kept if kept is not None else True if where is None else where
    dtype, logits = x.dtype.name, np.where(kept, reference.exact(x) / temperature, -np.inf)
    expected = reference.per_group(reference.entropy, 0, axis, index, size, logits)
    upstream = rounded(random.normal(size=expected.shape), dtype)
    shape = expected.squeeze(axis).shape if index is None else expected.shape
    result, gradient = kind.run(function, kind.make(x), upstream.reshape(shape))
    assert result.dtype == x.dtype
    assert_close(result, expected.reshape(shape), dtype)
    if gradient is not None:
        expected, magnitude = (
            reference.per_row(partial(reference.entropy_gradient, sign=sign), axis, index, size, logits, table=table)
            for sign, table in [(-1, upstream), (1, abs(upstream))]
        )
        assert_close(gradient, expected / temperature, dtype, magnitude / temperature)


@cases("dtype, shape, axis", DENSE)
def test_entropy_of_whole_axes(kind, random, dtype, shape, axis):
    check_entropy(kind, random, rounded(random.normal(size=shape) * 3, dtype), axis)


@cases("dtype, shape, axis, size, arrangement", GROUPED)
def test_entropy_of_groups(kind, random, dtype, shape, axis, size, arrangement):
    x, index = rounded(random.normal(size=shape) * 2, dtype), draw_index(random, shape[axis], size, arrangement)
    check_entropy(kind, random, x, axis, index, size, temperature=0.7)


@pytest.mark.parametrize("axis", [None, 0, (0, 2), (1, 2), (-1,), ()])
def test_entropy_equals_that_of_scipy(kind, random, axis):
    x = random.normal(size=(3, 4, 5))
    expected = scipy.special.entr(scipy.special.softmax(x / 2, axis)).sum(axis)
    assert_close(softreduce.entropy(kind.make(x), axis, temperature=2), expected, "float64")
    assert_close(softreduce.entropy(kind.make(x), dim=axis, temperature=2), expected, "float64")


def test_entropy_of_groups_equals_that_of_scipy(kind, random):
    x, index = random.normal(size=(3, 40)), random.integers(4, size=40)
    expected = np.stack([scipy.stats.entropy(np.exp(x[:, index == group]), axis=1) for group in range(4)], 1)
    assert_close(softreduce.group_entropy(kind.make(x), index, dim=1), expected, "float64")
    assert_close(softreduce.group_entropy(kind.make(x).T, softreduce.Groups(index)), expected.T, "float64")


@pytest.mark.parametrize("mask_dtype", ["bool", "int64"])
@cases("shape, axis, mask_shape", [((37, 9), 1, (37, 9)), ((2, 3, 1000), 2, (3, 1000)), ((21, 64), 0, (21, 1))])
def test_entropy_ignores_what_is_masked(kind, random, shape, axis, mask_shape, mask_dtype):
    x, where = rounded(random.normal(size=shape), "float32"), random.random(mask_shape) < 0.7
    where[1] = False
    x = np.where(where, x, rounded(random.choice([np.nan, np.inf, -np.inf, 1e30], shape), "float32"))
    check_entropy(kind, random, x, axis, temperature=3, where=(where * 5).astype(mask_dtype))


@cases(
    "shape, axis, mask_shape, lined_up",
    [
        ((90,), 0, (90,), (90,)),
        ((90, 7), 0, (90,), (90, 1)),
        ((2, 90, 3), 1, (90,), (90, 1)),
        ((90, 7), 0, (90, 7), (90, 7)),
        ((90, 7), 0, (7,), (7,)),
        ((20, 20), 0, (20,), (20, 1)),
        ((20, 20), 0, (1, 20), (1, 20)),
    ],
)
def test_a_mask_of_groups_is_for_the_rows_or_broadcasts(kind, random, shape, axis, mask_shape, lined_up):
    where, index = random.integers(3, size=mask_shape), draw_index(random, shape[axis], 8, "unsorted")
    kept = where.reshape(lined_up) != 0
    x = rounded(np.where(kept, random.normal(size=shape), np.nan), "float32")
    check_entropy(kind, random, x, axis, index, 8, where=where, kept=kept)


def test_entropy_of_transposed_logits_with_a_mask(kind, random):
    x, where, index = random.normal(size=(5, 30)), random.random((30, 5)) < 0.7, random.integers(3, size=30)
    logits = np.where(where, x.T, -np.inf)
    found = softreduce.group_entropy(kind.make(x).T, index, where=where)
    assert_close(found, reference.per_group(reference.entropy, 0, 0, index, 3, logits), "float64")
    found = softreduce.entropy(kind.make(x).T, 0, where=where)
    assert_close(found, reference.entropy(reference.exact(logits)), "float64")


@pytest.mark.parametrize("dtype, lead", [("float32", 20), ("float32", 60), ("float64", 200)])
@cases("shape, axis", [((37, 9), 1), ((3, 4099), 1), ((50, 33), 0)])
def test_entropy_of_nearly_certain_lines_keeps_its_digits(kind, random, dtype, lead, shape, axis):
    x = random.normal(size=shape)
    np.put_along_axis(x, x.argmax(axis, keepdims=True), lead, axis)
    check_entropy(kind, random, rounded(x, dtype), axis)
    check_entropy(kind, random, rounded(x, dtype), axis, np.arange(shape[axis]) % 2, 2)


@pytest.mark.parametrize("dtype, offset", [("float32", 1e6), ("float64", 1e14)])
def test_a_large_offset_costs_entropy_no_accuracy(kind, random, dtype, offset):
    check_entropy(kind, random, rounded(random.uniform(-10, 10, (2, 1000)) + offset, dtype), 1)


def test_entropy_of_special_values(kind):
    inf, lowest = np.inf, np.finfo(np.float32).min
    rows = [[-inf] * 3, [-inf, 4, -inf], [2, 2, -inf], [7, 7, 7], [lowest, 1, 1], [0, inf, 1], [0, np.nan, 1]]
    expected = [0, 0, np.log(2), np.log(3), np.log(2), np.nan, np.nan]
    grouped = partial(softreduce.group_entropy, groups=np.tile(np.arange(7), 3))
    for function, x in [(softreduce.entropy, np.array(rows)), (grouped, np.array(rows).T.ravel())]:
        result, gradient = kind.run(function, kind.make(x, "float32"))
        assert_close(result, expected, "float32")
        assert not np.signbit(result[:2]).any()
        if gradient is not None:  # Each of the finite lines is uniform, where the entropy is highest.
            gradient = gradient if x.ndim == 2 else gradient.reshape(3, 7).T
            np.testing.assert_array_equal(gradient[:2], 0)
            np.testing.assert_allclose(gradient[2:5], 0, atol=1e-7)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 0, 3), (2, 3, 0)])
def test_entropy_of_empty_axes(kind, shape):
    x = kind.make(np.zeros(shape), "float32")
    result, _ = kind.run(partial(softreduce.entropy, axis=1), x)
    np.testing.assert_array_equal(result, np.zeros(shape[:1] + shape[2:], np.float32), strict=True)
    result, _ = kind.run(partial(softreduce.group_entropy, groups=[0] * shape[1], axis=1, size=2), x)
    np.testing.assert_array_equal(result, np.zeros((shape[0], 2, *shape[2:]), np.float32), strict=True)


def test_entropy_of_integers_is_a_float(kind):
    result = read(softreduce.entropy(kind.make([3, 3])))
    assert result.dtype == (np.float32 if kind.device else np.float64)
    assert_close(result, np.log(2), "float32")
