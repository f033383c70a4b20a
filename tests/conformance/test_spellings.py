"""PyTorch's `dtype=` and `keepdim=`, and SciPy's weights and signs."""

from functools import partial

import numpy as np
import pytest
import scipy.special

import softreduce

from .. import reference
from ..kinds import assert_close, read, rounded
from ..reference import exact
from .inputs import cases


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@cases("given, wanted", [("bfloat16", "float32"), ("float32", "float64"), ("float32", "float16"), ("int64", "float64")])
@cases("shape, axis", [((37, 9), 1), ((2, 1000), 1), ((50, 33), 0)])
def test_the_dtype_of_a_softmax(kind, random, name, given, wanted, shape, axis):
    x, dtype = rounded(random.normal(size=shape) * 2, given), kind.make([], wanted).dtype
    function = partial(getattr(softreduce, name), axis=axis, dtype=dtype)
    result, out = function(kind.make(x)), kind.make(np.zeros(shape), wanted)
    assert result.dtype == dtype
    assert_close(result, reference.per_row(getattr(reference, name), axis, None, None, x), wanted)
    np.testing.assert_array_equal(read(function(kind.make(x), out=out)), read(result))
    if kind.device and given != "int64":
        upstream, slope = rounded(random.normal(size=shape), "float16"), getattr(reference, f"{name}_gradient")
        expected = reference.per_row(slope, axis, None, None, x, upstream)
        magnitude = reference.per_row(partial(slope, sign=1), axis, None, None, x, abs(upstream))
        coarser = "float16" if wanted == "float16" else given
        assert_close(kind.run(function, kind.make(x), upstream)[1], expected, coarser, magnitude, slack=8)


@cases(
    "dtype, shape, axis, of_weight",
    [
        ("float32", (37, 9), 1, (9,)),
        ("float32", (37, 9), 1, (37, 1)),
        ("float32", (300_007,), 0, (300_007,)),
        ("float64", (3, 50, 33), 1, (50, 33)),
        ("float64", (4, 100), 1, ()),
    ],
)
def test_weighted_logsumexp(kind, random, dtype, shape, axis, of_weight):
    x, weight = rounded(random.normal(size=shape) * 3 + 500, dtype), rounded(random.normal(size=of_weight), dtype)
    if of_weight[-1:] == shape[-1:]:
        weight.flat[::4] = 0
    powers = np.exp(exact(x) - 500)
    total, spread = ((each * powers).sum(axis, keepdims=True) for each in (weight, abs(weight)))
    function = partial(softreduce.logsumexp, axis=axis, keepdim=True, return_sign=True)
    result, gradients = kind.run_all(lambda x, weight: function(x, weight=weight)[0], [kind.make(x), kind.make(weight)])
    assert_close(result, np.log(abs(total)) + 500, dtype, 5 + spread / abs(total), slack=3)
    np.testing.assert_array_equal(read(function(kind.make(x), weight=weight)[1]), np.sign(total))
    if gradients:
        magnitude = powers * spread / total**2
        assert_close(gradients[0], weight * powers / total, dtype, abs(weight) * magnitude)
        leading = tuple(range(len(shape) - len(of_weight)))
        summed = [each.sum(leading) for each in (powers / total, magnitude)]
        summed = [each.sum(-1, keepdims=True) if of_weight[-1:] == (1,) else each for each in summed]
        assert_close(gradients[1], summed[0], dtype, summed[1])


@pytest.mark.parametrize("return_sign", [False, True])
def test_weighted_logsumexp_equals_that_of_scipy(kind, return_sign):
    inf, nan = np.inf, np.nan
    x = np.array([[0, -50], [1, 2], [3, 3], [inf, 1], [nan, 1], [inf, 1], [-inf, -inf], [1, 2], [nan, 1], [900, 1]])
    weight = np.array([[1, 1], [1, -1], [1, -1], [0, 2], [0, 2], [-1, 2], [1, 1], [0, 0], [1, 1], [0, 1e300]])
    found = softreduce.logsumexp(kind.make(x), weight=weight, return_sign=return_sign)
    expected = [1.9287498479639178e-22, np.log(np.e**2 - np.e), -inf, *[1 + np.log(2)] * 2, inf, -inf, -inf, nan]
    expected, signs = np.array([*expected, 1 + np.log(1e300)]), np.array([1, -1, 0, 1, 1, -1, 0, 0, nan, 1])
    assert_close(
        found[0] if return_sign else found, np.where((signs < 0) & (not return_sign), nan, expected), "float64"
    )
    if return_sign:
        np.testing.assert_array_equal(read(found[1]), signs)
        assert_close(found[0][:3], scipy.special.logsumexp(x[:3], 1, weight[:3], return_sign=True)[0], "float64")


def test_weights_broadcast_both_ways_and_masks_may_be_integers(kind, random):
    x, weight, where = random.normal(size=5), random.random((3, 5)), np.array([1, 0, 2, 1, 0])
    expected = scipy.special.logsumexp(x, -1, weight * (where != 0))
    assert_close(softreduce.logsumexp(kind.make(x), weight=weight, where=where), expected, "float64")
    assert_close(
        softreduce.softmax(kind.make(x), where=where), scipy.special.softmax(x - 1e9 * (where == 0)), "float64"
    )
    assert [float(each) for each in softreduce.logsumexp(kind.make([0.0]), return_sign=True)] == [0, 1]
