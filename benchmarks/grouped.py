"""Softmax, reductions and gather within groups, on 100,000 elements and more.

Every call gets a raw index, so checking and sorting it are inside the time. Data is float32 and the index int64
unless stated. Peers that can use a sorted index are told that it is sorted. "backward" is the forward and backward
pass on tensors, and "compiled" is the same with softreduce inside `torch.compile`.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import softreduce

from .harness import Case, Contest
from .peers import Work, contest, installed, jax

pyg, scatter, groupies = map(installed, ("torch_geometric.utils", "torch_scatter", "numpy_groupies"))
if pyg:
    # With torch_scatter installed, PyG would hand some of its work over, and time it twice.
    installed("torch_geometric.typing").WITH_TORCH_SCATTER = False

FUNCTIONS = ("softmax", "log_softmax", "sum", "mean", "max", "min", "std", "logsumexp", "gather")
_ROWS = [
    ("softmax", "tensor", 1_200_000, 1, 170_000, "power-law", ""),
    ("softmax", "tensor", 1_200_000, 1, 170_000, "sorted power-law", ""),
    ("softmax", "tensor", 1_200_000, 8, 170_000, "power-law", ""),
    ("softmax", "tensor", 1_200_000, 8, 170_000, "sorted power-law", ""),
    ("softmax", "backward", 300_000, 1, 30_000, "unsorted", ""),
    ("softmax", "backward", 300_000, 4, 30_000, "unsorted", ""),
    ("softmax", "compiled", 300_000, 4, 30_000, "unsorted", ""),
    ("softmax", "backward", 200_000, 6, 20_000, "sorted", "bfloat16"),
    ("softmax", "array", 500_000, 1, 50_000, "sorted", "float64"),
    ("softmax", "backward", 50_000, 128, 5000, "unsorted", ""),
    ("log_softmax", "array", 1_000_000, 3, 4, "unsorted", ""),
    ("sum", "array", 2_000_000, 1, 1000, "unsorted", "float64"),
    ("sum", "array", 1_000_000, 1, 100_000, "unsorted", "int32"),
    ("sum", "tensor", 1_000_000, 1, 100_000, "sorted", ""),
    ("sum", "tensor", 500_000, 3, 50_000, "unsorted", ""),
    ("sum", "tensor", 300_000, 16, 30_000, "power-law", ""),
    ("sum", "tensor", 1_200_000, 64, 170_000, "power-law", ""),
    ("sum", "backward", 100_000, 128, 10_000, "sorted", ""),
    ("sum", "tensor", 100_000, 8, 1_000_000, "unsorted", ""),
    ("mean", "backward", 200_000, 32, 20_000, "unsorted", ""),
    ("mean", "tensor", 30_000, 256, 128, "sorted", ""),
    ("mean", "tensor", 200_000, 16, 20_000, "unsorted", "float16"),
    ("max", "array", 1_000_000, 1, 100_000, "unsorted", ""),
    ("max", "tensor", 200_000, 64, 20_000, "unsorted", ""),
    ("max", "backward", 100_000, 32, 10_000, "power-law", ""),
    ("std", "array", 1_000_000, 1, 10_000, "unsorted", "float64"),
    ("std", "backward", 100_000, 16, 5000, "sorted", ""),
    ("logsumexp", "tensor", 300_000, 6, 30_000, "unsorted", ""),
    ("gather", "tensor", 1_000_000, 1, 100_000, "unsorted", ""),
    ("gather", "backward", 100_000, 64, 10_000, "unsorted", ""),
]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    drawn = [_draw(np.random.default_rng([seed, k])) for k in range(24)]
    for section, rows in [("Usual shapes", _ROWS), ("Drawn at random", drawn)]:
        for row in rows:
            function, way, length, features, size, kind, dtype = row
            name = f"{function}, {way}, {length} x {features} in {size} {kind} groups{', ' * bool(dtype)}{dtype}"
            yield Case(section, name, functools.partial(build, *row))


def _draw(random: np.random.Generator) -> tuple[Any, ...]:
    function, way = random.choice(FUNCTIONS), random.choice(["array", "tensor", "backward"])
    features = 1 if random.random() < 0.25 else round(2 ** random.uniform(1, 8))
    length = math.ceil(10 ** random.uniform(5, 6.8) / features)
    size = math.ceil(length / 10 ** random.choice([random.uniform(0.3, 2)] * 4 + [random.uniform(-0.7, 5)]))
    kind = random.choice(["sorted", "unsorted", "power-law", "sorted power-law"])
    dtype = random.choice(["", "", "", "", "int32", "float64"] + ["bfloat16"] * (way != "array"))
    return str(function), str(way), length, features, size, str(kind), str(dtype)


def draw_index(length: int, size: int, kind: str) -> torch.Tensor:
    """With "power-law", the group of rank `k` gets rows in proportion to `k ** (-2 / 3)`."""
    ranks = (torch.rand(length, dtype=torch.float64) ** (3 if "power-law" in kind else 1) * size).long()
    index = torch.randperm(size)[ranks]
    return index.sort().values if kind.startswith("sorted") else index


def build(function: str, way: str, length: int, features: int, size: int, kind: str, dtype: str) -> Contest:
    x = torch.randn((size if function == "gather" else length, features)).squeeze(1)
    index = draw_index(length, size, kind)
    if dtype == "int32":
        index = index.int()
    elif dtype:
        x = x.to(getattr(torch, dtype))
    is_sorted = kind.startswith("sorted")
    on_tensors = {"torch": _in_torch(function, size)} | _in_graph_libraries(function, size, is_sorted)
    on_arrays = _on_arrays(function, size) if features == 1 or function == "gather" else {}
    work = Work(_ours(function, size), on_tensors, on_arrays, jax and _in_jax(function, size, is_sorted))
    return contest(work, way, x, index)


def _ours(name: str, size: int) -> Any:
    if name == "gather":
        return softreduce.group_gather
    if "softmax" in name:
        return functools.partial(getattr(softreduce, f"group_{name}"), size=size)
    return functools.partial(softreduce.group_reduce, reduce=name, size=size)


def _compose(name: str, xp: Any, total: Any, extreme: Any, take: Any, constant: Any) -> Any:
    """Writes a function as users do, from a library's grouped sum, grouped min or max, and gather."""

    def counts(x: Any, index: Any) -> Any:
        return total(xp.ones_like(index), index).reshape(-1, *[1] * (x.ndim - 1))

    def mean(x: Any, index: Any) -> Any:
        return total(x, index) / counts(x, index).clip(1)

    def std(x: Any, index: Any) -> Any:
        variance = mean((x - take(mean(x, index), index)) ** 2, index)
        return xp.where(variance > 0, variance.clip(1e-30) ** 0.5, 0)

    def exponential(x: Any, index: Any) -> Any:
        peaks = extreme(constant(x), index, "max")
        gaps = x - take(peaks, index)
        powers = xp.exp(gaps)
        sums = total(powers, index)
        if name == "softmax":
            return powers / take(sums, index)
        return gaps - take(xp.log(sums), index) if name == "log_softmax" else peaks + xp.log(sums)

    if name in ("min", "max"):
        return lambda x, index: extreme(x, index, name)
    return {"sum": total, "mean": mean, "std": std, "gather": take}.get(name, exponential)


