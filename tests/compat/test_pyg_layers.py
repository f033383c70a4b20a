"""Fused layers against stock PyG."""

import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GAT, GATConv, GATv2Conv, TransformerConv
from torch_geometric.utils import to_torch_csc_tensor

from softreduce.compat.pyg import fuse, unfuse

LAYERS = pytest.mark.parametrize("layer", [GATConv, GATv2Conv, TransformerConv])
NODES, EDGES, FEATURES = 12, 70, 5


def graph(destinations=NODES):
    edges = torch.stack([torch.randint(NODES, (EDGES,)), torch.randint(1, destinations, (EDGES,))])
    return torch.randn(NODES, FEATURES, dtype=torch.float64, requires_grad=True), edges


def build(layer, inputs=FEATURES, **options):
    return layer(inputs, 4, **{"heads": 3} | options).double()


def step(model, *inputs, **options):
    """Returns the outputs, the gradients of all parameters and inputs, and whether our kernels took part."""
    torch.manual_seed(1)
    result = model(*inputs, **options)
    outputs = [result[0], result[1][1]] if isinstance(result, tuple) else [result]
    tensors = [each for x in inputs for each in (x if isinstance(x, tuple) else [x]) if torch.is_tensor(each)]
    leaves = [*model.parameters(), *[each for each in tensors if each.requires_grad]]
    loss = sum(each.sin().sum() for each in outputs)
    nodes, names = [loss.grad_fn], set()
    while nodes:
        names.add(nodes[-1].name())
        nodes.extend(each for each, _ in nodes.pop().next_functions if each)
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True), "AggregateBackward" in names


def assert_same(stock, fused, *inputs, is_fused=True, **options):
    expected, found = step(stock, *inputs, **options), step(fused, *inputs, **options)
    torch.testing.assert_close(found[:2], expected[:2], rtol=1e-10, atol=1e-12)
    assert (expected[2], found[2]) == (False, is_fused)


def fused_copy(stock):
    fused = copy.deepcopy(stock)
    assert fuse(fused).fused
    return fused


@pytest.mark.parametrize(
    "layer, options",
    [
        *[
            (layer, options)
            for layer in (GATConv, GATv2Conv, TransformerConv)
            for options in ({}, {"concat": False}, {"dropout": 0.4}, {"edge_dim": 2}, {"bias": False, "heads": 1})
        ],
        *[
            (layer, options)
            for layer in (GATConv, GATv2Conv)
            for options in (
                {"residual": True, "negative_slope": 0.5},
                {"add_self_loops": False},
                {"edge_dim": 2, "fill_value": 1.5},
            )
        ],
        (GATv2Conv, {"share_weights": True}),
        (TransformerConv, {"beta": True}),
        (TransformerConv, {"root_weight": False}),
    ],
)
@pytest.mark.parametrize("bipartite", [False, True])
def test_options(layer, options, bipartite):
    stock, (x, edges) = build(layer, **options), graph(7 if bipartite else NODES)
    x = (x, torch.randn(7, FEATURES, dtype=torch.float64, requires_grad=True)) if bipartite else x
    features = torch.randn(EDGES, 2, dtype=torch.float64, requires_grad=True) if "edge_dim" in options else None
    assert_same(stock, fused_copy(stock), x, edges, features, return_attention_weights=True)
    assert_same(stock.eval(), fused_copy(stock), x, edges, features)


@pytest.mark.parametrize("size", [None, (NODES, 7)])
def test_gat_without_destination_features(size):
    stock, (x, edges) = build(GATConv, (FEATURES, 2)), graph(7)
    assert_same(stock, fused_copy(stock), (x, None), edges, size=size)


@LAYERS
def test_other_forms_of_edges(layer):
    stock, (x, edges) = build(layer), graph()
    fused = fused_copy(stock)
    assert_same(stock, fused, x, edges[:, :0])
    assert_same(stock, fused, x, EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0])
    assert_same(stock, fused, x, to_torch_csc_tensor(edges, size=NODES).t(), is_fused=False)
    with pytest.raises(IndexError, match=r"edge_index\[0\]\[\d+\] is 12"):
        fused(x, torch.tensor([[NODES], [0]]))


@LAYERS
@pytest.mark.parametrize("options, reason", [({"flow": "target_to_source"}, "flow"), ({"aggr": "mean"}, "aggregation")])
def test_other_message_passing_is_left_alone(layer, options, reason):
    model = torch.nn.ModuleDict({"odd": build(layer, **options), "plain": build(layer)})
    report = fuse(model)
    assert report.fused == ["plain"]
    assert reason in report.skipped["odd"]
    assert type(model["odd"]).propagate is layer.propagate


def test_a_subclass_with_its_own_message_is_not_fused():
    class Doubling(GATConv):
        def message(self, x_j, alpha):
            return 2 * super().message(x_j, alpha)

    assert fuse(build(Doubling)) == ([], {"": "it has its own message(), but it uses our reductions"})


@LAYERS
def test_later_changes_take_the_stock_path(layer):
    stock, (x, edges) = build(layer), graph()
    models, mask = (stock, fused_copy(stock)), torch.randn(EDGES, dtype=torch.float64)
    hooks = [model.register_message_forward_hook(lambda module, inputs, output: 2 * output) for model in models]
    assert_same(*models, x, edges, is_fused=False)
    for model, hook in zip(models, hooks, strict=True):
        hook.remove()
        set_masks(model, mask, edges)
    assert_same(*models, x, edges, is_fused=False)
    for model in models:
        clear_masks(model)
    assert_same(*models, x, edges)
    assert_same(stock, fused_copy(stock), x, edges)
    for model in models:
        model.flow = "target_to_source"
    assert_same(*models, x, edges, is_fused=False)


@pytest.mark.parametrize("v2", [False, True])
def test_copies_state_and_unfuse(v2):
    stock, (x, edges) = GAT(FEATURES, 12, 2, v2=v2, heads=3).double(), graph()
    fused = fused_copy(stock)
    assert fuse(fused) == (["convs.0", "convs.1"], {})
    torch.testing.assert_close(fused.state_dict(), stock.state_dict(), rtol=0, atol=0)
    for each in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert_same(stock, each, x, edges)
    assert unfuse(fused) == ["convs.0", "convs.1"]
    assert_same(stock, fused, x, edges, is_fused=False)


@LAYERS
def test_compile_and_autocast(layer):
    stock, (x, edges) = build(layer, **({} if layer is TransformerConv else {"add_self_loops": False})), graph()
    fused = fused_copy(stock)
    compiled = torch.compile(fused, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(step(compiled, x, edges)[:2], step(stock, x, edges)[:2])
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = (model.float()(x.float(), edges) for model in (fused, stock))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03)
