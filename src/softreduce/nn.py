"""PyTorch modules for softreduce's functions."""

from typing import Any

import torch
from torch import Tensor

from ._arguments import CLASS_AXIS, LAST_AXIS, UNSET, axis_or_dim, choice, count, softmax_axes
from ._arguments.axes import Axes
from ._arguments.losses import LOSS_REDUCTIONS, loss_options
from ._backends import arrays
from ._binary import binary_cross_entropy
from ._linear import linear_cross_entropy
from ._losses import cross_entropy
from ._scripting import scripted_binary_loss, scripted_loss, scripted_softmax
from ._softmax import log_softmax, softmax
from ._types import ArrayLike, LossReduction

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "LinearCrossEntropyLoss", "LogSoftmax", "Softmax"]


class _Normalisation(torch.nn.Module):
    def __init__(self, axis: Axes = LAST_AXIS, *, temperature: float = 1.0, dim: Axes = UNSET) -> None:
        super().__init__()
        self.dim = softmax_axes(axis, dim)
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"dim={self.dim}, temperature={self.temperature}"

    def _scripted(self, input: Tensor, where: Tensor | None, log: bool) -> Tensor:
        # TorchScript compiles only the branch that fits the attribute's type.
        axes: list[int] | None = None
        if isinstance(self.dim, int):
            axes = [self.dim]
        elif self.dim is not None:
            axes = list(self.dim)
        return scripted_softmax(input, axes, float(self.temperature), where, log)


