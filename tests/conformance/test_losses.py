"""Cross-entropy over classes and over groups against the reference."""

from functools import partial

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

import softreduce

from .. import reference
from ..kinds import assert_close, read, rounded
from .inputs import DENSE, cases, draw_index

OPTIONS = {
    "weight": ("weight",),
    "smoothing": ("label_smoothing", "ignore_index"),
    "z": ("z_loss", "temperature", "sample_weight"),
    "probabilities": ("probabilities",),
    "focal": ("focal_gamma", "weight", "ignore_index", "z_loss"),
    "focal-smoothing": ("focal_gamma", "weight", "label_smoothing", "ignore_index", "temperature", "softcap"),
    "focal-probabilities": ("focal_gamma", "probabilities", "sample_weight", "z_loss"),
    "all": ("weight", "label_smoothing", "ignore_index", "z_loss", "temperature", "sample_weight", "softcap"),
    "all-probabilities": ("probabilities", "weight", "label_smoothing", "z_loss", "sample_weight", "softcap"),
}


def draw_loss(random, dtype, shape, axis, names):
    """Returns logits, a target and the named options."""
    classes, rows = shape[axis], shape[:axis] + shape[axis + 1 :]
    target = np.asarray(random.integers(classes, size=rows))
    options = {"label_smoothing": 0.2, "ignore_index": -1, "z_loss": 0.01, "temperature": 1.7, "softcap": 4.0}
    options["focal_gamma"] = 1.5
    options["weight"], options["sample_weight"] = (rounded(random.random(n) + 0.5, "float32") for n in (classes, rows))
    if "ignore_index" in names:
        target.flat[1::3] = -1
    if "probabilities" in names:
        target = rounded(random.random(shape) * (random.random(shape) < 0.7) / classes, dtype)
    logits = rounded(random.normal(size=shape) * 3, dtype)
    return logits, target, {name: value for name, value in options.items() if name in names}


def check_loss(kind, random, dtype, shape, axis, names, reduction):
    logits, target, options = draw_loss(random, dtype, shape, axis, names)
    options |= {"axis": axis, "reduction": reduction}
    function = partial(softreduce.cross_entropy, target=kind.make(target), **options)
    upstream = 1
    if kind.device:
        upstream = rounded(random.normal(size=np.delete(shape, axis) if reduction == "none" else ()), "float32")
        loss, gradient = kind.run(function, kind.make(logits), upstream)
    else:
        loss, gradient = function(logits, return_grad=True)
    expected = reference.cross_entropy(logits, target, upstream=upstream, **options)
    loss_dtype = "float64" if dtype == "float64" else "float32"
    assert (loss.dtype, gradient.dtype) == (loss_dtype, logits.dtype)
    assert_close(loss, expected[0], loss_dtype)
    assert_close(gradient, expected[1], dtype, expected[2])


@cases("dtype, shape, axis", DENSE)
def test_class_ids(kind, random, dtype, shape, axis):
    check_loss(kind, random, dtype, shape, axis, (), "none")


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("name", OPTIONS)
@cases("shape, axis", [((37, 9), 1), ((5, 1000), 1), ((2, 70, 64), 1)])
def test_options(kind, random, shape, axis, name, reduction):
    check_loss(kind, random, "float32", shape, axis, OPTIONS[name], reduction)


@pytest.mark.parametrize("name", OPTIONS)
@cases(
    "dtype, shape, reduction",
    [("float32", (37, 9), "mean"), ("bfloat16", (5, 1000), "sum"), ("float64", (2, 70, 8), "none")],
)
def test_the_gradient_in_the_same_visit(kind, random, dtype, shape, reduction, name):
    logits, target, options = draw_loss(random, dtype, shape, 1, OPTIONS[name])
    options["reduction"] = reduction
    loss, gradient = softreduce.cross_entropy(kind.make(logits), kind.make(target), return_grad=True, **options)
    expected = reference.cross_entropy(logits, target, **options)
    assert_close(loss, expected[0], "float32")
    assert_close(gradient, expected[1], dtype, expected[2])
    assert_close(softreduce.cross_entropy(kind.make(logits), kind.make(target), **options), expected[0], "float32")


