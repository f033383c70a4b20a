"""Worked examples, and small inputs that other libraries get wrong."""

from functools import partial

import numpy as np
import pytest

from softreduce import cross_entropy, group_reduce, group_softmax, logsumexp, softmax

from ..kinds import assert_close, read

INF, NAN, LN2 = np.inf, np.nan, np.log(2)
LOGITS = [
    [0.093, 0.1939, -1.0649, 0.4476, -2.0769],
    [-1.8024, 0.3696, 0.7796, -1.0346, 0.473],
    [0.5593, -2.5067, -2.1275, 0.5548, -1.6639],
]
SCORES = [0.3, 1, -0.9, 2, 1.3]
ROWS = [
    *([-0.5734, 1.3489, -1.6266], [1.2066, -0.6, -0.9497], [-1.5092, 0.877, 1.2036]),
    *([0.5813, 0.2572, 2.7192], [1.3273, 0.2899, -0.2035], [0.6973, 2.9523, 0.3111]),
]
LOW, HIGH = 1 / (1 + np.e), 1 / (1 + 1 / np.e)


def test_worked_losses(kind):
    logits = kind.make(LOGITS)
    assert_close(cross_entropy(logits, [1, 2, 3]), 1.0155949508195155, "float64")
    assert_close(cross_entropy(logits, np.eye(5)[1:4]), 1.0155949508195155, "float64")
    assert_close(cross_entropy(logits, [1, 2, 3], [1, 1, 2, 2, 1]), 0.9636395529496566, "float64")


def test_worked_softmax_and_sum(kind):
    scores, close = kind.make(SCORES, "float32"), partial(np.testing.assert_allclose, rtol=0, atol=2e-4)
    close(read(softmax(scores)), [0.0869, 0.1750, 0.0262, 0.4757, 0.2362])
    close(read(group_softmax(scores, [0, 1, 0, 1, 2])), [0.7685, 0.2689, 0.2315, 0.7311, 1])
    sums = [[-2.0826, 2.2259, -0.4230], [2.4852, 2.6095, 2.0806], [1.3273, 0.2899, -0.2035]]
    close(read(group_reduce(kind.make(ROWS, "float32"), [0, 1, 0, 1, 2, 1], "sum")), sums)


@pytest.mark.parametrize(
    "logits, target, loss, gradient",
    [
        ([25, 0], 0, 1.3887944e-11, [-1.3887944e-11, 1.3887944e-11]),
        ([[1, 2]], [-100], 0, [[0, 0]]),
        ([[-INF, -INF], [0, 0]], [-100, 0], LN2, [[0, 0], [-0.5, 0.5]]),
        ([0, -INF, 0], [0.5, 0, 0.5], LN2, [0, 0, 0]),
        (np.zeros((1, 2, 2, 2)), np.zeros((1, 2, 2), np.uint8), LN2, np.repeat([-0.125, 0.125], 4).reshape(1, 2, 2, 2)),
        (np.zeros((1, 2, 2, 2)), np.ones((1, 2, 2), np.int32), LN2, np.repeat([0.125, -0.125], 4).reshape(1, 2, 2, 2)),
    ],
)
def test_losses(kind, logits, target, loss, gradient):
    found = kind.run_loss(partial(cross_entropy, target=kind.make(target)), kind.make(logits, "float32"))
    assert_close(found[0], loss, "float32")
    assert_close(found[1], gradient, "float32")


def test_half_precision_loss_does_not_overflow(kind):
    loss = read(cross_entropy(kind.make(np.zeros((30000, 10)), "float16"), np.zeros(30000, int)))
    assert_close(loss, np.log(10), "float32")


def test_each_row_gets_its_own_upstream(kind):
    function = partial(cross_entropy, target=[0, 1], reduction="none")
    logits = kind.make(np.zeros((2, 2)), "float32")
    found = (
        kind.run(function, logits, [0, 2]) if kind.device else function(logits, sample_weight=[0, 2], return_grad=True)
    )
    assert_close(found[1], [[0, 0], [1, -1]], "float32")


def reducing(how, groups, **options):
    return partial(group_reduce, groups=groups, reduce=how, **options)


@pytest.mark.parametrize(
    "function, dtype, x, value, gradient",
    [
        (softmax, "float32", [-INF] * 3, [0] * 3, [0] * 3),
        (logsumexp, "float32", [-INF] * 3, -INF, [0] * 3),
        (logsumexp, "bfloat16", [300] * 3, 300 + np.log(3), [1 / 3] * 3),
        (logsumexp, "float16", np.zeros(70000), np.log(70000), None),
        (reducing("logsumexp", [0] * 3), "float32", [1, NAN, 2], [NAN], None),
        (reducing("logsumexp", [0] * 3), "float32", [-INF] * 3, [-INF], [0] * 3),
        (partial(group_softmax, groups=[0, 0, 1, 1]), "float32", [3, 4, -300, -301], [LOW, HIGH, HIGH, LOW], None),
        (reducing("prod", [0] * 3), "float32", [0, 3, 7], [0], [21, 0, 0]),
        (reducing("mean", [0] * 5000), "float16", [3] * 5000, [3], None),
        (reducing("var", [0] * 3), "float32", [10000, 10001, 10002], [2 / 3], [-2 / 3, 0, 2 / 3]),
        (reducing("sum", [0, 2], size=4), "float32", [-2, -3], [-2, 0, -3, 0], [1, 1]),
    ],
)
def test_values(kind, function, dtype, x, value, gradient):
    found = kind.run(function, kind.make(x, dtype))
    assert_close(found[0], value, dtype)
    if gradient is not None and kind.device:
        assert_close(found[1], gradient, dtype)


def test_a_sum_goes_past_two_to_the_24(kind):
    # The same absorption from few rows: in float32, 2**24 + 1 is 2**24.
    x = np.r_[2**24, np.ones(40_000)] if kind.is_slow else np.ones(20_000_000, np.float32)
    total = group_reduce(kind.make(x, "float32"), kind.make(np.zeros(len(x), np.int32)), size=1)
    assert_close(total, [x.sum(dtype=np.float64)], "float32")


def test_a_negative_index_is_an_error(kind):
    if kind.device == "cuda":
        pytest.skip("a failed device assertion ends the CUDA context; test_device.py checks it in a new process")
    with pytest.raises((IndexError, RuntimeError) if kind.is_slow else IndexError, match="groups"):
        group_reduce(kind.make([1, 2], "float32"), kind.make([0, -1]), "prod")


def test_a_transposed_out(kind):
    out = kind.make(np.zeros((2, 2)), "float32").T
    assert softmax(kind.make([[0, 1], [2, 2]], "float32"), out=out) is out
    assert_close(out, [[LOW, HIGH], [0.5, 0.5]], "float32")
