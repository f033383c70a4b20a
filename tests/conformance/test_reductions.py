"""Grouped reductions and gather against the reference."""

from functools import partial

import numpy as np
import pytest

import softreduce
from softreduce import Groups

from .. import reference
from ..kinds import assert_close, read, rounded
from .inputs import GROUPED, cases, draw_index

GEOMETRIES = cases("dtype, shape, axis, size, arrangement", GROUPED)
ALL = [*reference.REDUCTIONS, "argmin", "argmax"]


@pytest.mark.parametrize("how", ["sum", "mean", "prod", "max", "std", "logsumexp"])
@GEOMETRIES
def test_values_and_gradients(kind, random, how, dtype, shape, axis, size, arrangement):
    check_reduction(kind, random, how, dtype, shape, axis, size, arrangement)


@pytest.mark.parametrize("how", ["min", "var"])
@cases("dtype, shape, axis, size, arrangement", [GROUPED[2], GROUPED[8]])
def test_twins_of_max_and_std(kind, random, how, dtype, shape, axis, size, arrangement):
    check_reduction(kind, random, how, dtype, shape, axis, size, arrangement)


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max"])
@cases(
    "dtype, shape, axis, size, arrangement",
    [
        ("float32", (2, 3000, 13), 1, 200, "hub"),
        ("float32", (1000, 100), 0, 70, "sorted hub"),
        ("bfloat16", (1000, 18), 0, 1100, "hub"),
    ],
)
def test_rows_scattered_straight_into_the_result(kind, random, how, dtype, shape, axis, size, arrangement):
    check_reduction(kind, random, how, dtype, shape, axis, size, arrangement)


def check_reduction(kind, random, how, dtype, shape, axis, size, arrangement):
    noise, index = random.normal(size=shape), draw_index(random, shape[axis], size, arrangement)
    x = rounded(np.exp(noise / 100) if how == "prod" else noise.round(1) if how in ("min", "max") else noise, dtype)
    expected = reference.group_reduce(x, index, how, axis, size, fill=7)
    upstream = rounded(random.normal(size=expected.shape), dtype)
    function = partial(softreduce.group_reduce, groups=kind.make(index), reduce=how, axis=axis, size=size, fill=7)
    result, gradient = kind.run(function, kind.make(x), upstream)
    assert result.dtype == x.dtype
    magnitude = reference.group_reduce(abs(x), index, how, axis, size, fill=7)
    assert_close(result, expected, dtype, magnitude if how in ("sum", "mean", "logsumexp") else None)
    if gradient is not None:
        expected = reference.group_reduce_gradient(x, index, how, axis, size, upstream)
        largest = reference.per_row(lambda rows: abs(rows).max(0), axis, index, size, expected)
        assert_close(gradient, expected, dtype, largest if how in ("var", "std") else None)


@GEOMETRIES
def test_argmax_is_the_first_of_ties(kind, random, dtype, shape, axis, size, arrangement):
    x, index = rounded(random.integers(-3, 3, shape), dtype), draw_index(random, shape[axis], size, arrangement)
    result = read(softreduce.group_reduce(kind.make(x), kind.make(index), "argmax", axis, size=size))
    np.testing.assert_array_equal(result, reference.group_reduce(x, index, "argmax", axis, size), strict=True)


@GEOMETRIES
def test_gather(kind, random, dtype, shape, axis, size, arrangement):
    index, upstream = draw_index(random, shape[axis], size, arrangement), rounded(random.normal(size=shape), dtype)
    table = rounded(random.normal(size=(*shape[:axis], size, *shape[axis + 1 :])), dtype)
    function = partial(softreduce.group_gather, groups=kind.make(index), axis=axis)
    result, gradient = kind.run(function, kind.make(table), upstream)
    assert result.tobytes() == table.take(index, axis).tobytes()
    if gradient is not None:
        expected, magnitude = (reference.group_reduce(x, index, "sum", axis, size) for x in (upstream, abs(upstream)))
        assert_close(gradient, expected, dtype, magnitude)


