"""Every function under PyTorch's transforms, by value against the textbook formula."""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import softreduce as sr
from softreduce._backends.torch import formulas, routing, softmaxes
from softreduce.compat import pyg, torch_scatter

FOR_SCRIPTS = {
    f"softreduce::{name}" for name in ("scatter", "module_softmax", "module_loss", "module_binary_loss")
}  # They call the others.
SIZE = 3
INDEX, SOURCE = torch.tensor([2, 0, 1, 0, 2, 1, 2, 0]), torch.tensor([1, 7, 3, 3, 0, 5, 2, 6])
GROUPS, PTR = sr.Groups(INDEX), torch.tensor([0, 3, 5, 8])
PADDED = sr.Groups(INDEX.masked_fill(SOURCE == 0, -1), ignore_index=-1)
WEIGHT, MASK = torch.tensor([1, 2, 0.5, 3], dtype=torch.float64), torch.tensor([True, False, True, True])
MEMBERS = [torch.where(g == INDEX)[0] for g in range(SIZE)]
ORDER = torch.cat(MEMBERS).argsort()


def per_group(function, x):
    return torch.stack([function(x[rows]) for rows in MEMBERS])


def per_row(function, x):
    return torch.cat([function(x[rows], 0) for rows in MEMBERS])[ORDER]


def nodes(x):
    return x.sin().unflatten(1, (2, 2))


def plain_entropy(x, axis=0):
    return -(x.softmax(axis) * x.log_softmax(axis)).sum(axis)


def capped_loss(x):
    z = 2 * torch.tanh(x / 1.5 / 2)
    return functional.cross_entropy(z, INDEX, label_smoothing=0.1) + 0.1 * z.logsumexp(1).square().mean()


def weighted_std(x):
    shares = x[:, :1].softmax(0)
    return (shares * (x - (shares * x).sum(0)).square()).sum(0).sqrt()


def plain_kl(x, y):
    return (x.softmax(1) * (x.log_softmax(1) - y.log_softmax(1))).sum(1)


def plain_js(x, y, beta):
    mixture = (beta * x.softmax(1) + (1 - beta) * y.softmax(1)).log()
    return beta * plain_kl(x, mixture) + (1 - beta) * plain_kl(y, mixture)


def plain_focal(x, target):
    return -(target * (1 - x.softmax(1)) ** 1.5 * x.log_softmax(1)).sum(1).mean()


def plain_statistics(logits):
    return plain_entropy(logits, 1) * logits.log_softmax(1).gather(1, SOURCE[:, None])[:, 0]


def reduction(how, plain):
    return lambda x: sr.group_reduce(x, INDEX, how, size=SIZE), lambda x: per_group(plain, x)


