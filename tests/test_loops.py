"""Every loop of the CPU engine, forced in turn on the same inputs, against the reference."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import softreduce as sr
from softreduce._backends.torch import operations
from softreduce._cpu import engine
from softreduce._cpu.loops import choice, layout
from softreduce._cpu.loops.scatter import Scatter, can_scatter
from softreduce._cpu.loops.stream import Stream
from softreduce._cpu.loops.sweep import Sweep

from . import reference
from .conformance import test_selection as selection
from .conformance.inputs import draw_index
from .conformance.test_losses import OPTIONS, check_loss
from .conformance.test_reductions import check_reduction
from .conformance.test_softmax import check_normalisation
from .kinds import Kind, assert_close, rounded

TENSORS = Kind("cpu")


@pytest.fixture
def force(monkeypatch):
    """Replaces a name of the engine, with no plan kept from before or after."""

    def forget():
        engine._recipes.clear()
        layout.plan_layout.cache_clear()

    forget()
    yield monkeypatch.setattr
    forget()


@pytest.fixture(params=["sweep", "sweep in pieces", "stream", "scatter"])
def loop(request, force):
    used = []

    def choose(call):
        wanted = {"stream": Stream, "scatter": Scatter if can_scatter(call.graph) else Stream}.get(request.param, Sweep)
        used.append(Sweep if call.size is None else wanted)
        return used[-1]

    force(choice, "choose_loop", choose)
    if "pieces" in request.param:
        force(layout, "RUN", 2)
    yield
    assert used


GROUPED = pytest.mark.parametrize("width, arrangement", [(1, "hub"), (3, "sorted hub"), (13, "hub")])


@GROUPED
@pytest.mark.parametrize("how", reference.REDUCTIONS)
def test_reductions(loop, random, how, width, arrangement):
    check_reduction(TENSORS, random, how, "float32", (2, 700, width), 1, 20, arrangement)


@GROUPED
@pytest.mark.parametrize("how", ["sum", "mean", "max", "std"])
@pytest.mark.parametrize("way", ["where", "skipna"])
def test_reductions_with_rows_left_out(loop, random, how, width, arrangement, way):
    selection.test_reductions_leave_rows_out(TENSORS, random, how, "float32", (700, width), arrangement, way)


@pytest.mark.parametrize("is_per_row", [True, False])
def test_weighted_means(loop, random, is_per_row):
    selection.test_weighted_reductions(TENSORS, random, "mean", "float32", (1500, 13), "unsorted", is_per_row)


@GROUPED
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_grouped_softmax(loop, random, name, width, arrangement):
    x, index = rounded(random.normal(size=(700, width)) * 3, "float32"), draw_index(random, 700, 20, arrangement)
    function = partial(getattr(sr, "group_" + name), groups=index, temperature=0.7)
    check_normalisation(TENSORS, random, name, function, x, 0, index, 20, 0.7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "wild", [[88, 89], [-100, -101], [-20, -84], [-1e9, 0], [np.inf, 0], [np.nan, 0], [-np.inf] * 2]
)
def test_logits_that_need_their_maximum(loop, dtype, wild):
    x, index = rounded([0.5, wild[0], -1, wild[1]] * 9, dtype), np.array([0, 2, 0, 2] * 9)
    assert_close(sr.group_softmax(x, index), reference.per_row(reference.softmax, 0, index, 3, x), dtype)
    expected = reference.group_reduce(x, index, "logsumexp", 0, 3)
    assert_close(sr.group_reduce(x, index, "logsumexp"), expected, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("wild", [[3e4, 3e4], [-1e9, 0], [np.inf, 0], [np.nan, 0], [-np.inf] * 2])
def test_the_gradient_of_logsumexp_from_its_state(loop, force, dtype, wild):
    x, index = TENSORS.make([0.5, wild[0], -1, wild[1]] * 9, dtype), np.array([0, 2, 0, 2] * 9)
    function = partial(sr.group_reduce, groups=index, reduce="logsumexp")
    expected = TENSORS.run(function, x, 3)
    force(operations, "_WORTH_A_STATE", 0)
    for ours, theirs in zip(TENSORS.run(function, x, 3), expected, strict=True):
        assert_close(ours, theirs, dtype)


def test_a_small_gradient_through_large_logits(loop):
    x, index = rounded([80, 79, 1, 2] * 9, "float32"), np.array([0, 0, 1, 1] * 9)
    gradient = TENSORS.run(partial(sr.group_reduce, groups=index, reduce="logsumexp"), TENSORS.make(x), 1e-12)[1]
    assert_close(gradient, reference.per_row(reference.softmax, 0, index, 2, x) * 1e-12, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_first_of_tied_extremes(loop, random, dtype):
    x, index = rounded(random.integers(3, size=(700, 3)), dtype), draw_index(random, 700, 20, "hub")
    for how in ("argmin", "argmax"):
        np.testing.assert_array_equal(
            sr.group_reduce(x, index, how, size=20), reference.group_reduce(x, index, how, 0, 20)
        )


@pytest.fixture(params=["transposed", "stacked", "along", "across", "along in pieces", "across in pieces"])
def direction(request, force):
    """All of them fit rows of 41 elements. The rows' results, which have other shapes, are left to the usual choice."""
    usual, name = layout.choose_direction, request.param.split()[0]
    force(layout, "choose_direction", lambda *given: name if given[1:3] == (41, 1) else usual(*given))
    if "pieces" in request.param:
        force(layout, "RUN", 1)
        force(layout, "STAGED_ROWS", 8)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(direction, random, name):
    x, where = rounded(random.normal(size=(37, 41)) * 5, "float32"), random.random((37, 41)) < 0.8
    where[1], where[2, :20] = False, False
    check_normalisation(TENSORS, random, name, partial(getattr(sr, name), where=where), x, 1, where=where)


def test_entropy(direction, random):
    x = rounded(random.normal(size=(37, 41)) * 5, "float32")
    x[0, 30], x[1, :20] = 60, -np.inf
    logs = reference.per_row(reference.log_softmax, 1, None, None, x)
    assert_close(sr.entropy(x), -(np.exp(logs) * np.where(logs == -np.inf, 0, logs)).sum(1), "float32")


@pytest.mark.parametrize("name", ["weight", "z", "all", "probabilities"])
def test_losses(direction, random, name):
    check_loss(TENSORS, random, "float32", (37, 41), 1, OPTIONS[name], "mean")


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 features")
@pytest.mark.parametrize("features", ["+avx2,+fma,+f16c", ""])
def test_narrower_vectors(features):
    """With no features, vectors have 16 bytes, as on ARM, and neither masks nor half precision."""
    here, chosen = Path(__file__), "not narrower" + " and not (min or var or mean or log_softmax)" * (not features)
    command = [sys.executable, "-m", "pytest", "-qx", "-k", chosen, here, here.with_name("test_elementary.py")]
    subprocess.run(
        command, env=os.environ | {"SOFTREDUCE_CPU_NAME": "x86-64", "SOFTREDUCE_CPU_FEATURES": features}, check=True
    )