@cases(
    "dtype, shape", [("float64", (5, 1000)), ("bfloat16", (5, 1000)), ("float32", (2, 300_007)), ("float32", (9000, 3))]
)
def test_all_options_at_once(kind, random, dtype, shape):
    check_loss(kind, random, dtype, shape, 1, OPTIONS["all"], "sum")


@pytest.mark.parametrize("dtype, margin", [("float32", 40), ("float64", 200)])
@pytest.mark.parametrize("shape", [(37, 9), (2, 1000)])
def test_confident_rows_keep_their_digits(kind, random, dtype, margin, shape):
    logits, target, _ = draw_loss(random, "float64", shape, 1, ())
    logits[np.arange(len(target)), target] += margin
    logits = rounded(logits + 1000, dtype)
    loss, gradient = kind.run_loss(
        partial(softreduce.cross_entropy, target=target, reduction="none"), kind.make(logits)
    )
    expected = reference.cross_entropy(logits, target, reduction="none")
    assert_close(loss, expected[0], dtype)
    assert_close(gradient, expected[1], dtype)


@pytest.mark.parametrize("shape", [(37, 9), (5, 1000), (2, 70, 64)])
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
def test_rows_that_do_not_count_may_hold_anything(kind, random, shape, junk):
    logits, target, options = draw_loss(random, "float32", shape, 1, OPTIONS["all"])
    options["sample_weight"].flat[0] = 0
    expected = reference.cross_entropy(logits, target, **options)
    np.moveaxis(logits, 1, -1)[(target == -1) | (options["sample_weight"] == 0)] = junk
    loss, gradient = kind.run_loss(partial(softreduce.cross_entropy, target=target, **options), kind.make(logits))
    assert_close(loss, expected[0], "float32")
    assert_close(gradient, expected[1], "float32", expected[2])


@pytest.mark.parametrize("rows, options", [(2, {"ignore_index": 1}), (2, {"weight": [1, 0, 1]}), (0, {})])
def test_a_mean_over_nothing_is_zero(kind, rows, options):
    function = partial(softreduce.cross_entropy, target=np.ones(rows, int), **options)
    loss, gradient = kind.run_loss(function, kind.make(np.ones((rows, 3)), "float32"))
    assert loss == 0
    np.testing.assert_array_equal(gradient, np.zeros((rows, 3)))


def test_minus_infinity_adds_nothing_without_mass(kind):
    function = partial(softreduce.cross_entropy, target=[0, 1], weight=[1, 0, 1], reduction="none")
    loss, gradient = kind.run_loss(function, kind.make([[0, -np.inf, 0]] * 2, "float32"))
    assert_close(loss, [np.log(2), 0], "float32")
    assert_close(gradient, [[-0.5, 0, 0.5], [0, 0, 0]], "float32")


