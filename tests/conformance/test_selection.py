"""Masks, weights, skipped NaN and rows without a group. The law is that leaving a row out equals deleting it."""

import pickle
from functools import partial

import numpy as np
import pytest

import softreduce as sr

from .. import reference
from ..kinds import assert_close, read, rounded
from ..reference import exact
from .inputs import cases, draw_index

SIZE = 20
SHAPES = cases(
    "dtype, shape, arrangement",
    [("float32", (501,), "unsorted"), ("float64", (203, 3), "sorted"), ("float32", (600, 21), "hub")],
)
WAYS = pytest.mark.parametrize("way", ["where", "skipna", "ignore_index"])


def leave_out(kind, random, way, x, index):
    """Returns the data with junk in some rows, the arguments that leave those out, and the other rows."""
    kept = (random.random(len(x)) < 0.7) & (index != 3)
    junk = np.nan if way == "skipna" else random.choice([np.nan, np.inf, -np.inf, 1e30], x.shape)
    x = kind.make(np.where(kept.reshape(-1, *[1] * (x.ndim - 1)), x, junk), x.dtype.name)
    if way == "ignore_index":
        return x, {"groups": sr.Groups(kind.make(np.where(kept, index, -1)), SIZE, ignore_index=-1)}, kept
    return x, {"groups": index, "size": SIZE, way: way == "skipna" or kind.make(kept)}, kept


def restored(values, kept, fill=0):
    whole = np.full((len(kept), *values.shape[1:]), fill, values.dtype)
    whole[kept] = values
    return whole


@WAYS
@SHAPES
@pytest.mark.parametrize("how", [*reference.REDUCTIONS, "argmax", "count"])
def test_reductions_leave_rows_out(kind, random, how, dtype, shape, arrangement, way):
    x, index = rounded(random.uniform(0.8, 1.2, shape), dtype), draw_index(random, shape[0], SIZE, arrangement)
    given, options, kept = leave_out(kind, random, way, x, index)
    function = partial(sr.group_reduce, reduce=how, fill=7, **options)
    if how == "count":
        expected = reference.group_reduce(np.ones_like(x[kept]), index[kept], "sum", 0, SIZE).astype(np.int64)
    else:
        expected = reference.group_reduce(x[kept], index[kept], how, 0, SIZE, fill=7)
    if how in ("argmax", "count"):
        expected = np.append(np.flatnonzero(kept), len(x))[expected] if how == "argmax" else expected
        np.testing.assert_array_equal(read(function(given)), expected, strict=True)
        return
    result, gradient = kind.run(function, given)
    assert_close(result, expected, dtype)
    if gradient is not None:
        slopes = restored(
            reference.group_reduce_gradient(x[kept], index[kept], how, 0, SIZE, 1 + 0 * expected.clip(0, 1)), kept
        )
        assert_close(gradient, slopes, dtype, abs(slopes).max() * (slopes != 0) if how in ("var", "std") else None)


@pytest.mark.parametrize("way", ["where", "ignore_index"])
@SHAPES
def test_softmaxes_leave_rows_out(kind, random, dtype, shape, arrangement, way):
    x, index = rounded(random.normal(size=shape), dtype), draw_index(random, shape[0], SIZE, arrangement)
    given, options, kept = leave_out(kind, random, way, x, index)
    for name, fill in [("softmax", 0), ("log_softmax", -np.inf)]:
        expected = reference.per_row(getattr(reference, name), 0, index[kept], SIZE, x[kept])
        result, gradient = kind.run(partial(getattr(sr, f"group_{name}"), **options), given, random.normal(size=shape))
        assert_close(result, restored(expected, kept, fill), dtype)
        assert gradient is None or (np.isfinite(gradient).all() and not gradient[~kept].any())
    expected = reference.per_group(reference.entropy, 0, 0, index[kept], SIZE, x[kept])
    assert_close(sr.group_entropy(given, **options), expected, dtype)


def weighted(how, x, weight):
    """Returns the reduction of one group, and its slopes along the data and the weights."""
    count, deviation = weight.sum(0), x - (weight * x).sum(0) / weight.sum(0)
    variance = (weight * deviation**2).sum(0) / (count - 0.5)
    of_variance = 2 * weight * deviation / (count - 0.5), (deviation**2 - variance) / (count - 0.5)
    mass = (weight * np.exp(x)).sum(0)
    return {
        "sum": ((weight * x).sum(0), weight, x),
        "mean": ((weight * x).sum(0) / count, weight / count, deviation / count),
        "var": (variance, *of_variance),
        "std": (np.sqrt(variance), *[each / (2 * np.sqrt(variance)) for each in of_variance]),
        "logsumexp": (np.log(mass), weight * np.exp(x) / mass, np.exp(x) / mass),
    }[how]


