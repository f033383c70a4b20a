"""A loss on CPU tensors finds its gradient in the forward pass. No use of autograd may notice."""

import weakref

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import softreduce as sr

TARGET = torch.tensor([2, -100, 0, 1, 1])


@pytest.fixture
def x():
    return torch.randn(5, 3, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def expected(x):
    return torch.autograd.grad(functional.cross_entropy(x, TARGET), x)[0]


@pytest.mark.parametrize("factors", [(1, 1, 3), (-2, 1, 0.5), (0, 1)])
def test_repeated_passes_with_any_upstream(x, expected, factors):
    loss = sr.cross_entropy(x, TARGET)
    found = [torch.autograd.grad(loss * factor, x, retain_graph=True)[0] for factor in factors]
    assert_close(found, [expected * factor for factor in factors])


def test_a_gradient_that_is_changed_in_place(x, expected):
    loss = sr.cross_entropy(x, TARGET)
    for _ in range(3):
        loss.backward(retain_graph=True)
    assert_close(x.grad, 3 * expected)


def test_a_second_pass_through_a_freed_graph_raises(x):
    loss = sr.cross_entropy(x, TARGET)
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@pytest.mark.parametrize("factor", [torch.inf, torch.nan])
def test_an_ignored_row_gets_zeros_from_any_upstream(x, factor):
    (sr.cross_entropy(x, TARGET) * factor).backward()
    assert x.grad[1].tolist() == [0, 0, 0]
    assert not x.grad[0].isfinite().any()


def test_a_loss_scale_saves_half_precision_from_underflow():
    x = torch.tensor([[0.0, -16.0]] * 64, dtype=torch.float16, requires_grad=True)
    (sr.cross_entropy(x, torch.zeros(64, dtype=torch.long)) * 2**16).backward()
    assert x.grad[0, 1].item() == pytest.approx(2**10 * torch.e**-16, rel=1e-3)


def test_batched_upstream_gradients(x, expected):
    factors = torch.tensor([1.0, 2.0], dtype=torch.float64)
    (found,) = torch.autograd.grad(sr.cross_entropy(x, TARGET), x, factors, is_grads_batched=True)
    assert_close(found, torch.stack([expected, 2 * expected]))


def test_hooks_see_all_that_is_kept(x, expected):
    seen = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: seen.append(weakref.ref(each)), lambda _: None):
        loss = sr.cross_entropy(x * 1, TARGET)
    assert loss.requires_grad
    assert [each() is None or each() is TARGET for each in seen] == [True] * 3
    checkpoint(lambda x: sr.cross_entropy(x * 1, TARGET), x, use_reentrant=False).backward()
    assert_close(x.grad, expected)


@pytest.mark.parametrize("ignored", [0, 3])
def test_a_binary_loss_takes_any_upstream_gradient_twice(ignored):
    x, target = torch.randn(9, 4, requires_grad=True), torch.rand(9, 4)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(x[ignored:], target[ignored:])
    loss = sr.binary_cross_entropy(x, target.index_fill(0, torch.arange(ignored), -100))
    for factor in (3, 1):
        torch.testing.assert_close(
            *[torch.autograd.grad(factor * each, x, retain_graph=True) for each in (loss, expected)]
        )
