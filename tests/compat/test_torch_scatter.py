"""torch_scatter's conventions, against loops over single elements and tables that can be checked by eye."""

import itertools
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.utils
from torch.testing import assert_close

from softreduce.compat import pyg
from softreduce.compat import torch_scatter as ts

X, INDEX, PTR = torch.tensor([1.0, 2, 3, 5]), torch.tensor([0, 0, 2, 2]), torch.tensor([0, 2, 2, 4])
BY_HAND = {
    "sum": sum,
    "mul": math.prod,
    "mean": lambda group: statistics.fmean(group or [0]),
    "min": lambda group: min(group, default=0),
    "max": lambda group: max(group, default=0),
    "std": lambda group: statistics.stdev(group) if len(group) > 1 else 0,
    "logsumexp": lambda group: math.log(sum(map(math.exp, group)) or 1),
}


def by_hand(how, src, index, dim, size):
    src, index = src.movedim(dim, -1), ts.utils.broadcast(index, src, dim).movedim(dim, -1)
    result = src.new_empty(*src.shape[:-1], size)
    for *line, group in itertools.product(*map(range, result.shape)):
        result[(*line, group)] = BY_HAND[how](src[tuple(line)][index[tuple(line)] == group].tolist())
    return result.movedim(-1, dim)


def same_scripted(function, *arguments, **options):
    result = function(*arguments, **options)
    assert_close(torch.jit.script(function)(*arguments, **options), result, rtol=0, atol=0)
    return result


@pytest.mark.parametrize("how", BY_HAND)
@pytest.mark.parametrize("shape, dim", [((5,), 1), ((2, 5), 1), ((2, 5, 3), -2), ((1, 5, 3), 1), ((2, 1, 3), -1)])
def test_scatter(how, shape, dim):
    src, index = torch.randn(2, 5, 3, dtype=torch.float64), torch.randint(3, shape)
    function, expected = getattr(ts, f"scatter_{how}"), by_hand(how, src, index, dim, 4)
    for each in (index, ts.utils.broadcast(index, src, dim)):
        result = same_scripted(function, src, each, dim, dim_size=4)
        if how in ("min", "max"):
            result, positions = result
            padded = torch.cat([src, torch.zeros_like(src)], dim)
            assert torch.equal(padded.gather(dim, positions), result)
        assert result.is_contiguous()
        assert_close(result, expected)


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("ptr", [[[0, 2, 2, 5]], [[1, 2, 4, 4]], [[0, 1, 3, 5], [2, 2, 3, 4]]])
def test_segments(how, ptr):
    src, ptr = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True), torch.tensor(ptr)
    index = (torch.arange(5).view(5, 1) >= ptr.unsqueeze(1)).sum(2) - 1  # -1 and 3 outside the pointer
    expected = by_hand(how, src.detach(), index, 1, 3)
    assert_close(same_scripted(ts.segment_csr, src, ptr, reduce=how), expected)
    assert_close(same_scripted(ts.segment_coo, src, index + 1, dim_size=5, reduce=how)[:, 1:4], expected)
    assert torch.autograd.gradcheck(lambda src: ts.segment_csr(src, ptr, reduce=how), src, fast_mode=True)


def test_positions_of_segments():
    src = torch.tensor([[4, 9, 9, 1], [7, 2, 8, 3]])
    values, positions = same_scripted(ts.segment_max_csr, src, torch.tensor([[0, 3, 3], [1, 2, 4]]))
    assert (values.tolist(), positions.tolist()) == ([[9, 0], [2, 8]], [[1, 4], [1, 2]])
    assert same_scripted(ts.segment_min_coo, src[0], INDEX)[1].tolist() == [0, 4, 3]


