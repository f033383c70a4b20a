"""The Triton kernels beside PyTorch, `torch.compile` and PyG, on a CUDA device.

Calls are queued back to back, so a time is the device's, or the host's where that is longer. "backward" is the forward
and backward pass. "copy" moves the least traffic that the work needs: each input read and each result written once,
and for a backward pass the input and the upstream gradient read and the gradient written. Indices are unsorted, with
power-law group sizes, and are checked and sorted inside the time unless a row says `Groups`.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import utils

import softreduce

from . import attention, layers
from .grouped import draw_index
from .harness import OURS, Call, Case, Contest
from .peers import TOLERANCES

DEVICE = "cuda"
_LARGE = 2**28  # Elements.

Function = Callable[[Tensor], Tensor]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    shapes = [(10, "float32"), (1000, "float32"), (4096, "float32"), (4096, "bfloat16"), (32_000, "bfloat16")]
    for width, dtype in [*shapes, (50_257, "float32"), (128_256, "bfloat16"), (262_144, "float32")]:
        others = ("log_softmax", "logsumexp") if width == 4096 else ()
        for function in ("softmax", "cross_entropy", *others):
            name = f"{function}, {_LARGE // width} x {width}, {dtype}"
            yield from _both_ways("Dense", name, _dense, function, (_LARGE // width, width), dtype)
    yield from _both_ways("Dense", "softmax, 16 x 32 x 512 x 512, axis 1", _dense, "softmax", (16, 32, 512, 512))
    yield from _both_ways("Dense", "cross_entropy, 32 x 21 x 512 x 512", _dense, "cross_entropy", (32, 21, 512, 512))
    for function, rows, width in [
        ("softmax", 4_000_000, 1),
        ("softmax", 4_000_000, 8),
        ("softmax", 500_000, 8),
        *[(how, 4_000_000, 64) for how in ("sum", "mean", "max")],
    ]:
        for section, keeps in [("Grouped, from a raw index", False), ("Grouped, with Groups", True)]:
            yield from _both_ways(section, f"{function}, {rows} x {width}", _grouped, function, rows, width, keeps)
    for function in ("softmax", "cross_entropy"):
        yield from _both_ways("Small calls", f"{function}, 64 x 1000", _dense, function, (64, 1000))
    for function in ("softmax", "sum"):
        yield from _both_ways("Small calls", f"grouped {function}, 10000 x 8", _grouped, function, 10_000, 8, False)
    for nodes, edges in [(2708, 10_556), (100_000, 2_000_000), (400_000, 8_000_000)]:
        for layer in attention.LAYERS:
            build = functools.partial(_training_step, layer, nodes, edges)
            yield Case("Training steps of attention", f"{layer}, {nodes} nodes, {edges} edges", build)
    for layer in layers.LAYERS:
        build = functools.partial(layers.on_one_graph, layer, 200_000, 4_000_000, 128, DEVICE)
        yield Case("Training steps of other layers", f"{layer}, 200000 nodes, 4000000 edges", build)


def _both_ways(section: str, name: str, build: Callable[..., Contest], *arguments: object) -> Iterator[Case]:
    yield Case(section, name, functools.partial(build, *arguments, backward=False))
    yield Case(section, f"{name}, backward", functools.partial(build, *arguments, backward=True))


def _dense(function: str, shape: tuple[int, ...], dtype: str = "float32", *, backward: bool) -> Contest:
    x = torch.randn(shape, dtype=getattr(torch, dtype), device=DEVICE)
    if function == "cross_entropy":
        target = torch.randint(shape[1], (shape[0], *shape[2:]), device=DEVICE)
        ours = functools.partial(softreduce.cross_entropy, target=target, axis=1)
        return _contest(x, ours, {"torch": lambda x: functional.cross_entropy(x, target)}, backward=backward)
    ours = functools.partial(getattr(softreduce, function), axis=1)
    return _contest(x, ours, {"torch": lambda x: getattr(x, function)(1)}, backward=backward)


def _grouped(function: str, rows: int, width: int, keeps: bool, *, backward: bool) -> Contest:
    x, size = torch.randn(rows, width, device=DEVICE), rows // 10
    index = draw_index(rows, size, "power-law").to(DEVICE)
    groups = softreduce.Groups(index, size) if keeps else index
    if function == "softmax":
        ours = functools.partial(softreduce.group_softmax, groups=groups, size=size)
        return _contest(x, ours, {"PyG": lambda x: utils.softmax(x, index, num_nodes=size)}, backward=backward)
    peers = {"PyG": lambda x: utils.scatter(x, index, 0, size, function)}
    return _contest(x, lambda x: softreduce.group_reduce(x, groups, function, size=size), peers, backward=backward)


def _contest(x: Tensor, ours: Function, peers: dict[str, Function], *, backward: bool) -> Contest:
    result = ours(x)
    upstream, leaf = torch.randn_like(result), x.detach().requires_grad_()

    def call_of(function: Function) -> Call:
        if backward:
            return lambda: (y := function(leaf), *torch.autograd.grad(y, leaf, upstream.to(y.dtype)))
        return lambda: function(x)

    torch.compiler.reset()
    peers = peers | {"torch.compile": torch.compile(next(iter(peers.values())), dynamic=False)}
    traffic = x.nbytes + result.nbytes + backward * (2 * x.nbytes + result.nbytes)
    source, copy = (torch.randn(traffic // 8, device=DEVICE) for _ in range(2))
    return Contest(
        call_of(ours),
        {name: call_of(function) for name, function in peers.items()},
        yardsticks={"copy": lambda: copy.copy_(source)},
        tolerance=TOLERANCES[x.dtype],
        is_strict=False,
        on_gpu=True,
    )


def _training_step(layer: str, nodes: int, edges: int) -> Contest:
    fused, stock, compiled = attention.steps(layer, nodes, edges, DEVICE)
    peers = {"PyG": stock, "torch.compile": compiled}
    return Contest(fused, peers, tolerance=1e-2, weighed=(OURS, "PyG"), on_gpu=True)
