"""Sharded losses on four gloo ranks over loopback, against one process."""

import copy
import itertools
import os
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch
from torch import distributed
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

import softreduce
import softreduce.nn
from softreduce._backends.torch import routing

RANKS = 4
close = partial(torch.testing.assert_close, rtol=1e-11, atol=1e-13)


def join(rank, store, ranks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=3), ranks, rank)
    torch.manual_seed(0)


def on_ranks(rank, store):
    join(rank, store, RANKS)
    line, grid = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2))
    check_logits(line, grid)
    check_projection(line, grid)
    check_traffic(line)
    check_errors(line)
    check_plain_tensors_that_differ(line, rank)
    check_pending_collectives(line)
    check_without_kernels(line, grid)
    check_data_parallel(rank)
    distributed.destroy_process_group()


@pytest.mark.slow
def test_four_ranks(tmp_path):
    torch.multiprocessing.spawn(on_ranks, (tmp_path / "store",), RANKS)


def variants(rows, classes, class_axis, mesh):
    """Yields options for one process, and the same with some of the tensors sharded."""
    ids = torch.randint(classes, rows)
    ids[0] = -100
    options = {"weight": torch.rand(classes), "sample_weight": torch.rand(rows), "label_smoothing": 0.1, "z_loss": 0.01}
    probabilities = torch.rand(*rows, classes).softmax(-1).movedim(-1, class_axis)
    for target, reduction, others in [
        (ids, "mean", {}),
        (ids, "none", {}),
        (probabilities, "sum", {}),
        (ids, "none", {"focal_gamma": 0.5}),
        (ids, "mean", {"focal_gamma": 2.0, "label_smoothing": 0.0}),
    ]:
        plain = options | others | {"target": target, "reduction": reduction}
        yield plain, plain
        sharded = {name: distribute_tensor(plain[name], mesh, [Shard(0)] * mesh.ndim) for name in ("target", "weight")}
        yield plain, plain | sharded


def compare(function, wholes, parts, plain, sharded):
    wholes, parts = ([each.detach().requires_grad_() for each in inputs] for inputs in (wholes, parts))
    expected, found = function(*wholes, **plain), function(*parts, **sharded)
    assert isinstance(found, DTensor)
    close(found.full_tensor(), expected)
    upstream = torch.randn(expected.shape)
    expected.backward(upstream)
    found.full_tensor().backward(upstream)
    for part, whole in zip(parts, wholes, strict=True):
        close(part.grad.full_tensor() if isinstance(part, DTensor) else part.grad, whole.grad)


def check_logits(line, grid):
    layouts = [(line, [Shard(1)]), (line, [Shard(0)]), (grid, [Shard(2), Shard(1)]), (grid, [Shard(1), Shard(1)])]
    # Five classes leave one rank with none.
    for (mesh, placements), classes in itertools.product(layouts, (5, 23)):
        logits = torch.randn(5, classes, 3) * 3
        part = distribute_tensor(logits, mesh, placements)
        for plain, sharded in variants((5, 3), classes, 1, mesh):
            compare(softreduce.cross_entropy, [logits], [part], plain, sharded)
        found, expected = (softreduce.cross_entropy(x, **plain, return_grad=True)[1] for x in (part, logits))
        close(found.full_tensor(), expected)


def check_projection(line, grid):
    def function(hidden, head, bias, **options):
        return softreduce.linear_cross_entropy(hidden, head, linear_bias=bias, **options)

    for mesh, of_hidden, of_head, classes in [
        (line, None, [Shard(0)], 5),
        (line, [Shard(1)], [Shard(0)], 23),
        (grid, [Shard(0), Replicate()], [Replicate(), Shard(0)], 23),
    ]:
        hidden, *head = torch.randn(5, 3, 8), torch.randn(classes, 8), torch.randn(classes)
        parts = [hidden if of_hidden is None else distribute_tensor(hidden, mesh, of_hidden)]
        parts += [distribute_tensor(each, mesh, of_head) for each in head]
        for plain, sharded in variants((5, 3), classes, 2, mesh):
            compare(function, [hidden, *head], parts, plain, sharded)
        compare_statistics([hidden, *head], parts)


def compare_statistics(wholes, parts):
    def statistics(hidden, head, bias, field, **options):
        return softreduce.linear_log_probs(hidden, head, target, linear_bias=bias, **options)[field]

    target = torch.randint(len(wholes[1]), (5, 3)).index_fill(0, torch.tensor(1), -100)
    for options in [{"field": 0, "temperature": 0.7}, {"field": 1, "temperature": 0.7}, {"field": 1, "softcap": 2.0}]:
        compare(statistics, wholes, parts, options, options)
    close(statistics(*parts, field=2).full_tensor(), statistics(*wholes, field=2))
    assert statistics(parts[0], parts[1] * 0, None, field=2).full_tensor().max() == 0  # The first class wins a tie.