@SHAPES
@pytest.mark.parametrize("how", ["sum", "mean", "var", "std", "logsumexp"])
@pytest.mark.parametrize("is_per_row", [True, False])
def test_weighted_reductions(kind, random, how, dtype, shape, arrangement, is_per_row):
    x, index = rounded(random.uniform(1, 2, shape), dtype), np.arange(shape[0]) * 7 // shape[0]
    index = index if arrangement == "sorted" else random.permutation(index)
    weight = rounded(random.uniform(0.5, 2, shape[:1] if is_per_row else shape), dtype)
    weight[::9], x[1::9] = np.nan, np.nan
    full = np.broadcast_to(weight.reshape(len(x), -1) if x.ndim > 1 else weight, shape)
    clean = exact(np.nan_to_num(x)), exact(np.where(np.isnan(x + full), 0, full))
    inputs = [kind.make(x), kind.make(weight)]
    result, gradients = kind.run_all(
        lambda x, w: sr.group_reduce(x, index, how, weight=w, skipna=True, ddof=0.5), inputs
    )
    assert_close(result, reference.per_group(lambda *a: weighted(how, *a)[0], 0, 0, index, 7, *clean), dtype)
    for at, gradient in enumerate(gradients, 1):
        slopes = reference.per_row(lambda *a, at=at: weighted(how, *a)[at], 0, index, 7, *clean) * (clean[1] != 0)
        slopes = slopes.sum(1) if slopes.shape != gradient.shape else slopes
        assert_close(gradient, slopes, dtype, abs(slopes).max() * (slopes != 0))


@pytest.mark.parametrize("dtype", ["int8", "uint64", "bool"])
def test_integers_leave_elements_out(kind, dtype):
    x, where = kind.make([[1, 0], [0, 1], [1, 1]], dtype), [[1, 0], [1, 0], [0, 1]]
    expected = {"sum": [[1, 0], [0, 1]], "prod": [[0, 1], [1, 1]], "min": [[0, 1], [1, 1]], "count": [[2, 0], [0, 1]]}
    for how, values in (expected | {"argmax": [[0, 3], [3, 2]], "median": [[0.5, 1], [1, 1]]}).items():
        assert read(sr.group_reduce(x, [0, 0, 1], how, where=where, fill=1, skipna=True)).tolist() == values
    assert read(sr.group_reduce(x, [0, 0, 1], "count")).tolist() == [[2, 2], [1, 1]]
    assert read(sr.group_reduce(x, [0, 0, 1], weight=[0.5, 2, 3])).tolist() == [[0.5, 2], [3, 3]]


@pytest.mark.parametrize("marker", [-1, 1, 99])
def test_groups_that_ignore_an_index(kind, marker):
    groups = pickle.loads(pickle.dumps(sr.Groups(kind.make([2, marker, 0, 2]), ignore_index=marker)))
    assert (groups.size, read(groups.counts).tolist(), read(groups.index).tolist()) == (3, [1, 0, 2], [2, marker, 0, 2])
    result, gradient = kind.run(partial(sr.group_gather, groups=groups), kind.make([5.0, 6.0, 7.0]), [1, np.nan, 2, 4])
    assert result.tolist() == [7, 0, 5, 7]
    assert gradient is None or gradient.tolist() == [2, 0, 5]
    assert read(sr.group_reduce(kind.make([1.0, 2, 4, 8]), groups, where=[1, 1, 1, 0])).tolist() == [4, 0, 1]


def test_groups_that_ignore_every_row(kind):
    groups, x = sr.Groups(kind.make([-1, -1]), ignore_index=-1), kind.make([1.0, 2.0])
    assert (groups.size, len(groups.counts)) == (0, 0)
    for function in (sr.group_reduce, sr.group_entropy, sr.group_sample, partial(sr.group_quantile, q=0.5)):
        assert function(x, groups).shape == (0,)
    assert sr.group_topk(x, groups, 3)[0].shape == (0, 3)
    assert read(sr.group_softmax(x, groups)).tolist() == read(sr.group_gather(x[:0], groups)).tolist() == [0, 0]
    assert read(sr.group_cross_entropy(x, [1, 0], groups)) == 0


@pytest.mark.parametrize("way", ["where", "ignore_index"])
@pytest.mark.parametrize("reduction", ["mean", "none"])
@cases("shape, arrangement", [((300,), "unsorted"), ((300, 3), "sorted"), ((300, 2, 20), "unsorted")])
def test_choices_with_availability_and_draws(kind, random, shape, arrangement, reduction, way):
    scores, index = rounded(random.normal(size=shape), "float32"), draw_index(random, 300, SIZE, arrangement)
    given, options, kept = leave_out(kind, random, way, scores, index)
    target, weights = np.where(kept, random.random(300) < 0.2, -1), random.random(SIZE) + 0.5
    chosen = np.broadcast_to(target.reshape(-1, *[1] * (len(shape) - 1)), shape)[kept]
    counted = np.bincount(index[kept], target[kept], SIZE) > 0
    factor = weights / ((weights * counted).sum() * np.prod(shape[1:]) if reduction == "mean" else 1)
    factor = np.broadcast_to(factor.reshape(-1, *[1] * (len(shape) - 1)), (SIZE, *shape[1:]))
    rows = (0, index[kept], SIZE, scores[kept], chosen)
    losses = reference.per_group(lambda x, t: -(t * reference.log_softmax(x)).sum(0), 0, *rows) * factor
    slopes = reference.per_row(lambda x, t, f: (t.sum(0) * reference.softmax(x) - t) * f, *rows, table=factor)
    function = partial(sr.group_cross_entropy, target=target, sample_weight=weights, reduction=reduction, **options)
    loss, gradient = kind.run_loss(function, given)
    assert_close(loss, losses if reduction == "none" else losses.sum(), "float32")
    assert_close(gradient, restored(slopes, kept), "float32", restored(0 * slopes + factor.max(), kept))
