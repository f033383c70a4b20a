"""Fused language models against stock ones, on tiny random configurations."""

import copy
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM, LlamaForCausalLM, Trainer, TrainingArguments

from softreduce.compat.transformers import fuse, unfuse

VOCABULARY = 97
HOLDS_LOGITS = ".*holds all the logits"
FAMILIES = {
    "gpt2": {},  # Dropout, and a tied head.
    "llama": {},
    "phi": {},  # A bias.
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0},
    "mixtral": {"output_router_logits": True, "num_local_experts": 2, "router_aux_loss_coef": 0.5},
    "bamba": {"mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4},
}

pytestmark = pytest.mark.filterwarnings(f"error:{HOLDS_LOGITS}")


def build(family="llama", **options):
    settings = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings |= {} if family == "gpt2" else {"intermediate_size": 32, "num_key_value_heads": 2}
    settings |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "initializer_range": 0.5, "use_cache": False}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **settings | FAMILIES.get(family, {}) | options)
    )


def pair(family="llama", **options):
    """Returns a fused model and a stock one, with the same weights."""
    stock = build(family, **options)
    return fuse(copy.deepcopy(stock)), stock


def batch():
    tokens = torch.randint(3, VOCABULARY, (4, 9))
    return {"input_ids": tokens, "labels": tokens.masked_fill(torch.rand(tokens.shape) < 0.3, -100)}


def step(model, inputs):
    """Returns the logits, and the loss with its gradients."""
    torch.manual_seed(1)
    model.zero_grad()
    output = model(**inputs)
    output.loss.backward()
    return output.logits, [output.loss, *(each.grad for each in model.parameters() if each.grad is not None)]


def assert_same(found, expected, tolerance=2e-5):
    """Compares tensors, each relative to its largest entry. Some gradients are zero but for rounding, hence a floor."""
    for ours, theirs in zip(found, expected, strict=True):
        largest = max(theirs.detach().abs().nan_to_num().max().item(), 0.01)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True)


def assert_fused(model, stock, inputs=None, tolerance=2e-5):
    inputs = inputs or batch()
    logits, results = step(model, inputs)
    assert logits is None
    assert_same(results, step(stock, inputs)[1], tolerance)


def assert_stock(model, stock):
    inputs = batch()
    (logits, results), (stock_logits, stock_results) = step(model, inputs), step(stock, inputs)
    assert_same([logits, *results], [stock_logits, *stock_results])


def assert_stock_with_one_warning(model, stock, reason):
    with pytest.warns(UserWarning, match=f"{HOLDS_LOGITS}.*{reason}"):
        assert_stock(model, stock)
    assert_stock(model, stock)  # A second warning would be an error.


def state_of(model):
    """Returns all that a refusal must leave as it was."""
    modules = [
        (type(each), each.training, sorted(vars(each)), list(each._forward_pre_hooks), list(each._forward_hooks))
        for each in model.modules()
    ]
    tensors = [*model.parameters(), *model.buffers(), *(p.grad for p in model.parameters() if p.grad is not None)]
    return modules, [(id(each), each.tolist()) for each in tensors], torch.get_rng_state().tolist()


def assert_refused(model, reason):
    before = state_of(model)
    with pytest.raises(ValueError, match=reason):
        fuse(model)
    assert state_of(model) == before


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients(family):
    (fused, stock), inputs = pair(family), batch()
    for extra in ({}, {"num_items_in_batch": torch.tensor(50)}, {"shift_labels": inputs["labels"].flip(0)}):
        assert_fused(fused, stock, inputs | extra)


def test_other_arguments():
    (fused, stock), inputs = pair(), batch()
    tokens, labels = inputs["input_ids"], inputs["labels"]
    assert_fused(fused, stock, inputs | {"labels": labels[:, -3:], "logits_to_keep": 3})
    assert_fused(fused, stock, inputs | {"labels": labels[:, [1, 4]], "logits_to_keep": torch.tensor([1, 4])})
    assert_fused(fused, stock, inputs | {"labels": tokens, "ignore_index": int(tokens[0, 1])})
    assert_fused(fused, stock, inputs | {"labels": torch.full_like(labels, -100)})
    for output in (fused(tokens, None, None, None, None, labels), fused(**inputs, return_dict=False)):
        assert_same([output[0]], [stock(**inputs).loss])
        assert all(each is None for each in output[1:])
    assert fused.forward(**inputs).logits is None


