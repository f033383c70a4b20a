"""Tiles so small that short lines take every stage and every loop."""

import importlib

import numpy as np
import pytest

import softreduce

from .. import reference
from ..kinds import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def _tiny_tiles(kind, monkeypatch):
    sweep = importlib.import_module("softreduce._gpu.sweep")
    for name, value in {"TILE": 128, "GROUPED_TILE": 128, "REGISTER_BYTES": 64, "ENOUGH_PROGRAMS": 2}.items():
        monkeypatch.setattr(sweep, name, value)


@pytest.mark.parametrize("shape", [(1, 41, 64), (2, 700, 1)])
def test_long_lines(kind, random, shape):
    x = random.normal(size=shape)
    assert_close(softreduce.softmax(kind.make(x), 1), reference.per_row(reference.softmax, 1, None, None, x), "float64")


def test_hubs_that_share_a_piece(kind, random):
    sizes = [256, 257, 300, 3, 0, 208, 600]
    x, index = random.normal(size=sum(sizes)), random.permutation(np.repeat(np.arange(7), sizes))
    expected = reference.per_row(reference.softmax, 0, index, 7, x)
    assert_close(softreduce.group_softmax(kind.make(x), kind.make(index)), expected, "float64")
    expected = reference.group_reduce(x, index, "var", 0, 7)
    assert_close(softreduce.group_reduce(kind.make(x), kind.make(index), "var"), expected, "float64")