def on_two_ranks(rank, store):
    join(rank, store, ranks=2)
    wholes, line = [torch.randn(5, 3, 8), torch.randn(23, 8), torch.randn(23)], init_device_mesh("cpu", (2,))
    compare_statistics(wholes, [wholes[0], *[distribute_tensor(each, line, [Shard(0)]) for each in wholes[1:]]])
    distributed.destroy_process_group()


def test_token_statistics_on_two_ranks(tmp_path):
    torch.multiprocessing.spawn(on_two_ranks, (tmp_path / "store",), 2)


def check_traffic(line):
    rows, classes = 6, 4000
    logits = distribute_tensor(torch.randn(rows, classes), line, [Shard(1)]).requires_grad_()
    target = distribute_tensor(torch.arange(rows), line, [Replicate()])
    with torch.profiler.profile(record_shapes=True) as profile:
        softreduce.cross_entropy(logits, target).backward()
    sent = [torch.Size(event.input_shapes[0]).numel() for event in profile.events() if event.name.startswith("gloo:")]
    assert sent == [4 * rows]


def check_errors(line):
    logits = distribute_tensor(torch.randn(8, 5), line, [Shard(0)])
    with pytest.raises(IndexError, match=r"target\[7\] is 5"):
        softreduce.cross_entropy(logits, [0] * 7 + [5])
    with pytest.raises(ValueError, match="0 or 1"):
        softreduce.cross_entropy(logits, distribute_tensor(torch.arange(40).view(8, 5) // 19, line, [Shard(0)]))
    with pytest.raises(ValueError, match="Redistribute"):
        softreduce.cross_entropy(DTensor.from_local(torch.randn(2, 5), line, [Partial()]), [0, 1])
    for function in (softreduce.softmax, softreduce.logsumexp, partial(softreduce.group_reduce, groups=[0] * 8)):
        with pytest.raises(TypeError, match="DTensor"):
            function(logits)


def check_plain_tensors_that_differ(line, rank):
    """As under FSDP, where each rank has its own batch."""
    hidden, head, target = torch.randn(6, 4), distribute_tensor(torch.randn(9, 4), line, [Shard(0)]), torch.arange(6)
    for name, arguments in [
        ("hidden", (hidden + (rank == 3), head, target)),
        ("hidden", (hidden.roll(rank, 0), head, target)),
        ("hidden", (hidden[rank:], head, target[rank:])),
        ("target", (hidden, head, target.roll(rank))),
    ]:
        with pytest.raises(ValueError, match=f"{name} is a plain tensor.*differs between ranks"):
            softreduce.linear_cross_entropy(*arguments)
    with pytest.raises(ValueError, match="differs between ranks"):
        softreduce.cross_entropy(distribute_tensor(hidden, line, [Shard(1)]), torch.full((6,), rank))


def check_pending_collectives(line):
    layer, x, target = torch.nn.Linear(8, 5), torch.randn(6, 8), torch.arange(6) % 5
    parallel = parallelize_module(
        copy.deepcopy(layer), line, RowwiseParallel(input_layouts=Replicate(), use_local_output=False)
    )
    found, expected = softreduce.cross_entropy(parallel(x), target), softreduce.cross_entropy(layer(x), target)
    close(found.full_tensor(), expected)
    found.backward()
    expected.backward()
    close(parallel.weight.grad.full_tensor(), layer.weight.grad)
    close(softreduce.softmax(parallel(x).to_local()), layer(x).softmax(1))
    head = torch.randn(7, 5)
    found = softreduce.linear_cross_entropy(parallel(x), distribute_tensor(head, line, [Shard(0)]), target)
    close(found.full_tensor(), softreduce.linear_cross_entropy(layer(x), head, target))


def check_without_kernels(line, grid):
    with mock.patch.dict(routing.ENGINES, clear=True):
        check_logits(line, grid)
        check_projection(line, grid)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(4, 6)
        self.plain, self.fused = softreduce.nn.CrossEntropyLoss(), softreduce.nn.LinearCrossEntropyLoss(6, 9, bias=True)

    def forward(self, x, target):
        return self.plain(self.body(x), target) + self.fused(self.body(x), target)


def check_data_parallel(rank):
    single, x, target = Model(), torch.randn(8, 4), torch.randint(6, (8,))
    parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(single))
    for model, rows in [(single, slice(None)), (parallel, slice(2 * rank, 2 * rank + 2))]:
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            model(x[rows], target[rows]).backward()
            optimizer.step()
    close(parallel.module.state_dict(), single.state_dict())
