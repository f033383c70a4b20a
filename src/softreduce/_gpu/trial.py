"""Finds out whether Triton can run here."""

import torch
import triton


@triton.jit
def _nothing():
    pass


def launch_nothing(device: int) -> None:
    with torch.cuda.device(device):
        _nothing[(1,)]()
