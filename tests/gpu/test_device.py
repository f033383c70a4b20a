"""What only a real device can show."""

import subprocess
import sys

import pytest
import torch

import softreduce as sr

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def step(x, index, groups):
    x = x.detach().requires_grad_()
    mixed = sr.graph_attention(x[:, :2], x.view(-1, 2, 4), index, groups).flatten(1)
    loss = (
        sr.cross_entropy(sr.group_softmax(x, index, size=50), index % 8)
        + sr.group_reduce(x, groups, "max").mul(mixed).sum()
    )
    return loss, *torch.autograd.grad(loss, x)


@pytest.fixture
def inputs():
    index = (torch.rand(100_000, device="cuda") ** 4 * 50).long()
    return torch.randn(100_000, 8, device="cuda"), index, sr.Groups(index, 50)


def test_the_same_bits_on_any_stream_and_with_no_wait(inputs):
    expected = step(*inputs)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            found = step(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_cuda_graphs(inputs):
    step(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step(*inputs)
    inputs[0].normal_()
    graph.replay()
    torch.testing.assert_close(found, step(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("call", ["group_reduce(x, ids, size=2)", "cross_entropy(x, ids)"])
def test_a_bad_id_fails_on_the_device(call):
    code = "import torch, softreduce; x, ids = torch.ones(2, 2).cuda(), torch.tensor([0, 2]).cuda()"
    result = subprocess.run([sys.executable, "-c", f"{code}; print(softreduce.{call})"], capture_output=True, text=True)
    assert result.returncode
    assert "assert" in result.stderr.lower()
