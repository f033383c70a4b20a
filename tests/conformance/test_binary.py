"""Binary cross-entropy against the reference, PyTorch and scikit-learn."""

from functools import partial

import numpy as np
import pytest
import scipy.special
import torch
from sklearn.metrics import log_loss

from softreduce import binary_cross_entropy

from .. import reference
from ..kinds import assert_close, rounded
from .inputs import cases


def check_binary(kind, random, logits, target, lined_up=None, **options):
    """`lined_up` has the options that do not broadcast as they are given."""
    loss, gradient, magnitude = reference.binary_cross_entropy(logits, target, **options | (lined_up or {}))
    function = partial(binary_cross_entropy, target=kind.make(target), **options)
    dtype, loss_dtype = logits.dtype.name, "float64" if logits.itemsize == 8 else "float32"
    outcomes = [(*function(kind.make(logits), return_grad=True), 1)]
    if kind.device:
        upstream = rounded(random.normal(size=loss.shape), "float32")
        outcomes.append((*kind.run(function, kind.make(logits), upstream), upstream))
    for found, found_gradient, upstream in outcomes:
        assert str(found.dtype).endswith(loss_dtype)
        assert_close(found, loss, loss_dtype)
        assert_close(found_gradient, gradient * upstream, dtype, abs(magnitude * upstream))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@cases(
    "dtype, shape, target_dtype",
    [
        ("float32", (), "float64"),
        ("float32", (37, 9), "bool"),
        ("float32", (300_007,), "int64"),
        ("float64", (3, 5, 70), "uint8"),
        ("bfloat16", (1000, 1), "bfloat16"),
    ],
)
def test_binary_loss(kind, random, dtype, shape, target_dtype, reduction):
    logits, target = rounded(random.normal(size=shape) * 12, dtype), rounded(random.random(shape) < 0.3, target_dtype)
    check_binary(kind, random, logits, target, reduction=reduction)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@cases(
    "shape, of_positives, of_samples",
    [((37, 9), (9,), (37,)), ((5, 1000), (), (5, 1000)), ((2, 7, 60), (7, 1), (60,)), ((7, 7), (7,), (7,))],
)
def test_binary_options(kind, random, shape, of_positives, of_samples, reduction):
    logits, target = rounded(random.normal(size=shape) * 4, "float32"), rounded(random.random(shape), "float32")
    target.flat[::5] = -100
    shapes = {"pos_weight": of_positives, "weight": shape[-1], "sample_weight": of_samples}
    options = {name: rounded(random.random(each) + 0.5, "float32") for name, each in shapes.items()}
    lined_up = {"sample_weight": options["sample_weight"][:, None]} if of_samples == shape[:1] else None
    check_binary(
        kind, random, logits, target, lined_up, **options, focal_gamma=1.5, label_smoothing=0.1, reduction=reduction
    )


@pytest.mark.parametrize("gamma", [0, 0.3, 2])
def test_binary_loss_far_from_the_boundary(kind, random, gamma):
    logits = np.array([40, -40, 0, 200, -200, 1e30, 17] * 2, np.float32)
    check_binary(kind, random, logits, np.repeat([0, 1], 7), focal_gamma=gamma, reduction="none")


@pytest.mark.parametrize("gamma", [0, 0.5])
def test_binary_loss_of_special_values(kind, gamma):
    inf, nan = np.inf, np.nan
    logits, target, weights = [inf, -inf, nan, nan, nan, inf], [1, 0, 255, 1, 1, 0], [1, 1, 1, 0, 1, 1]
    options = {"ignore_index": 255, "sample_weight": weights, "focal_gamma": gamma, "reduction": "none"}
    loss, gradient = kind.run_loss(
        partial(binary_cross_entropy, target=target, **options), kind.make(logits, "float32")
    )
    assert_close(loss, [0, 0, 0, 0, nan, inf], "float32")
    assert_close(gradient, [0, 0, 0, 0, nan, 1], "float32")


@pytest.mark.parametrize("length", [0, 3])
def test_a_binary_mean_over_nothing_is_zero(kind, length):
    function = partial(binary_cross_entropy, target=np.full(length, -100))
    loss, gradient = kind.run_loss(function, kind.make(np.ones(length), "float32"))
    assert loss == 0
    np.testing.assert_array_equal(gradient, np.zeros(length))


def test_binary_loss_equals_those_of_torch_and_scikit_learn(kind, random):
    logits, target, (weight, pos_weight) = random.normal(size=(30, 4)), random.random((30, 4)), random.random((2, 4))
    given = [torch.tensor(each) for each in (logits, target, weight, pos_weight)]
    expected = torch.nn.functional.binary_cross_entropy_with_logits(*given[:3], pos_weight=given[3])
    assert_close(
        binary_cross_entropy(kind.make(logits), target, weight=weight, pos_weight=pos_weight), expected, "float64"
    )
    logits, labels, shares = logits[:, 0], target[:, 0] < 0.5, target[:, 1]
    expected = log_loss(labels, scipy.special.expit(logits), sample_weight=shares)
    assert_close(binary_cross_entropy(kind.make(logits), labels, sample_weight=shares), expected, "float64")
