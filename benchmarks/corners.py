"""Any call, by any way in and at any size, beside the one call that it replaces.

The random rows draw every argument: `out=`, each way that an index can broadcast, the axis, integers, large logits,
masks of -1e9, far more groups than rows, `torch.func`, second derivatives, targets that need gradients, the modules,
`compat.pyg`, and `torch.compile`, which then compiles both sides. A size is that of one item under `vmap`.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import softreduce
import softreduce.nn
from softreduce.compat import pyg, torch_scatter

from . import molecules
from .grouped import draw_index
from .harness import Case, Contest
from .modes import BATCH, EAGER, TRANSFORMS, call_in
from .peers import TOLERANCES, installed

real, stock = installed("torch_scatter"), installed("torch_geometric.utils")

# For data of the named axes, the axis that is reduced, and the index's axes. "1" is broadcast, and "0" expanded.
INDEX_FORMS = {
    "rows": ("NC", 0, "N"),
    "dim=-1": ("CN", -1, "N"),
    "a column": ("NC", 0, "N1"),
    "expanded": ("NC", 0, "N0"),
    "each element": ("NC", 0, "NC"),
    "each element, dim=-1": ("CN", -1, "CN"),
    "batched rows": ("BNC", 1, "BN1"),
    "shared by a batch": ("BNC", 1, "N"),
    "point cloud": ("BCN", -1, "B1N"),
}
_SCATTERS = ("sum", "sum", "sum", "mean", "mean", "max", "min", "mul", "std", "logsumexp", "softmax", "log_softmax")
_NATIVE_IN_THE_ORIGINAL = ("sum", "mean", "std")  # Its other functions run only in eager mode, to first order.


class Scatter(NamedTuple):
    how: str
    form: str
    rows: int
    channels: int
    size: int
    mode: str = "forward"
    dtype: str = "float32"
    option: str = ""


class Dense(NamedTuple):
    function: str
    shape: tuple[int, ...]
    mode: str
    dtype: str = "float32"
    option: str = ""


_KNOWN: list[Scatter | Dense] = [
    Scatter("sum", "rows", 500, 64, 200_000, option="out="),
    Scatter("sum", "rows", 50_000, 64, 200_000, option="out="),
    Scatter("mean", "point cloud", 3000, 32, 4096),
    Scatter("sum", "each element", 20_000, 16, 2000),
    Scatter("sum", "rows", 1600, 64, 600, "backward"),
    Scatter("softmax", "rows", 900_000, 1, 90_000),
    Scatter("softmax", "rows", 900_000, 1, 90_000, option="one logit of 50"),
    Scatter("softmax", "rows", 900_000, 1, 90_000, option="one logit of 500"),
    Dense("softmax", (2000, 1000), "func.grad"),
    Dense("cross_entropy", (256, 1000), "vmap"),
    Dense("cross_entropy", (1, 10), "per-sample gradients"),
    Dense("cross_entropy", (2000, 1000), "backward", option="learned target"),
]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    for row in _KNOWN:
        if real or isinstance(row, Dense):
            yield _case("Known corners", row, _scatter if isinstance(row, Scatter) else _dense)
    for section, draw, build, count in [
        ("torch_scatter, drawn at random", _draw_scatter, _scatter, 60 * bool(real)),
        ("torch, drawn at random", _draw_dense, _dense, 50),
        ("PyG's utilities, drawn at random", _draw_pyg, _pyg, 16 * bool(stock)),
    ]:
        for k in range(count):
            yield _case(section, draw(np.random.default_rng([seed, k])), build)
    yield from molecules.cases()


def _case(section: str, row: Scatter | Dense, build: Any) -> Case:
    if isinstance(row, Dense):
        words = [row.function, " x ".join(map(str, row.shape))]
    else:
        words = [row.how, row.form, f"{row.rows} x {row.channels} in {row.size} groups"]
    name = ", ".join(filter(None, [*words, row.mode, row.dtype * (row.dtype != "float32"), row.option]))
    return Case(section, name, functools.partial(build, row))


def _choose(random: np.random.Generator, options: Any) -> Any:
    return options[random.integers(len(options))]


def _draw_scatter(random: np.random.Generator) -> Scatter:
    how, form = _choose(random, _SCATTERS), _choose(random, ["rows"] * 3 + [*INDEX_FORMS])
    modes = [*EAGER[:2] * 3, *["compiled", EAGER[2], "func.grad"] * (how in _NATIVE_IN_THE_ORIGINAL)]
    mode, channels = _choose(random, modes), round(2 ** random.uniform(0, 7))
    rows = math.ceil(10 ** random.uniform(2.5, 6.5) / channels / (BATCH if "B" in INDEX_FORMS[form][0] else 1)) + 8
    size = math.ceil(rows / 10 ** _choose(random, [random.uniform(0.3, 2)] * 3 + [random.uniform(-1.3, 3)]))
    is_exact = how in ("sum", "mean", "max", "min") and mode == "forward"
    dtype = _choose(random, ["float32"] * 4 + ["float64", "bfloat16"] + ["int64"] * 2 * is_exact)
    options = ["", "", "inferred size"][: 2 + (mode in EAGER)]
    options += ["large logits", "masks of -1e9"] if "softmax" in how else ["out="] * (is_exact or how == "sum")
    option = _choose(random, options)
    return Scatter(
        how, form, rows, channels, size, mode if option != "out=" or mode in EAGER else "forward", dtype, option
    )


def _logits(shape: Any, dtype: str, option: str) -> torch.Tensor:
    x = torch.randn(shape) * (40 if option == "large logits" else 1)
    if option == "masks of -1e9":
        x[torch.rand(shape) < 0.3] = -1e9
    if option.startswith("one logit of"):
        x.view(-1)[1] = int(option.split()[-1])
    return (8 * x if dtype == "int64" else x).to(getattr(torch, dtype))


def _scatter(row: Scatter) -> Contest:
    (axes, dim, index_axes), lengths = INDEX_FORMS[row.form], {"B": BATCH, "N": row.rows, "C": row.channels}
    x = _logits([lengths[each] for each in axes], row.dtype, row.option)
    x = 1 + x / 8 if row.how == "mul" else x
    index = torch.randint(row.size, [lengths.get(each, 1) for each in index_axes])
    index = index.expand_as(x) if "0" in index_axes else index
    size = None if row.option == "inferred size" else row.size

    def in_library(library: Any) -> Any:
        function, options = getattr(library, f"scatter_{row.how}"), {"dim": dim, "dim_size": size}
        out = x.new_zeros([row.size if each == "N" else lengths[each] for each in axes])

        def call(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
            if row.option == "out=":
                return _first(function(x, index, dim, out.detach()))
            return _first(function(x, index, **options))

        return call

    return _contest(row.mode, in_library(torch_scatter), "torch_scatter", in_library(real), x, index)


def _first(result: Any) -> torch.Tensor:
    return result[0] if isinstance(result, tuple) else result


def _draw_dense(random: np.random.Generator) -> Dense:
    function = _choose(random, ["softmax", "log_softmax", "logsumexp", "cross_entropy", "cross_entropy"])
    mode = _choose(random, [*EAGER[:2] * 2, EAGER[2], *TRANSFORMS, "compiled"])
    elements = 10 ** random.uniform(2, 5.7 if mode in ("vmap", "per-sample gradients", "jacrev") else 6.6)
    classes = round(2 ** random.uniform(1, min(15, math.log2(elements))))
    options = ["", "", "large logits", "masks of -1e9", *["module"] * (function != "logsumexp")]
    if function == "cross_entropy":
        options += ["weight", "smoothing", "probabilities", *["learned target"] * 2 * (mode == "backward")]
    dtype = _choose(random, ["float32"] * 5 + ["float64", "bfloat16"])
    return Dense(function, (math.ceil(elements / classes), classes), mode, dtype, _choose(random, options))


def _dense(row: Dense) -> Contest:
    x, (rows, classes) = _logits(row.shape, row.dtype, row.option), row.shape
    if row.function != "cross_entropy":
        if row.option == "module":
            name = row.function.title().replace("_", "")
            return _contest(row.mode, getattr(softreduce.nn, name)(1), "torch", getattr(torch.nn, name)(1), x)
        return _contest(row.mode, getattr(softreduce, row.function), "torch", getattr(torch, row.function), x, 1)
    target = x.argmax(1) if row.option == "masks of -1e9" else torch.randint(classes, (rows,))
    options: dict[str, Any] = {
        "weight": {"weight": (torch.rand(classes) + 0.5).to(x.dtype)},
        "smoothing": {"label_smoothing": 0.1},
    }.get(row.option, {})
    ours, theirs = (functools.partial(each.cross_entropy, **options) for each in (softreduce, functional))
    if row.option == "module":
        ours, theirs = softreduce.nn.CrossEntropyLoss(), torch.nn.CrossEntropyLoss()
    if row.option in ("probabilities", "learned target"):
        target = torch.randn(row.shape).softmax(1).to(x.dtype)
    if row.option != "learned target":
        return _contest(row.mode, ours, "torch", theirs, x, target)
    leaves = (x.requires_grad_(), target.requires_grad_())
    calls = [lambda loss=loss: torch.autograd.grad(loss(*leaves), leaves) for loss in (ours, theirs)]
    return Contest(calls[0], {"torch": calls[1]}, tolerance=TOLERANCES[x.dtype])


def _draw_pyg(random: np.random.Generator) -> Scatter:
    how = _choose(random, ["softmax", "softmax", "sum", "sum", "mean", "max", "mul", "any"])
    form = _choose(random, ["rows", "rows", "shared by a batch", *["pointer"] * (how not in ("mul", "any"))])
    drawn = _draw_scatter(random)
    mode = _choose(random, [*EAGER[:2] * 2, "compiled", *EAGER[2:] * (form != "pointer")])
    option = _choose(random, ["", "large logits", "masks of -1e9"]) if how == "softmax" else ""
    rows = math.ceil(drawn.rows / (BATCH if form == "shared by a batch" else 1))
    return Scatter(how, form, rows, drawn.channels, math.ceil(drawn.size * rows / drawn.rows), mode, option=option)


def _pyg(row: Scatter) -> Contest:
    dim = int(row.form == "shared by a batch")
    x = _logits([BATCH] * dim + [row.rows, row.channels], row.dtype, row.option)
    index = draw_index(row.rows, row.size, "sorted" if row.form == "pointer" or row.how == "any" else "unsorted")
    x = 1 + x / 8 if row.how == "mul" else x

    def in_library(library: Any) -> Any:
        if row.form == "pointer" and row.how == "softmax":
            return lambda x, ptr: library.softmax(x, ptr=ptr)
        if row.form == "pointer":
            return lambda x, ptr: library.segment(x, ptr, row.how)
        if row.how == "softmax":
            return lambda x, index: library.softmax(x, index, num_nodes=row.size, dim=dim)
        return lambda x, index: library.scatter(x, index, dim, row.size, row.how)

    groups = torch.searchsorted(index, torch.arange(row.size + 1)) if row.form == "pointer" else index
    return _contest("forward" if row.how == "any" else row.mode, in_library(pyg), "PyG", in_library(stock), x, groups)


def _contest(mode: str, ours: Any, peer: str, theirs: Any, x: torch.Tensor, *others: Any) -> Contest:
    torch.compiler.reset()
    calls = [call_in(mode, function, x, *others) for function in (ours, theirs)]
    return Contest(calls[0], {peer: calls[1]}, tolerance=TOLERANCES.get(x.dtype, 0), is_strict=False)