def _in_torch(name: str, size: int) -> Any:
    def expanded(x: Any, index: Any) -> Any:
        return index.long().view(-1, *[1] * (x.ndim - 1)).expand_as(x)

    def total(x: Any, index: Any) -> Any:
        return x.new_zeros(size, *x.shape[1:]).scatter_add_(0, expanded(x, index), x)

    def extreme(x: Any, index: Any, how: str) -> Any:
        return x.new_zeros(size, *x.shape[1:]).scatter_reduce_(0, expanded(x, index), x, "a" + how, include_self=False)

    return _compose(name, torch, total, extreme, lambda table, index: table.index_select(0, index), torch.detach)


def _in_jax(name: str, size: int, is_sorted: bool) -> Any:
    promises = {"indices_are_sorted": is_sorted, "mode": "promise_in_bounds"}

    def total(x: Any, index: Any) -> Any:
        return jax.ops.segment_sum(x, index, size, **promises)

    def extreme(x: Any, index: Any, how: str) -> Any:
        table = getattr(jax.ops, f"segment_{how}")(x, index, size, **promises)
        return jax.numpy.where(jax.numpy.isinf(table), 0, table)

    def take(table: Any, index: Any) -> Any:
        return table.at[index].get(**promises)

    return _compose(name, jax.numpy, total, extreme, take, jax.lax.stop_gradient)


def _in_graph_libraries(name: str, size: int, is_sorted: bool) -> dict[str, Any]:
    peers = {}
    simple = name in ("sum", "mean", "min", "max")
    if pyg and name == "softmax":
        peers["PyG"] = lambda x, index: pyg.softmax(x, index.long(), num_nodes=size)
    elif pyg and simple:
        peers["PyG"] = lambda x, index: pyg.scatter(x, index.long(), 0, size, name)
    if scatter and simple and is_sorted:
        peers["torch_scatter"] = lambda x, index: scatter.segment_coo(x, index.long(), None, size, name)
    elif scatter and simple:
        peers["torch_scatter"] = lambda x, index: scatter.scatter(x, index.long(), 0, None, size, name)
    elif scatter and name != "gather":
        function, options = getattr(scatter, f"scatter_{name}"), {"unbiased": False} if name == "std" else {}
        peers["torch_scatter"] = lambda x, index: function(x, index.long(), 0, dim_size=size, **options)
    return peers


def _on_arrays(name: str, size: int) -> dict[str, Any]:
    def total(x: Any, index: Any, how: str = "sum") -> Any:
        result = groupies.aggregate(index, x, how, size)
        if name in ("min", "max"):
            result[np.isnan(result)] = 0  # For an empty group.
        return result

    if name == "gather":
        return {"NumPy": lambda table, index: table.take(index, 0)}
    if not groupies:
        return {}
    composed = _compose(name, np, total, total, np.take, np.asarray)
    return {"numpy_groupies": functools.partial(total, how=name) if name in ("mean", "std") else composed}
