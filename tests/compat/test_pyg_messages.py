"""Layers that are fused by the form of their message, and modules that get our reductions, against stock PyG."""

import copy
import gc
import io
import random
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import to_torch_csc_tensor

from softreduce.compat.pyg import aggregations, fuse, graphs, messages, unfuse

NODES, OTHERS, EDGES, WIDTH = 12, 7, 70, 5
KERNELS = {"AggregateBackward", "ReduceNeighboursBackward", "ReduceMessagesBackward"}


@pytest.fixture(autouse=True)
def _kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(aggregations, "_LEAST_ON_CPU", dict.fromkeys(aggregations._LEAST_ON_CPU, 0))
    monkeypatch.setattr(messages, "_FEW_ELEMENTS", -1)


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def draw_edges(destinations=NODES):
    """Unsorted, with loops, repeats, and a node that no edge enters."""
    return torch.stack([torch.randint(NODES, (EDGES,)), torch.randint(1, destinations, (EDGES,))])


def step(model, *inputs, **options):
    """Returns the output and all gradients, and the names of the nodes of autograd."""
    torch.manual_seed(1)
    result = model(*inputs, **options)
    result = torch.cat([each.flatten() for each in result.values()]) if isinstance(result, dict) else result
    given = torch.utils._pytree.tree_leaves([inputs, options])
    leaves = [x for x in (*model.parameters(), *given) if torch.is_tensor(x) and x.requires_grad]
    nodes, seen = [result.grad_fn], set()
    while nodes:
        seen.add(node := nodes.pop())
        nodes.extend(each for each, _ in node.next_functions if each and each not in seen)
    gradients = torch.autograd.grad(result.sin().sum(), leaves, materialize_grads=True)
    return (result, gradients), {each.name() for each in seen}


def fused_copy(stock):
    fused = copy.deepcopy(stock)
    assert not fuse(fused).skipped
    return fused


def assert_same(stock, fused, *inputs, kernels=KERNELS, **options):
    (expected, _), (found, names) = step(stock, *inputs, **options), step(fused, *inputs, **options)
    assert_close(found, expected, rtol=1e-9, atol=1e-10)
    assert names & kernels if kernels else not names & KERNELS


def mlp():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, 4), torch.nn.Tanh())


class Tutorial(nn.MessagePassing):
    def forward(self, x, edge_index, edge_weight=None):
        return self.propagate(edge_index, hidden=x, norm=x.new_ones(EDGES) if edge_weight is None else edge_weight)

    def message(self, hidden_j, norm):
        """Other names, and a docstring."""
        return norm.view(-1, 1) * hidden_j


