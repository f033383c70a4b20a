"""Bad input raises an error that names the argument and the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import softreduce as sr
from softreduce import Groups

NODES = np.ones((2, 1, 4))
NULL_IN_DICTIONARY = pa.chunked_array([pa.array(["b", None, "a"]).dictionary_encode()])

# Each call gets data of shape (3, 4).
CALLS = [
    (lambda x: sr.group_reduce(x, [0, 5, 1], size=2), IndexError, r"groups\[1\] is 5, but the size is 2"),
    (lambda x: sr.group_softmax(x, [0, 1, -1]), IndexError, r"groups\[2\] is -1"),
    (lambda x: sr.group_softmax(x, np.array([0, 1, 2**64 - 1], np.uint64)), IndexError, r"groups\[2\]"),
    (lambda x: sr.group_gather(x, [3]), IndexError, r"groups\[0\] is 3"),
    (lambda x: sr.group_gather(x, Groups([0])), ValueError, "1 groups"),
    (lambda x: sr.group_reduce(x, [0.0, 1.0, 1.0]), TypeError, "must hold integers"),
    (lambda x: sr.group_reduce(x, ["a", "b", "a"]), TypeError, "from_keys"),
    (lambda x: sr.group_reduce(x, [0, 1]), ValueError, r"covers 2 rows.*\(3, 4\)"),
    (lambda x: sr.group_reduce(x, [[0, 1, 1]]), ValueError, "1-D"),
    (lambda x: sr.group_reduce(x, [0, 1, 10**12]), ValueError, "from_keys.*size="),
    (lambda x: sr.group_reduce(x, [0, 1, 1], "mode"), ValueError, "reduce is 'mode'"),
    (lambda x: sr.group_reduce(x, [0, 1, 1], "max", weight=[1, 1, 1]), ValueError, "takes no weight"),
    (lambda x: sr.group_reduce(x, [0, 1, 1], weight=[1, 1]), ValueError, r"weight has shape \(2,\).*each row"),
    (lambda x: sr.group_reduce(x, [0, 1, 1], where=[1, 1]), ValueError, r"where has shape \(2,\)"),
    (lambda x: sr.group_quantile(x, [0, 1, 1], 50), ValueError, "q is 50"),
    (lambda x: sr.group_quantile(x, [0, 1, 1], [0.5, np.nan]), ValueError, "q is nan"),
    (lambda x: sr.group_topk(x, [0, 1, 1], -1), ValueError, "k is -1"),
    (lambda x: sr.group_topk(x, [0, 1, 5], 1, size=2), IndexError, r"groups\[2\] is 5"),
    (lambda x: sr.group_sample(x, [0, 1, 1], generator=7), TypeError, "generator is 7"),
    (lambda x: sr.group_reduce(x, Groups([-1, 1, 5], 2, ignore_index=-1)), IndexError, r"index\[2\] is 5"),
    (lambda x: sr.group_reduce(x, Groups([-1, -2, 1], ignore_index=-1)), IndexError, r"index\[1\] is -2"),
    (lambda x: sr.edge_aggregate(None, x, [0, 1], Groups([0, 9], ignore_index=9)), ValueError, "leaves rows out"),
    (lambda x: Groups.from_keys([1, 2], ["a"]), ValueError, "lengths 2, 1"),
    (lambda x: Groups.from_keys(), TypeError, "at least one column"),
    (lambda x: sr.group_reduce(x, [0, 1, 1], size=-1), ValueError, "size is -1"),
    (lambda x: sr.group_reduce(x, Groups([0, 1, 1]), size=5), ValueError, "size is 5"),
    (lambda x: sr.group_reduce(x, Groups.from_ptr([0, 2])), ValueError, "covers 2 rows"),
    (lambda x: sr.softmax(x, [0, 1, 1]), TypeError, "group_softmax"),
    (lambda x: sr.softmax(x, np.array([0, 1, 1])), TypeError, "group_softmax"),
    (lambda x: sr.softmax(x, 2), IndexError, "axis is 2"),
    (lambda x: sr.softmax(x, (0, -2)), ValueError, "twice"),
    (lambda x: sr.softmax(x, 0, dim=1), TypeError, "only one"),
    (lambda x: sr.softmax(x, axis=-1, dim=0), TypeError, "only one"),
    (lambda x: sr.group_reduce(x, [0, 1, 1], axis=0, dim=1), TypeError, "only one"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], axis=None, dim=1), TypeError, "only one"),
    (lambda x: sr.log_softmax(x, dim=None), TypeError, "axis=None"),
    (lambda x: sr.softmax(x, temperature=1e-300), ValueError, "temperature is 1e-300"),
    (lambda x: sr.cross_entropy(x[:2, :1], [[1], [0]]), ValueError, "two logits"),
    (lambda x: sr.cross_entropy(x[:2, :1], [[True], [False]]), ValueError, "two logits"),
    (lambda x: sr.linear_cross_entropy(x[:2], x[:1], [[1], [0]]), ValueError, "two logits"),
    (lambda x: sr.cross_entropy(x[:1, :3], [[0, 2, -100]]), ValueError, r"target\[0, 1\] is 2.*cast the target"),
    (lambda x: sr.linear_cross_entropy(x[:1], x, [[0, 0, -1]]), ValueError, r"target\[0, 2\] is -1"),
    (lambda x: sr.group_cross_entropy(x[:, 0], [1, -1, -1], [0, 0, 0]), ValueError, r"target\[1\] is -1"),
    (lambda x: sr.cross_entropy(x, np.array([0, 1, 2**64 - 100], np.uint64)), IndexError, r"target\[2\]"),
    (lambda x: sr.softmax(x, temperature=0), ValueError, "temperature"),
    (lambda x: sr.softmax(x, where=[True, False]), ValueError, r"where has shape \(2,\)"),
    (lambda x: sr.softmax(x, where=[1.0, 0, 1, 1]), TypeError, "booleans"),
    (lambda x: sr.softmax(x, dtype="int32"), TypeError, "dtype is 'int32'"),
    (lambda x: sr.logsumexp(x, weight=[1, 2]), ValueError, r"weight has shape \(2,\)"),
    (lambda x: sr.kl_divergence(x, x[:, :3]), ValueError, "same classes.*vocabulary"),
    (lambda x: sr.kl_divergence(x, x[:, :1]), ValueError, "same classes"),
    (lambda x: sr.kl_divergence(x, x[:2]), ValueError, "must broadcast"),
    (lambda x: sr.js_divergence(x, x, beta=1.5), ValueError, "beta is 1.5"),
    (lambda x: sr.linear_kl_divergence(x, x, x, x[:2]), ValueError, "3 classes and other_weight has 2"),
    (lambda x: sr.linear_kl_divergence(x, x, x[:2], x), ValueError, "same tokens"),
    (lambda x: sr.linear_kl_divergence(x, x, x[:, :2], x), ValueError, r"other_weight has shape \(3, 4\)"),
    (lambda x: sr.linear_log_probs(x, x, [0, 1, 3]), IndexError, r"target\[2\] is 3"),
    (lambda x: sr.linear_log_probs(x, x, [0, 1]), ValueError, "one class id per token"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], focal_gamma=-1), ValueError, "focal_gamma is -1"),
    (lambda x: sr.cross_entropy(x, ["cat", "dog", "cat"]), TypeError, "Groups.from_keys"),
    (lambda x: sr.binary_cross_entropy(x[0], [0, 1, -1, 1]), ValueError, "holds -1.*between 0 and 1"),
    (lambda x: sr.binary_cross_entropy(x[0], [0, 1, 1.5, 1], reduction="none"), ValueError, "holds 1.5"),
    (lambda x: sr.binary_cross_entropy(x[0], [0, 1, np.nan, 1]), ValueError, "holds nan"),
    (lambda x: sr.binary_cross_entropy(x[:, :1], [0, 1, 1]), ValueError, r"needs the shape \(3, 1\)"),
    (lambda x: sr.binary_cross_entropy(x, x > 0, pos_weight=[1, 2, 3]), ValueError, "pos_weight has shape"),
    (lambda x: sr.binary_cross_entropy(x, x > 0, focal_gamma=-1), ValueError, "focal_gamma is -1"),
    (lambda x: sr.balanced_weights(pd.Series(["cat", "dog"])), TypeError, "Groups.from_keys"),
    (lambda x: sr.balanced_weights([0, 255], 21), IndexError, "ignore_index=255"),
    (lambda x: sr.entropy(x, 2), IndexError, "axis is 2"),
    (lambda x: sr.entropy(x, 0, dim=1), TypeError, "only one"),
    (lambda x: sr.entropy(x, temperature=-1), ValueError, "temperature is -1"),
    (lambda x: sr.entropy(x, where=[1.0, 0.0, 1.0, 1.0]), TypeError, "booleans or integers"),
    (lambda x: sr.entropy(x, where=[1, 0, 1]), ValueError, r"where has shape \(3,\).*\(3, 4\) of logits"),
    (lambda x: sr.entropy(x + 1j), TypeError, "logits has dtype.*complex"),
    (lambda x: sr.group_entropy(x, [0, 5, 1], size=2), IndexError, r"groups\[1\] is 5"),
    (lambda x: sr.group_entropy(x, [0, 1]), ValueError, "covers 2 rows"),
    (lambda x: sr.group_entropy(x, [0, 1, 1], where=[1, 0]), ValueError, r"where has shape \(2,\).*each row"),
    (lambda x: sr.softmax(x, out=x[:2]), ValueError, "out has shape"),
    (lambda x: sr.softmax(x + 1j), TypeError, "complex"),
    (lambda x: sr.cross_entropy(x, [0, 4, 1]), IndexError, r"target\[1\] is 4, but there are 4 classes"),
    (lambda x: sr.cross_entropy(x, [0, 1, -1], [1, 1, 1, 1]), IndexError, "ignore_index=-1"),
    (lambda x: sr.cross_entropy(x, [0, 1, 2**32], return_grad=True), IndexError, r"target\[2\]"),
    (lambda x: sr.cross_entropy(x, [0.0, 1.0, 1.0]), TypeError, "Cast it to integers"),
    (lambda x: sr.cross_entropy(x, [0, 1]), ValueError, r"\(2,\).*\(3, 4\)"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], [1, 1]), ValueError, "weight has shape"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], sample_weight=[1]), ValueError, "sample_weight has shape"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], reduction="avg"), ValueError, "reduction is 'avg'"),
    (lambda x: sr.cross_entropy(x, [0, 1, 1], label_smoothing=2), ValueError, "label_smoothing"),
    (lambda x: sr.group_cross_entropy(x, x[0], [0, 1, 1]), ValueError, "one entry per row"),
    (lambda x: sr.linear_cross_entropy(x, x.T, [0, 1, 1]), ValueError, r"\(3, 4\).*\(4, 3\)"),
    (lambda x: sr.linear_cross_entropy(x, x, [-100, 1, 3]), IndexError, r"target\[2\] is 3"),
    (lambda x: sr.linear_cross_entropy(x, x, [0, 1, 1], linear_bias=[1]), ValueError, "linear_bias"),
    (lambda x: sr.graph_attention(x[:, :1], NODES, [0, 2, 1], [0, 0, 1]), IndexError, r"source\[1\] is 2"),
    (lambda x: sr.graph_attention(x[:, :1], NODES, [0, 1], [0, 0, 1]), ValueError, "source covers 2"),
    (lambda x: sr.graph_attention(x, NODES, [0, 1, 1], [0, 0, 1]), ValueError, r"\(edges, heads\)"),
    (lambda x: sr.dot_product_scores(x[:, None], NODES, [0], [3]), IndexError, r"groups\[0\] is 3"),
    (lambda x: sr.gatv2_scores(x[:, None], NODES, x, [0], [0]), ValueError, "attention has shape"),
]


@pytest.mark.parametrize("call, error, message", CALLS)
def test_calls(kind, call, error, message):
    with pytest.raises(error, match=message):
        call(kind.make(np.ones((3, 4))))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: Groups.from_ptr([0, 3, 2]), ValueError, r"ptr\[2\] is 2"),
        (lambda: Groups.from_ptr([1, 3]), ValueError, "start at 0"),
        (lambda: Groups.from_ptr([]), ValueError, "empty"),
        (lambda: Groups.from_sizes([1, -1]), ValueError, r"sizes\[1\] is -1"),
        (lambda: Groups.from_keys(["a", None]), ValueError, r"keys\[1\] is None"),
        (lambda: Groups.from_keys(["a", np.nan]), ValueError, r"keys\[1\] is nan"),
        (lambda: Groups.from_keys(np.array([1, np.nan])), ValueError, r"keys\[1\] is nan"),
        (lambda: Groups.from_keys(np.array(["NaT"], "M8[D]")), ValueError, "missing"),
        (lambda: Groups.from_keys(pd.Series(["a", pd.NA], dtype="string")), ValueError, "missing"),
        (lambda: Groups.from_keys(NULL_IN_DICTIONARY), ValueError, r"keys\[1\] is None"),
        (lambda: Groups.from_keys(pd.Series(pd.arrays.ArrowExtensionArray(NULL_IN_DICTIONARY))), ValueError, "missing"),
        (lambda: Groups.from_keys(pl.Series(["b", None], dtype=pl.Categorical)), ValueError, "missing"),
        (lambda: Groups.from_keys(pd.Categorical(["b", None])), ValueError, "missing"),
        (lambda: Groups.from_keys(pd.MultiIndex.from_arrays([[1, 1], [0, np.nan]])), ValueError, r"keys\[1\].*missing"),
        (lambda: Groups.from_keys(np.array([(1, 0), (1, np.nan)], "i4,f4")), ValueError, r"keys\[1\].*missing"),
        (lambda: Groups(pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()])), TypeError, "integers"),
        (lambda: sr.nn.Softmax(dim=None), TypeError, "axis=None"),
        (lambda: Groups.from_keys(["a", 1]), TypeError, "one type"),
        (lambda: sr.softmax(np.ma.masked_invalid([1, np.nan])), TypeError, "where="),
        (lambda: sr.softmax(np.array([1, None])), TypeError, "object"),
        (lambda: sr.softmax([[1], [1, 2]]), ValueError, "rectangular"),
        (lambda: sr.softmax(torch.eye(2).to_sparse()), TypeError, "sparse"),
        (lambda: sr.softmax(torch.ones(2, requires_grad=True), out=torch.ones(2)), ValueError, "autograd"),
        (lambda: sr.group_reduce(torch.ones(1), torch.zeros(1, dtype=int, device="meta")), ValueError, "one device"),
        (lambda: sr.balanced_weights([0, -1]), IndexError, r"labels\[1\] is -1"),
        (lambda: sr.set_num_threads(0), ValueError, "1 or more"),
    ],
)
def test_other_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("bad", [-1, 7, 2**40])
@pytest.mark.parametrize("place", [600, 40_000, 70_000])
@pytest.mark.parametrize(
    "call",
    [
        lambda index: sr.group_reduce(np.ones(len(index)), index, size=7),
        lambda index: sr.group_reduce(np.ones((len(index), 30)), index, size=7),
        lambda index: sr.group_reduce(np.ones((len(index), 0)), index, size=7),
        lambda index: sr.group_softmax(torch.ones(len(index), 3), torch.tensor(index), size=7),
        lambda index: sr.group_gather(np.ones(7), index),
        lambda index: sr.group_gather(np.ones((7, 30)), index),
        lambda index: sr.balanced_weights(index, 7),
    ],
)
def test_a_long_index_that_a_kernel_checks_as_it_reads(call, place, bad):
    index = np.arange(70_001) % 7
    index[place] = bad
    with pytest.raises(IndexError, match=rf"\[{place}\] is {bad}"):
        call(index)