def test_gather():
    table, ptr = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[0, 1, 3], [1, 2, 2]])
    assert same_scripted(ts.gather_coo, table, torch.tensor([[0, 1, 1], [0, 0, 1]])).tolist() == [[1, 2, 2], [3, 3, 4]]
    assert same_scripted(ts.gather_csr, table, ptr).tolist() == [[1, 2, 2], [0, 3, 0]]
    assert same_scripted(ts.gather_csr, X[:3], PTR).tolist() == [1, 1, 3, 3]
    assert ts.gather_csr(table, ptr, torch.full((2, 4), 9.0)).tolist() == [[1, 2, 2, 9], [9, 3, 9, 9]]


def test_softmax():
    src, index = torch.tensor([[3.0, 3, 0], [1, -math.inf, 1]]), torch.tensor([[1, 1, 0], [0, 0, 1]])
    expected = torch.tensor([[0.5, 0.5, 1], [1, 0, 1]])
    assert_close(same_scripted(ts.scatter_softmax, src, index), expected)
    assert_close(same_scripted(ts.scatter_log_softmax, src, index), expected.log())


@pytest.mark.parametrize(
    "name, expected",
    [
        *[(name, [7, 4, 12]) for name in ("scatter_add", "segment_add_coo")],
        *[(name, [3.5, 4, 6]) for name in ("scatter_mean", "segment_mean_coo")],
        *[(name, [4, 4, 5]) for name in ("scatter_max", "segment_max_coo")],
        ("scatter_min", [1, 4, 3]),
        ("scatter_mul", [8, 4, 60]),
        ("scatter_std", [4.5**0.5, 4, 6**0.5]),
        ("scatter_logsumexp", [4.169846, 4, 5.407606]),
        ("segment_add_csr", [3, 0, 8]),
        ("segment_mean_csr", [1.5, 0, 4]),
        ("segment_min_csr", [1, 0, 3]),
    ],
)
def test_out(name, expected):
    for function in (getattr(ts, name), torch.jit.script(getattr(ts, name))):
        out = torch.full((3,), 4.0)
        result = function(X, PTR if "csr" in name else INDEX, out=out)
        assert (result[0] if isinstance(result, tuple) else result) is out
        assert_close(out, torch.tensor(expected, dtype=out.dtype))
        if "max" in name:
            assert result[1].tolist() == [4, 4, 3]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integers_keep_their_dtype(dtype):
    x = -X.to(dtype)
    for result, expected in [
        (ts.scatter(x, INDEX), [-3, 0, -8]),
        (ts.scatter_mul(x, INDEX), [2, 1, 15]),
        (ts.scatter_mean(x, INDEX), [-2, 0, -4]),
        (ts.segment_mean_csr(x, PTR), [-1, 0, -4]),
        (ts.scatter_max(x, INDEX)[0], [-1, 0, -3]),
    ]:
        assert_close(result, torch.tensor(expected, dtype=dtype))


@pytest.mark.parametrize("reduce", ["add", "mean", "max"])
def test_nothing(reduce):
    x, none = torch.zeros(0, 0, 16, requires_grad=True), torch.zeros(0, dtype=torch.long)
    results = [ts.scatter(x, none, 0, reduce=reduce), ts.segment_csr(x, none, reduce=reduce)]
    for result in (*results, ts.gather_coo(x, none), ts.gather_csr(x, none)):
        assert result.shape == torch.autograd.grad(result.sum(), x)[0].shape == x.shape


def test_right_values_where_torch_scatter_is_wrong():
    x = torch.tensor([1, math.nan, -math.inf, -math.inf])
    for result in (ts.scatter_logsumexp(x, INDEX), ts.scatter_max(x, INDEX)[0]):
        assert_close(result, torch.tensor([math.nan, 0, -math.inf]), equal_nan=True)
    for index in (torch.tensor([[0, 2], [0, 0]]), torch.tensor([[0, 0], [-1, 0]])):
        with pytest.raises(IndexError, match="index"):
            ts.scatter_max(X.view(2, 2), index, dim_size=2)
    with pytest.raises(ValueError, match="must not decrease"):
        ts.segment_csr(X, torch.tensor([0, 3, 9]))
    with pytest.raises(ValueError, match="does not fit"):
        ts.scatter(X, INDEX[:3])