class Residual(nn.SAGEConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + (x if torch.is_tensor(x) else x[1])


AGGREGATIONS = {"aggr": ["sum", "mean", "min", "max", "softmax"]}
FLAG, SIZES = [False, True], {"in_channels": [WIDTH], "out_channels": [4]}
# Each layer's options, and whether it takes weights, edge features or two sets of nodes.
LAYERS = {
    nn.GCNConv: ({**SIZES, "improved": FLAG, "add_self_loops": [None, False], "normalize": [True, True, False]}, "w"),
    nn.SAGEConv: ({**SIZES, "aggr": ["mean", "max", ["mean", "max", "softmax"]], "project": FLAG}, "b"),
    nn.GraphConv: ({**SIZES, **AGGREGATIONS, "bias": FLAG}, "wb"),
    nn.GINConv: ({"nn": [mlp], "train_eps": FLAG, "eps": [0.0, 0.3], **AGGREGATIONS}, "b"),
    nn.GINEConv: ({"nn": [mlp], "train_eps": FLAG, "edge_dim": [None, 3], **AGGREGATIONS}, "eb"),
    nn.GENConv: (
        {
            **SIZES,
            "out_channels": [WIDTH, 4],
            "aggr": ["softmax", "softmax", "softmax_sg", "add", "mean", "max", ["sum", "min"]],
            "t": [1.0, 0.3],
            "learn_t": FLAG,
            "msg_norm": FLAG,
            "norm": ["layer"],
            "eps": [1e-7, 0.1],
            "bias": FLAG,
            "edge_dim": [None, 3],
        },
        "eb",
    ),
    nn.SGConv: ({**SIZES, "K": [1, 3], "add_self_loops": FLAG}, "w"),
    nn.SSGConv: ({**SIZES, "alpha": [0.2], "K": [2]}, "w"),
    nn.APPNP: ({"K": [3], "alpha": [0.1], "dropout": [0.0, 0.3], "normalize": FLAG}, "W"),
    nn.LGConv: ({"normalize": FLAG}, "w"),
    nn.ChebConv: ({**SIZES, "K": [2, 4], "normalization": ["sym", "rw", None]}, "w"),
    nn.TAGConv: ({**SIZES, "K": [2], "normalize": FLAG}, "w"),
    nn.ARMAConv: ({**SIZES, "num_stacks": [1, 3], "num_layers": [2]}, "w"),
    nn.GatedGraphConv: ({"out_channels": [6], "num_layers": [2]}, "w"),
    Tutorial: (AGGREGATIONS, "w"),
    Residual: ({**SIZES, "out_channels": [WIDTH]}, "b"),
}
MAIN = pytest.mark.parametrize("layer", [nn.GCNConv, nn.SAGEConv, nn.GINEConv, nn.GENConv])


def draw(layer, seed, is_plain=False):
    """Returns a layer with options drawn at random, and its arguments."""
    torch.manual_seed(seed)
    choose, (choices, takes) = random.Random(seed).choice, LAYERS[layer]
    options = {name: choose(each) for name, each in choices.items()}
    options |= {"nn": mlp()} if "nn" in options else {}
    options |= {"learn_t": False} if options.get("aggr") == "softmax_sg" else {}
    is_bipartite = "b" in takes and not is_plain and choose(FLAG)
    # Against the flow, PyG's own paths disagree on which features of a pair are the sources.
    has_pair = is_bipartite or options.get("project") or (layer is nn.GENConv and options["out_channels"] != WIDTH)
    options |= {} if has_pair or is_plain else {"flow": choose(["source_to_target", "target_to_source"])}
    x = (features(NODES, WIDTH), features(OTHERS, WIDTH)) if is_bipartite else features(NODES, WIDTH)
    arguments = [x, draw_edges(OTHERS if is_bipartite else NODES)]
    if "W" in takes or ("w" in takes and choose(FLAG)):
        arguments.append(features(EDGES).detach().exp().requires_grad_())
    if "e" in takes and (layer is nn.GINEConv or options["edge_dim"] or choose(FLAG)):
        arguments.append(features(EDGES, options["edge_dim"] or options.get("out_channels", WIDTH)))
    return layer(**options).double(), arguments


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("layer", LAYERS)
def test_random_options(monkeypatch, layer, seed):
    stock, arguments = draw(layer, seed)
    fused = fused_copy(stock)
    for _ in range(2):  # The second step finds the graph remembered.
        assert_same(stock, fused, *arguments)
    monkeypatch.undo()  # Small sums are then left to torch.
    assert_close(step(fused, *arguments)[0], step(stock, *arguments)[0])


@MAIN
def test_other_forms_of_edges(monkeypatch, layer):
    stock, (x, edges, *rest) = draw(layer, 1, is_plain=True)
    fused = fused_copy(stock)
    assert_same(stock, fused, x, edges[:, :0], *[each[:0] for each in rest])
    assert_same(stock, fused, x, edges.T.contiguous().T, *rest)
    assert_same(stock, fused, x, EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0], *rest)
    for _ in ("on the kernels", "as a small graph"):
        assert_close(fused(x, edges.int(), *rest), stock(x, edges, *rest))
        for bad in ([NODES, 0], [0, NODES], [-1, 0], [NODES, NODES]):
            with pytest.raises(IndexError, match="edge_index"):
                fused(x, torch.cat([edges[:, 1:], torch.tensor(bad).view(2, 1)], 1), *rest)
        monkeypatch.undo()


def test_sparse_input_and_batches_of_features():
    x, edges = features(3, NODES, WIDTH), draw_edges()
    for stock in (nn.GCNConv(WIDTH, 4).double(), nn.SAGEConv(WIDTH, 4, "max").double()):
        assert_same(stock, fused_copy(stock), x, edges)
    stock, adjacency = nn.SAGEConv(WIDTH, 4).double(), to_torch_csc_tensor(edges, size=NODES).t().double()
    assert_same(stock, fused_copy(stock), x[0], adjacency, kernels=None)
    assert_same(stock, fused_copy(stock), (x[0], None), draw_edges(OTHERS), size=(NODES, OTHERS))


def test_ties_share_the_gradient():
    stock, x = nn.SAGEConv(WIDTH, 4, "max").double(), torch.randint(1, 3, (NODES, WIDTH)).double().requires_grad_()
    assert_same(stock, fused_copy(stock), x, draw_edges())


