"""What leaves Python is plain PyTorch: right at other sizes, in ONNX Runtime, and with no softreduce to load."""

import io
import subprocess
import sys

import onnxruntime
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv

import softreduce as sr
from softreduce.compat import pyg
from softreduce.compat import torch_scatter as ts

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
REDUCTIONS = ("sum", "mean", "prod", "min", "max", "argmin", "argmax", "var", "std", "logsumexp")


def inputs(rows, groups):
    """Returns data, an index and a pointer. Each of the last two leaves a group empty."""
    index = torch.randint(1, groups, (rows,))
    index[0] = groups - 1
    x = torch.randn(rows, 4)
    x[1, 0] = 25  # Log-probabilities near 0 must keep their digits.
    return x, index, torch.searchsorted(index.sort().values, torch.arange(groups + 1))


class Functions(torch.nn.Module):
    def forward(self, x, index, ptr):
        groups, ids, nodes = sr.Groups.from_ptr(ptr), index % 4, x.sin().unflatten(1, (2, 2))
        options = {"label_smoothing": 0.1, "temperature": 1.5, "softcap": 2.0, "z_loss": 0.1}
        return (
            sr.softmax(x, temperature=2.0, where=x > 0),
            sr.softmax(x, None),
            sr.log_softmax(x),
            sr.logsumexp(x, 0, keepdims=True),
            sr.group_softmax(x, index),
            sr.group_log_softmax(x, groups),
            sr.entropy(x, temperature=2.0, where=x > 0),
            sr.group_entropy(x, index, where=ids),
            sr.group_entropy(x, groups),
            *[sr.group_reduce(x, index, how) for how in REDUCTIONS],
            sr.group_reduce(x, index, "mean", size=x.shape[0], fill=7),
            sr.group_reduce(index, groups, "max"),
            sr.group_gather(x, index),
            sr.cross_entropy(x, ids.masked_fill(ids == 1, -100), [1.0, 2.0, 0.5, 3.0], **options),
            sr.cross_entropy(x.T, (x > 0).long().T, reduction="none", label_smoothing=0.1),
            sr.group_cross_entropy(x[:, 0], ids, index),
            sr.linear_cross_entropy(x, x.cos(), index, linear_bias=x[:, 1]),
            sr.balanced_weights(index),
            sr.graph_attention(x[:, :2], nodes, index, groups),
            sr.dot_product_scores(nodes, nodes, index, index.flip(0)),
            sr.gatv2_scores(nodes, -2 * nodes, nodes[0], index, index.flip(0), edge=nodes),
        )


class MoreFunctions(torch.nn.Module):
    def forward(self, x, index, ptr):
        return (
            sr.softmax(x, dtype=torch.float64),
            *sr.logsumexp(x, weight=x[0], return_sign=True),
            sr.kl_divergence(x, x.cos()),
            sr.js_divergence(x, x[0], beta=0.2),
            sr.cross_entropy(x, index % 4, focal_gamma=0.5),
            sr.binary_cross_entropy(x, x.cos() > 0.5, pos_weight=x[0].abs(), sample_weight=index, focal_gamma=2.0),
            sr.group_reduce(x, sr.Groups(index, ignore_index=1), "mean", weight=x[:, 0].exp(), where=x < 1),
            sr.group_reduce(x, index, "median"),
            *sr.group_topk(x, index, 2),
            *sr.linear_log_probs(x, x.cos(), index),
            sr.linear_kl_divergence(x, x.cos(), x.sin(), x.cos()),
        )


class StandIns(torch.nn.Module):
    def forward(self, x, index, ptr):
        each, size = (index[:, None] + torch.arange(4)) % 3, ptr.shape[0] - 1
        names = ("sum", "mul", "mean", "std", "logsumexp", "softmax", "log_softmax")
        return (
            *[getattr(ts, f"scatter_{name}")(x, index, 0) for name in names],
            ts.scatter_sum(x, index, 0, dim_size=size),
            ts.scatter_mean(x.T, each.T),
            *ts.scatter_max(x, each, 0, dim_size=3),
            *ts.scatter_min(x, index, 0, out=x.new_zeros(size, 4)),
            ts.scatter_sum(x, index, 0, out=x.new_ones(size, 4)),
            ts.segment_coo(x, index.sort().values, reduce="mean"),
            *ts.segment_max_csr(x, ptr),
            ts.gather_coo(x, index),
            ts.gather_csr(x[:size], ptr),
            pyg.softmax(x, index),
            pyg.scatter(x, index, reduce="any"),
            pyg.segment(x, ptr, "mean"),
        )


