"""Times the Triton kernels with device events, beside their peers: `python -m benchmarks.gpu`.

GB/s counts the least traffic: each input read and each result written once. "backward" is both passes.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional
from torch_geometric import utils

import softreduce

from .attention import LAYERS, steps
from .grouped import draw_index
from .harness import OURS, Call, agree
from .peers import installed

DEVICE = "cuda"
_COMPILE_SECONDS = 180  # Later rows go without torch.compile, so that the run ends within five minutes.
_START = time.monotonic()


def milliseconds(call: Call) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(12)]
    for start, stop in events:
        start.record()
        call()
        stop.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in events[2:])


def peak_mebibytes(call: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def compare(name: str, x: torch.Tensor, ours: Callable[..., Any], peers: dict[str, Callable[..., Any]]) -> None:
    result = ours(x)
    upstream, leaf, copy = torch.randn_like(result), x.detach().requires_grad_(), torch.empty_like(x)
    if time.monotonic() - _START < _COMPILE_SECONDS:
        torch.compiler.reset()
        peers = peers | {"torch.compile": torch.compile(next(iter(peers.values())), dynamic=False)}

    def run(function: Callable[..., Any], backward: bool) -> Call:
        return lambda: (y := function(leaf), *(torch.autograd.grad(y, leaf, upstream.to(y.dtype)) if backward else ()))

    copy_rate = 2 * x.nbytes / milliseconds(lambda: copy.copy_(x)) / 1e6
    for backward in (False, True):
        expected, traffic = run(ours, backward)(), x.nbytes + result.nbytes + backward * (2 * x.nbytes + result.nbytes)
        times = {OURS: milliseconds(run(ours, backward))}
        for peer, function in peers.items():
            agrees = agree(expected, run(function, backward)(), 1e-3 if x.itemsize == 4 else 0.1)
            times[peer + " (disagrees)" * (not agrees)] = milliseconds(run(function, backward))
        rate = traffic / times[OURS] / 1e6
        cells = ", ".join(f"{peer} {each:.3f} ms" for peer, each in times.items())
        print(
            f"{name}{', backward' * backward}: {rate:.0f} GB/s, {rate / copy_rate:.0%} of a copy; {cells}", flush=True
        )


def dense(scale: int) -> Iterator[tuple[Any, ...]]:
    liger = installed("liger_kernel.transformers.functional")
    for width, dtype in [
        (10, torch.float32),
        (4096, torch.float32),
        (32_768, torch.bfloat16),
        (262_144, torch.float32),
    ]:
        x = torch.randn(max(scale // width, 1), width, dtype=dtype, device=DEVICE)
        target, label = torch.randint(width, (len(x),), device=DEVICE), f"{len(x)} x {width}, {dtype}"
        yield f"softmax, {label}", x, softreduce.softmax, {"torch": lambda x: x.softmax(1)}
        peers = {"torch": lambda x, target=target: functional.cross_entropy(x, target)}
        if liger:  # It writes the gradient over its input.
            peers["Liger, with a copy"] = lambda x, target=target: liger.liger_cross_entropy(x.clone(), target)
        yield f"cross_entropy, {label}", x, lambda x, target=target: softreduce.cross_entropy(x, target), peers
        if width == 4096:
            yield f"log_softmax, {label}", x, softreduce.log_softmax, {"torch": lambda x: x.log_softmax(1)}
            yield f"logsumexp, {label}", x, softreduce.logsumexp, {"torch": lambda x: x.logsumexp(1)}


def grouped(scale: int) -> Iterator[tuple[Any, ...]]:
    rows, size = scale // 64, scale // 640
    index = draw_index(rows, size, "power-law").to(DEVICE)
    for form, groups in [("a raw index", index), ("Groups", softreduce.Groups(index, size))]:
        x, peers = torch.randn(rows, 8, device=DEVICE), {"PyG": lambda x: utils.softmax(x, index, num_nodes=size)}
        yield (
            f"group_softmax, {rows} x 8, {form}",
            x,
            lambda x, g=groups: softreduce.group_softmax(x, g, size=size),
            peers,
        )
    x = torch.randn(rows, 64, device=DEVICE)
    for how in ("sum", "mean", "max"):
        peers = {"PyG": lambda x, how=how: utils.scatter(x, index, 0, size, how)}
        yield f"{how}, {rows} x 64", x, lambda x, how=how: softreduce.group_reduce(x, index, how, size=size), peers
    yield (
        f"gather, {rows} x 64",
        x[:size],
        lambda x: softreduce.group_gather(x, index),
        {"torch": lambda x: x.index_select(0, index)},
    )


def main(scale: int = 2**28) -> None:
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for rows in (dense, grouped):
        for row in rows(scale):
            compare(*row)
    edges = math.ceil(scale / 128)
    for layer in LAYERS:
        fused, stock, _ = steps(layer, edges // 20, edges, DEVICE)
        assert agree(fused(), stock(), 1e-2), layer
        cells = [
            f"{name} {milliseconds(step):.2f} ms, {peak_mebibytes(step):.0f} MiB"
            for name, step in [(OURS, fused), ("PyG", stock)]
        ]
        print(f"{layer} step, {edges} edges: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
