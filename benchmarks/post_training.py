"""Entropy, divergences, and the focal and binary losses, forward and backward; then the statistics of a linear head.

Data is float32 unless stated. A divergence differentiates the student, as in distillation. "MiB" is how far a call
raises the resident memory, the gradients included.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import softreduce

from .harness import OURS, Call, Case, Contest
from .peers import Work, contest, jax

FUNCTIONS = ("entropy", "kl", "js", "focal", "binary", "binary focal")
_SHAPES = [(1000, 100), (100_000, 10), (2000, 1000), (128, 50_257)]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    for function in FUNCTIONS:
        random = np.random.default_rng([seed, FUNCTIONS.index(function)])
        rows = [(shape, "float32") for shape in _SHAPES]
        for dtype in ("float32", random.choice(["float64", "bfloat16"])):
            elements, classes = 10 ** random.uniform(5, 7), round(2 ** random.uniform(2, 16))
            rows.append(((math.ceil(elements / classes), classes), str(dtype)))
        for shape, dtype in rows:
            name = f"{function}, {shape[0]} x {shape[1]}" + f", {dtype}" * (dtype != "float32")
            yield Case("Losses on logits", name, functools.partial(_on_logits, function, shape, dtype))
    for build, name in [(_statistics, "linear_log_probs"), (_distillation, "linear_kl_divergence")]:
        for tokens, features, classes in [(2048, 768, 50_000), (1024, 256, 16_000)]:
            sizes = f"{name}, {tokens} tokens, {features} features, {classes} classes"
            yield Case("Linear heads", sizes, functools.partial(build, tokens, features, classes))


def _by_hand(function: str, xp: Any, log_softmax: Any, log_sigmoid: Any, pick: Any) -> Any:
    def entropy(x: Any, _: Any) -> Any:
        logs = log_softmax(x, 1)
        return -(xp.exp(logs) * logs).sum(1)

    def relative(first: Any, second: Any) -> Any:
        return (xp.exp(first) * (first - second)).sum(1)

    def js(x: Any, teacher: Any) -> Any:
        first, second = log_softmax(teacher, 1), log_softmax(x, 1)
        mixture = xp.logaddexp(first, second) - math.log(2)
        return (relative(first, mixture) + relative(second, mixture)) / 2

    def focal(x: Any, target: Any) -> Any:
        logs = pick(log_softmax(x, 1), target[:, None], 1)
        return -((1 - xp.exp(logs)) ** 2 * logs).mean()

    def binary(x: Any, target: Any) -> Any:
        return (1 - target) * x - log_sigmoid(x)

    def binary_focal(x: Any, target: Any) -> Any:
        losses = binary(x, target)
        return ((1 - xp.exp(-losses)) ** 2 * losses).mean()

    return {
        "entropy": entropy,
        "kl": lambda x, teacher: relative(log_softmax(teacher, 1), log_softmax(x, 1)),
        "js": js,
        "focal": focal,
        "binary": functional.binary_cross_entropy_with_logits if xp is torch else lambda *both: binary(*both).mean(),
        "binary focal": binary_focal,
    }[function]


def _on_logits(function: str, shape: tuple[int, int], dtype: str) -> Contest:
    x, other = ((3 * torch.randn(shape)).to(getattr(torch, dtype)) for _ in range(2))
    if function == "focal":
        other = torch.randint(shape[1], shape[:1])
    elif function.startswith("binary"):
        other = (other > 2).to(x.dtype)
    ours = {
        "entropy": lambda x, _: softreduce.entropy(x),
        "kl": lambda x, teacher: softreduce.kl_divergence(teacher, x),
        "js": lambda x, teacher: softreduce.js_divergence(teacher, x),
        "focal": functools.partial(softreduce.cross_entropy, focal_gamma=2.0),
        "binary": softreduce.binary_cross_entropy,
        "binary focal": functools.partial(softreduce.binary_cross_entropy, focal_gamma=2.0),
    }[function]
    in_torch = _by_hand(
        function, torch, torch.log_softmax, functional.logsigmoid, lambda x, at, axis: x.gather(axis, at)
    )
    in_jax = jax and _by_hand(function, jax.numpy, jax.nn.log_softmax, jax.nn.log_sigmoid, jax.numpy.take_along_axis)
    found = contest(Work(ours, {"torch": in_torch}, in_jax=in_jax), "backward", x, other)
    found.is_strict = x.itemsize > 2  # The peers round each step to half precision.
    return found


def _head(tokens: int, features: int, classes: int) -> list[torch.Tensor]:
    return [torch.randn(rows, features).div(features**0.25) for rows in (tokens, classes)]


def _head_contest(ours: Any, plain: Any, leaves: list[torch.Tensor]) -> Contest:
    def with_gradients(function: Any) -> Call:
        return lambda: (result := function(), *torch.autograd.grad(result, leaves))

    notes = {"gradients MiB": f"{sum(each.nbytes for each in leaves) / 2**20:.0f}"}
    return Contest(with_gradients(ours), {"torch": with_gradients(plain)}, notes=notes, weighed=(OURS, "torch"))


def _statistics(tokens: int, features: int, classes: int) -> Contest:
    hidden, weight = (each.requires_grad_() for each in _head(tokens, features, classes))
    target = torch.randint(classes, (tokens,))

    def objective(log_probs: Any, entropy: Any, _: Any) -> Any:
        return (log_probs + 0.1 * entropy).mean()

    def plain() -> Any:
        logs = (hidden @ weight.T).log_softmax(1)
        return objective(logs.gather(1, target[:, None])[:, 0], -(logs.exp() * logs).sum(1), logs.argmax(1))

    return _head_contest(
        lambda: objective(*softreduce.linear_log_probs(hidden, weight, target)), plain, [hidden, weight]
    )


def _distillation(tokens: int, features: int, classes: int) -> Contest:
    teacher, student = _head(tokens, features, classes), [x.requires_grad_() for x in _head(tokens, features, classes)]

    def plain() -> Any:
        target, logs = ((hidden @ weight.T).log_softmax(1) for hidden, weight in (teacher, student))
        return functional.kl_div(logs, target, reduction="batchmean", log_target=True)

    return _head_contest(lambda: softreduce.linear_kl_divergence(*teacher, *student), plain, student)
