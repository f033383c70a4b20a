"""The operations on linear heads against the reference, in several chunks and blocks."""

from functools import partial

import numpy as np
import pytest

from softreduce import linear_cross_entropy, linear_kl_divergence, linear_log_probs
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


def through_the_head(inputs, slopes, magnitudes):
    """Returns the gradients of the hidden states, the weight and the bias, and their magnitudes."""
    flat, weight = exact(inputs[0]).reshape(-1, inputs[1].shape[1]), exact(inputs[1])
    return [
        (each @ wrap(weight), each.reshape(-1, CLASSES).T @ wrap(flat), each.reshape(-1, CLASSES).sum(0))
        for each, wrap in [(slopes, exact), (abs(magnitudes), abs)]
    ]


def logits_of(inputs):
    hidden, weight, bias = map(exact, inputs)
    return hidden @ weight.T + bias


def expect(inputs, target, upstream=1, **options):
    """Returns the loss, the gradients and their magnitudes."""
    axis = inputs[0].ndim - 1
    loss, *slopes = reference.cross_entropy(logits_of(inputs), target, axis=axis, upstream=upstream, **options)
    return loss, *through_the_head(inputs, *slopes)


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


@pytest.mark.parametrize("dtype, names", [("float32", ()), ("float64", ("ignore_index", "temperature", "softcap"))])
@pytest.mark.parametrize("rows", [ROWS, (), (0,)])
def test_token_statistics(kind, random, dtype, names, rows):
    inputs, target, options = draw_head(random, dtype, names, rows)
    upstream, kept = rounded(random.normal(size=(2, *rows)), "float32"), target != -1
    scaled = np.moveaxis(logits_of(inputs), -1, 0) / options.get("temperature", 1)
    z = options["softcap"] * np.tanh(scaled / options["softcap"]) if names else scaled
    bend = (np.cosh(scaled / options["softcap"]) ** -2 / options["temperature"] if names else 1) * kept
    loss, *of_loss = expect(inputs, target, -upstream[0], reduction="none", **options)
    slopes = [np.moveaxis(reference.entropy_gradient(z, upstream[1], sign) * bend, 0, -1) for sign in (-1, 1)]
    of_entropy = through_the_head(inputs, *slopes)
    inputs[0][~kept] = np.nan

    def statistics(hidden, head, bias):
        return linear_log_probs(hidden, head, kind.make(target), linear_bias=bias, **options)

    found = statistics(*map(kind.make, inputs))
    assert_close(found.log_probs, -loss, dtype)
    assert_close(found.entropy, reference.entropy(z) * kept, dtype)
    np.testing.assert_array_equal(read(found.argmax), np.where(kept, z.argmax(0), -1), strict=True)
    if kind.device:
        weights = kind.make(upstream)
        _, gradients = kind.run_all(
            lambda *leaves: sum(a * b for a, b in zip(statistics(*leaves), weights, strict=False)),
            list(map(kind.make, inputs)),
        )
        for at, gradient in enumerate(gradients):
            assert_close(gradient, of_loss[0][at] + of_entropy[0][at], dtype, of_loss[1][at] + of_entropy[1][at])


@pytest.mark.parametrize("dtype, reduction", [("float32", "mean"), ("float32", "none"), ("float64", "sum")])
@pytest.mark.parametrize("trained", [range(6), [3, 4], [1]], ids=["both", "second", "first"])
def test_linear_divergence(kind, random, dtype, reduction, trained):
    first = draw_head(random, dtype, ())[0]
    second = [rounded(random.normal(size=shape) / 2, dtype) for shape in [(*ROWS, 9), (CLASSES, 9), (CLASSES,)]]
    shares = rounded(random.random(ROWS) * (random.random(ROWS) < 0.7), "float32")
    each, *slopes = reference.kl_divergence(*[np.moveaxis(logits_of(head), -1, 0) / 2 for head in (first, second)])
    factor = exact(shares) / (exact(shares).sum() if reduction == "mean" else 1)
    upstream = rounded(random.normal(size=ROWS if reduction == "none" else ()), "float32")
    expected = [
        through_the_head(head, *[np.moveaxis(x * factor * upstream / 2, 0, -1) for x in pair])
        for head, pair in zip((first, second), slopes, strict=True)
    ]
    first[0][shares == 0] = np.nan
    made = [kind.make(x) for x in (*first, *second)]

    def divergence(*leaves):
        given = dict(enumerate(made)) | dict(zip(trained, leaves, strict=True))
        options = {"temperature": 2, "sample_weight": shares, "reduction": reduction}
        return linear_kl_divergence(
            *[given[at] for at in (0, 1, 3, 4)], linear_bias=given[2], other_bias=given[5], **options
        )

    result, gradients = kind.run_all(divergence, [made[at] for at in trained], upstream)
    assert_close(result, each * factor if reduction == "none" else (each * factor).sum(), dtype)
    for at, gradient in zip(trained, gradients, strict=False):
        assert_close(gradient, expected[at // 3][0][at % 3], dtype, expected[at // 3][1][at % 3])


@pytest.mark.parametrize("rows", [(0,), (4,), ()])
def test_a_head_does_not_diverge_from_itself(kind, random, rows):
    head = [kind.make(each) for each in draw_head(random, "bfloat16", (), rows)[0][:2]]
    np.testing.assert_array_equal(read(linear_kl_divergence(*head, *head)), np.float32(0), strict=True)
