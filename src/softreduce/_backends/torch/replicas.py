"""Checks that plain tensors beside a DTensor hold the same on all ranks, in place of guessing that they do."""

import torch
from torch import Tensor, distributed
from torch.distributed.tensor import DeviceMesh

from ..._types import ArrayLike
from . import tensors
from .gate import admit

_MIXER = 0x2545F4914F6CDD1D
_SAME_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def check_same_on_all_ranks(mesh: DeviceMesh, like: Tensor, named: dict[str, ArrayLike]) -> None:
    """Raises on every rank if a plain argument differs between any two. They exchange one number for each."""
    plain = {name: x for name, x in named.items() if x is not None and not tensors.is_sharded(x)}
    if not plain:
        return
    prints = torch.stack([_fingerprint(admit(tensors.as_companion(x, like, name), name)) for name, x in plain.items()])
    extremes = torch.cat([prints, ~prints])
    for group in mesh.get_all_groups():
        distributed.all_reduce(extremes, distributed.ReduceOp.MAX, group)
    highest, lowest = extremes[: len(plain)], ~extremes[len(plain) :]
    for name, differs in zip(plain, (highest != lowest).tolist(), strict=True):
        if differs:
            raise ValueError(
                f"{name} is a plain tensor beside a DTensor, so it must hold the whole, but it differs between ranks. "
                "If each rank has its own batch, wrap the batch with DTensor.from_local(x, mesh, [Shard(0)]). "
                "Under FSDP, compute the loss inside the sharded module's forward, where its weight is whole."
            )


def _fingerprint(x: Tensor) -> Tensor:
    """Hashes the bits and the shape. Each row and each column is summed, and then mixed with its position."""
    bits = x.detach().view(_SAME_WIDTH[x.itemsize])
    bits = bits.flatten(0, -2) if x.ndim > 1 else bits.reshape(-1, 1)
    # Sums in the elements' own type may wrap around, and need no wider copy.
    sums = [bits.sum(axis, dtype=bits.dtype).long() for axis in (0, 1)]
    words = torch.cat([*sums, bits.new_tensor(x.shape, dtype=torch.int64)])
    for _ in range(2):
        words = (words + torch.arange(len(words), device=x.device)) * _MIXER
        words = words ^ (words >> 29)
    return words.sum()