@pytest.mark.parametrize("dim", [0, -1])
def test_pyg_utilities(dim):
    x, index, theirs = torch.randn(4, 4, dtype=torch.float64), INDEX.flip(0), torch_geometric.utils
    for reduce in ("sum", "add", "mean", "mul", "min", "amax", "any"):
        for each in (x, (9 * x).long()):
            assert_close(
                same_scripted(pyg.scatter, each, index, dim, 4, reduce), theirs.scatter(each, index, dim, 4, reduce)
            )
    for reduce in ("sum", "mean", "min", "max", "amax"):
        assert_close(same_scripted(pyg.segment, x, PTR, reduce), theirs.segment(x, PTR, reduce))
    assert_close(same_scripted(pyg.softmax, x, index, dim=dim), theirs.softmax(x, index, dim=dim))
    assert_close(same_scripted(pyg.softmax, x, None, PTR, dim=dim), theirs.softmax(x, INDEX, dim=dim))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "std", "logsumexp", "sum", "mean"])
def test_the_input_and_the_result_may_change_before_the_backward_pass(name):
    gradients = []
    for in_place in (False, True):
        leaf = X.clone().requires_grad_()
        src = leaf * 1
        result = getattr(ts, f"scatter_{name}")(src, INDEX)
        weights = torch.arange(len(result))
        if in_place:
            src.add_(X)
        gradients.append(torch.autograd.grad((result.mul_(weights) if in_place else result * weights).sum(), leaf))
    assert_close(*gradients)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_complex_numbers(reduce):
    x = torch.randn(4, 3, dtype=torch.complex128, requires_grad=True)
    for scatter in (ts.scatter, pyg.scatter):
        expected = torch.complex(*[scatter(part, INDEX, 0, reduce=reduce) for part in (x.real, x.imag)])
        assert_close(same_scripted(scatter, x, INDEX, 0, reduce=reduce), expected)
        assert_close(scatter(x.conj().T, INDEX, -1, reduce=reduce), expected.conj().T)
        assert torch.autograd.gradcheck(lambda x, scatter=scatter: scatter(x, INDEX, 0, reduce=reduce), x)
    out = torch.ones(3, dtype=torch.complex64)
    assert ts.scatter_sum(X * 1j, INDEX, out=out) is out
    assert out.tolist() == [1 + 3j, 1, 1 + 8j]
    with pytest.raises(TypeError, match="src has dtype"):
        ts.scatter_max(x, INDEX, 0)


def test_pyg_runs_on_the_shim():
    code = """
import torch, torch_geometric, torch_scatter
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter_sum
from torch_scatter.testing import reductions
from torch_scatter.utils import broadcast
assert torch_geometric.typing.WITH_TORCH_SCATTER and torch_scatter.__version__ == "2.1.2"
x = torch.tensor([[1.0], [2.0], [4.0]])
assert torch_scatter.scatter(x, torch.tensor([0, 0, 1]), 0).tolist() == [[3], [4]]
assert torch_geometric.nn.MaxAggregation()(x, ptr=torch.tensor([0, 2, 3])).tolist() == [[2], [4]]
assert torch_geometric.utils._scatter.scatter_argmax(x[:, 0], torch.tensor([0, 0, 1])).tolist() == [1, 2]
"""
    shim = Path(__file__).parents[2] / "shims" / "torch-scatter"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(shim)}, check=True)


@pytest.mark.parametrize("how", BY_HAND)
@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("rows", [6, 400])
def test_an_index_that_skips_a_middle_axis(how, is_channels_last, rows):
    src, index = 1 + torch.randn(2, 3, rows) / 50, torch.randint(2, (2, 1, rows))
    src = src.mT.contiguous().mT if is_channels_last else src
    result = getattr(ts, f"scatter_{how}")(src, index, dim_size=3)
    if how in ("min", "max"):
        result, positions = result
        assert torch.equal(torch.nn.functional.pad(src, (0, 1)).gather(2, positions), result)
    assert result.is_contiguous()
    assert_close(result, by_hand(how, src, index, 2, 3))