# Each of our calls on an (8, 4) tensor, and the same in plain PyTorch.
FUNCTIONS = {
    "softmax": (
        lambda x: sr.softmax(x, temperature=2.0, where=MASK),
        lambda x: (x / 2).masked_fill(~MASK, -1e4).softmax(1),
    ),
    "log_softmax": (lambda x: sr.log_softmax(x, 0), lambda x: x.log_softmax(0)),
    "logsumexp": (lambda x: sr.logsumexp(x), lambda x: x.logsumexp(1)),
    "group_softmax": (lambda x: sr.group_softmax(x, GROUPS), lambda x: per_row(torch.softmax, x)),
    "group_log_softmax": (
        lambda x: sr.group_log_softmax(x, INDEX, size=SIZE),
        lambda x: per_row(torch.log_softmax, x),
    ),
    "entropy": (
        lambda x: sr.entropy(x, temperature=2.0, where=MASK),
        lambda x: plain_entropy(x[:, [0, 2, 3]] / 2, 1),
    ),
    "group_entropy": (
        lambda x: sr.group_entropy(x, INDEX, size=SIZE, where=SOURCE),
        lambda x: torch.stack([plain_entropy(x[rows[rows != 4]]) for rows in MEMBERS]),
    ),
    "weighted logsumexp": (lambda x: sr.logsumexp(x, weight=x[0].sin()), lambda x: (x.exp() @ x[0].sin()).log()),
    "kl": (lambda x: sr.kl_divergence(x, 3 * x.cos()), lambda x: plain_kl(x, 3 * x.cos())),
    "js": (lambda x: sr.js_divergence(x, 3 * x.cos(), beta=0.3), lambda x: plain_js(x, 3 * x.cos(), 0.3)),
    "binary": (
        lambda x: sr.binary_cross_entropy(x - 0.5, MASK.expand(8, 4), pos_weight=WEIGHT),
        lambda x: -(MASK * WEIGHT * (x - 0.5).sigmoid().log() + ~MASK * (0.5 - x).sigmoid().log()).mean(),
    ),
    "focal": (
        lambda x: sr.cross_entropy(x, INDEX, focal_gamma=1.5) + sr.cross_entropy(x, x.cos(), focal_gamma=1.5),
        lambda x: plain_focal(x, functional.one_hot(INDEX, 4)) + plain_focal(x, x.cos()),
    ),
    "linear_log_probs": (
        lambda x: torch.mul(*sr.linear_log_probs(x, x.cos(), SOURCE)[:2]),
        lambda x: plain_statistics(x @ x.cos().T),
    ),
    "linear_kl": (
        lambda x: sr.linear_kl_divergence(x, x.cos(), x.sin(), x, other_bias=x[:, 0]),
        lambda x: plain_kl(x @ x.cos().T, x.sin() @ x.T + x[:, 0]).mean(),
    ),
    "sum": reduction("sum", lambda x: x.sum(0)),
    "mean": reduction("mean", lambda x: x.mean(0)),
    "prod": reduction("prod", lambda x: x.log().sum(0).exp()),
    "min": reduction("min", lambda x: x.amin(0)),
    "max": reduction("max", lambda x: x.amax(0)),
    "var": reduction("var", lambda x: x.var(0, correction=0)),
    "std": reduction("std", lambda x: x.var(0, correction=0).sqrt()),
    "group_logsumexp": reduction("logsumexp", lambda x: x.logsumexp(0)),
    "weighted std": (
        lambda x: sr.group_reduce(x, PADDED, "std", weight=x[:, 0].exp(), skipna=True),
        lambda x: torch.stack([weighted_std(x[rows[rows != 4]]) for rows in MEMBERS]),
    ),
    "masked max": (
        lambda x: sr.group_reduce(x, INDEX, "max", size=SIZE, where=SOURCE),
        lambda x: torch.stack([x[rows[rows != 4]].amax(0) for rows in MEMBERS]),
    ),
    "quantile": (
        lambda x: sr.group_quantile(x, INDEX, 0.25, size=SIZE) + sr.group_topk(x, GROUPS, 2)[0][:, 1],
        lambda x: per_group(
            lambda t: t.sort(0).values[:2].T @ t.new_tensor([5 - len(t), len(t) - 1]) / 4 + t.sort(0).values[-2], x
        ),
    ),
    "gather": (lambda x: sr.group_gather(x, SOURCE), lambda x: x[SOURCE]),
    "cross_entropy": (
        lambda x: sr.cross_entropy(x, INDEX, WEIGHT),
        lambda x: functional.cross_entropy(x, INDEX, WEIGHT.to(x.dtype)),
    ),
    "capped_loss": (
        lambda x: sr.cross_entropy(x, INDEX, label_smoothing=0.1, temperature=1.5, softcap=2.0, z_loss=0.1),
        capped_loss,
    ),
    "learned_target": (lambda x: sr.cross_entropy(x, x.cos()), lambda x: functional.cross_entropy(x, x.cos())),
    "group_cross_entropy": (
        lambda x: sr.group_cross_entropy(x[:, 0], SOURCE / 4, GROUPS),
        lambda x: -(per_row(torch.log_softmax, x[:, 0]) * SOURCE / 4).sum() / SIZE,
    ),
    "linear": (
        lambda x: sr.linear_cross_entropy(x, x.cos(), SOURCE, linear_bias=x[:, 0]),
        lambda x: functional.cross_entropy(x @ x.cos().T + x[:, 0], SOURCE),
    ),
    "linear_rows": (
        lambda x: sr.linear_cross_entropy(x, x.cos(), SOURCE, reduction="none"),
        lambda x: functional.cross_entropy(x @ x.cos().T, SOURCE, reduction="none"),
    ),
    "graph_attention": (
        lambda x: sr.graph_attention(x[:, :2], nodes(x), SOURCE, GROUPS),
        lambda x: per_group(lambda t: t.sum(0), per_row(torch.softmax, x[:, :2])[..., None] * nodes(x)[SOURCE]),
    ),
    "dot_product_scores": (
        lambda x: sr.dot_product_scores(nodes(x), nodes(2 * x), SOURCE, INDEX),
        lambda x: (nodes(x)[INDEX] * nodes(2 * x)[SOURCE]).sum(2),
    ),
    "gatv2_scores": (
        lambda x: sr.gatv2_scores(nodes(x), nodes(-2 * x), nodes(x)[0], SOURCE, INDEX, edge=nodes(3 * x)),
        lambda x: (
            functional.leaky_relu(nodes(x)[INDEX] + nodes(-2 * x)[SOURCE] + nodes(3 * x), 0.2) * nodes(x)[0]
        ).sum(2),
    ),
    "edge_aggregate, mean": (
        lambda x: sr.edge_aggregate(None, x, SOURCE, INDEX, size=SIZE, reduce="mean", edge=x.sin()),
        lambda x: per_group(lambda t: t.mean(0), x[SOURCE] + x.sin()),
    ),
    "edge_aggregate, max": (
        lambda x: sr.edge_aggregate(x[:, 0], x, SOURCE, INDEX, size=SIZE, reduce="max"),
        lambda x: per_group(lambda t: t.amax(0), x[:, :1] * x[SOURCE]),
    ),
    "edge_aggregate, softmax": (
        lambda x: sr.edge_aggregate(
            None, x, SOURCE, INDEX, size=SIZE, reduce="softmax", edge=x, edge_projection=x[:4], activation="relu"
        ),
        lambda x: per_group(lambda t: (t.softmax(0) * t).sum(0), (x[SOURCE] + x @ x[:4].T).relu()),
    ),
    "scatter_max": (
        lambda x: torch_scatter.scatter_max(x, INDEX[:, None].repeat(1, 4), 0, dim_size=SIZE)[0],
        lambda x: per_group(lambda t: t.amax(0), x),
    ),
    "segment": (
        lambda x: pyg.segment(x, PTR, "mean"),
        lambda x: torch.stack([each.mean(0) for each in x.split([3, 2, 3])]),
    ),
}


