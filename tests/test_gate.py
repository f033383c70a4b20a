"""Tensors that are not the dense memory that they seem give the right value or an error, and never a crash."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import softreduce as sr
from softreduce._backends.torch import matrices
from softreduce.compat import torch_scatter as ts

from .test_transforms import FUNCTIONS, INDEX, everything, with_gradient

EACH_FUNCTION = pytest.mark.parametrize("ours, plain", FUNCTIONS.values(), ids=FUNCTIONS)
ERRORS = (IndexError, TypeError, ValueError)


@pytest.fixture
def x():
    return torch.rand(8, 4, dtype=torch.float64) + 0.1


def freed(x):
    x = x.clone()
    x.untyped_storage().resize_(0)
    return x


FREED_INDEX = freed(INDEX)  # Inside a transform, a copy would be a wrapper.


@EACH_FUNCTION
def test_an_upstream_gradient_with_no_memory(ours, plain, x):
    (gradient,) = torch.autograd.grad(ours(x.requires_grad_()).sgn().sum(), x)
    assert_close(gradient, torch.zeros_like(x))


@EACH_FUNCTION
def test_a_gradient_penalty_through_an_l1_loss(ours, plain, x):
    def penalty_gradient(function):
        result = function(x * x)
        (gradient,) = torch.autograd.grad(functional.l1_loss(result, torch.zeros_like(result)), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    x.requires_grad_()
    assert_close(penalty_gradient(ours), penalty_gradient(plain))


@pytest.mark.parametrize("wrap", [torch._to_functional_tensor, lambda x: (-x)._neg_view()])
def test_wrapped_tensors(wrap, x):
    assert_close(sr.softmax(wrap(x)), x.softmax(1))
    for groups in (wrap(INDEX), sr.Groups(wrap(INDEX))):
        assert_close(sr.group_reduce(x, groups), sr.group_reduce(x, INDEX))
    assert_close(sr.cross_entropy(x, wrap(INDEX)), functional.cross_entropy(x, INDEX))
    assert sr.cross_entropy(x.numpy(), wrap(INDEX)) == pytest.approx(functional.cross_entropy(x, INDEX).item())


def test_zero_tensors_as_data_and_as_an_index(x):
    assert_close(sr.softmax(torch._efficientzerotensor((3, 4))[1:]), torch.full((2, 4), 0.25))
    assert_close(sr.group_reduce(x, torch._efficientzerotensor(8, dtype=torch.long)), x.sum(0, keepdim=True))


def test_a_tensor_that_escaped_a_transform(x):
    escaped = []
    torch.func.grad(lambda x: escaped.append(x * 1) or x.sum())(x)
    assert_close(sr.softmax(escaped[0]), x.softmax(1))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: sr.softmax(freed(x)),
        lambda x: sr.softmax(freed(x.T), (0, 1)),
        lambda x: sr.softmax(freed(x.long())),
        lambda x: sr.softmax(x, where=freed(x > 0)),
        lambda x: sr.softmax(x, out=freed(x)),
        lambda x: sr.softmax(freed(x), out=x),
        lambda x: sr.softmax(freed(x.view(2, 4, 4)), (0, 2)),
        lambda x: sr.entropy(x, where=freed(x.long())),
        lambda x: sr.group_entropy(freed(x), INDEX),
        lambda x: sr.group_reduce(freed(x.int()), INDEX),
        lambda x: sr.group_gather(freed(x), INDEX),
        lambda x: sr.cross_entropy(x, freed((x > 2).long())),
        lambda x: sr.edge_aggregate(freed(x[:, :2].float()), x.view(8, 2, 2), INDEX, INDEX),
        lambda x: torch.func.grad(lambda y: sr.group_softmax(y, FREED_INDEX).sum())(x),
        lambda x: sr.group_reduce(x, freed(INDEX)),
        lambda x: sr.group_reduce(x, freed(INDEX.byte())),
        lambda x: sr.group_reduce(x.numpy(), freed(INDEX)),
        lambda x: sr.Groups(freed(INDEX)),
        lambda x: sr.Groups.from_ptr(freed(INDEX)),
        lambda x: sr.Groups.from_sizes(freed(INDEX)),
        lambda x: sr.Groups.from_keys(freed(INDEX)),
        lambda x: sr.cross_entropy(x, freed(INDEX)),
        lambda x: sr.cross_entropy(x, INDEX, freed(x[0])),
        lambda x: sr.linear_cross_entropy(x, freed(x), INDEX),
        lambda x: sr.edge_aggregate(x[:, :2], freed(x.view(8, 2, 2)), INDEX, INDEX),
        lambda x: ts.scatter_max(freed(x), INDEX, 0),
        lambda x: ts.scatter_sum(x, INDEX, 0, out=freed(x)),
        lambda x: ts.segment_csr(x, freed(INDEX)),
    ],
)
def test_a_storage_that_was_freed(call, x):
    with pytest.raises(ValueError, match="its storage has 0"):
        call(x)


def test_a_storage_that_is_one_element_short(x):
    view = x[1:, 1::2]
    x.untyped_storage().resize_(x.nbytes - x.itemsize)
    with pytest.raises(ValueError, match="needs 256 bytes, but its storage has 248"):
        sr.softmax(view)


@pytest.mark.parametrize("name", ["var", "prod", "logsumexp", "group_logsumexp", "cross_entropy"])
@pytest.mark.parametrize("replace", [lambda x: x[:3].clone(), lambda x: x[0].clone(), freed])
def test_data_that_is_replaced_before_the_backward_pass(name, replace, x):
    result = FUNCTIONS[name][0](x.requires_grad_())
    x.data = replace(x.detach())
    with pytest.raises(ERRORS):
        result.sum().backward()


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_nothing_that_groups_hand_out_can_harm_them():
    for groups in (sr.Groups.from_keys(["b", "a", "b"]), sr.Groups([1, 0, 1]), sr.Groups.from_sizes([1, 2])):
        for each in (groups.index, groups.counts, *groups.__getstate__()[:2]):
            if each is not None:
                torch.from_numpy(each).add_(10**9)
        assert sr.group_reduce(np.ones(3), groups).tolist() == [1, 2]


def test_an_index_that_changes_between_two_backward_passes_of_an_operator(x):
    index = INDEX.clone()
    result = torch.ops.softreduce.reduce(x.requires_grad_(), index, None, 3, 8, "index", 0, "mean", 0.0, 0.0).sum()
    first = torch.autograd.grad(result, x, retain_graph=True)
    index.add_(10**9)
    assert_close(torch.autograd.grad(result, x), first)


def test_a_recorded_graph_takes_its_lengths_from_its_inputs():
    graph = make_fx(lambda x, i: ts.scatter_sum(x, i, 0, dim_size=3))(torch.ones(4), torch.tensor([1, 0, 1, 2]))
    assert graph(torch.ones(9), torch.arange(9) % 3).tolist() == [3, 3, 3]
    assert graph(torch.ones(2), torch.arange(2, dtype=torch.uint8)).tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match="covers 9 rows"):
        graph(torch.ones(4), torch.arange(9) % 3)


def test_operators_check_whatever_they_are_given(x):
    """Each tensor of each operator in turn gets another shape or dtype. That must raise."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if operator.namespace == "softreduce":
                calls.append((operator, arguments))
            return operator(*arguments, **options or {})

    with Recorder():
        with_gradient(everything, x)
    for operator, arguments in calls:
        arguments = [each.detach() if torch.is_tensor(each) else each for each in arguments]
        places = [at for at, each in enumerate(arguments) if torch.is_tensor(each)]
        for at in places:
            changes = [freed, lambda x: x.to(torch.complex64)]
            if len(places) > 1:
                changes.append(lambda x: x.unsqueeze(0).unsqueeze(0).unsqueeze(0)[..., :1].expand(2, 2, 2, *x.shape))
            for change in changes:
                with pytest.raises((*ERRORS, RuntimeError)):
                    operator(*arguments[:at], change(arguments[at]), *arguments[at + 1 :])
                    print(operator, "accepted argument", at)


def test_rows_that_cannot_be_dropped_may_hold_nan(x):
    """As under the capture of a CUDA graph."""
    target, options = INDEX.masked_fill(INDEX == 1, -100), {"sample_weight": torch.arange(8), "return_grad": True}
    hidden = x.masked_fill(((INDEX == 1) | (torch.arange(8) == 0))[:, None], torch.nan)
    with mock.patch.object(matrices, "drops_rows", return_value=False):
        found = sr.linear_cross_entropy(hidden, x, target, **options)
    assert_close(found, sr.linear_cross_entropy(x, x, target, **options))
