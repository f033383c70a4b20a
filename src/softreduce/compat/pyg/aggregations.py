"""Gives any module of PyG our reductions and grouped softmax, at the sizes and in the modes where they are faster."""

from typing import Any

from torch import Tensor
from torch_geometric import Index, nn, utils

from ..._backends import torch as tensors
from ..._edges import aggregate_messages
from ..._types import Messages
from . import utils as ours
from .passing import SwitchedLayer, has_hooks
from .switching import Switched, stock_class

_PLAIN = {nn.SumAggregation: "sum", nn.MeanAggregation: "mean", nn.MinAggregation: "min", nn.MaxAggregation: "max"}
# The fewest elements at which ours is faster.
_LEAST_ON_CPU = {"softmax": 0, "min": 2**16, "max": 2**16, "sum": 2**19, "mean": 2**20}
_LEAST_ON_GPU = {"softmax": 2**21, "min": 2**22, "max": 2**22}


def reductions_of(module: Any) -> list[tuple[str, Any]] | None:
    """Returns each reduction of an aggregation module with its scale, or None unless `edge_aggregate` has them all."""
    kind = stock_class(module)
    if kind in _PLAIN:
        return [(_PLAIN[kind], 1.0)]
    if kind is nn.SoftmaxAggregation:
        return [("fixed softmax" if module.semi_grad else "softmax", module.t)]
    if kind is not nn.MultiAggregation or any(stock_class(each) is kind or has_hooks(each) for each in module.aggrs):
        return None
    parts = [reductions_of(each) for each in module.aggrs]
    return None if None in parts else [each[0] for each in parts if each]


def _plain_index(src: Tensor, index: Tensor | None, how: str) -> Tensor | None:
    """Returns None where PyG's own is the better choice. A compiler can join that with the operations around it."""
    if index is None or index.ndim != 1 or not (src.is_floating_point() and tensors.is_plain(src)):
        return None
    least = (_LEAST_ON_CPU if src.is_cpu else _LEAST_ON_GPU if src.is_cuda else {}).get(how)
    if least is None or src.numel() < least:
        return None
    return index.as_tensor() if isinstance(index, Index) else index


def _as_messages(src: Tensor, index: Tensor, dim: int, size: int | None, how: str, scale: Any = 1.0) -> Tensor:
    """Each row is a node with one edge."""
    rows = tensors.moveaxis(src, dim % src.ndim, 0)
    source = tensors.singletons(rows.shape[0], src)
    result = aggregate_messages(Messages(rows, None, None, None, scale), source, index, size, how, has_relu=False)
    return tensors.moveaxis(result, 0, dim % src.ndim).contiguous()


def scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Tensor:
    how = {"add": "sum", "amin": "min", "amax": "max"}.get(reduce, reduce)
    if (plain := _plain_index(src, index, how)) is None:
        return utils.scatter(src, index, dim, dim_size, reduce)
    if how in ("min", "max") and tensors.needs_grad(src):  # Ties must share the gradient.
        return _as_messages(src, plain, dim, dim_size, how)
    return ours.scatter(src, plain, dim, dim_size, how)


def softmax(
    src: Tensor, index: Tensor | None = None, ptr: Tensor | None = None, num_nodes: int | None = None, dim: int = 0
) -> Tensor:
    if (plain := _plain_index(src, index, "softmax")) is None:
        return utils.softmax(src, index, ptr, num_nodes, dim)
    return ours.softmax(src, plain, None, num_nodes, dim)


class WithReductions(Switched):
    replacements = {utils.scatter: scatter, utils.softmax: softmax}  # noqa: RUF012


class LayerWithReductions(WithReductions, SwitchedLayer):
    pass


class FusedSoftmax(WithReductions):
    """`SoftmaxAggregation` in one kernel."""

    def forward(
        self: Any,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if (plain := _plain_index(x, index, "softmax")) is None or (self.channels != 1 and (x.ndim != 2 or dim % 2)):
            return self.stock.forward(self, x, index, ptr, dim_size, dim)
        ((how, scale),) = reductions_of(self) or []
        return _as_messages(x, plain, dim, dim_size, how, scale if x.ndim > 1 or not self.learn else scale[0])