@pytest.fixture(params=FUNCTIONS)
def pair(request):
    return FUNCTIONS[request.param]


@pytest.fixture
def x():
    return torch.rand(8, 4, dtype=torch.float64) + 0.1


def scalar(function):
    return lambda x: function(x).sin().sum()


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    result = function(x)
    return result, torch.autograd.grad(result.sin().sum(), x)[0]


def test_gradcheck(pair, x):
    assert_close(with_gradient(pair[0], x), with_gradient(pair[1], x))
    assert torch.autograd.gradcheck(pair[0], x.requires_grad_(), check_batched_grad=True, fast_mode=True)


def test_double_backward(pair, x):
    assert_close(*[torch.autograd.functional.hvp(scalar(each), x, x.cos()) for each in pair])


def test_forward_mode(pair, x):
    with forward_ad.dual_level():
        assert_close(*[tuple(forward_ad.unpack_dual(each(forward_ad.make_dual(x, x.cos())))) for each in pair])


def test_torch_func(pair, x):
    assert_close(*[func.grad(scalar(each))(x) for each in pair])
    assert_close(*[func.jvp(each, (x,), (x.cos(),)) for each in pair])
    assert_close(*[func.vmap(each)(torch.stack([x, 2 * x])) for each in pair])
    assert_close(*[func.hessian(scalar(each))(x) for each in pair])


