"""Fused language models against stock ones, on tiny random configurations."""

import copy
import inspect
import pickle

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

from softreduce.compat.transformers import fuse, unfuse

VOCABULARY = 97
FAMILIES = {
    "gpt2": {},
    "llama": {},
    "phi": {},  # A bias.
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0},
    "mixtral": {"output_router_logits": True, "num_local_experts": 2, "router_aux_loss_coef": 0.5},
}


def build(family):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {} if family == "gpt2" else {"intermediate_size": 32, "num_key_value_heads": 2}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = AutoConfig.for_model(family, initializer_range=0.5, **sizes, **tokens, **FAMILIES[family])
    return AutoModelForCausalLM.from_config(config)


def batch():
    tokens = torch.randint(3, VOCABULARY, (4, 9))
    return {"input_ids": tokens, "labels": tokens.masked_fill(torch.rand(tokens.shape) < 0.3, -100)}


def step(model, **inputs):
    torch.manual_seed(1)
    output = model(**inputs)
    return output.logits, output.loss, torch.autograd.grad(output.loss, list(model.parameters()))


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients(family):
    stock, inputs = build(family), batch()
    fused = fuse(copy.deepcopy(stock))
    for extra in ({}, {"num_items_in_batch": torch.tensor(50)}, {"shift_labels": inputs["labels"].flip(0)}):
        logits, *found = step(fused, **inputs, **extra)
        assert logits is None
        torch.testing.assert_close(found, list(step(stock, **inputs, **extra)[1:]), rtol=1e-4, atol=1e-5)


def test_calls_without_labels_are_untouched():
    stock, tokens = build("llama").eval(), batch()["input_ids"]
    fused = fuse(copy.deepcopy(stock))
    assert torch.equal(fused(tokens).logits, stock(tokens).logits)
    assert torch.equal(*[model.generate(tokens, max_new_tokens=3) for model in (fused, stock)])
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert fused(tokens, labels=tokens, return_dict=False)[1] is None


def test_copies_resizing_and_unfuse(tmp_path):
    stock, inputs = build("gpt2").eval(), batch()
    fused = fuse(fuse(copy.deepcopy(stock)))
    assert fused.state_dict().keys() == stock.state_dict().keys()
    for each in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        each.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
        logits, loss, _ = step(each, **inputs)
        assert logits is None
        torch.testing.assert_close(loss, unfuse(each)(**inputs).loss)
    fused.save_pretrained(tmp_path)
    for each in (AutoModelForCausalLM.from_pretrained(tmp_path), unfuse(fused)):
        assert torch.equal(each(**inputs).logits, stock(**inputs).logits)


def test_heads_that_cannot_be_reproduced_are_refused():
    wrapped, other_loss, shifted = (build("granite") for _ in range(3))
    wrapped.lm_head = torch.nn.Sequential(wrapped.lm_head, torch.nn.Tanh())
    other_loss.loss_function = lambda logits, **_: logits.sum()
    shifted.config.__dict__["logits_scaling"] = torch.linspace(1, 2, VOCABULARY)
    for model, reason in [(wrapped, "its head"), (other_loss, "its loss"), (shifted, "changes its logits")]:
        with pytest.raises(ValueError, match=reason):
            fuse(model)
        assert model.training
        assert "forward" not in vars(model)


def test_trainer(tmp_path):
    stock, inputs = build("llama"), batch()
    rows = [{name: each[k] for name, each in inputs.items()} for k in range(4)]
    results = []
    for model in (fuse(copy.deepcopy(stock)), stock):
        options = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "learning_rate": 0.1}
        arguments = TrainingArguments(tmp_path, optim="sgd", max_steps=2, use_cpu=True, report_to=[], **options)
        trainer = Trainer(model, arguments, train_dataset=rows)
        results.append((trainer.train().training_loss, trainer.evaluate(rows)["eval_loss"], model.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
