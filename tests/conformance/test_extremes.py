"""Extreme values and options give the right value on every loop and route, or an error."""

from functools import partial

import numpy as np
import pytest

import softreduce as sr

from .. import reference
from ..kinds import assert_close, read, rounded

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("size", [None, 3, 100])
@pytest.mark.parametrize("width", [1, 13, 100])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_size_never_makes_a_sum_overflow(kind, dtype, width, size):
    x = rounded(np.outer([3e38, 3e38, -3e38], np.ones(width)), dtype)
    assert_close(sr.group_reduce(kind.make(x[:2]), [0, 0], "mean", size=size)[0], x[0], dtype)
    assert_close(sr.group_reduce(kind.make(x), [0, 0, 0], "sum", size=size)[0], x[0], dtype)


@pytest.mark.parametrize(
    "x",
    [
        [1e-200, 1e-200],
        [1e200, -1e200],
        [INF, 2],
        [-INF, -2, 3],
        [0, INF, 2],
        [NAN, 2],
        [5e-324, 1e300],
        [1e-200, 1e-200, 1e200],
        [1e200, 1e200, 1e-200, 1e-200],
        [0, 1e200, 1e-100],
        [1e10] * 700 + [1e-10] * 700,
    ],
    ids=lambda x: str(x[:4]),
)
def test_products_whose_parts_leave_the_range(kind, x):
    others = [np.delete(reference.exact(x), at) for at in range(len(x))]
    with np.errstate(all="ignore"):  # Reversing half pairs the large factors with the small.
        value, *gradient = (
            np.float64((each[: len(each) // 2] * each[: -(len(each) // 2) - 1 : -1]).prod() * middle)
            for each in [reference.exact(x), *others]
            for middle in [each[len(each) // 2] if len(each) % 2 else 1]
        )
    found = kind.run(partial(sr.group_reduce, groups=[0] * len(x), reduce="prod"), kind.make(x, "float64"))
    assert_close(found[0], [value], "float64", slack=1 + len(x) / 100)
    if kind.device:
        assert_close(found[1], gradient, "float64", slack=1 + len(x) / 100)


def test_a_fill_that_is_too_large_is_infinite(kind):
    for how in ("mean", "max", "std"):
        assert read(sr.group_reduce(kind.make([1], "float32"), [1], how, fill=1e39))[0] == INF


@pytest.mark.parametrize("dtype, extreme", [("float32", 1e29), ("float64", 1e289)])
def test_the_most_extreme_options_that_are_accepted(kind, dtype, extreme):
    for temperature in (extreme, 1 / extreme):
        x = rounded([[0, temperature, -temperature]], dtype)
        expected = reference.softmax(reference.exact(x[0]) / reference.exact(temperature))
        assert_close(sr.softmax(kind.make(x), temperature=temperature)[0], expected, dtype)
        assert_close(sr.group_log_softmax(kind.make(x[0]), [0] * 3, temperature=temperature), np.log(expected), dtype)
    x = rounded([[0.5, 2, -1]], dtype)
    found = kind.run_loss(partial(sr.cross_entropy, target=[0], softcap=extreme), kind.make(x))
    expected = reference.cross_entropy(x, np.array([0]))
    assert_close(found[0], expected[0], dtype)
    assert_close(found[1], expected[1], dtype)


@pytest.mark.parametrize(
    "options",
    [{"temperature": 1e37}, {"temperature": 1e-39}, {"softcap": 1e38}, {"softcap": 1e-39}, {"z_loss": 1e39}],
    ids=str,
)
def test_options_beyond_float32_are_errors(kind, options):
    x, calls = kind.make([[0, 1]], "float32"), [partial(sr.cross_entropy, target=[0])]
    calls.append(partial(sr.linear_cross_entropy, linear_weight=kind.make(np.eye(2), "float32"), target=[0]))
    if "temperature" in options:
        calls += [sr.softmax, partial(sr.group_softmax, groups=[0])]
    for call in calls:
        with pytest.raises(ValueError, match=f"{next(iter(options))}.*float64"):
            call(x, **options)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("name", ["weight", "sample_weight"])
@pytest.mark.parametrize("size, dtype", [(1e-40, "float32"), (1e38, "float32"), (1e-60, "float64")])
def test_a_mean_depends_only_on_the_ratios_of_its_weights(kind, random, size, dtype, name, smoothing):
    x, target = rounded(random.normal(size=(3, 3)) * 3, "float32"), np.array([0, 2, 1])
    options = {name: rounded(np.array([1, 2, 3]) * size, dtype), "label_smoothing": smoothing}
    found = kind.run_loss(partial(sr.cross_entropy, target=target, **options), kind.make(x))
    expected = reference.cross_entropy(x, target, **options)
    assert_close(found[0], expected[0], "float32")
    assert_close(found[1], expected[1], "float32", expected[2])


def test_a_batch_of_only_the_class_with_a_tiny_weight(kind):
    function = partial(sr.cross_entropy, target=[0], weight=rounded([1e-39, 1], "float32"))
    found = kind.run_loss(function, kind.make([[0, 0]], "float32"))
    assert_close(found[0], np.log(2), "float32")
    assert_close(found[1], [[-0.5, 0.5]], "float32")


def test_one_hot_integers_and_counts(kind):
    x = kind.make(np.zeros((1, 3)), "float32")
    for dtype in ("bool", "uint8", "int64"):
        assert_close(sr.cross_entropy(x, kind.make([[0, 1, 0]], dtype)), np.log(3), "float32")
    assert_close(sr.cross_entropy(x, kind.make([[0, 3, -1]], "float32")), 2 * np.log(3), "float32")
    assert_close(sr.group_cross_entropy(x[0], kind.make([0, 2, 1]), [0, 0, 0]), 3 * np.log(3), "float32")


def test_far_more_groups_than_rows(kind, random):
    x, sparse, dense = kind.make(random.normal(size=(8, 3)), "float32"), [5, 16_000_000, 5], [0, 1, 0]
    for function in (
        lambda x, index: sr.group_softmax(x, index, axis=1) ** 2,
        lambda x, index: sr.group_cross_entropy(x[0], [1, 1, 0], index),
    ):
        found, expected = (kind.run(partial(function, index=kind.make(index)), x) for index in (sparse, dense))
        assert_close(found[0], expected[0], "float32")
        if kind.device:
            assert_close(found[1], expected[1], "float32")