def after_the_transform(function):
    def run(x):
        result, pull_back = func.vjp(function, x)
        return pull_back(result.cos())[0]

    return run


def with_ordinary_autograd(function):
    def run(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(func.vmap(func.grad(scalar(function)))(torch.stack([x, 2 * x])).square().sum(), x)

    return run


def forward_over_reverse(function):
    def run(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach().requires_grad_(), x.cos())
            return forward_ad.unpack_dual(torch.autograd.grad(scalar(function)(dual), dual)[0]).tangent

    return run


def partly_without_gradients(function):
    return func.grad(lambda x: func.grad(lambda y: (function(y) * torch.no_grad()(function)(x * y)).sum())(x).sum())


def along(function):
    return lambda x: func.jvp(function, (x,), (x.cos(),))[1]


NESTINGS = {
    "reverse over reverse": lambda f: func.jacrev(func.jacrev(scalar(f))),
    "forward over forward": lambda f: along(along(f)),
    "reverse over forward": lambda f: func.grad(scalar(along(f))),
    "third order": lambda f: func.grad(scalar(along(func.grad(scalar(f))))),
    "gradient of a batch": lambda f: func.grad(lambda x: func.vmap(f)(torch.stack([x, 2 * x])).sin().sum()),
    "two batches": lambda f: lambda x: func.vmap(func.vmap(f, 1), 3)(torch.stack([torch.stack([x, 2 * x], 1)] * 3, 3)),
    "after the transform": lambda f: func.grad(scalar(after_the_transform(f))),
    "with ordinary autograd": with_ordinary_autograd,
    "forward over reverse": forward_over_reverse,
    "partly without gradients": partly_without_gradients,
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_nested_transforms(pair, nest, x):
    assert_close(*[nest(each)(x) for each in pair])


@pytest.mark.parametrize(
    "name", ["softmax", "log_softmax", "logsumexp", "group_softmax", "mean", "max", "cross_entropy", "capped_loss"]
)
def test_transforms_and_second_derivatives_stay_on_the_kernels(name, x, monkeypatch):
    function = scalar(FUNCTIONS[name][0])
    monkeypatch.delattr(formulas.Formulas, "evaluate")
    found = [func.hessian(function)(x), torch.autograd.functional.hessian(function, x)]
    assert_close(found, [func.hessian(scalar(FUNCTIONS[name][1]))(x)] * 2)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize("options", [{}, {"z_loss": 0.1}, {"label_smoothing": 0.2, "softcap": 2.0, "temperature": 0.7}])
def test_the_derivatives_of_a_loss_equal_its_formula(reduction, is_soft, options, x, monkeypatch):
    logits = torch.stack([x, 3 * x.flip(0), 0 * x]).index_fill(2, torch.tensor([3]), -torch.inf if not options else 0)
    ids = torch.stack([INDEX, INDEX.masked_fill(INDEX == 1, -100), INDEX * 0 - 100])
    targets, weights = logits.softmax(2).flip(1) if is_soft else ids, (SOURCE % 3).double()

    def loss(x, target):
        return sr.cross_entropy(x, target, WEIGHT, sample_weight=weights, reduction=reduction, **options).sin().sum()

    def derivatives():
        of_both = func.vmap(func.grad(loss, (0, 1) if is_soft else 0))(logits, targets)
        return (
            of_both,
            func.vmap(func.hessian(loss))(logits, targets),
            func.jacrev(func.grad(loss))(logits[1], targets[1]),
        )

    found = derivatives()
    monkeypatch.delitem(routing.ENGINES, "cpu")
    assert_close(found, derivatives())


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3)])
def test_vmap_of_a_loss_over_nothing(shape):
    gradient, loss = func.vmap(func.grad_and_value(sr.cross_entropy))(torch.ones(shape), torch.zeros(shape[:2]).long())
    assert (gradient.shape, loss.tolist()) == (shape, [0] * shape[0])


