"""Tiles so small that short lines take every stage and every loop."""

import numpy as np
import pytest
import torch

import softreduce
from softreduce._backends.torch import routing

from .. import reference
from ..kinds import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def _tiny_tiles(kind, set_tiles):
    set_tiles(TILE=128, LOOPED_TILE=1024, HELD_WORDS=16, PIECE=16)


@pytest.mark.parametrize("shape", [(1, 41, 64), (2, 700, 1)])
def test_long_lines(kind, random, shape):
    x = random.normal(size=shape)
    assert_close(softreduce.softmax(kind.make(x), 1), reference.per_row(reference.softmax, 1, None, None, x), "float64")


def test_hubs_that_share_a_piece(kind, random):
    sizes = [16, 17, 20, 3, 0, 8, 300]
    x, index = random.normal(size=sum(sizes)), random.permutation(np.repeat(np.arange(7), sizes))
    expected = reference.per_row(reference.softmax, 0, index, 7, x)
    assert_close(softreduce.group_softmax(kind.make(x), kind.make(index)), expected, "float64")
    expected = reference.group_reduce(x, index, "var", 0, 7)
    assert_close(softreduce.group_reduce(kind.make(x), kind.make(index), "var"), expected, "float64")


def on_kernels_and_formulas(kind, monkeypatch, function, x):
    """Returns the result and the gradient from each."""
    found = kind.run(function, kind.make(x), 0.7)
    monkeypatch.delitem(routing.ENGINES, kind.device)
    return found, kind.run(function, kind.make(x), 0.7)


def special_lines(random, length):
    """The pieces of these lines differ in their peaks, tie, hold nothing, or hold what is not finite."""
    x = random.normal(size=(9, length))
    x[1, :-3], x[2], x[3, [1, -1]], x[4, -2], x[5, 1], x[6, 0] = -np.inf, -np.inf, 9, np.inf, np.nan, 40
    x[7, -1], x[8, :-1], x[8, 0] = 800, -np.inf, np.nan
    return x


def assert_same(found, expected):
    """Each line is compared relative to its largest value, since gradients cancel."""
    for ours, theirs in zip(found, expected, strict=True):
        largest = abs(np.nan_to_num(theirs, posinf=0, neginf=0)).reshape(len(theirs), -1).max(1)
        assert_close(ours, theirs, "float64", largest.reshape(-1, *[1] * (theirs.ndim - 1)))


@pytest.mark.parametrize("name", ["log_softmax", "logsumexp", "entropy"])
def test_special_values_in_pieces(kind, monkeypatch, random, name):
    x = special_lines(random, 300)
    found, expected = on_kernels_and_formulas(kind, monkeypatch, getattr(softreduce, name), x)
    assert_same(found[:1], expected[:1])
    # The formulas' gradient of a line that is not finite is autograd's, which no contract fixes.
    assert_same([found[1][[0, 1, 2, 3, 7]]], [expected[1][[0, 1, 2, 3, 7]]])


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1, "z_loss": 0.1}, {"softcap": 3.0}], ids=str)
def test_losses_in_pieces(kind, random, options):
    x, target = special_lines(random, 600)[[0, 1, 3, 6, 7, 5]], np.array([3, 599, 1, 0, 2, -100])
    x = x.clip(-6, 6) if options else x
    loss, gradient = kind.run(
        lambda x: softreduce.cross_entropy(x, kind.make(target), reduction="none", **options), kind.make(x)
    )
    expected = reference.cross_entropy(np.nan_to_num(x, neginf=-np.inf), target, reduction="none", **options)
    assert_close(loss, expected[0], "float64")
    assert_close(gradient, expected[1], "float64", expected[2])


@pytest.mark.parametrize("how", ["mean", "prod", "min", "std"])
def test_sorted_hubs_behind_an_outer_axis(kind, monkeypatch, random, how):
    groups = softreduce.Groups.from_sizes(kind.make([3, 40, 0, 17, 4]))
    x = random.normal(size=(2, 64, 3))
    assert_same(*on_kernels_and_formulas(kind, monkeypatch, lambda x: softreduce.group_reduce(x, groups, how, 1), x))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, ::2],
        lambda x: x[::2, :, 1:],
        lambda x: x[..., ::2],
        lambda x: x.permute(2, 0, 1, 3),
        lambda x: x[:, :1, :, :1].expand(x.shape),
    ],
)
@pytest.mark.parametrize("axis", [0, 2, 3])
def test_strides(kind, random, view, axis):
    x = view(kind.make(random.normal(size=(3, 4, 5, 8))))
    torch.testing.assert_close(softreduce.softmax(x, axis), x.softmax(axis), rtol=1e-13, atol=0)


def test_positions_of_64_bits(kind, monkeypatch, random):
    monkeypatch.setattr("softreduce._gpu.calls.LONGEST_INT32_AXIS", 0)
    x, index = random.integers(3, size=100).astype("float32"), random.integers(3, size=100)
    found = softreduce.group_reduce(kind.make(x), kind.make(index), "argmax")
    assert found.tolist() == reference.group_reduce(x, index, "argmax", 0, 3).tolist()
    loss = softreduce.cross_entropy(kind.make(x[None]), kind.make([70]))
    assert_close(loss, reference.cross_entropy(x[None], np.array([70]))[0], "float32")
