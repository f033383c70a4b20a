"""The KL and Jensen-Shannon divergences against the reference, exact arithmetic and SciPy."""

from decimal import Context, Decimal, localcontext
from functools import partial

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.special

import softreduce

from .. import reference
from ..kinds import assert_close, read, rounded
from ..reference import exact
from .inputs import DENSE, cases

BETAS = pytest.mark.parametrize("beta", [None, 0.5, 0.03], ids=["kl", "js", "uneven js"])


def divergence(beta):
    return softreduce.kl_divergence if beta is None else partial(softreduce.js_divergence, beta=beta)


def check_divergence(kind, random, x, y, axis, beta, temperature=1.0, where=None):
    lines = [np.moveaxis(np.where(True if where is None else where, exact(each), -np.inf), axis, 0) for each in (x, y)]
    lines = [(each - each.max(0)) / temperature for each in lines]
    with np.errstate(all="ignore"):
        expected, *slopes = reference.kl_divergence(*lines) if beta is None else reference.js_divergence(*lines, beta)
    upstream, dtype = rounded(random.normal(size=expected.shape), x.dtype.name), x.dtype.name
    function = partial(divergence(beta), axis=axis, temperature=temperature, where=where)
    result, gradients = kind.run_all(function, [kind.make(x), kind.make(y)], upstream)
    assert result.dtype == x.dtype
    assert_close(result, expected, dtype, abs(expected) + (1e-5 if dtype == "float64" else 0))
    for found, pair in zip(gradients, slopes, strict=False):
        gradient, magnitude = (np.moveaxis(each * exact(upstream) / temperature, 0, axis) for each in pair)
        assert_close(found, gradient, dtype, abs(magnitude))


@pytest.mark.parametrize("beta", [None, 0.7], ids=["kl", "js"])
@cases("dtype, shape, axis", DENSE[1::2])
def test_divergences_of_whole_axes(kind, random, dtype, shape, axis, beta):
    x, y = (rounded(random.normal(size=shape) * 3, dtype) for _ in range(2))
    check_divergence(kind, random, x, y, axis, beta, temperature=1.5)


@BETAS
@cases("shape, axis", [((37, 9), 1), ((3, 1000), 1)])
def test_divergences_ignore_what_is_masked(kind, random, shape, axis, beta):
    where = random.random(shape) < 0.7
    where[:, :2] = True
    x, y = (np.where(where, random.normal(size=shape), random.choice([np.nan, np.inf], shape)) for _ in range(2))
    x[:, 2] = -np.inf
    check_divergence(kind, random, rounded(x, "float32"), rounded(y, "float32"), axis, beta, where=where.astype(int))


def by_decimals(x, y, beta):
    def kl(p, q):
        return sum(a * (a / b).ln() for a, b in zip(p, q, strict=True))

    with localcontext(Context(prec=90)):
        powers = [[(Decimal(float(each)) - Decimal(float(z.max()))).exp() for each in z] for z in (x, y)]
        p, q = ([each / total for each in row] for row, total in zip(powers, map(sum, powers), strict=True))
        if beta is None:
            return float(kl(p, q))
        share = Decimal(beta)
        mixture = [share * a + (1 - share) * b for a, b in zip(p, q, strict=True)]
        return float(share * kl(p, mixture) + (1 - share) * kl(q, mixture))


@BETAS
@pytest.mark.parametrize("dtype, distance", [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("offset, lead", [(0, 0), (7.3, 0), (0, 30)])
def test_divergences_near_zero_keep_their_digits(kind, random, dtype, distance, offset, lead, beta):
    x = random.normal(size=(3, 200)) * 2
    x[:, 5] += lead
    x, y = rounded(x, dtype), rounded(x + offset + distance * random.normal(size=x.shape), dtype)
    expected = [by_decimals(a, b, beta) for a, b in zip(x, y, strict=True)]
    assert_close(divergence(beta)(kind.make(x), kind.make(y)), expected, dtype)


@BETAS
def test_equal_logits_do_not_diverge(kind, random, beta):
    x = rounded(random.normal(size=(3, 200)) * 30, "float32")
    x[0], x[1, :50], x[2, :50] = -np.inf, -np.inf, np.finfo(np.float32).min
    result, gradients = kind.run_all(divergence(beta), [kind.make(x), kind.make(x)])
    for each in (result, *gradients):
        np.testing.assert_array_equal(each, 0)


def test_divergences_of_special_values(kind):
    inf, nan, two = np.inf, np.nan, np.log(2)
    x = [[0, -inf], [0, 0], [-500, 0], [-inf, -inf], [0, -inf], [0, inf], [0, 0], [0, nan]]
    y = [[0, 0], [0, -inf], [-inf, 0], [0, 0], [-inf, 0], [0, 0], [inf, 0], [-inf, 0]]
    inputs, uneven = [kind.make(x, "float32"), kind.make(y, "float32")], 0.75 * np.log(4 / 3)
    result, gradients = kind.run_all(softreduce.kl_divergence, inputs)
    assert_close(result, [two, inf, inf, 0, inf, nan, nan, nan], "float32")
    for found, first in zip(gradients, [[0, 0], [-0.5, 0.5]], strict=False):
        assert_close(found[:5], [first] + [[0, 0]] * 4, "float32")
    result, gradients = kind.run_all(softreduce.js_divergence, inputs)
    assert_close(result, [uneven, uneven, 0, two / 2, two, nan, nan, nan], "float32")
    assert all(np.isfinite(each[:5]).all() for each in gradients)


@pytest.mark.parametrize("axis", [None, 1, (1, 2)])
def test_divergences_equal_those_of_scipy(kind, random, axis):
    x, y = random.normal(size=(2, 3, 4, 5))
    p, q = (scipy.special.softmax(each, axis) for each in (x, y))
    assert_close(softreduce.kl_divergence(kind.make(x), y, axis), scipy.special.rel_entr(p, q).sum(axis), "float64")
    expected = scipy.spatial.distance.jensenshannon(p, q, axis=axis) ** 2
    assert_close(softreduce.js_divergence(kind.make(x), y, dim=axis), expected, "float64")


def test_a_prior_broadcasts_and_types_are_promoted(kind, random):
    x, prior = rounded(random.normal(size=(6, 5)), "float16"), rounded(random.normal(size=5), "float32")
    result, gradients = kind.run_all(softreduce.kl_divergence, [kind.make(x), kind.make(prior)])
    expected, _, (of_prior, magnitude) = reference.kl_divergence(exact(x).T, exact(prior)[:, None])
    assert_close(result, expected, "float32")
    if gradients:
        assert_close(gradients[1], of_prior.sum(1), "float32", magnitude.sum(1))
    for beta in (0, 1):
        np.testing.assert_array_equal(read(softreduce.js_divergence(kind.make(x), prior, beta=beta)), 0)


@BETAS
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_divergences_of_empty_axes(kind, shape, beta):
    result, _ = kind.run_all(divergence(beta), [kind.make(np.zeros(shape), "float32")] * 2)
    np.testing.assert_array_equal(result, np.zeros(shape[0], np.float32), strict=True)
