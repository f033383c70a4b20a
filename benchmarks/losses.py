"""Choice sets, keys, and the loss of a linear head, each with its gradients.

"products" is the three matrix products alone, into used buffers. "chunked" is `F.linear_cross_entropy` with the given
rows in a chunk. "MiB" is how far a call raises the resident memory, the gradients included.
"""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import softreduce
from softreduce._backends.torch.private import has_bfloat16_products
from softreduce.compat.transformers import fuse

from .harness import OURS, Call, Case, Contest
from .peers import installed

_HEADS = [
    (2048, 768, 50_257, 0.0, "mean", "float32"),
    (2048, 768, 50_257, 0.6, "mean", "float32"),
    (2048, 768, 50_257, 0.0, "none", "float32"),
    (2048, 768, 50_257, 0.0, "mean", "bfloat16"),
    (8192, 256, 16_000, 0.0, "mean", "float32"),
    (512, 512, 151_936, 0.0, "mean", "float32"),
]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    for order in ("sorted", "unsorted"):
        yield Case(
            "Choice sets", f"500000 rows in 50000 {order} sets, float64", functools.partial(_choices, random, order)
        )
    for dtype, distinct in [
        *[(each, 50_000) for each in ("int64", "float64", "M8[s]", "U12", "object")],
        ("int64", 10**12),
    ]:
        name = f"from_keys, 500000 {dtype} keys, " + ("all distinct" if distinct > 10**6 else f"{distinct} distinct")
        yield Case("Keys", name, functools.partial(_keys, random, dtype, distinct))
    for row in _HEADS:
        if "bfloat16" in row and not has_bfloat16_products():
            continue  # The peers' emulated products are over 100 times slower, and would take hours.
        name = "{} tokens, {} features, {} classes, {:.0%} ignored, {}, {}".format(*row)
        yield Case("A linear head", name, functools.partial(_head, *row))
    if installed("transformers"):
        for name, kind, ignored in [("distilgpt2", "CausalLM", 0.0), ("distilbert-base-uncased", "MaskedLM", 0.85)]:
            yield Case(
                "A language model", f"{name}, 4 x 256 tokens", functools.partial(_language_model, name, kind, ignored)
            )


def _choices(random: np.random.Generator, order: str) -> Contest:
    index = np.sort(np.r_[:50_000, random.integers(50_000, size=450_000)])
    starts = np.flatnonzero(np.diff(index, prepend=-1))
    scores, chosen = random.normal(size=len(index)), np.diff(index, prepend=-1) > 0
    if order == "unsorted":
        shuffle = random.permutation(len(index))
        index, chosen = index[shuffle], chosen[shuffle]
    groups = softreduce.Groups(index)

    def by_hand() -> Any:
        if order == "sorted":
            peaks = np.maximum.reduceat(scores, starts)
        else:
            np.maximum.at(peaks := np.full(groups.size, -np.inf), index, scores)
        powers = np.exp(scores - peaks[index])
        sums = np.bincount(index, powers)
        return ((np.log(sums) + peaks).sum() - (scores * chosen).sum()) / groups.size, (
            powers / sums[index] - chosen
        ) / groups.size

    return Contest(lambda: softreduce.group_cross_entropy(scores, chosen, groups, return_grad=True), {"NumPy": by_hand})


def _keys(random: np.random.Generator, dtype: str, distinct: int) -> Contest:
    keys = random.integers(distinct, size=500_000) * 7919
    keys = keys.astype(str).astype(object) if dtype == "object" else keys.astype(dtype)
    return Contest(
        lambda: softreduce.Groups.from_keys(keys).index, {"np.unique": lambda: np.unique(keys, return_inverse=True)[1]}
    )


def _head(tokens: int, features: int, classes: int, ignored: float, reduction: str, dtype: str) -> Contest:
    hidden, weight = (torch.randn(n, features).div(features**0.25).to(getattr(torch, dtype)) for n in (tokens, classes))
    target = torch.randint(classes, (tokens,)).masked_fill(torch.rand(tokens) < ignored, -100)
    leaves = [each.detach().requires_grad_() for each in (hidden, weight)]

    def with_gradients(function: Any, **options: Any) -> Call:
        return lambda: (
            loss := function(*leaves, target, reduction=reduction, **options),
            *torch.autograd.grad(loss.sum(), leaves),
        )

    def unfused(hidden: Any, weight: Any, target: Any, reduction: str) -> Any:
        return functional.cross_entropy(hidden @ weight.T, target, reduction=reduction)

    peers = {"torch": with_gradients(unfused)}
    if hasattr(functional, "linear_cross_entropy"):
        for rows in (256, 1024):
            options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=rows, chunking_method=None)
            peers[f"chunked {rows}"] = with_gradients(functional.linear_cross_entropy, options=options)
    kept = hidden[target >= 0]
    logits, of_hidden, of_weight = kept.new_zeros(len(kept), classes), torch.zeros_like(kept), torch.zeros_like(weight)

    def products() -> None:
        torch.mm(kept, weight.T, out=logits)
        torch.mm(logits, weight, out=of_hidden)
        torch.mm(logits.T, kept, out=of_weight)

    notes = {"gradients MiB": f"{(hidden.nbytes + weight.nbytes) / 2**20:.0f}"}
    tolerance = 1e-3 if dtype == "float32" else 0.1
    ours = with_gradients(softreduce.linear_cross_entropy)
    return Contest(ours, peers, {"products": products}, tolerance, notes, (OURS, "torch", "chunked 256"))


def _language_model(name: str, kind: str, ignored: float) -> Contest:
    stock = getattr(installed("transformers"), f"AutoModelFor{kind}").from_pretrained(f"distilbert/{name}").train()
    for module in stock.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    fused, tokens = fuse(copy.deepcopy(stock)), torch.randint(stock.config.vocab_size, (4, 256))
    labels = tokens.masked_fill(torch.rand(tokens.shape) < ignored, -100)

    def step(model: Any) -> Any:
        loss = model(tokens, labels=labels).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))[0]

    return Contest(functools.partial(step, fused), {"torch": functools.partial(step, stock)}, weighed=(OURS, "torch"))