@pytest.mark.parametrize("how", BY_HAND)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [5, 300])
def test_few_rows_into_a_large_out(how, dtype, rows):
    src, index = (1 + torch.randn(rows, 2, dtype=dtype) / 50).requires_grad_(), torch.randint(2, (rows,)) * 3
    start, function = torch.rand(1000, 2, dtype=dtype).requires_grad_(), getattr(ts, f"scatter_{how}")
    large, small = start + 0.5, start[:4] + 0.5
    found, expected = function(src, index, 0, large), function(src, index, 0, small)
    if how in ("min", "max"):
        assert found[1].tolist() == expected[1].tolist() + [[rows, rows]] * 996
        found = found[0]
    whole = torch.cat([small, start[4:] + 0.5])
    assert found is large
    assert_close(large, whole)
    assert_close(
        *[torch.autograd.grad(each.sin().sum(), (src, start)) for each in (large, whole)], rtol=1e-3, atol=1e-4
    )


def test_sums_by_torch_itself_keep_their_accuracy():
    out, index = torch.zeros(100_000, 1), torch.zeros(40_000, dtype=torch.long)
    ts.scatter_sum(torch.full((40_000, 1), 0.1), index, 0, out)
    assert out[0].item() == pytest.approx(4000, rel=1e-6)
    huge = torch.tensor([[3e38, 3e38, -3e38]] * 2)
    assert_close(ts.scatter_sum(huge, torch.zeros(2, 3, dtype=torch.long)), huge[:, :1])


@pytest.mark.parametrize("bad", [-1, 50])
def test_a_bad_index_leaves_out_unchanged(bad):
    for how in ("sum", "max"):
        out = torch.zeros(50)
        with pytest.raises(IndexError, match=rf"index\[1\] is {bad}"):
            getattr(ts, f"scatter_{how}")(torch.ones(2), torch.tensor([0, bad]), 0, out)
        assert not out.any()


@pytest.mark.parametrize("shape, dim", [((40_000, 3), 0), ((3, 20_000), 1), ((5, 70, 131), 1), ((2, 2, 20_000), 1)])
def test_a_long_index_for_each_element(shape, dim):
    src, index = torch.randn(shape, dtype=torch.float64), torch.randint(9, shape)
    expected = src.new_zeros(*shape[:dim], 9, *shape[dim + 1 :]).scatter_add(dim, index, src)
    assert_close(ts.scatter_sum(src, index, dim, dim_size=9), expected)


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.int32])
@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("shape, dim", [((900,), 0), ((900, 3), 0), ((3, 900), 1)])
def test_torch_itself_and_the_kernels_agree(monkeypatch, how, dtype, has_out, shape, dim):
    """Groups of 300 rows, whose running sum in the data's own dtype would lose its digits or wrap around."""
    src, index = (torch.rand(shape) * 2e7 - 1e6).to(dtype), torch.arange(900) % 3

    def run():
        out = torch.full([3] * len(shape), -5, dtype=dtype) if has_out else None
        return getattr(ts, f"scatter_{how}")(src, index, dim, out)

    found = run()
    monkeypatch.setattr("softreduce.compat.torch_scatter._conventions.try_sum", lambda *_, **__: None)
    assert_close(found, run(), rtol={torch.float32: 2e-7, torch.bfloat16: 2**-7}.get(dtype, 0), atol=0)


@pytest.mark.parametrize("size", [None, 3])
def test_a_bad_index_of_a_tiny_sum_is_named(size):
    with pytest.raises(IndexError, match=r"index\[1\] is -1"):
        ts.scatter_sum(X, torch.tensor([0, -1, 2, 2]), dim_size=size)
