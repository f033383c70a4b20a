"""Fused masked and encoder-decoder models against stock ones."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification

from softreduce.compat.transformers import fuse

from .test_transformers import HOLDS_LOGITS, VOCABULARY, assert_fused, batch

ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BART = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in [("layers", 1), ("ffn_dim", 32)]}
FAMILIES = {
    "bert": (AutoModelForMaskedLM, ENCODER | {"intermediate_size": 32}),
    "roberta": (AutoModelForMaskedLM, ENCODER | {"intermediate_size": 32}),
    "distilbert": (AutoModelForMaskedLM, ENCODER | {"hidden_dim": 32}),
    "modernbert": (AutoModelForMaskedLM, ENCODER | {"intermediate_size": 32, "cls_token_id": 1, "sep_token_id": 2}),
    "t5": (AutoModelForSeq2SeqLM, ENCODER | {"d_ff": 32, "d_kv": 8, "decoder_start_token_id": 0}),
    "bart": (AutoModelForSeq2SeqLM, BART | {"d_model": 16}),
}

pytestmark = pytest.mark.filterwarnings(f"error:{HOLDS_LOGITS}")


def build(family, kind=None):
    usual_kind, settings = FAMILIES[family]
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    model = (kind or usual_kind).from_config(AutoConfig.for_model(family, **settings | tokens))
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_()
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients(family):
    stock, inputs = build(family), batch()
    fused = fuse(copy.deepcopy(stock))
    assert_fused(fused, stock, inputs)
    torch.testing.assert_close(fused.eval()(**inputs).logits, stock.eval()(**inputs).logits, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["bert", "t5", "bart"])
@pytest.mark.parametrize("autocasts", [False, True])
def test_half_precision(family, autocasts):
    stock = build(family).to(torch.float32 if autocasts else torch.bfloat16)
    fused = fuse(copy.deepcopy(stock))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
        assert_fused(fused, stock, tolerance=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "bart"])
def test_compiled(family):
    stock = build(family)
    assert_fused(torch.compile(fuse(copy.deepcopy(stock)), backend="eager"), stock)


def test_a_classifier_is_refused():
    with pytest.raises(ValueError, match="cannot be fused"):
        fuse(build("bert", AutoModelForSequenceClassification))
