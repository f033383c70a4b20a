"""PyTorch modules for softreduce's functions."""

from typing import Any

import torch

from . import _numpy
from ._arguments import UNSET, axis_or_dim, choice, count
from ._linear import linear_cross_entropy
from ._losses import LOSS_REDUCTIONS, cross_entropy, loss_options
from ._softmax import Axes, log_softmax, softmax

__all__ = ["CrossEntropyLoss", "LinearCrossEntropyLoss", "LogSoftmax", "Softmax"]


class _Normalisation(torch.nn.Module):
    def __init__(self, axis: Axes = -1, *, temperature: float = 1.0, dim: Axes = UNSET) -> None:
        super().__init__()
        self.dim = axis_or_dim(axis, dim, -1)
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"dim={self.dim}, temperature={self.temperature}"


class Softmax(_Normalisation):
    """`softreduce.softmax` as a module."""

    def forward(self, input: torch.Tensor, where: Any = None) -> torch.Tensor:
        return softmax(input, self.dim, temperature=self.temperature, where=where)


class LogSoftmax(_Normalisation):
    """`softreduce.log_softmax` as a module."""

    def forward(self, input: torch.Tensor, where: Any = None) -> torch.Tensor:
        return log_softmax(input, self.dim, temperature=self.temperature, where=where)


class _Loss(torch.nn.Module):
    """The options of a cross-entropy, with the class weights as a buffer."""

    weight: torch.Tensor | None

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        temperature: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__()
        loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss)
        if weight is not None and not isinstance(weight, torch.Tensor):
            weight = torch.from_numpy(_numpy.as_data(weight, "weight").copy())
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = choice(reduction, LOSS_REDUCTIONS, "reduction")
        self.label_smoothing = label_smoothing
        self.temperature = temperature
        self.softcap = softcap
        self.z_loss = z_loss

    def _options(self) -> dict[str, Any]:
        return {
            "ignore_index": self.ignore_index,
            "reduction": self.reduction,
            "label_smoothing": self.label_smoothing,
            "temperature": self.temperature,
            "softcap": self.softcap,
            "z_loss": self.z_loss,
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


class CrossEntropyLoss(_Loss):
    """`softreduce.cross_entropy` as a module. Its `state_dict` is that of `torch.nn.CrossEntropyLoss`."""

    def __init__(self, weight: Any = None, *, axis: int | None = None, dim: int | None = UNSET, **options: Any) -> None:
        super().__init__(weight, **options)
        self.dim = axis_or_dim(axis, dim, None)

    def forward(self, input: torch.Tensor, target: Any, sample_weight: Any = None) -> torch.Tensor:
        return cross_entropy(input, target, self.weight, axis=self.dim, sample_weight=sample_weight, **self._options())


class LinearCrossEntropyLoss(_Loss):
    """`softreduce.linear_cross_entropy` as a module.

    Given `in_features` and `num_classes`, it owns its head as `linear`, like `torch.nn.LinearCrossEntropyLoss`, and
    is called with `(hidden, target)`. Without them it is called with `(hidden, linear_weight, target)`.
    """

    def __init__(
        self,
        in_features: int | None = None,
        num_classes: int | None = None,
        *,
        bias: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.linear = None
        if in_features is not None or num_classes is not None:
            sizes = count(in_features, "in_features"), count(num_classes, "num_classes")
            self.linear = torch.nn.Linear(*sizes, bias, device, dtype)

    def forward(self, input: torch.Tensor, *arguments: Any, **named: Any) -> torch.Tensor:
        """Also takes `sample_weight=`, and with no head of its own, `linear_bias=`."""
        if self.linear is not None:
            arguments, named = (self.linear.weight, *arguments), {"linear_bias": self.linear.bias, **named}
        named = {"weight": self.weight, **self._options(), **named}
        return linear_cross_entropy(input, *arguments, **named)