class Modules(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.softmax, self.all_axes = sr.nn.Softmax(dim=0, temperature=2), sr.nn.Softmax(None)
        self.log_softmax = sr.nn.LogSoftmax((0, 1))
        self.loss = sr.nn.CrossEntropyLoss([1, 2, 3, 4], label_smoothing=0.1, softcap=3)
        self.binary = sr.nn.BCEWithLogitsLoss(pos_weight=[1, 2, 3, 4])
        self.own_head, self.no_head = (
            sr.nn.LinearCrossEntropyLoss(4, 5, bias=True, focal_gamma=2),
            sr.nn.LinearCrossEntropyLoss(),
        )

    def forward(self, x, index, ptr):
        return (
            self.softmax(x, x > 0),
            self.all_axes(x),
            self.log_softmax(x),
            self.loss(x, index % 4, sample_weight=index),
            self.binary(x, x > 0),
            self.own_head(x, index % 5),
            self.no_head(x, x.cos(), target=index),
        )


class FusedLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(layer(4, 3, heads=2) for layer in (GATConv, GATv2Conv, TransformerConv))
        assert len(pyg.fuse(self).fused) == 3

    def forward(self, x, index, ptr):
        return tuple(layer(x, torch.stack([index, index.flip(0)])) for layer in self.layers)


EACH_MODEL = pytest.mark.parametrize("model", [Functions, MoreFunctions, StandIns, Modules, FusedLayers])


def dynamic_shapes():
    if torch.__version__ < "2.6":
        pytest.skip("needs Dim.DYNAMIC")
    return {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}, {0: Dim.AUTO}


def assert_right_at_other_sizes(program, model):
    for rows, groups in [(11, 5), (40, 9), (6, 3)]:
        given = inputs(rows, groups)
        found, expected = program(*given), model(*given)
        assert_close(list(found), list(expected), rtol=2e-5, atol=1e-6)
        if isinstance(model, Functions):
            assert_close(found[2], expected[2], rtol=1e-5, atol=0)


def record(model, how):
    if how == "trace":
        return torch.jit.trace(model, inputs(11, 5))
    return torch.export.export(model, inputs(11, 5), dynamic_shapes=dynamic_shapes(), strict=how == "strict export")


@pytest.mark.slow
@EACH_MODEL
@pytest.mark.parametrize("how", ["trace", "export", "strict export"])
def test_recorded_programs(model, how):
    model = model().eval()
    program = record(model, how)
    assert "softreduce::" not in str(program.inlined_graph) if how == "trace" else "ops.softreduce" not in str(program)
    assert_right_at_other_sizes(program if how == "trace" else program.module(), model)


def test_a_trace_keeps_the_checks():
    traced = torch.jit.trace(lambda x, ids: sr.cross_entropy(x, ids), (torch.ones(2, 3), torch.tensor([0, 1])))
    with pytest.raises(RuntimeError, match="out of range"):
        traced(torch.ones(2, 3), torch.tensor([0, 3]))


def test_a_trace_does_not_keep_an_index_that_happened_to_broadcast():
    def pool(x, index):
        return ts.scatter_sum(x, index, 1, dim_size=2)

    x, index = torch.randn(3, 5), torch.randint(2, (3, 5))
    for example in [(x, index[:1].expand(3, 5)), (x[:1], index[:1])]:
        assert_close(torch.jit.trace(pool, example)(x, index), pool(x, index))


@pytest.mark.slow
@EACH_MODEL
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_runtime(model, dynamo):
    model, names, file = model().eval(), ["x", "index", "ptr"], io.BytesIO()
    if dynamo:
        program = torch.onnx.export(
            model, inputs(11, 5), input_names=names, dynamic_shapes=dynamic_shapes(), verbose=False
        )
        file.write(program.model_proto.SerializeToString())
    else:
        axes = {"x": {0: "rows"}, "index": {0: "rows"}, "ptr": {0: "bounds"}}
        torch.onnx.export(model, inputs(11, 5), file, input_names=names, dynamic_axes=axes, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())

    def run(*given):
        feed = {each.name: given[names.index(each.name)].numpy() for each in session.get_inputs()}
        return list(map(torch.from_numpy, session.run(None, feed)))

    assert_right_at_other_sizes(run, model)


@pytest.mark.slow
def test_saved_programs_load_without_softreduce(tmp_path):
    model, given = StandIns(), inputs(20, 7)
    torch.export.save(record(model, "export"), tmp_path / "exported.pt2")
    torch.jit.save(record(model, "trace"), tmp_path / "traced.pt")
    torch.save((given, model(*given)), tmp_path / "results.pt")
    code = """
import sys, torch
sys.modules["softreduce"] = None
given, expected = torch.load("results.pt")
for program in (torch.export.load("exported.pt2").module(), torch.jit.load("traced.pt")):
    torch.testing.assert_close(program(*given), expected)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_tracing_gives_no_warning():
    code = "import torch, softreduce; torch.jit.trace(softreduce.cross_entropy, (torch.eye(2), torch.arange(2)))"
    assert (
        "TracerWarning"
        not in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
def test_modules_can_be_scripted_and_traced_symbolically(convert):
    model = Modules()
    assert_right_at_other_sizes(convert(model), model)


def test_functions_are_leaves_of_a_symbolic_trace():
    def pool(x, index):
        return sr.group_reduce(sr.softmax(x), index, "max", size=x.shape[0]) + ts.scatter_mean(x, index, 0).sum()

    def spread(x, index):
        return sr.entropy(x, 0) + sr.group_entropy(x, index, where=x > 0)

    x, index, _ = inputs(9, 4)
    for function in (pool, spread):
        assert_close(torch.fx.symbolic_trace(function)(x, index), function(x, index))


def test_class_weights_given_as_integers_can_load_fractions():
    for weights in ([1, 1, 1], torch.ones(3, dtype=torch.long)):
        loss, fractions = sr.nn.CrossEntropyLoss(weights), torch.tensor([0.3, 0.9, 2.7])
        loss.load_state_dict({"weight": fractions})
        assert_close(loss.weight, fractions)


def test_the_binary_module_stands_in_for_that_of_torch():
    stock = torch.nn.BCEWithLogitsLoss(torch.rand(4), pos_weight=torch.rand(4))
    ours, x, target = sr.nn.BCEWithLogitsLoss([1] * 4, pos_weight=[1] * 4), torch.randn(9, 4), torch.rand(9, 4)
    ours.load_state_dict(stock.state_dict())
    assert_close(ours(x, target), stock(x, target))