class Softmax(_Normalisation):
    """`softreduce.softmax` as a module."""

    def forward(self, input: Tensor, where: Tensor | None = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(input, where, log=False)
        else:
            return softmax(input, self.dim, temperature=self.temperature, where=where)


class LogSoftmax(_Normalisation):
    """`softreduce.log_softmax` as a module."""

    def forward(self, input: Tensor, where: Tensor | None = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(input, where, log=True)
        else:
            return log_softmax(input, self.dim, temperature=self.temperature, where=where)


class _Loss(torch.nn.Module):
    """The options of a cross-entropy, with the class weights as a buffer."""

    weight: Tensor | None

    def __init__(
        self,
        weight: ArrayLike | None,
        *,
        ignore_index: int,
        reduction: LossReduction,
        label_smoothing: float,
        temperature: float,
        softcap: float | None,
        z_loss: float,
        focal_gamma: float,
    ) -> None:
        super().__init__()
        loss_options(ignore_index, label_smoothing, temperature, softcap, z_loss, focal_gamma)
        self.register_buffer("weight", _as_class_weights(weight))
        self.ignore_index = ignore_index
        self.reduction = choice(reduction, LOSS_REDUCTIONS, "reduction")
        self.label_smoothing = label_smoothing
        self.temperature = temperature
        self.softcap = softcap
        self.z_loss = z_loss
        self.focal_gamma = focal_gamma

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of format 1 have no `focal_gamma`, and may hold integer weights."""
        super().__setstate__({"focal_gamma": 0.0} | state)
        self.weight = _as_class_weights(self.weight)

    def _options(self) -> dict[str, Any]:
        return {
            "weight": self.weight,
            "ignore_index": self.ignore_index,
            "reduction": self.reduction,
            "label_smoothing": self.label_smoothing,
            "temperature": self.temperature,
            "softcap": self.softcap,
            "z_loss": self.z_loss,
            "focal_gamma": self.focal_gamma,
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items() if name != "weight")

    def _scripted(
        self,
        input: Tensor,
        target: Tensor,
        sample_weight: Tensor | None,
        axis: int | None = None,
        linear_weight: Tensor | None = None,
        linear_bias: Tensor | None = None,
    ) -> Tensor:
        softcap: float | None = None
        if self.softcap is not None:
            softcap = float(self.softcap)
        return scripted_loss(
            input,
            target,
            linear_weight=linear_weight,
            linear_bias=linear_bias,
            axis=axis,
            weight=self.weight,
            sample_weight=sample_weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=float(self.label_smoothing),
            temperature=float(self.temperature),
            softcap=softcap,
            z_loss=float(self.z_loss),
            focal_gamma=float(self.focal_gamma),
        )


def _as_class_weights(weight: ArrayLike | None) -> Tensor | None:
    """Returns floats, since a buffer of integers would round the weights that are later loaded into it."""
    if weight is None:
        return None
    if not isinstance(weight, Tensor):
        weight = torch.from_numpy(arrays.as_data(weight, "weight").copy())
    return weight if weight.is_floating_point() else weight.to(torch.get_default_dtype())


class CrossEntropyLoss(_Loss):
    """`softreduce.cross_entropy` as a module. Its `state_dict` is that of `torch.nn.CrossEntropyLoss`."""

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        axis: int | None = CLASS_AXIS,
        ignore_index: int = -100,
        reduction: LossReduction = "mean",
        label_smoothing: float = 0.0,
        temperature: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        focal_gamma: float = 0.0,
        dim: int | None = UNSET,
    ) -> None:
        super().__init__(
            weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
            temperature=temperature,
            softcap=softcap,
            z_loss=z_loss,
            focal_gamma=focal_gamma,
        )
        self.dim = axis_or_dim(axis, dim)

    def forward(self, input: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        if torch.jit.is_scripting():
            return self._scripted(input, target, sample_weight, axis=self.dim)
        else:
            return self._loss(input, target, sample_weight)

    def _loss(self, input: Tensor, target: Tensor, sample_weight: Tensor | None) -> Tensor:
        return cross_entropy(input, target, axis=self.dim, sample_weight=sample_weight, **self._options())


class BCEWithLogitsLoss(torch.nn.Module):
    """`softreduce.binary_cross_entropy` as a module. Its `state_dict` is that of `torch.nn.BCEWithLogitsLoss`."""

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        weight: ArrayLike | None = None,
        *,
        pos_weight: ArrayLike | None = None,
        focal_gamma: float = 0.0,
        label_smoothing: float = 0.0,
        ignore_index: int = -100,
        reduction: LossReduction = "mean",
    ) -> None:
        super().__init__()
        options = loss_options(ignore_index, label_smoothing, focal_gamma=focal_gamma)
        self.register_buffer("weight", _as_class_weights(weight))
        self.register_buffer("pos_weight", _as_class_weights(pos_weight))
        self.focal_gamma, self.label_smoothing = options.focal_gamma, options.smoothing
        self.ignore_index = options.ignore_index
        self.reduction = choice(reduction, LOSS_REDUCTIONS, "reduction")

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("focal_gamma", "label_smoothing", "ignore_index", "reduction")}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())

    def forward(self, input: Tensor, target: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        if torch.jit.is_scripting():
            return scripted_binary_loss(
                input,
                target,
                pos_weight=self.pos_weight,
                weight=self.weight,
                sample_weight=sample_weight,
                focal_gamma=float(self.focal_gamma),
                label_smoothing=float(self.label_smoothing),
                ignore_index=self.ignore_index,
                reduction=self.reduction,
            )
        else:
            return self._loss(input, target, sample_weight)

    def _loss(self, input: Tensor, target: Tensor, sample_weight: Tensor | None) -> Tensor:
        weights: dict[str, Any] = {"pos_weight": self.pos_weight, "weight": self.weight, "sample_weight": sample_weight}
        return binary_cross_entropy(input, target, **weights, **self._options())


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
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        weight: ArrayLike | None = None,
        ignore_index: int = -100,
        reduction: LossReduction = "mean",
        label_smoothing: float = 0.0,
        temperature: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        focal_gamma: float = 0.0,
    ) -> None:
        super().__init__(
            weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
            temperature=temperature,
            softcap=softcap,
            z_loss=z_loss,
            focal_gamma=focal_gamma,
        )
        self.linear = None
        if in_features is not None or num_classes is not None:
            sizes = count(in_features, "in_features"), count(num_classes, "num_classes")
            self.linear = torch.nn.Linear(*sizes, bias, device, dtype)

    def forward(
        self,
        input: Tensor,
        linear_weight: Tensor | None = None,
        target: Tensor | None = None,
        linear_bias: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """With a head of its own, the second argument is the target."""
        if self.linear is not None:
            if target is None:
                target = linear_weight
            elif linear_weight is not None:
                raise TypeError("This module owns its head, so call it with (hidden, target).")
            linear_weight = self.linear.weight
            if linear_bias is None:
                linear_bias = self.linear.bias
        if linear_weight is None or target is None:
            raise TypeError("Pass (hidden, linear_weight, target), or (hidden, target) if the module owns its head.")
        if torch.jit.is_scripting():
            return self._scripted(input, target, sample_weight, linear_weight=linear_weight, linear_bias=linear_bias)
        else:
            return self._loss(input, linear_weight, target, linear_bias, sample_weight)

    def _loss(
        self, input: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, sample_weight: Tensor | None
    ) -> Tensor:
        return linear_cross_entropy(
            input, weight, target, linear_bias=bias, sample_weight=sample_weight, **self._options()
        )
