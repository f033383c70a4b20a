"""The loss of a linear head against the reference, in several chunks and blocks."""

from functools import partial

import numpy as np
import pytest

from softreduce import linear_cross_entropy
from softreduce._backends import projection

from .. import reference
from ..kinds import assert_close, read, rounded
from ..reference import exact
from .test_losses import OPTIONS, draw_loss

ROWS, CLASSES, FEATURES = (3, 7), 1000, 24


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for budget in ("_ON_CPU", "_ON_DEVICE"):
        monkeypatch.setattr(projection, budget, (8 * 4 * CLASSES, 1, 256))


def draw_head(random, dtype, names, rows=ROWS):
    _, target, options = draw_loss(random, dtype, (*rows, CLASSES), len(rows), names)
    shapes = (*rows, FEATURES), (CLASSES, FEATURES), (CLASSES,)
    return [rounded(random.normal(size=shape) / 2, dtype) for shape in shapes], target, options


def expect(inputs, target, upstream=1, **options):
    """Returns the loss, the gradients and their magnitudes."""
    hidden, weight, bias = map(exact, inputs)
    loss, *slopes = reference.cross_entropy(
        hidden @ weight.T + bias, target, axis=hidden.ndim - 1, upstream=upstream, **options
    )
    flat = hidden.reshape(-1, FEATURES)
    gradients, magnitudes = (
        (each @ wrap(weight), each.reshape(-1, CLASSES).T @ wrap(flat), each.reshape(-1, CLASSES).sum(0))
        for each, wrap in zip(slopes, (exact, abs), strict=True)
    )
    return loss, gradients, magnitudes


def call(hidden, head, bias, **options):
    return linear_cross_entropy(hidden, head, linear_bias=bias, **options)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype, name", [*[("float32", name) for name in OPTIONS], ("float64", "all")])
def test_linear_options(kind, random, dtype, name, reduction):
    inputs, target, options = draw_head(random, dtype, OPTIONS[name])
    function = partial(call, target=kind.make(target), reduction=reduction, **options)
    made = list(map(kind.make, inputs))
    loss, gradients = function(*made, return_grad=True)
    expected = expect(inputs, target, reduction=reduction, **options)
    assert_close(loss, expected[0], dtype)
    for found, *wanted in zip(gradients, *expected[1:], strict=True):
        assert_close(found, wanted[0], dtype, wanted[1])
    if kind.device:
        upstream = rounded(random.normal(size=loss.shape), "float32")
        expected = expect(inputs, target, upstream, reduction=reduction, **options)
        for at in range(3):  # The other two are frozen.
            _, found = kind.run(lambda x, at=at: function(*made[:at], x, *made[at + 1 :]), made[at], upstream)
            assert_close(found, expected[1][at], dtype, expected[2][at])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gradients_accumulate_in_float32(kind, random, dtype):
    # The same row many times: a running half-precision sum of its gradient would stall.
    copies = 64 if kind.is_slow else 8192
    (hidden, *head), target, _ = draw_head(random, dtype, (), (1,))
    repeated = kind.make(hidden.repeat(copies, 0)), *map(kind.make, head)
    loss, gradients = call(*repeated, target=target.repeat(copies), return_grad=True)
    expected = expect([hidden, *head], target)
    assert read(loss).dtype == np.float32
    assert_close(loss, expected[0], dtype)
    assert read(gradients.linear_weight).dtype == hidden.dtype
    assert_close(gradients.linear_weight, expected[1][1], dtype, expected[2][1], slack=6)


def test_ignored_rows_may_hold_anything(kind, random):
    inputs, target, options = draw_head(random, "float32", OPTIONS["all"])
    options["sample_weight"][0, 0] = 0
    expected = expect(inputs, target, **options)
    inputs[0][(target == -1) | (options["sample_weight"] == 0)] = np.nan
    loss, gradients = call(*map(kind.make, inputs), target=target, return_grad=True, **options)
    assert_close(loss, expected[0], "float32")
    for found, *wanted in zip(gradients, *expected[1:], strict=True):
        assert_close(found, wanted[0], "float32", wanted[1])


@pytest.mark.parametrize("rows", [(0,), (4,), ()])
def test_nothing_to_average(kind, random, rows):
    inputs, _, _ = draw_head(random, "float32", (), rows)
    loss, gradients = call(*map(kind.make, inputs), target=np.full(rows, -100), return_grad=True)
    assert read(loss) == 0
    for found, x in zip(gradients, inputs, strict=True):
        np.testing.assert_array_equal(read(found), np.zeros_like(x), strict=True)
