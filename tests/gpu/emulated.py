"""Checks that need Triton's compiler and launcher, on an emulated H100: `python -m tests.gpu.emulated CHECK`.

The package `emulated_gpu` must be importable. It executes PTX on CPU tensors, and lists the kernels launched.
"""

import re
import sys

import emulated_gpu
import torch
from torch_geometric.nn import GATConv, GATv2Conv

import softreduce as sr
from softreduce._backends.torch import routing
from softreduce.compat.pyg import fuse

from .compile_kernels import backward, dense_calls, grouped_calls, second_derivatives


def results():
    """The kernels give the results and gradients of the CPU's."""
    x, logits, long = (torch.randn(shape) for shape in [(300, 8), (3, 1000), (2, 33_001)])
    hubs = (torch.rand(900) ** 8 * 20).long()

    def everything():
        torch.manual_seed(1)  # Both engines must draw the same samples.
        leaves = [each.clone().requires_grad_() for each in (x, logits, long, torch.cat([x, x + 1, x - 1]))]
        found = [*grouped_calls(leaves[0]), *dense_calls(leaves[1]), sr.log_softmax(leaves[2])]
        found += [sr.group_softmax(leaves[3], hubs), sr.log_softmax(leaves[1].double()[:, 1:])]
        found.append(second_derivatives(leaves[0][:100]))
        upstreams = [torch.arange(each.numel()).cos().view(each.shape).to(each) for each in found]
        gradients = [
            torch.autograd.grad(result, leaves, upstream, allow_unused=True)
            for result, upstream in zip(found, upstreams, strict=True)
        ]
        return [*found, *[each for some in gradients for each in some if each is not None]]

    found = everything()
    routing.ENGINES["cpu"] = "softreduce._cpu"
    for ours, expected in zip(found, everything(), strict=True):
        torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5 * expected.abs().max().item())


def compilations(steps=600):
    """Two layers of attention, on batches of 30 to 6,000 nodes with 1 to 20 edges each."""
    emulated_gpu.executes = False
    for layer in (GATConv, GATv2Conv):
        model = torch.nn.ModuleList([layer(16, 8, heads=8), layer(64, 7)])
        fuse(model)
        kernels, counts = set(), []
        for _ in range(int(steps)):
            nodes = int(30 * 200 ** torch.rand(()).item())
            edges = torch.randint(nodes, (2, int(nodes * 20 ** torch.rand(()).item())))
            hidden = model[0](torch.randn(nodes, 16), edges).relu()
            sr.cross_entropy(model[1](hidden, edges), torch.randint(7, (nodes,))).backward()
            kernels.update(emulated_gpu.launches)
            emulated_gpu.launches.clear()
            counts.append(len(kernels))
        print(f"{layer.__name__}: {counts[0]} kernels in the first step, and {counts[-1]} in all")
        assert counts[9] == counts[-1] <= 40


def spills(*dtypes):
    """The largest tiles of each kind, with and without vector loads."""
    emulated_gpu.executes = False
    for dtype in (getattr(torch, name) for name in dtypes or ["float32"]):

        def data(*shape, dtype=dtype):
            return torch.zeros(shape, dtype=dtype, requires_grad=True)

        longest = 2**17 // max(dtype.itemsize, 4)
        for length in (longest, longest - 1, longest // 2 - 1, longest // 4 - 1):
            backward([*dense_calls(data(2, length)), sr.log_softmax(data(2, length))])
        for shape in ((longest // 128, 4097), (longest // 256, 4097), (5000, 65)):
            backward([sr.log_softmax(data(*shape), 0), sr.entropy(data(*shape), 0)])
        backward(grouped_calls(data(200, 2050)))
    spilled = [
        (emulated_gpu.resources(each)["spilled"], each.name, each.metadata.num_warps)
        for each in set(emulated_gpu.launches)
    ]
    print(f"{len(spilled)} kernels, of which these spill the most bytes: {sorted(spilled)[-4:]}")
    assert max(spilled)[0] <= 256


def vector_loads():
    """Aligned rows move 16 bytes at a time, and rows that are not aligned still run."""
    for dtype in (torch.float32, torch.bfloat16):
        memory = torch.randn(2 * 4096 + 1).to(dtype)
        for x, is_aligned in ((memory[:-1].view(2, -1), True), (memory[1:].view(2, -1), False)):
            torch.testing.assert_close(sr.softmax(x), x.float().softmax(1).to(dtype), rtol=1e-2, atol=0)
            accesses = re.findall(r"(?:ld|st)\.global\S*", emulated_gpu.launches[-1].asm["ptx"])
            assert {".v4.b32" in each for each in accesses} == {is_aligned}


if __name__ == "__main__":
    torch.manual_seed(0)
    routing.ENGINES["cpu"] = routing.GPU_ENGINE
    globals()[sys.argv[1]](*sys.argv[2:])
