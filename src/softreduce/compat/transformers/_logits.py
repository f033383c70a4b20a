"""Logits that are computed only if the model needs more of them than their cross-entropy.

The model's own code runs on a `DeferredLogits`. A bias, scales, a tanh, casts and flattening are only noted, and a
cross-entropy becomes `linear_cross_entropy`. Any other use computes the real logits, so the result is the stock one
whatever the model does with them, and however its configuration changes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..._backends.torch import is_sharded
from ..._linear import linear_cross_entropy
from ..._types import LossReduction, replace


class Step(NamedTuple):
    """A noted call of a tensor method on the result of an earlier step."""

    source: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Projection:
    """One call of the head, with all that the model has done to its result."""

    def __init__(self, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self.hidden, self.weight, self.bias = hidden, weight, bias
        self.grad_enabled = torch.is_grad_enabled()
        self.autocast_enabled = torch.is_autocast_enabled(hidden.device.type)
        self.autocast_dtype = torch.get_autocast_dtype(hidden.device.type)
        self.steps: list[Step] = []
        self.results: list[Tensor] = []  # Once computed: the head's result, and then each step's.
        self.has_fused_loss = False

    def autocast(self) -> torch.autocast:
        """Returns the autocast that the head was called in."""
        return torch.autocast(self.hidden.device.type, self.autocast_dtype, enabled=self.autocast_enabled)

    def can_defer(self) -> bool:
        return not self.results and torch.is_grad_enabled() == self.grad_enabled

    def compute(self) -> list[Tensor]:
        """Runs every step at once, so that a later change in place reaches just what it would have reached."""
        if not self.results:
            with torch.set_grad_enabled(self.grad_enabled), self.autocast():
                self.results.append(functional.linear(self.hidden, self.weight, self.bias))
                for step in self.steps:
                    self.results.append(getattr(self.results[step.source], step.method)(*step.args, **step.kwargs))
        return self.results


class Form(NamedTuple):
    """The logits are `scale * z`, or `softcap * tanh(scale * z / softcap)`, with `z` the head's result plus `bias`."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    scale: float = 1.0
    softcap: float | None = None
    bias: Tensor | None = None

    def times(self, factor: float) -> "Form":
        softcap = None if self.softcap is None else self.softcap * factor
        return replace(self, scale=self.scale * factor, softcap=softcap)

    def plus(self, term: Any) -> "Form | None":
        """Returns None unless the term has one value for each class, as BART's `final_logits_bias` does."""
        if not isinstance(term, Tensor) or is_sharded(term) or self.softcap is not None or self.bias is not None:
            return None
        fits = 0 < term.ndim <= len(self.shape) and term.numel() == term.shape[-1] == self.shape[-1]
        if not (fits and term.is_floating_point() and term.device == self.device):
            return None
        return replace(self, bias=term.reshape(-1) / self.scale, dtype=torch.promote_types(self.dtype, term.dtype))


