"""Groups of real data, on 1,000,000 rows of float64: keys, options of the reductions, order statistics and sampling.

Each peer gets its own kind of column, ready made. Polars is shown beside the peers, and is not counted among them. For
the options, the peer "plain" is the same reduction without them, and then one read of the extra operand.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import torch
from torch_geometric import nn, utils
from torch_geometric.nn.pool.select.topk import topk

import softreduce

from .harness import Case, Contest
from .peers import installed

ROWS = 1_000_000
_KEYS = ("text", "categorical", "integer", "sparse integer", "two columns")


def cases(seed: int) -> Iterator[Case]:
    random = np.random.default_rng(seed)
    for size in (1000, 100_000):
        for kind in _KEYS:
            yield Case("From keys to a mean", f"{kind}, {size} groups", functools.partial(_keys, random, kind, size))
    for size, width in [(1000, 1), (100_000, 1), (10_000, 16)]:
        for how in ("sum", "mean", "max", "std"):
            for option in ("skipna", "where", "weight")[: 2 if how == "max" else 3]:
                name = f"{how}, {option}, {size} groups" + f", {width} columns" * (width > 1)
                yield Case("Options", name, functools.partial(_option, random, how, option, size, width))
    for size in (10, 1000, 100_000):
        for name, q in [("median", 0.5), ("quantile 0.9", 0.9)]:
            yield Case("Order statistics", f"{name}, {size} groups", functools.partial(_quantile, random, q, size))
        yield Case("Order statistics", f"top 5, {size} groups", functools.partial(_topk, random, size))
    for size in (1000, 100_000):
        for dtype in (torch.float32, torch.float64):
            name = f"{size} groups, {str(dtype).removeprefix('torch.')}"
            yield Case("Sampling", name, functools.partial(_sample, random, size, dtype))


def _draw(random: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns values, and an unsorted index with at least five rows in each group."""
    index = np.r_[np.arange(size).repeat(5), random.integers(size, size=ROWS - 5 * size)]
    return random.normal(size=ROWS), random.permutation(index)


def _keys(random: np.random.Generator, kind: str, size: int) -> Contest:
    x, index = _draw(random, size)
    text = pd.Series(random.permutation([f"customer-{each * 7919}" for each in range(size)]).take(index), dtype="str")
    columns = {
        "text": [text],
        "categorical": [text.astype("category")],
        "integer": [index + 1000],
        "sparse integer": [random.integers(2**60, size=size)[index]],
        "two columns": [
            pd.Series([f"region-{each}" for each in range(20)], dtype="str").take(index % 20).array,
            index // 20,
        ],
    }[kind]
    names = [f"key {at}" for at in range(len(columns))]
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)) | {"x": x})
    other = pl.from_pandas(frame)

    def ours(frame: Any) -> Any:
        return softreduce.group_reduce(
            frame["x"], softreduce.Groups.from_keys(*[frame[name] for name in names]), "mean"
        )

    yardsticks = {
        "Polars": lambda: other.group_by(names).agg(pl.col("x").mean()).sort(names),
        "softreduce on Polars": lambda: ours(other),
    }
    return Contest(lambda: ours(frame), {"pandas": lambda: frame.groupby(names, observed=True)["x"].mean()}, yardsticks)


def _option(random: np.random.Generator, how: str, option: str, size: int, width: int) -> Contest:
    """The option changes nothing here, so that the results agree. The kernels do not branch on the data."""
    x, index = random.normal(size=(ROWS, width)).squeeze(), _draw(random, size)[1]
    value = {"skipna": True, "where": np.ones(ROWS, bool), "weight": np.ones(ROWS)}[option]
    reduce = functools.partial(softreduce.group_reduce, x, index, how, size=size)

    def plain() -> Any:
        if option != "skipna":
            value.view(np.uint64).max()
        return reduce()

    return Contest(lambda: reduce(**{option: value}), {"plain": plain})


def _quantile(random: np.random.Generator, q: float, size: int) -> Contest:
    x, index = _draw(random, size)
    column, tensors, aggregation = (
        pd.Series(x),
        (torch.from_numpy(x)[:, None], torch.from_numpy(index)),
        nn.QuantileAggregation(q),
    )
    peers = {
        "pandas": lambda: column.groupby(index).median() if q == 0.5 else column.groupby(index).quantile(q),
        "PyG": lambda: aggregation(*tensors, dim_size=size)[:, 0],
    }
    if groupies := installed("numpy_groupies"):
        function = "median" if q == 0.5 else functools.partial(np.quantile, q=q)
        if q == 0.5 or size <= 1000:  # It would call Python for each group.
            peers["numpy_groupies"] = lambda: groupies.aggregate_np(index, x, function, size=size)
    return Contest(lambda: softreduce.group_quantile(x, index, q), peers)


def _topk(random: np.random.Generator, size: int) -> Contest:
    x, index = _draw(random, size)
    x, index = x[order := index.argsort()], index[order]  # PyG's is for batches of graphs.
    frame, tensors = pd.DataFrame({"key": index, "x": x}), (torch.from_numpy(x), 5, torch.from_numpy(index))
    peers = {
        "pandas": lambda: (
            frame.sort_values("x", ascending=False)
            .groupby("key")
            .head(5)
            .sort_values("key", kind="stable")
            .index.values
        ),
        "PyG": lambda: topk(*tensors),
    }
    return Contest(lambda: softreduce.group_topk(x, index, 5)[1].ravel(), peers, tolerance=0)


def _sample(random: np.random.Generator, size: int, dtype: torch.dtype) -> Contest:
    x, index = map(torch.from_numpy, _draw(random, size))
    x, rows = x.to(dtype), torch.arange(ROWS)

    def gumbel() -> Any:
        keys = x - torch.rand_like(x).log_().neg_().log_()
        winners = rows[keys == utils.scatter(keys, index, 0, size, "max").index_select(0, index)]
        return index.new_empty(size).scatter_(0, index[winners], winners)

    # Draws differ, so they are compared by their groups.
    peers = {"torch": lambda: index[gumbel()]}
    return Contest(lambda: index[softreduce.group_sample(x, index, size=size)], peers, tolerance=0)