@pytest.mark.parametrize("how", ALL)
@cases("features, arrangement", [((), "unsorted"), ((64,), "sorted")])
@pytest.mark.parametrize("size", [8, 99])
def test_special_values_stay_in_their_group(kind, how, features, arrangement, size):
    groups = [[1, np.nan, 2], [-np.inf, -np.inf], [1, np.inf, 2], [0, 3, -0.0], [5], [np.nan, np.inf], [-np.inf, 1]]
    x, index = np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))
    if arrangement == "unsorted":
        x, index = x[::-1], index[::-1]
    x = rounded(np.multiply.outer(x, np.ones(features)), "float32")
    result = softreduce.group_reduce(kind.make(x), kind.make(index), how, size=size)
    assert_close(result, reference.group_reduce(x, index, how, 0, size), "float32")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_integers_are_exact(kind, dtype):
    top = 1 if dtype == "bool" else np.iinfo(dtype).max
    x, index = kind.make(np.array([top, 1, 0, top - 1, 1], dtype)), kind.make([2, 0, 2, 3, 3])
    for how, expected in [("min", [1, 0, 0, min(1, top - 1)]), ("max", [1, 0, top, max(1, top - 1)])]:
        np.testing.assert_array_equal(
            read(softreduce.group_reduce(x, index, how)), np.array(expected, dtype), strict=True
        )
    np.testing.assert_array_equal(read(softreduce.group_reduce(x, index, "argmin"))[:3], [1, 5, 2])
    np.testing.assert_array_equal(read(softreduce.group_gather(x, kind.make([3, 0]))), read(x)[[3, 0]], strict=True)
    for how, expected in [("sum", [1, 0, top, top]), ("prod", [1, 1, 0, top - 1])]:
        np.testing.assert_array_equal(
            read(softreduce.group_reduce(x, index, how)),
            np.array(expected, dtype if dtype == "uint64" else "int64"),
            strict=True,
        )
    mean = read(softreduce.group_reduce(x, index, "mean"))
    assert mean.dtype == (np.float32 if kind.device else np.float64)
    assert_close(mean, [1, 0, top / 2, top / 2], "float32")


def test_ddof(kind):
    result = softreduce.group_reduce(kind.make([1, 3, 5], "float32"), [0, 0, 1], "var", size=3, ddof=1, fill=-1)
    np.testing.assert_array_equal(read(result), [2, -1, -1])


@pytest.mark.parametrize("how", ["var", "std"])
@pytest.mark.parametrize("ddof", [1, 2.5])
@cases("dtype, shape, axis, size, arrangement", [GROUPED[1], GROUPED[2], GROUPED[7], GROUPED[11]])
def test_gradients_with_ddof(kind, random, how, ddof, dtype, shape, axis, size, arrangement):
    x, index = rounded(random.normal(size=shape), dtype), draw_index(random, shape[axis], size, arrangement)
    index[0] = 0  # A group with too few rows gives `fill`, and no gradient.

    def correction(rows):
        ratio = reference.EXACT(len(rows)) / (len(rows) - ddof) if len(rows) > ddof else 0
        return ratio if how == "var" else np.sqrt(ratio)

    value, _, derivative = reference.REDUCTIONS[how]
    expected = reference.per_group(
        lambda rows: value(rows) * correction(rows) if len(rows) > ddof else 7, 7, axis, index, size, x
    )
    upstream = rounded(random.normal(size=expected.shape), dtype)
    function = partial(softreduce.group_reduce, groups=kind.make(index), reduce=how, size=size, fill=7, ddof=ddof)
    result, gradient = kind.run(function, kind.make(x), upstream)
    assert_close(result, expected, dtype)
    if gradient is not None:
        expected = reference.per_row(
            lambda rows, entry: derivative(rows) * correction(rows) * entry, axis, index, size, x, table=upstream
        )
        largest = reference.per_row(lambda rows: abs(rows).max(0), axis, index, size, expected)
        assert_close(gradient, expected, dtype, largest)


def test_a_constant_group_has_no_spread_and_no_gradient(kind):
    function = partial(softreduce.group_reduce, groups=[0, 0, 0], reduce="std")
    result, gradient = kind.run(function, kind.make([0.1] * 3, "float64"))
    assert result == 0
    assert gradient is None or (gradient == 0).all()


@pytest.mark.parametrize("how", ALL)
def test_no_rows(kind, how):
    x, index = np.zeros((0, 64), np.float32), np.zeros(0, np.int64)
    for size in (0, 2):
        result = softreduce.group_reduce(kind.make(x), kind.make(index), how, size=size, fill=7)
        np.testing.assert_array_equal(read(result), reference.group_reduce(x, index, how, 0, size, fill=7))


def test_every_form_of_groups_agrees(kind, random):
    x, sizes = rounded(random.normal(size=(9, 64)), "float32"), np.array([2, 0, 4, 3, 0])
    index = np.repeat(np.arange(5), sizes)
    expected = reference.group_reduce(x, index, "max", 0, 5)
    for groups in (
        Groups(kind.make(index, "int32"), 5),
        Groups.from_sizes(kind.make(sizes)),
        Groups.from_ptr(kind.make([0, 2, 2, 6, 9, 9], "int32")),
        Groups.from_ptr([0, 2, 2, 6, 9, 9]),
        index.astype(np.uint8),
        index.tolist(),
    ):
        np.testing.assert_array_equal(read(softreduce.group_reduce(kind.make(x), groups, "max", size=5)), expected)
        np.testing.assert_array_equal(read(softreduce.group_gather(kind.make(x[:5]), groups)), x[index])