class DeferredLogits:
    """Stands in for the result of a head, or for a tensor that the model derives from it.

    It is no subclass of `Tensor`, as `torch.compile` traces a plain object away entirely.
    """

    def __init__(self, projection: Projection, form: Form) -> None:
        self.projection, self.form = projection, form
        self.position = len(projection.steps)

    def tensor(self) -> Tensor:
        return self.projection.compute()[self.position]

    def apply(self, form: Form | None, method: str, *args: Any, **kwargs: Any) -> Any:
        """Notes a call whose result has the given form. If it has none, the call runs on the real logits."""
        if form is None or not self.projection.can_defer():
            return getattr(self.tensor(), method)(*_computed(args), **_computed(kwargs))
        self.projection.steps.append(Step(self.position, method, args, kwargs))
        return DeferredLogits(self.projection, form)

    @property
    def shape(self) -> torch.Size:
        return self.tensor().shape if self.projection.results else self.form.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.form.dtype

    @property
    def device(self) -> torch.device:
        return self.form.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __add__(self, term: Any) -> Any:
        return self.apply(self.form.plus(term), "__add__", term)

    def __mul__(self, factor: Any) -> Any:
        return self.apply(self.form.times(factor) if _is_scale(factor) else None, "__mul__", factor)

    def __rmul__(self, factor: Any) -> Any:
        return self * factor

    def __truediv__(self, divisor: Any) -> Any:
        return self.apply(self.form.times(1 / divisor) if _is_scale(divisor) else None, "__truediv__", divisor)

    def tanh(self) -> Any:
        return self.apply(replace(self.form, softcap=1.0) if self.form.softcap is None else None, "tanh")

    def to(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _computed(args), _computed(kwargs)
        cast = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        form = replace(self.form, dtype=cast.dtype, device=cast.device) if cast.is_floating_point() else None
        return self.apply(form, "to", *args, **kwargs)

    def float(self) -> Any:
        return self.to(torch.float32)

    def contiguous(self, **kwargs: Any) -> Any:
        return self.apply(self.form, "contiguous", **kwargs)

    def view(self, *shape: Any, **kwargs: Any) -> Any:
        return self.apply(self._flattened(shape), "view", *shape, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return self.apply(self._flattened(shape), "reshape", *shape, **kwargs)

    def _flattened(self, shape: tuple[Any, ...]) -> Form | None:
        *rows, classes = self.form.shape
        if shape != (-1, classes):
            return None
        return replace(self.form, shape=torch.Size([math.prod(rows), classes]))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.tanh and not kwargs:
            return args[0].tanh()
        if function is Tensor.add and not kwargs and not isinstance(args[0], DeferredLogits):
            return args[1].__add__(args[0])  # `torch.compile` turns `logits + bias` into `bias.add(logits)`.
        if function is functional.cross_entropy and len(args) == 2 and _is_plain_cross_entropy(*args, **kwargs):
            return _fused_cross_entropy(*args, **kwargs)
        return function(*_computed(args), **_computed(kwargs))


def _computing(method: str) -> Callable[..., Any]:
    return lambda logits, *args: logits.apply(None, method, *args)


# Python looks operators up on the class, where `__getattr__` does not answer.
for _name in (
    *("radd", "iadd", "sub", "rsub", "isub", "imul", "rtruediv", "itruediv", "neg", "pos", "abs"),
    *("pow", "rpow", "ipow", "mod", "rmod", "floordiv", "rfloordiv", "matmul", "rmatmul"),
    *("eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem", "len", "iter", "bool"),
):
    setattr(DeferredLogits, f"__{_name}__", _computing(f"__{_name}__"))


def _computed(value: Any) -> Any:
    """Returns `value` with real logits in place of any deferred ones."""
    if isinstance(value, DeferredLogits):
        return value.tensor()
    if type(value) in (tuple, list):
        return type(value)([_computed(each) for each in value])
    if type(value) is dict:
        return {name: _computed(each) for name, each in value.items()}
    return value


def _is_scale(factor: Any) -> bool:
    return isinstance(factor, (int, float)) and 0 < factor < math.inf


def _is_plain_cross_entropy(
    logits: Any, target: Any, *, label_smoothing: float = 0.0, weight: Any = None, **options: Any
) -> bool:
    return (
        isinstance(logits, DeferredLogits)
        and logits.projection.can_defer()
        and type(target) is Tensor
        and target.dtype == torch.int64
        and len(logits.shape) == 2
        and target.shape == logits.shape[:1]
        and label_smoothing == 0
        and weight is None
        and options.get("size_average") is None
        and options.get("reduce") is None
    )


def _fused_cross_entropy(
    logits: DeferredLogits, target: Tensor, *, ignore_index: int = -100, reduction: LossReduction = "mean", **_: Any
) -> Tensor:
    projection = logits.projection
    projection.has_fused_loss = True
    target, bias = target.to(projection.hidden.device), projection.bias
    if (added := logits.form.bias) is not None:
        bias = added.to(target.device) if bias is None else bias + added.to(target.device)
    with projection.autocast():
        loss = linear_cross_entropy(
            projection.hidden.reshape(-1, projection.hidden.shape[-1]),
            projection.weight,
            target,
            linear_bias=bias,
            ignore_index=ignore_index,
            reduction=reduction,
            temperature=1 / logits.form.scale,
            softcap=logits.form.softcap,
        )
    if reduction == "mean":  # The mean of no tokens is NaN in torch, and 0 in `linear_cross_entropy`.
        loss = loss.masked_fill((target == ignore_index).all(), math.nan)
    is_widened = logits.dtype.itemsize == 2 and torch.is_autocast_enabled(logits.device.type)
    return loss.to(logits.device, torch.float32 if is_widened else logits.dtype)
