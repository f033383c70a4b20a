"""An index is sorted once for a forward and a backward pass."""

import copy

import pytest
import torch
from torch_geometric.nn import GATConv, GATv2Conv, GENConv, SAGEConv, TransformerConv

import softreduce as sr
from softreduce._backends.torch import routing
from softreduce.compat.pyg import fuse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def sorts(monkeypatch):
    """The indices that were sorted."""
    seen, sort = [], torch.Tensor.sort
    monkeypatch.setattr(torch.Tensor, "sort", lambda x, **options: seen.append(x.tolist()) or sort(x, **options))
    torch.compiler.reset()
    return seen


def compiled(function, backend="aot_eager", **options):
    return function if backend is None else torch.compile(function, fullgraph=True, backend=backend, **options)


def with_gradient(function, x, *rest):
    x = x.detach().requires_grad_()
    result = function(x, *rest)
    return result, *torch.autograd.grad(result.sin().sum(), x)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize(
    "layer, options",
    [
        *[(layer, {"heads": 2, "add_self_loops": False}) for layer in (GATConv, GATv2Conv)],
        (TransformerConv, {"heads": 2}),
        (SAGEConv, {}),
        (GENConv, {"norm": "layer"}),
    ],
)
def test_a_layer_sorts_each_end_once(kind, sorts, monkeypatch, layer, options, backend):
    monkeypatch.setattr("softreduce.compat.pyg.messages._FEW_ELEMENTS", 0)
    x, edges = torch.randn(9, 5, device=kind.device), torch.randint(9, (2, 40), device=kind.device)
    stock = layer(5, 3, **options).to(kind.device)
    fused = copy.deepcopy(stock)
    fuse(fused)
    found = with_gradient(compiled(fused, backend), x, edges)
    assert sorted(sorts) == sorted(edges.tolist())
    torch.testing.assert_close(found, with_gradient(stock, x, edges))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_returned_weights_carry_nothing(kind, sorts, backend):
    x, edges = torch.randn(9, 5, device=kind.device), torch.randint(9, (2, 40), device=kind.device)
    layer = GATConv(5, 3, add_self_loops=False).to(kind.device)
    fuse(layer)
    with torch.no_grad():
        _, (_, weights) = compiled(layer, backend)(x, edges, return_attention_weights=True)
    assert sorts == [edges[1].tolist()]
    assert not any(vars(weights).values())


def test_a_gather_sorts_only_for_its_gradient(kind, sorts):
    x, index, gather = kind.make([1.0, 2.0]), kind.make([1, 0, 1]), compiled(sr.group_gather)
    assert gather(x, index).tolist() == [2, 1, 2]
    assert not sorts
    with_gradient(gather, x, index)
    assert sorts == [[1, 0, 1]]


def test_a_compiled_graph_follows_its_index(kind, sorts):
    function = compiled(lambda x, index, size: sr.group_reduce(x, index, size=size), dynamic=True)
    x, index = kind.make([1.0, 2.0, 4.0, 8.0]), kind.make([0, 1, 1, 0])
    assert function(x, index, 2).tolist() == [9, 6]
    index[0] = 2
    assert function(x, index, 3).tolist() == [8, 6, 1]


def test_groups_keep_no_tensor_of_a_graph(kind, sorts):
    groups = sr.Groups(kind.make([1, 0, 1]))
    with_gradient(compiled(sr.group_softmax), kind.make([1.0, 2.0, 3.0]), groups)
    assert len(sorts) == 1
    assert not groups._partition.sort


def test_the_partitioner_merges_the_sorts_of_older_groups(kind, sorts):
    """Each operator asks for its own. The default backend has this partitioner too."""
    ends = [sr.Groups(kind.make(each), 2) for each in ([1, 0, 1], [0, 0, 1])]
    attention = compiled(lambda x: sr.graph_attention(x, x[:2, :, None], *ends), "aot_eager_decomp_partition")
    with_gradient(attention, kind.make([[1.0], [2.0], [3.0]]))
    assert sorted(sorts) == [[0, 0, 1], [1, 0, 1]]


def test_the_operator(kind):
    torch.library.opcheck(torch.ops.softreduce.sort_index.default, (kind.make([2, 0, 2, 1]), 4, "index"))


def sum_with_sort(x, index, sort):
    return torch.ops.softreduce.reduce(x, index, None, 3, 3, "index", 0, "sum", 0.0, 0.0, *sort).tolist()


def test_a_sort_of_other_sizes_is_ignored(kind):
    sort = torch.ops.softreduce.sort_index(kind.make([0, 0, 1]), 2, "index")
    assert sum_with_sort(kind.make([1.0, 2.0, 4.0]), kind.make([2, 0, 2]), sort) == [2, 0, 5]


def test_the_cpu_trusts_no_sort():
    assert routing.ENGINES["cpu"] == "softreduce._cpu"
    sort = [each + 10**6 for each in torch.ops.softreduce.sort_index(torch.tensor([2, 0, 2]), 3, "index")]
    assert sum_with_sort(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([2, 0, 2]), sort) == [2, 0, 5]
