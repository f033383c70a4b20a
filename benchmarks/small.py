"""Small calls, where the cost of Python and of the checks decides, beside the usual peers for each kind of input."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import dense, grouped
from .harness import Case, Contest

_USUAL = {"array": ("SciPy", "NumPy", "numpy_groupies"), "tensor": ("torch", "PyG"), "backward": ("torch", "PyG")}


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    for way in _USUAL:
        section = "Arrays" if way == "array" else "Tensors"
        for function, shape in [("softmax", (100,)), *[(each, (64, 10)) for each in dense.FUNCTIONS]]:
            row = (dense.build, function, way, shape, len(shape) - 1, "float32", "")
            yield Case(section, f"{function}, {way}, {' x '.join(map(str, shape))}", functools.partial(_usual, *row))
        for function, features in [("softmax", 8), ("softmax", 1), ("sum", 16), ("mean", 16), ("max", 16)][
            way == "array" :
        ]:
            features = 1 if way == "array" else features
            row = (grouped.build, function, way, 2000, features, 400, "unsorted", "")
            yield Case(section, f"grouped {function}, {way}, 2000 x {features}", functools.partial(_usual, *row))


def _usual(build: Callable[..., Contest], function: str, way: str, *details: Any) -> Contest:
    contest = build(function, way, *details)
    return Contest(contest.ours, {name: call for name, call in contest.peers.items() if name in _USUAL[way]})
