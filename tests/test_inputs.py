"""Input as users hold it: any layout and container gives the result of clean input."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import softreduce as sr
from softreduce import Groups

from .kinds import assert_close

INDEX = np.array([2, 0, 2, 1, 0, 2])
TARGET = np.arange(4 * 64).reshape(4, 64) % 6
FUNCTIONS = {
    "softmax": lambda x: sr.softmax(x, 1),
    "log_softmax": lambda x: sr.log_softmax(x),
    "logsumexp": lambda x: sr.logsumexp(x, (0, 2)),
    "group_softmax": lambda x: sr.group_softmax(x, INDEX, 1),
    "group_reduce": lambda x: sr.group_reduce(x, INDEX, "max", 1),
    "group_gather": lambda x: sr.group_gather(x, INDEX),
    "cross_entropy": lambda x: sr.cross_entropy(x, TARGET, return_grad=True)[1],
    "graph_attention": lambda x: sr.graph_attention(x[:, :, 0], x, INDEX[:4], INDEX[2:]),
    "linear": lambda x: sr.linear_cross_entropy(x, x[0], TARGET[:, :6], reduction="none"),
}


def layouts(x, folder):
    wide = np.zeros((4, 7, 130), x.dtype)
    wide[:, :-1, 1:-1:2] = x
    np.save(folder / "x.npy", x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    yield from (np.asfortranarray(x), x.transpose(0, 2, 1).copy().transpose(0, 2, 1), wide[:, :-1, 1:-1:2])
    yield from (np.flip(np.flip(x).copy()), x[::-1, ::-1].copy()[::-1, ::-1], np.concatenate([x, x], 1)[:, :6])
    yield from (x.astype(x.dtype.newbyteorder()), np.load(folder / "x.npy", "r"), unaligned, records["value"])
    tensor = torch.tensor(x)
    yield from (tensor, tensor.mT.contiguous().mT, torch.tensor(wide)[:, :-1, 1:-1:2], (-tensor)._neg_view())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_layouts(name, random, tmp_path):
    function, x = FUNCTIONS[name], random.normal(size=(4, 6, 64)).astype(np.float32)
    expected = function(x)
    for each in layouts(x, tmp_path):
        assert_close(function(each), expected, "float32", abs(expected).max())
    broadcast = np.broadcast_to(x[:1, :, :1], x.shape)
    assert_close(function(broadcast), function(broadcast.copy()), "float32")


def test_channels_last_keeps_its_layout():
    x = torch.randn(2, 9, 5, 5).contiguous(memory_format=torch.channels_last)
    result = sr.softmax(x, 1)
    assert result.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(result, x.softmax(1))


def test_containers_and_integers():
    expected = sr.softmax(np.array([[1.0, 2.0], [0.0, 0.0]]))
    frame = pd.DataFrame({"a": pd.array([1, 0], "Int64"), "b": [2.0, 0.0]})
    for each in ([[1, 2], [0, 0]], ((1, 2), (0, 0)), frame, np.array([[1, 2], [0, 0]], np.uint8)):
        np.testing.assert_array_equal(sr.softmax(each), expected, strict=True)
    assert sr.softmax(torch.tensor([True, False])).dtype == torch.float32
    assert (sr.softmax(3.0), sr.logsumexp(3.0)) == (1, 3)
    loss = sr.cross_entropy(expected, torch.tensor([1, 0]), pd.Series([1, 3]), sample_weight=(1, 1))
    assert loss == sr.cross_entropy(expected, [1, 0], [1.0, 3.0])


def test_out_may_overlap_the_input(random):
    memory = random.normal(size=(5, 1000)).astype(np.float32)
    for source, target in [(slice(4), slice(4)), (slice(4), slice(1, 5))]:
        expected = sr.softmax(memory[source])
        np.testing.assert_array_equal(sr.softmax(memory[source], out=memory[target]), expected)


def test_an_index_may_change_in_place():
    x, index = torch.tensor([1.0, 2.0, 4.0], requires_grad=True), torch.tensor([0, 0, 1])
    groups, first = Groups(index), sr.group_reduce(x, index)
    index[0] = 1
    assert sr.group_reduce(x, index).tolist() == [2, 5]
    assert sr.group_reduce(x, groups).tolist() == [3, 4]
    assert torch.autograd.grad(first, x, torch.tensor([1.0, 10.0]))[0].tolist() == [1, 1, 10]


def test_tensors_stay_resizable():
    x, index = torch.ones(3), torch.tensor([0, 0, 1])
    for each in (sr.group_softmax(x, index), x, index):
        assert each.resize_(1000).shape == (1000,)


BIG = 2**60


@pytest.mark.parametrize(
    "keys, distinct",
    [
        (["bus", "air", "bus", "car"], ["air", "bus", "car"]),
        (np.array([b"b", b"a", b"b", b"c"]), [b"a", b"b", b"c"]),
        (np.array(["b", "a", "b", "c"], "T" if np.__version__ >= "2" else "U"), ["a", "b", "c"]),
        (pd.Series(["b", "a", "b", "c"], index=[9, 3, 5, 1]), ["a", "b", "c"]),
        (pd.Categorical(["b", "a", "b", "c"]), ["a", "b", "c"]),
        ([BIG + 1, BIG, BIG + 1, BIG + 2], [BIG, BIG + 1, BIG + 2]),
        ([2**63 + 1, -1, 2**63 + 1, 2**63 + 2], [-1, 2**63 + 1, 2**63 + 2]),
        (pd.array([BIG + 1, BIG, BIG + 1, BIG + 2], "Int64"), [BIG, BIG + 1, BIG + 2]),
        (np.array([2**63, 1, 2**63, 2**64 - 1], np.uint64), [1, 2**63, 2**64 - 1]),
        (torch.tensor([BIG + 1, -BIG, BIG + 1, BIG + 2]), [-BIG, BIG + 1, BIG + 2]),
        (np.array([7, -3, 7, 9], ">i2"), [-3, 7, 9]),
        ([0.0, -1.5, -0.0, np.inf], [-1.5, 0, np.inf]),
        (np.array([5, 2, 5, 9], "M8[D]"), np.array([2, 5, 9], "M8[D]").tolist()),
    ],
)
def test_keys(keys, distinct):
    groups = Groups.from_keys(keys)
    assert (groups.keys.tolist(), groups.index.tolist(), groups.counts.tolist()) == (distinct, [1, 0, 1, 2], [1, 2, 1])


@pytest.mark.parametrize("dtype", ["int64", "uint32", "float64", "U9", "S3", "M8[s]"])
@pytest.mark.parametrize("distinct", [3, 4000, 10**9])
def test_many_keys(random, dtype, distinct):
    drawn = random.integers(distinct, size=30_000)
    for keys in (drawn.astype(dtype), np.sort(drawn).astype(dtype), drawn.astype(dtype)[::-2]):
        groups, (expected_keys, expected_index) = Groups.from_keys(keys), np.unique(keys, return_inverse=True)
        np.testing.assert_array_equal(groups.keys, expected_keys, strict=True)
        np.testing.assert_array_equal(groups.index, expected_index)


def test_groups_survive_copies():
    for groups in (Groups.from_keys(["b", "a", "b"]), Groups.from_sizes(torch.tensor([1, 2]))):
        for each in (copy.deepcopy(groups), pickle.loads(pickle.dumps(groups))):
            assert sr.group_reduce([1.0, 1.0, 1.0], each).tolist() == [1, 2]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("lay_out", [torch.clone, lambda x: x.T.contiguous().T, lambda x: x.repeat(1, 2)[:, :70]])
def test_a_linear_head_whose_products_run_on_onednn(lay_out, monkeypatch):
    monkeypatch.setattr(sr._cpu, "IS_AMD_WITH_AVX512", True)
    hidden, head, target = torch.randn(90, 70) / 3, torch.randn(1100, 70) / 3, torch.randint(1100, (90,))
    found = sr.linear_cross_entropy(hidden, lay_out(head), target, return_grad=True)
    expected = sr.linear_cross_entropy(hidden.double(), head.double(), target, return_grad=True)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-5, atol=1e-8)