def test_a_failed_call_leaves_the_head_working():
    (fused, stock), inputs = pair(), batch()
    with pytest.raises(ValueError, match="batch_size"):
        fused(**inputs, logits_to_keep=3)
    assert fused.lm_head(torch.ones(2, 16)).shape == (2, VOCABULARY)
    assert_fused(fused, stock)


def test_no_tensor_is_as_large_as_the_logits():
    class Sizes(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    (fused, stock), inputs = pair("gemma2", vocab_size=1000), batch()
    for model, holds_logits in [(fused, False), (stock, True)]:
        with Sizes() as sizes:
            step(model, inputs)
        assert (sizes.largest >= inputs["labels"].numel() * 1000) == holds_logits


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    stock = build("gpt2")
    model = copy.deepcopy(stock)
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": reentrant})
    assert_fused(fuse(model), stock)


def test_eval_mode_and_calls_without_labels_are_untouched():
    (fused, stock), inputs = pair(), batch()
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert torch.equal(*[model.generate(inputs["input_ids"], max_new_tokens=3) for model in (fused, stock)])
    assert_stock(fused.eval(), stock.eval())
    assert torch.equal(fused(inputs["input_ids"]).logits, stock(inputs["input_ids"]).logits)
    assert_fused(fuse(stock).train(), unfuse(fused).train())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_fused_and_stands_alone(duplicate):
    fused, stock = pair("gemma2")
    second = duplicate(fused)
    torch.nn.init.zeros_(fused.lm_head.weight)
    unfuse(fused)
    assert_fused(second, stock)
    assert_stock(unfuse(second), stock)


def test_resizing_and_saving(tmp_path):
    fused, stock = pair()
    for model in (fused, stock):
        torch.manual_seed(2)
        model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
    assert_fused(fused, stock)
    assert fused.state_dict().keys() == stock.state_dict().keys()
    fused.save_pretrained(tmp_path)
    assert_stock(AutoModelForCausalLM.from_pretrained(tmp_path).train(), stock)


def test_unfuse_leaves_no_trace():
    model = build("gpt2")
    model.transformer.drop.eval()
    step(model, batch())
    before = state_of(model)
    assert state_of(unfuse(unfuse(fuse(fuse(model))))) == before


def test_threads_share_a_model():
    (fused, stock), batches = pair(), [batch() for _ in range(3)]
    del batches[0]["labels"]
    barrier = threading.Barrier(len(batches), timeout=60)

    def call(inputs):
        with torch.no_grad():
            return fused(**inputs)

    def wait_until_all_are_in_a_call(*_):
        barrier.wait()

    fused.model.register_forward_hook(wait_until_all_are_in_a_call)
    with ThreadPoolExecutor(len(batches)) as pool:
        unlabelled, *labelled = pool.map(call, batches)
    assert_same([unlabelled.logits], [stock(**batches[0]).logits])
    assert [each.logits for each in labelled] == [None, None]
    assert_same([each.loss for each in labelled], [stock(**inputs).loss for inputs in batches[1:]])


def test_a_scale_or_softcap_may_change_after_fusing():
    for family, name, values in [
        ("gemma2", "final_logit_softcapping", (0.7, None)),
        ("granite", "logits_scaling", (9,)),
    ]:
        fused, stock = pair(family)
        for value in values:
            for model in (fused, stock):
                setattr(model.config, name, value)
            assert_fused(fused, stock)


def test_a_z_loss_is_refused_or_computed():
    assert_refused(build("bamba", z_loss_coefficient=0.1), "reads them outside its loss")
    fused, stock = pair("bamba")
    fused.z_loss_coefficient = stock.z_loss_coefficient = 0.1
    assert_stock_with_one_warning(fused, stock, "reads them outside its loss")


def change_through_a_view(logits):
    doubled = logits * 2
    logits.view(-1, VOCABULARY).mul_(3)
    return logits + doubled


def mask_in_place(logits):
    logits[..., :2] = -1e4
    return logits


def read_without_gradients(logits):
    with torch.no_grad():
        assert logits.argmax(-1).shape == logits.shape[:-1]
    return logits


def scale_without_gradients(logits):
    with torch.no_grad():
        half = logits / 2
    return logits - half


@pytest.mark.parametrize(
    "change",
    [
        change_through_a_view,
        mask_in_place,
        read_without_gradients,
        scale_without_gradients,
        lambda logits: logits * -1,
        lambda logits: logits.tanh().tanh(),
        lambda logits: torch.linspace(1, 2, VOCABULARY) * logits,
        lambda logits: torch.cat([logits[..., 1:], logits[..., :1]], dim=-1),
        lambda logits: torch.stack([logits, 1 - logits**2]).mean(0),
    ],
)
def test_any_other_use_of_the_logits_gives_the_stock_results(change):
    fused, stock = pair()
    stock_loss = stock.loss_function
    fused.loss_function = stock.loss_function = lambda logits, **rest: stock_loss(change(logits), **rest)
    assert_stock_with_one_warning(fused, stock, "changes its logits")


def double_with_a_hook(model):
    model.lm_head.register_forward_hook(lambda module, inputs, output: 2 * output)


def double_the_gradient(model):
    model.lm_head.register_full_backward_pre_hook(lambda module, gradients: (2 * gradients[0],))


def replace_forward(model):
    model.lm_head.forward = lambda hidden: 2 * hidden @ model.lm_head.weight.T


def wrap_the_head(model):
    model.lm_head = torch.nn.Sequential(model.lm_head, torch.nn.Tanh())


@pytest.mark.parametrize("alter", [double_with_a_hook, double_the_gradient, replace_forward, wrap_the_head])
def test_an_altered_head_is_refused_or_computed(alter):
    fused, stock = pair()
    alter(fused)
    alter(stock)
    assert_refused(stock, "its head")
    assert_stock_with_one_warning(fused, stock, "its head")


class DependsOnTheTypeOfLogits(LlamaForCausalLM):
    def forward(self, **inputs):
        output = super().forward(**inputs)
        output.loss = output.loss + torch.is_tensor(output.logits)
        return output


class FailsAfterChangingItself(LlamaForCausalLM):
    def forward(self, **inputs):
        self.calls = 1
        self.lm_head.weight.mul_(torch.rand(()))
        self.model.rotary_emb.inv_freq += 1
        raise KeyError("pixel_values")


def test_a_refusal_changes_nothing():
    other_loss, scale_per_class = build(), build("granite")
    step(other_loss, batch())
    other_loss.loss_function = lambda logits, **_: logits.sum()
    scale_per_class.config.__dict__["logits_scaling"] = torch.linspace(1, 2, VOCABULARY)
    scale_per_class.model.eval()
    assert_refused(other_loss, "its loss")
    assert_refused(scale_per_class, "changes its logits")
    assert_refused(DependsOnTheTypeOfLogits(build().config), "its stock loss was")
    assert_refused(FailsAfterChangingItself(build().config).eval(), "pixel_values")
    assert_refused(torch.nn.Linear(2, 2), "neither a Hugging Face model")


def trainer_of(model, folder, **options):
    torch.manual_seed(0)
    inputs = batch()
    rows = [{name: each[k] for name, each in inputs.items()} for k in range(4)]
    options |= {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "learning_rate": 0.1}
    arguments = TrainingArguments(folder, optim="sgd", max_steps=2, use_cpu=True, report_to=[], **options)

    def metrics(evaluation):
        return {"largest": evaluation.predictions.max()}

    return Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=metrics)


def results_of(trainer):
    loss, metrics = trainer.train().training_loss, trainer.evaluate()
    predictions = trainer.predict(trainer.eval_dataset).predictions
    assert predictions.shape == (4, 9, VOCABULARY)
    results = [loss, metrics["eval_loss"], metrics["eval_largest"], predictions, *trainer.model.parameters()]
    return [torch.as_tensor(each) for each in results]


def test_trainer(tmp_path):
    fused, stock = pair()
    assert_same(results_of(trainer_of(fused, tmp_path)), results_of(trainer_of(stock, tmp_path)))
    assert_fused(fused.train(), stock.train())


def test_trainer_with_label_smoothing_warns_once(tmp_path):
    with pytest.warns(UserWarning, match="label_smoothing_factor") as caught:
        found, expected = (results_of(trainer_of(model, tmp_path, label_smoothing_factor=0.1)) for model in pair())
    assert sum("holds all the logits" in str(each.message) for each in caught) == 1
    assert_same(found, expected)
