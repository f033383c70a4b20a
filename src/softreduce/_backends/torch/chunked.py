"""`ChunkedOperation`: the two primitives of an operation on linear heads.

A summed result gets its gradients in the forward pass, so that the logits are computed once and the backward pass only
scales them. With a result for each row, the backward pass computes the logits again.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._engine import Engine
from ..._types import Linear, Split
from ..heads import Outcome
from ..projection import Job
from ..protocol import Matrices
from . import formulas, matrices
from .gate import require
from .operator import Primitive, saved_arguments
from .private import has_bfloat16_products, is_dense_memory
from .routing import engine_name, engine_of, is_plain
from .tensors import accumulator, needs_grad

_MATRICES: Matrices[Tensor, torch.dtype] = matrices


def _is_autocast(device: str) -> bool:
    return device != "meta" and torch.is_autocast_enabled(device)


def engine_for_parts(x: Tensor) -> Engine:
    """Returns the engine for a loss that is computed in parts, and so cannot be left to autograd."""
    return engine_of(x) if engine_name(x) else formulas.IN_PLACE_OF_KERNELS


def whole_logits(linear: Linear[Tensor], dtype: torch.dtype, sample_weight: Tensor | None) -> Tensor:
    """For a formula. A finite row with a weight of 0 stays, for that weight's gradient."""
    (hidden, weight, bias), real, device = linear, accumulator(dtype), linear.hidden.device.type
    if sample_weight is not None:
        hidden = hidden.masked_fill((sample_weight == 0).unsqueeze(-1) & ~hidden.isfinite(), 0)
    with torch.autocast(device, enabled=False) if _is_autocast(device) else contextlib.nullcontext():
        return torch.nn.functional.linear(hidden.to(real), weight.to(real), None if bias is None else bias.to(real))


