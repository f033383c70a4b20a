"""Fused language models inside the wrappers and hooks of PEFT, `torch.compile`, `DataParallel` and accelerate."""

import copy
import inspect

import accelerate
import peft
import pytest
import torch
from accelerate import Accelerator, cpu_offload, dispatch_model
from accelerate.hooks import AlignDevicesHook, ModelHook, add_hook_to_module, remove_hook_from_module
from accelerate.state import AcceleratorState
from accelerate.utils import compile_regions
from packaging.version import Version

from softreduce.compat.transformers import fuse, unfuse

from .test_transformers import (
    HOLDS_LOGITS,
    VOCABULARY,
    assert_fused,
    assert_refused,
    assert_same,
    assert_stock,
    assert_stock_with_one_warning,
    batch,
    build,
    pair,
)

BFLOAT16_TOLERANCE = 0.03

pytestmark = pytest.mark.filterwarnings(f"error:{HOLDS_LOGITS}")
in_either_order = pytest.mark.parametrize("fuse_first", [True, False], ids=["fuse first", "wrap first"])


@pytest.fixture(autouse=True)
def _fresh_state():
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    torch.compiler.reset()


def wrapped_pair(wrap, fuse_first, family="llama"):
    """Returns a fused model and a stock one, with the same weights and in the same wrapper."""
    stock = build(family)
    model = copy.deepcopy(stock)
    return fuse_and_wrap(model, wrap, fuse_first), wrap(stock)


def fuse_and_wrap(model, wrap, fuse_first):
    return wrap(fuse(model)) if fuse_first else fuse(wrap(model))


def adapted(kind, **options):
    def wrap(model):
        torch.manual_seed(0)
        return peft.get_peft_model(model, kind(task_type="CAUSAL_LM", **options))

    return wrap


def lora(**options):
    return adapted(peft.LoraConfig, init_lora_weights=False, **options)


def compiled(model):
    return torch.compile(model, fullgraph=torch.__version__ >= "2.12", backend="aot_eager")


def mixed_precision(model):
    return Accelerator(mixed_precision="bf16", cpu=True).prepare(model)


def device_hooks(model):
    return dispatch_model(model, {"model": "cpu", "lm_head": "cpu"}, force_hooks=True)


def hook_on_the_head(model):
    add_hook_to_module(model.lm_head, AlignDevicesHook("cpu"))
    return model


WRAPPERS = {
    "LoRA": lora(),
    "modules_to_save": lora(modules_to_save=["lm_head"]),
    "prompt tuning": adapted(peft.PromptTuningConfig, num_virtual_tokens=3),
    "prefix tuning": adapted(peft.PrefixTuningConfig, num_virtual_tokens=3),
    "DataParallel": torch.nn.DataParallel,
    "device hooks": device_hooks,
    "hook on the head": hook_on_the_head,
    "device hooks and LoRA": lambda model: lora(modules_to_save=["lm_head"])(device_hooks(model)),
    "offload": lambda model: cpu_offload(model, execution_device="cpu"),
}


@in_either_order
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_fuse_and_unfuse_through(wrapper, fuse_first):
    fused, stock = wrapped_pair(WRAPPERS[wrapper], fuse_first)
    assert_fused(fused, stock)
    assert unfuse(fused) is fused
    assert_stock(fused, stock)
    assert_fused(fuse(fused), stock)


def test_switching_and_merging_adapters():
    fused, stock = wrapped_pair(lora(modules_to_save=["lm_head"]), fuse_first=False)
    for model in (fused, stock):
        model.get_output_embeddings().modules_to_save["default"].weight.data *= 2
    assert_fused(fused, stock)
    with torch.no_grad(), fused.disable_adapter(), stock.disable_adapter():
        inputs = batch()
        assert fused(**inputs).logits is None
        assert_same([fused(**inputs).loss], [stock(**inputs).loss])
    assert_fused(*[model.merge_and_unload().requires_grad_() for model in (fused, stock)])


def test_an_adapter_on_the_head_is_refused_or_computed():
    fused, stock = wrapped_pair(lora(target_modules=["q_proj", "lm_head"]), fuse_first=True)
    assert_refused(stock, "its head is peft")
    assert_stock_with_one_warning(fused, stock, "its head is peft")


