"""Laws that hold for any input, and agreement with PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.nn import functional

import softreduce as sr
import softreduce.nn

from .kinds import assert_close

VALUES = arrays(np.float64, st.integers(1, 80), elements=st.floats(-50, 50))


def beside(data, x, elements, dtype):
    return data.draw(arrays(dtype, x.shape, elements=elements))


@given(VALUES, st.data())
def test_masking_equals_deleting(x, data):
    where = beside(data, x, st.booleans(), bool)
    result = sr.softmax(x, where=where)
    assert not result[~where].any()
    assert_close(result[where], sr.softmax(x[where]), "float64")


@given(VALUES, st.data())
def test_a_group_is_a_softmax_of_its_own(x, data):
    index = beside(data, x, st.integers(0, 4), np.int64)
    result = sr.group_log_softmax(x, index)
    for group in np.unique(index):
        assert_close(result[index == group], sr.log_softmax(x[index == group]), "float64")


@given(VALUES, st.data())
def test_gather_is_the_adjoint_of_sum(x, data):
    index, table = beside(data, x, st.integers(0, 4), np.int64), np.arange(1.0, 6)
    assert_close(
        sr.group_reduce(x, index, size=5) @ table, x @ sr.group_gather(table, index), "float64", 5 * abs(x).sum()
    )


@given(VALUES, st.data())
def test_equal_groups_are_rows(x, data):
    logits, target = np.stack([x, -x]), [data.draw(st.integers(0, len(x) - 1)) for _ in range(2)]
    chosen = (np.arange(len(x)) == np.c_[target]).ravel()
    loss, gradient = sr.group_cross_entropy(
        logits.ravel(), chosen, sr.Groups.from_sizes([len(x)] * 2), return_grad=True
    )
    expected = sr.cross_entropy(logits, target, return_grad=True)
    assert_close(loss, expected[0], "float64")
    assert_close(gradient, expected[1].ravel(), "float64")


@pytest.mark.parametrize("shape", [(7,), (20, 7), (3, 7, 4, 4)])
def test_cross_entropy_agrees_with_torch(shape):
    logits, axis = torch.randn(shape, dtype=torch.float64, requires_grad=True), min(len(shape) - 1, 1)
    ids = torch.randint(1, 7, shape[:axis] + shape[axis + 1 :])
    ids.view(-1)[1::3] = 0
    targets = [(ids, -100), (ids, 0), (torch.rand_like(logits).softmax(axis), -100)]
    for (target, ignored), weight, smoothing, reduction in itertools.product(
        targets, (None, torch.rand(7, dtype=torch.float64)), (0.0, 0.3), ("mean", "sum", "none")
    ):
        options = {"weight": weight, "ignore_index": ignored, "label_smoothing": smoothing, "reduction": reduction}
        losses = (
            softreduce.nn.CrossEntropyLoss(**options)(logits, target),
            functional.cross_entropy(logits, target, **options),
        )
        results = [(loss, torch.autograd.grad(loss.sin().sum(), logits)) for loss in losses]
        torch.testing.assert_close(*results, rtol=1e-11, atol=1e-13)


def test_modules():
    x, target, weight = torch.randn(5, 9), torch.arange(5), torch.rand(9)
    torch.testing.assert_close(softreduce.nn.Softmax(dim=1)(x), x.softmax(1))
    torch.testing.assert_close(softreduce.nn.LogSoftmax(temperature=2)(x), (x / 2).log_softmax(1))
    assert (
        softreduce.nn.CrossEntropyLoss([1] * 9).state_dict().keys()
        == torch.nn.CrossEntropyLoss(weight).state_dict().keys()
    )
    owning = softreduce.nn.LinearCrossEntropyLoss(9, 9, bias=True, weight=weight)
    expected = functional.cross_entropy(owning.linear(x), target, weight)
    torch.testing.assert_close(owning(x, target), expected)
    bare = softreduce.nn.LinearCrossEntropyLoss(weight=weight)
    torch.testing.assert_close(bare(x, owning.linear.weight, target, linear_bias=owning.linear.bias), expected)