def test_overflow_stays_visible(kind):
    function = partial(softreduce.cross_entropy, target=[0, 0, 0], reduction="none")
    loss, gradient = kind.run_loss(function, kind.make([[0, np.inf], [np.nan, 0], [0, 0]], "float32"))
    assert_close(loss, [np.nan, np.nan, np.log(2)], "float32")
    assert_close(gradient, [[np.nan] * 2, [np.nan] * 2, [-0.5, 0.5]], "float32")


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
@cases(
    "dtype, length, size, arrangement",
    [("float64", 500, 60, "sorted"), ("float32", 500, 60, "unsorted"), ("float64", 300_007, 50, "sorted hub")],
)
def test_grouped_loss(kind, random, dtype, length, size, arrangement, soft, reduction):
    scores, index = rounded(random.normal(size=length) * 3, dtype), draw_index(random, length, size, arrangement)
    target = random.random(length) < 0.2
    target = rounded(target * random.random(length), dtype) if soft else target
    sample_weight = rounded(random.random(size), dtype)
    losses, gradient, magnitude = np.zeros(size, reference.EXACT), *np.zeros((2, length), reference.EXACT)
    for group in np.unique(index):
        rows = index == group
        losses[group], gradient[rows], magnitude[rows] = reference.cross_entropy(
            scores[rows], target[rows], axis=0, reduction="sum", sample_weight=sample_weight[group]
        )
    divisor = reference.exact(sample_weight)[np.unique(index[target != 0])].sum() if reduction == "mean" else 1
    options = {"size": size, "sample_weight": sample_weight, "reduction": reduction}
    function = partial(softreduce.group_cross_entropy, target=kind.make(target), groups=kind.make(index), **options)
    found = kind.run_loss(function, kind.make(scores))
    assert_close(found[0], losses if reduction == "none" else losses.sum() / divisor, dtype)
    assert_close(found[1], gradient / divisor, dtype, magnitude / divisor)


def test_balanced_weights(kind):
    assert_close(softreduce.balanced_weights(kind.make([[0, 0], [0, 2]]), 4), [2 / 3, 0, 2, 0], "float32")
    assert read(softreduce.balanced_weights(kind.make([], "int64"), 2)).tolist() == [0, 0]


@pytest.mark.parametrize("void", [255, -100])
def test_balanced_weights_equal_those_of_scikit_learn(kind, random, void):
    labels, weights = random.choice([0, 1, 1, 1, 2, void], (6, 30)), random.random((6, 30))
    kept = labels != void
    for sample_weight in (None, np.where(kept, weights, np.nan)):
        of_kept = None if sample_weight is None else weights[kept]
        expected = compute_class_weight("balanced", classes=np.arange(3), y=labels[kept], sample_weight=of_kept)
        given = kind.make(labels, "uint8" if void > 0 else "int64")
        assert_close(
            softreduce.balanced_weights(given, ignore_index=void, sample_weight=sample_weight), expected, "float32"
        )


@pytest.mark.parametrize("gamma", [0.3, 2.0])
@pytest.mark.parametrize("is_soft", [False, True])
def test_focal_loss_at_the_ends_of_the_range(kind, gamma, is_soft):
    """The class is certain, nearly certain, likely beside an absent one, and very unlikely."""
    logits = np.array([[0, -np.inf, -np.inf], [300, 0, 1], [15, 0, 1], [2, -np.inf, 1], [-200, 0, 1]], np.float32)
    target, options = np.eye(3)[[0] * 5] if is_soft else np.zeros(5, int), {"focal_gamma": gamma, "reduction": "none"}
    function = partial(softreduce.cross_entropy, target=target, weight=[3, 1, 1], **options)
    loss, gradient = kind.run_loss(function, kind.make(logits))
    expected = reference.cross_entropy(logits, target, [3, 1, 1], **options)
    assert_close(loss, expected[0], "float32")
    assert_close(gradient, expected[1], "float32")


def test_focal_loss_takes_the_plain_probability_under_class_weights(kind):
    loss = softreduce.cross_entropy(kind.make(np.log([[0.25, 0.75]])), [0], [5, 1], focal_gamma=2, reduction="sum")
    assert_close(loss, 5 * 0.75**2 * np.log(4), "float64")


@pytest.mark.parametrize("target", [[0], [[1.0, 0.0, 0.0]]])
def test_focal_loss_of_an_absent_class(kind, target):
    function = partial(softreduce.cross_entropy, target=target, focal_gamma=0.5)
    loss, gradient = kind.run_loss(function, kind.make([[-np.inf, 1, 1]], "float32"))
    assert loss == np.inf
    assert_close(gradient, [[0, 0.5, 0.5]], "float32")