def test_heterogeneous_graphs():
    types = [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
    x = {"a": features(NODES, WIDTH), "b": features(OTHERS, WIDTH)}
    edges = dict(zip(types, [draw_edges(OTHERS), draw_edges(OTHERS).flip(0), draw_edges()], strict=True))
    stock = nn.HeteroConv({each: nn.SAGEConv(WIDTH, 4) for each in types}).double()
    assert_same(stock, fused_copy(stock), x, edges)
    plain = nn.GraphSAGE(WIDTH, 4, 2).double()
    stock = nn.to_hetero(plain, (["a", "b"], types))
    assert_same(stock, fused_copy(stock), x, edges)
    fused_first = nn.to_hetero(fused_copy(plain), (["a", "b"], types))
    fused_first.load_state_dict(stock.state_dict())
    assert_same(stock, fused_first, x, edges)


def test_lazy_layers():
    x, edges, attributes = features(NODES, WIDTH), draw_edges(), features(EDGES, 3)
    fuse(fused := nn.GINEConv(mlp(), edge_dim=-1).double())
    fused(x, edges, attributes)
    stock = copy.deepcopy(fused)
    unfuse(stock)
    assert_same(stock, fused, x, edges, attributes)


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.SAGEConv])
def test_a_graph_may_change_and_is_then_forgotten(layer):
    stock, x, edges = layer(WIDTH, 4).double(), features(NODES, WIDTH), draw_edges()
    fused = fused_copy(stock)
    with torch.inference_mode():
        fused(x, edges)
    assert_same(stock, fused, x, edges)
    edges.numpy()[0, :9] = 3  # PyTorch does not see this.
    assert_same(stock, fused, x, edges)
    result, expected = fused(x, edges), stock(x, edges.clone())
    edges.zero_()
    assert_close(*[torch.autograd.grad(each.sin().sum(), x) for each in (result, expected)])
    remembered = weakref.ref(graphs._graphs[edges])
    del edges, result
    gc.collect()
    assert remembered() is None


def test_a_hook_that_changes_the_normalised_weights():
    stock, x, edges = nn.GCNConv(WIDTH, 4).double(), features(NODES, WIDTH), draw_edges()
    fused = fused_copy(stock)
    for model in (stock, fused):
        model.register_message_forward_pre_hook(lambda _, inputs: (inputs[0]["edge_weight"].mul_(2), None)[1])
    for _ in range(2):
        assert_same(stock, fused, x, edges, kernels=None)


@MAIN
def test_hooks_and_explainers_get_the_stock_path(layer):
    stock, arguments = draw(layer, 2, is_plain=True)
    models, mask = (stock, fused_copy(stock)), torch.randn(EDGES, dtype=torch.float64)
    hooks = [model.register_message_forward_hook(lambda module, inputs, output: 2 * output) for model in models]
    assert_same(*models, *arguments, kernels=None)
    for model, hook in zip(models, hooks, strict=True):
        hook.remove()
        set_masks(model, mask, arguments[1])
    assert_same(*models, *arguments, kernels=None)
    for model in models:
        clear_masks(model)
    assert_same(*models, *arguments)


