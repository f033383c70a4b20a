"""Keys and data as frames hold them, against pandas on random frames with missing values."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from torch_geometric import nn, utils

import softreduce as sr
from softreduce import Groups

TEXT = ["bus", None, "Zug", "air", "bus", "été", None, "air"]
NUMBERS = [2**62 + 1, None, -5, 2**62, 2**62 + 1, 2**62 + 7, None, 2**62]
FLOATS = [2.5, np.nan, -1.0, 0.0, 2.5, 7.0, None, -0.0]
INDEX = [2, -1, 0, 1, 2, 3, -1, 1]
UNUSED = ["été", "never", "bus", "air", "Zug"]

FORMS = {
    "list": lambda: TEXT,
    "objects": lambda: np.array(TEXT, object),
    "masked": lambda: np.ma.array([each or 0 for each in NUMBERS], mask=[each is None for each in NUMBERS]),
    "floats": lambda: np.array(FLOATS, float),
    "tensor": lambda: torch.tensor(np.array(FLOATS, float)),
    "pandas objects": lambda: pd.Series(TEXT, index=range(8, 0, -1), dtype=object),
    "pandas text": lambda: pd.Series(TEXT, dtype="string[python]"),
    "pandas text in Arrow": lambda: pd.Series(TEXT, dtype="string[pyarrow]"),
    "pandas index": lambda: pd.Index(TEXT),
    "pandas nullable": lambda: pd.array(NUMBERS, "Int64"),
    "pandas nullable floats": lambda: pd.Series(FLOATS, dtype="Float64"),
    "pandas Arrow": lambda: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(NUMBERS))),
    "pandas categorical": lambda: pd.Series(pd.Categorical(TEXT, UNUSED)),
    "pandas frame": lambda: pd.DataFrame({"key": TEXT}),
    "polars text": lambda: pl.Series(TEXT),
    "polars integers": lambda: pl.Series(NUMBERS),
    "polars floats": lambda: pl.Series(FLOATS),
    "polars categorical": lambda: pl.Series([*UNUSED, *TEXT], dtype=pl.Categorical)[len(UNUSED) :],
    "arrow text": lambda: pa.array(TEXT),
    "arrow floats": lambda: pa.array(FLOATS),
    "arrow chunks": lambda: pa.chunked_array([NUMBERS[:3], NUMBERS[3:]]),
    "arrow dictionaries": lambda: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (TEXT[:3], TEXT[3:])]
    ),
    "arrow null in a dictionary": lambda: pa.array(TEXT).dictionary_encode(null_encoding="encode"),
    "arrow table": lambda: pa.table({"key": TEXT}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_groups(form):
    groups = Groups.from_keys(FORMS[form](), dropna=True)
    assert (groups.index.tolist(), groups.counts.tolist()) == (INDEX, [1, 2, 2, 1])
    assert groups.keys.tolist() in (["Zug", "air", "bus", "été"], [-5, 2**62, 2**62 + 1, 2**62 + 7], [-1, 0, 2.5, 7])
    with pytest.raises(ValueError, match=r"keys\[1\].*missing.*dropna"):
        Groups.from_keys(FORMS[form]())


@pytest.mark.parametrize("wrap", [np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint64", "M8[us]"])
@pytest.mark.parametrize("length", [0, 300])
def test_plain_columns(random, wrap, dtype, length):
    keys = (random.integers(-100, 100, length) * (random.random(length) < 0.5)).astype(dtype)
    groups, (distinct, index) = Groups.from_keys(wrap(keys)), np.unique(keys, return_inverse=True)
    np.testing.assert_array_equal(groups.keys, distinct, strict=True)
    np.testing.assert_array_equal(groups.index, index)


@pytest.mark.parametrize("convert", [pd.Series, pa.array, lambda x: pl.Series(TEXT, dtype=pl.Enum(UNUSED))])
def test_an_ordered_categorical_keeps_its_order(convert):
    groups = Groups.from_keys(convert(pd.Categorical(TEXT, UNUSED, ordered=True)), dropna=True)
    assert (groups.keys.tolist(), groups.index.tolist()) == (["été", "bus", "air", "Zug"], [1, -1, 3, 2, 1, 0, -1, 2])


@pytest.mark.parametrize("wrap", [list, pd.Series, pl.Series, pa.array])
def test_many_keys_of_text(random, wrap):
    keys = random.integers(50, size=3000).astype(str)
    groups, (distinct, index) = Groups.from_keys(wrap(keys.tolist())), np.unique(keys, return_inverse=True)
    assert (groups.keys.tolist(), groups.index.tolist()) == (distinct.tolist(), index.tolist())


def test_only_missing_keys():
    groups = Groups.from_keys([None, None], [1, 2], dropna=True)
    assert (groups.size, len(groups.keys), groups.index.tolist()) == (0, 0, [-1, -1])


def test_keys_import_no_library():
    code = "import sys, softreduce; softreduce.Groups.from_keys(['a'], [1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert not {"pandas", "polars", "pyarrow"} & set(loaded)


def draw_frame(seed, rows=3000):
    random = np.random.default_rng(seed)
    columns = {
        "town": pd.array(random.choice(["x", "y", "zz", "a"], rows), "string"),
        "year": pd.array(random.integers(1990, 2030, rows) * 10 ** int(random.integers(12)), "Int64"),
        "mode": pd.Categorical(random.choice(["air", "bus"], rows), ["bus", "car", "air"], ordered=True),
        "price": pd.array(random.normal(size=rows), "Float64"),
        "seats": pd.array(random.integers(9, size=rows), "Int64"),
    }
    return pd.DataFrame(columns).mask(random.random((rows, len(columns))) < 0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", [["year"], ["town", "year"], ["mode", "year", "town"]])
def test_reductions_equal_those_of_pandas(seed, names):
    frame = draw_frame(seed)
    theirs, groups = (
        frame.groupby(names, observed=True)[["price", "seats"]],
        Groups.from_keys(frame[names], dropna=True),
    )
    data, options = frame[["price", "seats"]], {"skipna": True, "fill": np.nan}
    assert groups.keys.tolist() == theirs.size().index.tolist()
    assert len(names) == 1 or groups.keys.dtype.names == tuple(names)
    for how in ("sum", "prod", "mean", "min", "max", "var", "std", "count", "median"):
        expected = getattr(theirs.obj.astype({"seats": "Float64"}).groupby(names, observed=True)[list(data)], how)()
        found = sr.group_reduce(data, groups, how, ddof=1, **options)
        np.testing.assert_allclose(found, expected.to_numpy(float, na_value=np.nan), rtol=1e-12, atol=1e-14)
    expected = theirs.quantile(0.8).to_numpy(float, na_value=np.nan)
    np.testing.assert_allclose(sr.group_quantile(data, groups, 0.8, **options), expected, rtol=1e-12, atol=1e-14)
    for other in ([frame[name] for name in names], [pa.Table.from_pandas(frame[names])]):
        np.testing.assert_array_equal(Groups.from_keys(*other, dropna=True).index, groups.index)
    if "mode" not in names:  # Polars forgets that it is ordered.
        np.testing.assert_array_equal(Groups.from_keys(pl.from_pandas(frame[names]), dropna=True).index, groups.index)


def test_ordering_equals_that_of_pyg():
    x, index = torch.randn(700, 3, dtype=torch.float64), torch.randint(30, (700,)).sort().values
    torch.testing.assert_close(sr.group_quantile(x, index, 0.25), nn.QuantileAggregation(0.25)(x, index))
    odd = torch.arange(693) // 21  # PyG's median is the lower of two middle values.
    torch.testing.assert_close(sr.group_reduce(x[:693], odd, "median"), nn.MedianAggregation()(x[:693], odd))
    positions = sr.group_topk(x[:, 0], index, 20)[1]
    assert positions[positions < 700].tolist() == nn.pool.select.topk.topk(x[:, 0], 20, index).tolist()
    order = sr.group_argsort(x[:, 0], index)
    assert (order.argsort() - torch.searchsorted(index, index)).equal(utils.group_argsort(x[:, 0], index))


def test_the_thread_count_changes_no_rank_and_no_sample(random):
    x, index, results = random.integers(99, size=600_000) / 7, random.integers(-5000, 5000, 600_000).clip(0), []
    try:
        for threads in (1, 3):
            sr.set_num_threads(threads)
            drawn = sr.group_sample(x, index, generator=np.random.default_rng(0))
            results.append([sr.group_argsort(x, index), sr.group_quantile(x, index, 0.3), drawn])
    finally:
        sr.set_num_threads(None)
    np.testing.assert_equal(*results)
