"""Fused language models on two gloo ranks over loopback, against stock ones that are sharded in the same way."""

import copy
import itertools
import os
import warnings
from dataclasses import replace
from datetime import timedelta
from functools import partial

import torch
from torch import distributed
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from softreduce.compat.transformers import fuse, unfuse

from .test_transformers import HOLDS_LOGITS, assert_fused, assert_same, assert_stock, batch, build
from .test_transformers_wrappers import BFLOAT16_TOLERANCE, fuse_and_wrap, lora

HAS_FSDP_ON_CPU = torch.__version__ >= "2.6"
if HAS_FSDP_ON_CPU:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

RANKS = 2
# The modules that FSDP2 gathers together with the head, apart from the root.
UNITS = {
    "in the root": lambda model: [],
    "alone": lambda model: [model.lm_head],
    "with the norm": lambda model: [model.model.norm, model.lm_head],
    "with the embedding": lambda model: [model.model.embed_tokens, model.lm_head],
}


def test_two_ranks(tmp_path):
    torch.multiprocessing.spawn(on_ranks, (tmp_path / "store",), RANKS)


def on_ranks(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", timedelta(minutes=3), RANKS, rank)
    warnings.filterwarnings("error", HOLDS_LOGITS)
    mesh = init_device_mesh("cpu", (RANKS,))
    check_data_parallel()
    if HAS_FSDP_ON_CPU:
        check_fsdp(mesh)
        check_fsdp_with_peft(mesh)
        check_fsdp_from_the_meta_device(mesh)
        check_fsdp_with_a_z_loss(mesh)
    check_tensor_parallel(mesh)
    distributed.destroy_process_group()


def shared_model(family="llama", **options):
    torch.manual_seed(0)
    return build(family, **options)


def own_batch(number=0):
    torch.manual_seed(10 * number + distributed.get_rank())
    return batch()


def sharded(model, mesh, unit, **options):
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    for modules in (*inner.model.layers, UNITS[unit](inner), model):
        if modules:
            fully_shard(modules, mesh=mesh, **options)
    return model


def train(model):
    """Takes two steps, the second on two calls. Returns whether each call had logits, and the losses and gradients."""
    optimizer, had_logits, results = torch.optim.SGD(model.parameters(), lr=0.01), set(), []
    for batches in ([0], [1, 2]):
        outputs = [model(**own_batch(number)) for number in batches]
        sum(each.loss for each in outputs).backward()
        had_logits |= {each.logits is not None for each in outputs}
        gradients = [each.grad for each in model.parameters() if each.requires_grad]
        results += [each.loss for each in outputs]
        results += [each.full_tensor() if isinstance(each, DTensor) else each for each in gradients]
        optimizer.step()
        optimizer.zero_grad()
    return had_logits, results


def assert_trains_fused(model, stock, tolerance=1e-4):
    had_logits, results = train(model)
    assert had_logits == {False}
    assert_same(results, train(stock)[1], tolerance)


def assert_trains_stock_with_one_warning(model, stock):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        had_logits, results = train(model)
    assert had_logits == {True}
    assert sum("holds all the logits" in str(each.message) for each in caught) == 1
    assert_same(results, train(stock)[1], tolerance=1e-4)


def check_data_parallel():
    for fuse_first in (True, False):
        fused = fuse_and_wrap(shared_model(), DistributedDataParallel, fuse_first)
        stock = DistributedDataParallel(shared_model())
        assert_fused(fused, stock, own_batch())
        assert_stock(unfuse(fused), stock)


def check_fsdp(mesh):
    half = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    cases = [
        ("in the root", {"tie_word_embeddings": True}, {}),
        ("in the root", {}, {"reshard_after_forward": True}),
        ("in the root", {}, {"mp_policy": half}),
        ("alone", {}, {}),
        ("alone", {}, {"reshard_after_forward": False}),
        ("alone", {}, {"mp_policy": replace(half, output_dtype=torch.float32)}),
        ("alone", {"family": "gemma2", "tie_word_embeddings": False}, {}),
        ("with the norm", {}, {}),
        ("with the embedding", {"tie_word_embeddings": True}, {}),
    ]
    for (unit, config, options), fuse_first in itertools.product(cases, (True, False)):
        shard = partial(sharded, mesh=mesh, unit=unit, **options)
        fused, stock = fuse_and_wrap(shared_model(**config), shard, fuse_first), shard(shared_model(**config))
        assert all(isinstance(each, DTensor) for each in fused.parameters())
        assert_trains_fused(fused, stock, BFLOAT16_TOLERANCE if "mp_policy" in options else 1e-4)
    assert_same([unfuse(fused)(**own_batch()).logits], [stock(**own_batch()).logits], tolerance=1e-4)


def check_fsdp_with_peft(mesh):
    for adapt, fuse_first in itertools.product((lora(), lora(modules_to_save=["lm_head"])), (True, False)):

        def wrap(model, adapt=adapt):
            return sharded(adapt(model), mesh, "alone")

        assert_trains_fused(fuse_and_wrap(shared_model(), wrap, fuse_first), wrap(shared_model()))


def check_fsdp_from_the_meta_device(mesh):
    stock = sharded(shared_model("phi"), mesh, "alone")  # Its head has a bias.
    with torch.device("meta"):
        model = build("phi")
    model = sharded(fuse(model), mesh, "alone").to_empty(device="cpu")
    model.load_state_dict(stock.state_dict())
    model.model.rotary_emb = copy.deepcopy(stock.model.rotary_emb)
    assert_trains_fused(model, stock)


def check_fsdp_with_a_z_loss(mesh):
    model, stock = (sharded(shared_model("bamba", z_loss_coefficient=0.1), mesh, "alone") for _ in range(2))
    assert_trains_stock_with_one_warning(fuse(model), stock)


def check_tensor_parallel(mesh):
    plan = {"lm_head": ColwiseParallel(output_layouts=Replicate())}
    model, stock = shared_model(vocab_size=98), shared_model(vocab_size=98)
    assert_trains_stock_with_one_warning(*[parallelize_module(each, mesh, plan) for each in (fuse(model), stock)])