@pytest.mark.parametrize("function", [sr.kl_divergence, sr.js_divergence])
def test_the_curvature_of_a_divergence_at_equal_logits_is_the_fisher_information(function, x):
    p, factor = x[0].softmax(0), 1 if function is sr.kl_divergence else 1 / 4
    for hessian in (func.hessian, lambda f: partial(torch.autograd.functional.hessian, f)):
        assert_close(hessian(lambda y: function(x[0], y))(x[0]), factor * (p.diag() - p.outer(p)))


def test_a_weight_of_zero_gets_its_gradient(x):
    weight = torch.tensor([1, 0, 2, 0], dtype=x.dtype)
    expected = func.grad(lambda weight: (x.exp() @ weight).log().sum())(weight)
    for derivative in (func.grad, func.jacfwd):
        assert_close(derivative(lambda weight: sr.logsumexp(x, weight=weight).sum())(weight), expected)


def test_samples_under_compile_and_vmap(x):
    certain, expected = 1e6 * x, sr.group_reduce(x, INDEX, "argmax")
    sample = partial(sr.group_sample, groups=INDEX, size=SIZE)
    assert_close(torch.compile(sample, fullgraph=True, backend="aot_eager")(certain), expected)
    assert_close(func.vmap(sample, randomness="different")(torch.stack([certain] * 2)), torch.stack([expected] * 2))


def test_an_index_that_changes_between_vmap_and_the_backward_pass(x):
    index, batch = INDEX.clone(), torch.stack([x, x]).requires_grad_()
    result = func.vmap(lambda x: sr.group_reduce(x, index, size=SIZE))(batch)
    index.add_(10**9)
    assert_close(torch.autograd.grad(result, batch, result)[0], result[:, INDEX])


def test_vmap_over_indices_and_targets(x):
    batch = torch.stack([INDEX, INDEX.flip(0)])
    for function in (lambda ids: sr.group_softmax(x, ids, size=SIZE), lambda ids: sr.cross_entropy(x, ids)):
        assert_close(func.vmap(function)(batch), torch.stack([function(ids) for ids in batch]))
        with pytest.raises(IndexError):
            func.vmap(function)(batch - 1)


def test_checkpointing_inference_and_determinism(pair, x):
    ours, expected = pair[0], with_gradient(pair[1], x)
    assert_close(with_gradient(lambda x: checkpoint(ours, x, use_reentrant=False), x), expected)
    with torch.inference_mode():
        assert_close(ours(x.clone()), expected[0])
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(with_gradient(ours, x), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_retained_graph_gives_the_same_gradient_again(pair, x):
    loss = scalar(pair[0])(x.requires_grad_())
    assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(loss, x))


def test_autocast(x):
    hidden, head = x.float().requires_grad_(), torch.randn(8, 4, requires_grad=True)
    results = []
    for enabled in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            logits = hidden @ head.T
            parts = [sr.cross_entropy(logits, SOURCE), sr.linear_cross_entropy(hidden, head, SOURCE)]
            assert [each.dtype for each in parts] == [torch.float32] * 2
            parts.append(sr.group_softmax(logits, INDEX).square().mean())
            assert parts[-1].dtype == logits.dtype
        results.append([(each.float(), torch.autograd.grad(each, head, retain_graph=True)) for each in parts])
    assert_close(*results, rtol=0.02, atol=0.004)