class ChunkedOperation:
    """Its primitives take the *operands*, then the dtype of the products, and which gradients are wanted.

    Args:
        parameters: Those of the operands, which start with the hidden states, the weight and the bias of each head.
        in_chunks: Takes a `Job` and the operands, as a function of `heads` does.
        formula: Takes the dtype and the operands, and returns the two results. Only the first is differentiable.
        check: Takes the operands, and returns the shapes of both results.
        second_dtype: That of the second result, if it is no float.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        *,
        heads: int,
        in_chunks: Callable[..., Outcome[Tensor]],
        formula: Callable[..., tuple[Tensor, Tensor]],
        check: Callable[..., tuple[Sequence[int], Sequence[int]]],
        second_dtype: torch.dtype | None = None,
    ) -> None:
        self._leaves, self._in_chunks, self._formula = 3 * heads, in_chunks, formula
        self._check, self._second_dtype = check, second_dtype
        parameters += ", ScalarType dtype, bool[] wanted"
        self.backward = Primitive(
            f"{name}_backward",
            f"Tensor grad, {parameters}",
            outputs=self._leaves,
            check=lambda grad, *arguments: require(grad, "grad", check(*arguments[:-2])[0]),
            kernel=self.run_backward,
            formula=self._backward_formula,
            fake=lambda grad, *arguments: self._fake_gradients(*arguments),
            batched=None,
        )
        self.forward = Primitive(
            name,
            parameters,
            outputs=2 + self._leaves,
            check=lambda *arguments: check(*arguments[:-2]),
            kernel=self.run_forward,
            formula=self._forward_formula,
            fake=self._fake,
            save=self.save,
            backward=lambda ctx, grad: self.gradients(ctx, grad, self.backward),
            differentiable=self._leaves,
            batched=None,
        )

    def arguments(self, *operands: Any, summed: bool) -> tuple[Any, ...]:
        leaves = operands[: self._leaves]
        dtype = functools.reduce(torch.promote_types, [each.dtype for each in leaves[::3] + leaves[1::3]])
        if dtype is not torch.float64 and _is_autocast(leaves[0].device.type):
            dtype = torch.get_autocast_dtype(leaves[0].device.type)
        return *operands, dtype, [summed and each is not None and needs_grad(each) for each in leaves]

    def _run(self, engine: Engine, arguments: Sequence[Any], upstream: Tensor | None, split: Split | None) -> Any:
        *operands, dtype, wanted = arguments
        hidden = operands[0]
        # A CPU without instructions for a half-precision product emulates it, several times slower than float32.
        if hidden.is_cpu and not (dtype is torch.bfloat16 and has_bfloat16_products()):
            dtype = accumulator(dtype)
        with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
            first, second, gradients = self._in_chunks(
                Job(_MATRICES, engine, dtype, wanted, upstream, split), *operands
            )
        return first, second, *[first.new_empty(0) if each is None else each for each in gradients]

    def run_forward(self, engine: Engine, *arguments: Any, split: Split | None = None) -> tuple[Tensor, ...]:
        return self._run(engine, arguments, None, split)

    def run_backward(self, engine: Engine, grad: Tensor, *arguments: Any, split: Split | None = None) -> Any:
        return self._run(engine, arguments, grad if grad.ndim else grad.expand(arguments[0].shape[:-1]), split)[2:]

    def _forward_formula(self, *arguments: Any) -> tuple[Tensor, ...]:
        """Gives no gradients, which autograd finds by itself here, but the operator's number of results."""
        first, second = self._formula(arguments[-2], *arguments[:-2])
        return first, second, *[first.new_empty(0) for _ in range(self._leaves)]

    def _backward_formula(self, grad: Tensor, *arguments: Any) -> Any:
        leaves, others = list(arguments[: self._leaves]), arguments[self._leaves :]
        for at in range(2, self._leaves, 3):
            leaves[at] = leaves[at - 1].new_zeros(leaves[at - 1].shape[0]) if leaves[at] is None else leaves[at]
        return torch.func.vjp(lambda *inputs: self._forward_formula(*inputs, *others)[0], *leaves)[1](grad)

    def _fake_gradients(self, *arguments: Any) -> tuple[Tensor, ...]:
        dtype, wanted = arguments[-2:]
        shapes = [arguments[at - 1].shape[:1] if at % 3 == 2 else arguments[at].shape for at in range(self._leaves)]
        return tuple(
            arguments[0].new_empty(shape if is_wanted else (0,), dtype=accumulator(dtype))
            for shape, is_wanted in zip(shapes, wanted, strict=True)
        )

    def _fake(self, *arguments: Any) -> tuple[Tensor, ...]:
        (first, second), gradients = self._check(*arguments[:-2]), self._fake_gradients(*arguments)
        return gradients[0].new_empty(first), gradients[0].new_empty(second, dtype=self._second_dtype), *gradients

    def save(self, ctx: Any, arguments: Sequence[Any], results: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*arguments[: len(self.forward.tensors)])
        ctx.options = arguments[len(self.forward.tensors) : -1]
        ctx.gradients = results[2:] if tuple(arguments[-1]) == ctx.needs_input_grad[: self._leaves] else None

    def gradients(self, ctx: Any, grad: Tensor, recompute: Callable[..., Any]) -> tuple[Tensor | None, ...]:
        arguments, wanted = saved_arguments(ctx), ctx.needs_input_grad[: self._leaves]
        # They are handed over and not copied, so a second backward pass must compute its own.
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None or torch.is_grad_enabled():
            gradients = recompute(grad, *arguments, list(wanted))
        else:
            in_place = is_plain(grad) and is_dense_memory(grad)
            if not (in_place and grad.is_cpu and grad.item() == 1):
                gradients = [each.mul_(grad) if in_place else each * grad for each in gradients]
        pairs = zip(gradients, arguments, wanted, strict=False)
        return tuple(each.to(x.dtype) if is_wanted else None for each, x, is_wanted in pairs)