@pytest.mark.parametrize("seed", [0, 1, 5])
@MAIN
def test_copies_compile_and_export(layer, seed):
    stock, arguments = draw(layer, seed, is_plain=True)
    fused, file = fused_copy(stock), io.BytesIO()
    assert_close(fused.state_dict(), stock.state_dict(), rtol=0, atol=0)
    torch.save(fused, file)
    for each in (copy.deepcopy(fused), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_same(stock, each, *arguments)
    torch.compiler.reset()
    compiled = torch.compile(fused, backend="aot_eager", fullgraph=layer is not nn.GCNConv)  # PyG's loops break it.
    assert_close(step(compiled, *arguments)[0], step(stock, *arguments)[0])
    exported = torch.export.export(fused, tuple(arguments))
    assert "softreduce" not in str(exported.graph)
    assert_close(exported.module()(*arguments), stock(*arguments))
    with pytest.raises(RuntimeError, match=r"unfuse\(model\)"):
        torch.jit.script(torch.nn.Sequential(fused))
    assert unfuse(fused) == [""]
    assert_same(stock, fused, *arguments, kernels=None)


@pytest.mark.parametrize("seed", range(4))
@MAIN
def test_second_derivatives_and_transforms(layer, seed):
    stock, (x, *rest) = draw(layer, seed, is_plain=True)

    def derivatives(model):
        (forces,) = torch.autograd.grad(model(x, *rest).sin().sum(), x, create_graph=True)
        leaves = [each for each in (x, *model.parameters()) if each.requires_grad]
        second = torch.autograd.grad(forces.square().sum(), leaves, materialize_grads=True)
        # PyG's `semi_grad` does not hold in forward mode.
        functions = [torch.func.jacrev, *[torch.func.jacfwd] * (not getattr(model.aggr_module, "semi_grad", False))]
        return second, [each(lambda x: model(x, *rest).sum(0))(x) for each in functions]

    assert_close(derivatives(fused_copy(stock)), derivatives(stock))


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        results = function(*arguments, **named or {})
        self.seen |= {tuple(x.shape) for x in torch.utils._pytree.tree_leaves(results) if torch.is_tensor(x)}
        return results


@pytest.mark.parametrize("aggr", ["sum", "mean"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_linear_layers_make_no_row_for_each_edge_to_second_order(aggr, has_weights):
    fuse(layer := nn.GraphConv(WIDTH, 4, aggr).double())
    x, weights = features(NODES, WIDTH), features(EDGES) if has_weights else None
    with Shapes() as shapes:
        (forces,) = torch.autograd.grad(layer(x, draw_edges(), weights).sin().sum(), x, create_graph=True)
        forces.square().sum().backward()
    assert (NODES, 1, WIDTH) in shapes.seen
    assert not any(shape[:1] == (EDGES,) and shape[-1] == WIDTH for shape in shapes.seen)


@MAIN
def test_autocast(layer):
    stock, arguments = draw(layer, 0, is_plain=True)
    arguments = [each.float() if each.is_floating_point() else each for each in arguments]
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = (model.float()(*arguments) for model in (fused_copy(stock), stock))
    assert_close(found, expected, rtol=0.03, atol=0.05)


@pytest.mark.parametrize(
    "build, kernel",
    [
        (nn.SumAggregation, "Scatter"),
        (nn.MaxAggregation, "ReduceMessages"),
        (lambda: nn.MultiAggregation(["mean", "min", "std"]), "ReduceMessages"),
        (lambda: nn.SoftmaxAggregation(t=0.5), "ReduceMessages"),
        (lambda: nn.SoftmaxAggregation(semi_grad=True), "ReduceMessages"),
        (lambda: nn.SoftmaxAggregation(learn=True, channels=WIDTH), "ReduceMessages"),
        (lambda: nn.AttentionalAggregation(torch.nn.Linear(WIDTH, 1)), "Softmax"),
        (lambda: nn.Set2Set(WIDTH, 2), "Softmax"),
    ],
)
def test_pooling(build, kernel):
    stock, index = build().double(), torch.randint(1, 9, (EDGES,))
    x = torch.randint(1, 9, (EDGES, WIDTH)).double().requires_grad_()  # With ties.
    fused = copy.deepcopy(stock)
    assert "" in fuse(fused).fused
    for each in (fused, copy.deepcopy(fused)):
        assert_same(stock, each, x, index, kernels={f"{kernel}Backward", f"{kernel}AddBackward0"})
    torch.compiler.reset()
    assert_close(torch.compile(fused, backend="aot_eager")(x, index, dim_size=9), stock(x, index, dim_size=9))


def test_other_layers_get_our_reductions():
    x, edges, degrees = features(NODES, WIDTH), draw_edges(), torch.ones(9)
    pna = nn.PNAConv(WIDTH, 4, ["mean", "max", "std"], ["identity", "amplification"], degrees).double()
    hgt = nn.HGTConv(WIDTH, 4, (["a"], [("a", "to", "a")]), heads=2).double()
    for stock, arguments, kernel in [
        (pna, (x, edges), "ReduceMessagesBackward"),
        (hgt, ({"a": x}, {("a", "to", "a"): edges}), "SoftmaxBackward"),
    ]:
        fused = copy.deepcopy(stock)
        assert fuse(fused).skipped[""].endswith("but it uses our reductions")
        assert_same(stock, copy.deepcopy(fused), *arguments, kernels={kernel})
        unfuse(fused)
        assert [type(each) for each in fused.modules()] == [type(each) for each in stock.modules()]


def test_the_report():
    class Doubling(nn.GCNConv):
        def update(self, inputs):
            return 2 * inputs

    layers = {"gcn": nn.GCNConv(2, 2), "edge": nn.EdgeConv(mlp()), "lstm": nn.SAGEConv(2, 2, "lstm")}
    model = torch.nn.ModuleDict(layers | {"own": Doubling(2, 2), "pool": nn.MeanAggregation()})
    assert fuse(model) == fuse(model)
    assert str(fuse(model)).splitlines() == [
        "gcn   fused",
        "pool  fused",
        "edge  not fused: its message is of no form that is fused, but it uses our reductions",
        "lstm  not fused: its aggregation is 'lstm', but it uses our reductions",
        "own   not fused: it has its own update(), but it uses our reductions",
    ]
    assert "no message-passing layer" in str(fuse(mlp()))