def test_a_wrapper_that_needs_the_logits_is_refused():
    masks = {"cpt_token_ids": [3, 4], "cpt_mask": [1, 1], "cpt_tokens_type_mask": [1, 4]}
    assert_refused(adapted(peft.CPTConfig, **masks)(build()), "context-aware")


def test_one_compiled_graph():
    stock = build("gemma2")
    model = compiled(copy.deepcopy(stock))
    assert_fused(fuse(model), stock)
    model.config.final_logit_softcapping = stock.config.final_logit_softcapping = 0.7
    assert_fused(model, stock)
    assert_stock(unfuse(model), stock)


def test_a_graph_break_within_a_fused_call():
    fused, stock = pair()
    fused.model.norm.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    assert_fused(torch.compile(fused, backend="eager"), stock)


def test_a_compiled_model_with_a_new_head():
    fused, stock = pair()
    for model in (fused, stock):
        torch.manual_seed(2)
        model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
    assert_fused(compiled(lora()(fused)), lora()(stock))


@in_either_order
def test_regional_compilation(fuse_first):
    """accelerate makes a shallow copy of the model, and compiles its head apart."""
    stock = build(num_hidden_layers=2)
    fused = fuse_and_wrap(copy.deepcopy(stock), lambda model: compile_regions(model, backend="eager"), fuse_first)
    assert_fused(fused, stock)
    assert fused.eval()(**batch()).logits.shape == (4, 9, VOCABULARY)


def test_a_compiled_model_warns_without_breaking_its_graph():
    fused, stock = pair()
    stock_loss = stock.loss_function
    fused.loss_function = stock.loss_function = lambda logits, **rest: stock_loss(logits, **rest) + logits.mean()
    assert_stock_with_one_warning(compiled(fused), stock, "reads them outside its loss")


@in_either_order
def test_mixed_precision_and_its_copies(fuse_first):
    fused, stock = wrapped_pair(mixed_precision, fuse_first)
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert_fused(fused, stock, tolerance=BFLOAT16_TOLERANCE)
    second = copy.deepcopy(fused)
    torch.nn.init.zeros_(fused.lm_head.weight)
    assert_fused(second, stock, tolerance=BFLOAT16_TOLERANCE)
    assert_stock(unfuse(second), stock)
    assert_fused(fuse(second), stock, tolerance=BFLOAT16_TOLERANCE)


@pytest.mark.skipif(Version(accelerate.__version__) < Version("1.16"), reason="it binds the bare function again")
@in_either_order
@pytest.mark.parametrize("hooks", [lambda model: model, device_hooks], ids=["plain", "device hooks"])
def test_it_stays_fused_when_accelerate_lets_go(hooks, fuse_first):
    stock = build()
    fused = fuse_and_wrap(copy.deepcopy(stock), lambda model: mixed_precision(hooks(model)), fuse_first)
    Accelerator().unwrap_model(fused, keep_fp32_wrapper=False)
    assert_fused(fused, stock)
    remove_hook_from_module(fused, recurse=True)
    assert_fused(copy.deepcopy(fused), stock)
    assert_stock(unfuse(fused), stock)


def test_an_accelerate_hook_that_changes_values_is_refused():
    class Doubles(ModelHook):
        def post_forward(self, module, output):
            return 2 * output

    model = build()
    add_hook_to_module(model.lm_head, Doubles())
    assert_refused(model, "its head")


def replica_of(module, weights):
    """Does what `DataParallel` does for each GPU, with the parameters of the module `weights`."""
    replica = module._replicate_for_data_parallel()
    for name, child in module.named_children():
        setattr(replica, name, replica_of(child, getattr(weights, name)))
    for name, parameter in weights._parameters.items():
        setattr(replica, name, None if parameter is None else parameter.clone())
    return replica


@in_either_order
@pytest.mark.parametrize(
    ("wrap", "tolerance"), [(lambda model: model, 2e-5), (mixed_precision, BFLOAT16_TOLERANCE)], ids=["plain", "mixed"]
)
def test_a_replica_runs_its_own_weights(wrap, tolerance, fuse_first):
    fused, other, inputs = fuse_and_wrap(build(), wrap, fuse_first), wrap(build()), batch()
    found, expected = replica_of(fused, weights=other)(**inputs), other(**inputs)
    assert found.logits is None
    results = [[each.loss, *torch.autograd.grad(each.loss, list(other.parameters()))] for each in (found, expected)]
    assert_same(*results, tolerance)
