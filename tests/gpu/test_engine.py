"""The engine runs programs that it has never seen, and refuses bad ids."""

import importlib

import numpy as np
import pytest
import torch

import softreduce as sr
from softreduce._backends.torch import routing
from softreduce._program import Elements, Line, PerLine, program
from softreduce._types import Partition

from ..kinds import assert_close
from ..reference import exact
from .compile_kernels import second_derivatives

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def engine(kind):
    return importlib.import_module("softreduce._gpu")


@program
def standardise(line: Line, x: Elements, shift: float) -> tuple[Elements, PerLine]:
    centred = x - line.sum(x) / line.count()
    spread = (line.sum(centred * centred) / line.count()).sqrt()
    return centred / spread + shift, spread


@program
def rescale(line: Line, x: Elements, factor: PerLine) -> tuple[Elements, PerLine]:
    return x * factor, -factor


@program
def elementary(line: Line, x: Elements) -> tuple[Elements, Elements, Elements]:
    return line.exp(x), line.tanh(x), line.log1p(x.abs())


def test_a_new_program(kind, engine, random):
    x, index = random.normal(size=(700, 3)), random.permutation(np.repeat([0, 1], [5, 695]))
    groups = Partition(kind.make(index), None, 2, 700)
    found, spreads = engine.run(standardise, 0, groups, x=kind.make(x), shift=10.1)
    means, expected = (np.stack([fold(x[index == group], 0) for group in (0, 1)]) for fold in (np.mean, np.std))
    assert_close(spreads, expected, "float64")
    assert_close(found, (x - means[index]) / expected[index] + 10.1, "float64")


def test_a_program_with_no_folds_writes_empty_groups_too(kind, engine):
    groups = Partition(kind.make([2, 0, 2]), None, 3, 3)
    found = engine.run(rescale, 0, groups, x=kind.make([1.0, 2.0, 3.0]), factor=kind.make([10.0, 20.0, 30.0]))
    assert [each.tolist() for each in found] == [[30, 20, 90], [-10, -20, -30]]


@pytest.mark.parametrize("dtype, highest, slack", [("float32", 10, 0.1), ("float64", 700, 0.01)])
def test_elementary_functions(kind, engine, dtype, highest, slack):
    sizes = np.geomspace(1e-30, highest, 4000)
    x = np.concatenate([sizes, -sizes, np.linspace(-2, 2, 999), [np.nan]]).astype(dtype)
    found = engine.run(elementary, 0, None, x=kind.make(x))
    for ours, expected in zip(found, (np.exp(exact(x)), np.tanh(exact(x)), np.log1p(abs(exact(x)))), strict=True):
        assert_close(ours, expected, dtype, slack=slack)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a failed assertion ends a device's context; see test_device.py")
@pytest.mark.parametrize("bad", [-1, 2, 2**32])
def test_bad_ids_fail_an_assertion(kind, engine, bad):
    x, ids = kind.make(np.ones((2, 2))), kind.make([0, bad])
    with pytest.raises(RuntimeError, match="target holds a value that is neither"):
        sr.cross_entropy(x, ids)
    with pytest.raises(RuntimeError, match="groups holds a value outside"):
        engine.counts(Partition(ids, None, 2, 2))
    with pytest.raises(RuntimeError, match="ptr must rise from 0 to 1"):
        engine.counts(Partition(None, kind.make([0, bad, 1]), 2, 1))
    with pytest.raises(IndexError, match="the size is 0"):
        engine.counts(Partition(ids, None, 0, 2))


def test_second_derivatives_equal_those_of_the_formulas(kind, random, monkeypatch):
    x = random.normal(size=(100, 8))
    with torch.device(kind.device):
        found = kind.run(second_derivatives, kind.make(x), x)
        monkeypatch.delitem(routing.ENGINES, kind.device)
        for ours, expected in zip(found, kind.run(second_derivatives, kind.make(x), x), strict=True):
            assert_close(ours, expected, "float64", abs(expected).max())
