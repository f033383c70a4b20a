"""Softmax, log-softmax, logsumexp and cross-entropy along whole axes, on 100,000 elements and more.

Data is float32 unless stated. "backward" is the forward and backward pass on tensors, "compiled" is the same with
softreduce inside `torch.compile`, and "between" follows each call with a torch operation.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import softreduce

from .harness import Case, Contest
from .peers import Work, contest, installed, jax

special, onnx, onnxruntime = map(installed, ("scipy.special", "onnx", "onnxruntime"))

FUNCTIONS = ("softmax", "log_softmax", "logsumexp", "cross_entropy")
_LOSS_OPTIONS = ("weight", "smoothing", "ignored", "probabilities", "softcap", "z_loss", "sample_weight")
_CACHED_ROWS = [
    ("softmax", "array", (4096, 1024), 1, "float32", ""),
    ("softmax", "between", (256, 1024), 1, "float32", ""),
    ("softmax", "backward", (4096, 1024), 1, "float32", ""),
    ("softmax", "array", (500_000, 2), 1, "float32", ""),
    ("softmax", "array", (100_000, 10), 1, "float64", ""),
    ("softmax", "tensor", (30_000, 67), 1, "float32", ""),
    ("softmax", "array", (3_000_001,), 0, "float32", ""),
    ("softmax", "array", (1000, 3000), 0, "float32", ""),
    ("softmax", "tensor", (4, 21, 128, 128), 1, "float32", ""),
    ("softmax", "backward", (8, 12, 196, 196), 3, "float32", "mask"),
    ("softmax", "backward", (2048, 1000), 1, "bfloat16", ""),
    ("log_softmax", "array", (16, 262_144), 1, "float32", ""),
    ("log_softmax", "backward", (20_000, 100), 1, "float32", ""),
    ("log_softmax", "tensor", (2048, 1000), 1, "float16", ""),
    ("logsumexp", "array", (4096, 1024), 1, "float32", ""),
    ("logsumexp", "array", (300_000, 5), 0, "float64", ""),
    ("logsumexp", "backward", (64, 300, 50), 1, "float32", ""),
    ("cross_entropy", "backward", (4096, 1024), 1, "float32", ""),
    ("cross_entropy", "compiled", (4096, 1024), 1, "float32", ""),
    ("cross_entropy", "array", (100_000, 10), 1, "float32", "weight"),
    ("cross_entropy", "backward", (200_000, 3), 1, "float32", "weight"),
    ("cross_entropy", "backward", (4, 21, 128, 128), 1, "float32", "weight"),
    ("cross_entropy", "backward", (4, 21, 128, 128), 1, "float32", "channels-last"),
    ("cross_entropy", "backward", (4, 129, 8000), 2, "float32", "sliced"),
    ("cross_entropy", "backward", (128, 32_000), 1, "bfloat16", ""),
    *[("cross_entropy", "backward", (2000, 1000), 1, "float32", option) for option in _LOSS_OPTIONS[1:]],
]
_LARGE_ROWS = [
    ("softmax", "array", (512, 50_304), 1, "float32", ""),
    ("softmax", "tensor", (100_000, 1000), 1, "float32", ""),
    ("softmax", "array", (5000, 5000), 0, "float32", ""),
    ("log_softmax", "backward", (200_000, 128), 1, "float32", ""),
    ("logsumexp", "array", (200, 128_256), 1, "float32", ""),
    ("cross_entropy", "backward", (512, 50_304), 1, "float32", ""),
    ("cross_entropy", "backward", (4, 19, 512, 512), 1, "float32", ""),
]


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    drawn = [_draw(np.random.default_rng([seed, k])) for k in range(24)]
    for section, rows in [
        ("Usual shapes", _CACHED_ROWS),
        ("Beyond the cache", _LARGE_ROWS),
        ("Drawn at random", drawn),
    ]:
        for row in rows:
            function, way, shape, axis, dtype, option = row
            words = [function, way, " x ".join(map(str, shape)), f"axis {axis}" * (axis != len(shape) - 1)]
            name = ", ".join(filter(None, [*words, dtype * (dtype != "float32"), option]))
            yield Case(section, name, functools.partial(build, *row))
    if onnx and onnxruntime:
        for shape in [(100_000, 10), (10_000, 128), (256, 1024), (4096, 1024), (512, 50_304)]:
            yield Case("Into a used buffer", f"softmax, out=, {shape[0]} x {shape[1]}", functools.partial(_into, shape))


def _draw(random: np.random.Generator) -> tuple[Any, ...]:
    function, way = random.choice(FUNCTIONS), random.choice(["array", "tensor", "backward", "backward"])
    dtype = random.choice(["float32"] * 5 + ["float64"] * 2 + ["float16", "bfloat16"] * (way != "array"))
    elements = 10 ** random.uniform(5, 7)
    length = round(2 ** random.uniform(1, min(18, math.log2(elements))))
    inner = round((elements / length) ** random.uniform(0, 1)) if random.random() < 0.3 else 1
    shape = (math.ceil(elements / length / inner), length, inner)[: 2 + (inner > 1)]
    options = _LOSS_OPTIONS if function == "cross_entropy" else ["mask"]
    return str(function), str(way), shape, 1, str(dtype), str(random.choice(options)) * (random.random() < 0.3)


def build(function: str, way: str, shape: tuple[int, ...], axis: int, dtype: str, option: str) -> Contest:
    x = (3 * torch.randn(shape)).to(getattr(torch, dtype))
    if option == "channels-last":
        x = x.contiguous(memory_format=torch.channels_last)
    if option == "sliced":
        x = x[:, :-1]
    if function == "cross_entropy":
        work, *others = _loss(x, axis, option)
        return contest(work, way, x, *others)
    mask = [torch.rand(shape[-2:]) < 0.8] if option == "mask" else []
    for each in mask:
        each[0] = each[:, 0] = True  # The peers give NaN for a row that is all masked.
    return contest(_normalisation(function, axis), way, x, *mask)


def _normalisation(name: str, axis: int) -> Work:
    def hiding(function: Any, where: Any) -> Any:
        return lambda x, mask=None: function(x if mask is None else where(mask, x, -math.inf), axis)

    return Work(
        lambda x, mask=None: getattr(softreduce, name)(x, axis, where=mask),
        {"torch": hiding(getattr(torch, name), torch.where)},
        {"SciPy": hiding(getattr(special, name), np.where)} if special else {},
        jax and hiding(getattr(jax.nn, name), jax.numpy.where),
    )


def _loss(x: torch.Tensor, axis: int, option: str) -> tuple[Any, ...]:
    """Returns the work, the target, and the weights of the classes or rows."""
    classes, rows = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    target = (
        torch.randn(x.shape).softmax(axis).to(x.dtype) if option == "probabilities" else torch.randint(classes, rows)
    )
    if option == "ignored":
        target[torch.rand(rows) < 0.3] = -100
    weights = (torch.rand(rows if option == "sample_weight" else classes) + 0.5).to(x.dtype)
    smoothing = 0.1 * (option == "smoothing")
    scalars = {"smoothing": {"label_smoothing": smoothing}, "softcap": {"softcap": 5.0}, "z_loss": {"z_loss": 0.01}}

    def ours(x: Any, target: Any, weights: Any) -> Any:
        options = {option: weights} if "weight" in option else scalars.get(option, {})
        return softreduce.cross_entropy(x, target, axis=axis, **options)

    def in_torch(x: Any, target: Any, weights: Any) -> Any:
        if axis > 1:
            x, target = x.flatten(0, -2), target.flatten()
        if option == "sample_weight":
            return (functional.cross_entropy(x, target, reduction="none") * weights).sum() / weights.sum()
        x = 5 * torch.tanh(x / 5) if option == "softcap" else x
        loss = functional.cross_entropy(x, target, weights if option == "weight" else None, label_smoothing=smoothing)
        return loss + 0.01 * x.logsumexp(1).square().mean() if option == "z_loss" else loss

    def by_hand(xp: Any, logsumexp: Any, x: Any, target: Any, weights: Any) -> Any:
        x = 5 * xp.tanh(x / 5) if option == "softcap" else x
        normaliser = logsumexp(x, axis)
        if option == "probabilities":
            return (normaliser - (x * target).sum(axis)).mean()
        chosen = xp.take_along_axis(x, xp.expand_dims(target.clip(0), axis), axis).squeeze(axis)
        losses = normaliser - (chosen * (1 - smoothing) + x.mean(axis) * smoothing if smoothing else chosen)
        if option == "z_loss":
            losses += 0.01 * normaliser**2
        if option not in ("weight", "sample_weight", "ignored"):
            return losses.mean()
        shares = weights[target] if option == "weight" else target >= 0 if option == "ignored" else weights
        return (losses * shares).sum() / shares.sum()

    on_arrays = {"SciPy": functools.partial(by_hand, np, special.logsumexp)} if special else {}
    in_jax = jax and functools.partial(by_hand, jax.numpy, jax.nn.logsumexp)
    return Work(ours, {"torch": in_torch}, on_arrays, in_jax), target, weights


def _into(shape: tuple[int, int]) -> Contest:
    x, out = torch.randn(shape).numpy(), np.empty(shape, np.float32)
    ends = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in "xy"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Softmax", ["x"], ["y"])], "softmax", *ends)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = softreduce.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its workers would slow the next turn.
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    source, target = torch.from_numpy(x), torch.from_numpy(out)
    return Contest(
        lambda: softreduce.softmax(x, out=out),
        {"ONNX Runtime": lambda: session.run(None, {"x": x})[0]},
        {"plain pass": lambda: target.copy_(source)},
    )