def test_meta(pair, x, monkeypatch):
    expected = pair[1](x)
    for name in ("INDEX", "SOURCE", "PTR", "WEIGHT", "MASK"):
        monkeypatch.setitem(globals(), name, globals()[name].to("meta"))
    result, gradient = with_gradient(pair[0], x.to("meta"))
    assert (result.shape, result.dtype, gradient.shape) == (expected.shape, expected.dtype, x.shape)


def everything(x):
    return torch.cat([ours(x).flatten() for ours, _ in FUNCTIONS.values()])


def everything_plain(x):
    return torch.cat([plain(x).flatten() for _, plain in FUNCTIONS.values()])


@pytest.mark.slow
def test_inductor(x):
    assert_close(with_gradient(torch.compile(everything, fullgraph=True), x), with_gradient(everything_plain, x))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_formulas_compile_to_one_graph(x, monkeypatch, dynamic):
    monkeypatch.delitem(routing.ENGINES, "cpu", raising=False)
    compiled = torch.compile(lambda x: everything(x), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_close(with_gradient(compiled, x), with_gradient(everything_plain, x))


def test_compiled_graphs_keep_the_kernels(x):
    graphs = []
    torch.compile(sr.softmax, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)(x)
    assert "softreduce.softmax" in graphs[0].code


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_export(x, strict):
    class Everything(torch.nn.Module):
        def forward(self, x):
            return everything(x)

    exported = torch.export.export(Everything(), (x,), strict=strict).module()
    assert_close(with_gradient(exported, 2 * x), with_gradient(everything_plain, 2 * x))


@pytest.mark.skipif(torch.__version__ < "2.6", reason="needs torch.compiler.set_stance")
def test_dynamic_shapes_compile_once():
    def step(x, index, groups, size):
        mixed = sr.graph_attention(x[:, :2], nodes(x), index, groups).flatten(1)
        pooled = sr.group_reduce(sr.softmax(x), index, "max", size=size) + torch_scatter.scatter_mean(
            x, index, 0, None, size
        )
        return sr.cross_entropy(x, index % 4) + sr.linear_cross_entropy(x, mixed + pooled, index)

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for rows, size, stance in [(11, 5, "default"), (29, 7, "fail_on_recompile")]:
        x, index = torch.randn(rows, 4, dtype=torch.float64), torch.randint(size, (rows,))
        rest = (index, sr.Groups(index, size), size)
        with torch.compiler.set_stance(stance):
            assert_close(*[with_gradient(lambda x, f=f, rest=rest: f(x, *rest), x) for f in (compiled, step)])
    with pytest.raises(IndexError):
        compiled(x.requires_grad_(), index + size, rest[1], size)


def test_opcheck(x):
    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            if operator.namespace == "softreduce":
                calls[operator] = arguments
            return operator(*arguments, **options or {})

    with Recorder():
        with_gradient(everything, x)
        sr.Groups.from_ptr(PTR).index.sum()
        sr.cross_entropy(x, INDEX, return_grad=True)
        with_gradient(lambda x: softmaxes.logsumexp_and_state(x, None, None, 1)[0], x)
        torch.autograd.functional.hvp(scalar(everything), x, x.cos())
        sr.cross_entropy(x, functional.one_hot(INDEX, 4))
        sr.group_sample(x, INDEX)
        sr.binary_cross_entropy(x, x.cos().requires_grad_())
        with_gradient(lambda x: sr.linear_kl_divergence(x, x, x, x.cos(), reduction="none"), x)
    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("softreduce::")}
    assert {each.name() for each in calls} == defined - FOR_SCRIPTS - {"softreduce::sort_index"}  # See gpu/.
    for operator, arguments in calls.items():
        arguments = [each.detach() if torch.is_tensor(each) else each for each in arguments]
        is_differentiable = "backward" not in operator.name() and operator.name() != "softreduce::draw"
        arguments[0].requires_grad_(arguments[0].is_floating_point() and is_differentiable)
        torch.library.opcheck(operator, tuple(arguments))
