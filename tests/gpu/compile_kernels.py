"""Compiles kernels for a GPU that is not there: `python -m tests.gpu.compile_kernels CAPABILITY DTYPE [long]`.

The real launch code runs on CPU tensors, with each launch left out.
"""

import collections
import importlib
import pkgutil
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import softreduce as sr
from softreduce import _gpu, _math, _operations
from softreduce._backends.torch import routing, softmaxes
from softreduce._gpu import calls, kernels
from softreduce._program import Program
from softreduce._types import LossOptions, Shard, Split


def dense_calls(logits):
    rows, classes = logits.shape
    ids = torch.arange(rows) % classes
    options = {"label_smoothing": 0.1, "softcap": 5.0, "z_loss": 0.1, "sample_weight": torch.ones(rows)}
    return [
        sr.softmax(logits, where=torch.ones(classes, dtype=torch.bool)),
        sr.logsumexp(logits),
        sr.entropy(logits),
        sr.logsumexp(logits, weight=logits),
        sr.kl_divergence(logits, logits.flip(0)),
        sr.js_divergence(logits, logits.flip(0)),
        sr.binary_cross_entropy(logits, logits.detach().flip(0).sigmoid(), pos_weight=2.0, focal_gamma=2.0),
        sr.cross_entropy(logits, ids, focal_gamma=2.0, label_smoothing=0.1),
        sr.cross_entropy(logits, ids, torch.ones(classes), **options),
        sr.cross_entropy(logits, ids),
        sr.cross_entropy(logits, ids, return_grad=True)[1] * logits,
        sr.cross_entropy(logits, ids, torch.ones(classes), return_grad=True, **options)[1] * logits,
    ]


def grouped_calls(x):
    index, nodes = torch.arange(len(x)) % 50, x[:100].view(50, 4, -1)
    return [
        sr.group_log_softmax(x, index),
        *[sr.group_reduce(x, index, how) for how in ("sum", "mean", "prod", "max", "std")],
        *[sr.group_reduce(x, index, how, weight=x[:, 0], skipna=True) for how in ("sum", "mean")],
        sr.group_sample(x, index) * sr.group_reduce(x, index, "count", where=index) * x[0, 0],
        sr.edge_aggregate(x[:, :4], nodes, index, index),
        sr.edge_aggregate(x[:, 0], x[:50], index, index, reduce="softmax", edge=x, activation="relu", scale=x[0]),
        sr.edge_aggregate(None, x[:50], index, index, reduce="max"),
        sr.dot_product_scores(nodes.detach(), nodes.detach(), index, index) * x[0, 0],
        sr.gatv2_scores(nodes, nodes, nodes[0], index, index),
    ]


def second_derivatives(x):
    """Takes data of the shape `(100, 8)`."""
    index = torch.arange(100) % 25
    nodes = x.view(25, 4, 8)
    results = [
        *[function(x) for function in (sr.softmax, sr.log_softmax, sr.logsumexp)],
        sr.group_softmax(x, index),
        sr.group_reduce(x, index, "std"),
        sr.cross_entropy(x, index % 8, softcap=3.0),
        sr.gatv2_scores(nodes, nodes, nodes[0], index, index.flip(0)),
    ]
    (gradient,) = torch.autograd.grad([each.sin().sum() for each in results], x, create_graph=True)
    return gradient


def rare_calls(logits):
    """The programs of sharded logits, and those that only CPU tensors are given."""
    options, ids = LossOptions(), torch.arange(len(logits))
    split = Split(Shard(0, logits.shape[1]), logits.shape[1], exchange=lambda x: x[None])
    _operations.loss_of_shards(_gpu, logits.detach(), ids, None, None, 1, "mean", options, split)
    _operations.token_statistics(_gpu, logits.detach(), ids, options, split)
    return softmaxes.logsumexp_and_state(logits, None, None, 1)[0]


def backward(results):
    torch.autograd.backward(results, list(map(torch.ones_like, results)))


def call_everything(dtype, is_long):
    """A kernel for groups always has the steps for hubs. One for a whole axis has them only if that is long."""
    shapes = [(200, 8), (3, 300_000 if is_long else 1000)]
    x, logits = (torch.ones(shape, dtype=dtype, requires_grad=True) for shape in shapes)
    results, index = dense_calls(logits), torch.arange(200) % 50
    if is_long:
        results.append(sr.softmax(logits[:1, :50_000].expand(300, -1)))
        results.append(sr.group_cross_entropy(x[:, 0], index % 2, sr.Groups.from_sizes([1, 199]), reduction="none"))
        for how in ("prod", "argmin"):
            sr.group_reduce(index, index, how)
    else:
        results += [*grouped_calls(x), sr.linear_cross_entropy(x[:3], x[:16], logits[:, :16].detach())]
        results += [
            second_derivatives(x[:100]),
            rare_calls(logits),
            sr.linear_log_probs(x[:3], x[:16], index[:3]).entropy,
        ]
        sr.group_reduce(x.detach(), index, "max")
    backward(results)


def main(capability, dtype, is_long=False):
    target = GPUTarget("cuda", int(capability), 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    compiled = set()

    def compile_only(variant, device):
        kernel = kernels.kernel_of(variant, device)
        assert kernel.compiled.asm["cubin"]
        assert "atom." not in kernel.compiled.asm["ptx"]
        compiled.add(variant.name)
        return kernel._replace(compiled=collections.defaultdict(lambda: lambda *_: None))

    calls.kernel_of, routing.ENGINES["cpu"] = compile_only, routing.GPU_ENGINE
    call_everything(getattr(torch, dtype), is_long)
    modules = [
        importlib.import_module(f"{_math.__name__}.{each.name}") for each in pkgutil.iter_modules(_math.__path__)
    ]
    missed = {each.name for module in modules for each in vars(module).values() if isinstance(each, Program)} - compiled
    assert is_long or not missed, missed


if __name__ == "__main__":
    main(*sys.argv[1:])
