"""Compiles kernels for a GPU that is not there: `python -m tests.gpu.compile_kernels CAPABILITY DTYPE [hubs]`.

The real launch code runs on CPU tensors, with each launch turned into a compilation.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import softreduce as sr
from softreduce._backends.torch import routing
from softreduce._gpu import edges, loss, reductions, sweep


def call_everything(dtype, has_hubs):
    """Without hubs, each operation runs in its first stage. With them, in the others."""
    rows, classes = (5000, 300_000) if has_hubs else (200, 1000)
    x, logits = (torch.ones(shape, dtype=dtype, requires_grad=True) for shape in [(rows, 8), (3, classes)])
    index, ids, nodes = torch.arange(rows) % 50, torch.arange(3), x[:100].view(50, 4, 4)
    options = {"label_smoothing": 0.1, "softcap": 5.0, "z_loss": 0.1, "sample_weight": torch.ones(3)}
    results = [
        sr.softmax(logits, where=torch.ones(classes, dtype=torch.bool)),
        sr.group_log_softmax(x, index),
        sr.logsumexp(logits),
        *[sr.group_reduce(x, index, how) for how in ("sum", "mean", "prod", "max", "std")],
        sr.cross_entropy(logits, ids, torch.ones(classes), **options),
        sr.cross_entropy(logits, ids),
        sr.edge_aggregate(x[:, :4], nodes, index, index),
        sr.gatv2_scores(nodes, nodes, nodes[0], index, index),
    ]
    if not has_hubs:
        results.append(sr.linear_cross_entropy(x[:3], x[:16], logits[:, :16].detach()))
    elif dtype is torch.float32:
        results.append(sr.softmax(logits[:1, :50_000].expand(300, -1)))
        results.append(
            sr.group_cross_entropy(x[:, 0], index % 2, sr.Groups.from_sizes([1, rows - 1]), reduction="none")
        )
        for how in ("prod", "argmin"):
            sr.group_reduce(index, index, how)
    torch.autograd.backward(results, list(map(torch.ones_like, results)))


def main(capability, dtype, has_hubs=False):
    target = GPUTarget("cuda", int(capability), 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    compiled = set()

    def compile_only(programs, *arguments, **options):
        assert sweep.sweep_tiles.warmup(*arguments, grid=(programs,), **options).asm["cubin"]
        compiled.add(arguments[3:9])

    sweep.launch, routing.ENGINES["cpu"] = compile_only, "softreduce._gpu"
    call_everything(getattr(torch, dtype), has_hubs)
    modules = (sys.modules["softreduce._gpu.softmax"], reductions, loss, edges)
    defined = [each for module in modules for each in vars(module).values() if isinstance(each, sweep.Operation)]
    missed = {each[:6] for each in [*defined, *reductions._REDUCERS.values()]} - compiled
    assert has_hubs or not missed, missed


if __name__ == "__main__":
    main(*sys.argv[1:])
