"""The CPU engine's own exp, log, tanh and half-precision conversions, through programs that do nothing else."""

import ml_dtypes
import numpy as np
import pytest

from softreduce import _cpu
from softreduce._program import Elements, program

from .reference import exact

FLOATS = pytest.mark.parametrize("dtype", ["float32", "float64"])
HALVES = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


@program
def exp(line, x: Elements, scale) -> Elements:
    return line.exp(x, scale)


@program
def log1p(line, x: Elements) -> Elements:
    return line.log1p(x)


@program
def log(line, x: Elements) -> Elements:
    return line.log(x)


@program
def expm1(line, x: Elements) -> Elements:
    return line.expm1(x)


@program
def tanh(line, x: Elements) -> Elements:
    return line.tanh(x)


@program
def second(line, like: Elements, x: Elements) -> Elements:
    """Converts `x` to the dtype of `like`."""
    return x


def units_in_the_last_place(found, expected):
    return (abs(exact(found) - expected) / np.spacing(abs(expected).astype(found.dtype))).max()


@FLOATS
@pytest.mark.parametrize("scale", [1.0, 0.37])
def test_exp(random, dtype, scale):
    limit = -np.log(np.finfo(dtype).tiny) - 1
    for span in (1, limit):
        x = (random.uniform(-span, span, 100_000) / scale).astype(dtype)
        # Rounding the scale, and with no fused multiply-add its product, costs more for a larger exponent.
        found = _cpu.run(exp, 0, None, x=x, scale=scale)
        assert units_in_the_last_place(found, np.exp(exact(x) * exact(scale))) < 4 + 1.5 * span
    special = np.array([0, -np.inf, -1e30, np.nan], dtype)
    np.testing.assert_array_equal(_cpu.run(exp, 0, None, x=special, scale=scale), [1, 0, 0, np.nan])


@FLOATS
def test_log_and_expm1(random, dtype):
    x = np.r_[10 ** random.uniform(-37, 37, 100_000), random.uniform(0.5, 2, 100_000)].astype(dtype)
    assert units_in_the_last_place(_cpu.run(log, 0, None, x=x), np.log(exact(x))) < 4
    x = (10 ** random.uniform(-30, 0.5, 100_000) * random.choice([-1, 1], 100_000)).astype(dtype)
    assert units_in_the_last_place(_cpu.run(expm1, 0, None, x=x), np.expm1(exact(x))) < 12


@FLOATS
def test_log1p(random, dtype):
    x = np.r_[10 ** random.uniform(-30, 30, 100_000), random.uniform(-0.99, 4, 100_000)].astype(dtype)
    assert units_in_the_last_place(_cpu.run(log1p, 0, None, x=x), np.log1p(exact(x))) < 4
    np.testing.assert_array_equal(_cpu.run(log1p, 0, None, x=np.array([0, np.nan], dtype)), [0, np.nan])


@FLOATS
def test_tanh(random, dtype):
    x = (10 ** random.uniform(-30, 2, 100_000) * random.choice([-1, 1], 100_000)).astype(dtype)
    assert units_in_the_last_place(_cpu.run(tanh, 0, None, x=x), np.tanh(exact(x))) < 12
    special = np.array([0, np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(_cpu.run(tanh, 0, None, x=special), [0, 1, -1, np.nan])


def convert(x, dtype):
    return _cpu.run(second, 0, None, like=np.empty(x.shape, dtype), x=x)


def assert_same_bits(found, expected):
    is_nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(found.astype(np.float32)), is_nan)
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()


@HALVES
@np.errstate(invalid="ignore")
def test_every_half_widens_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    assert_same_bits(convert(halves, np.float32), halves.astype(np.float32))


@HALVES
@np.errstate(invalid="ignore", over="ignore")
def test_narrowing_rounds_to_nearest_with_ties_to_even(random, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    ties = ((halves[1:] + halves[:-1]) / 2).astype(np.float32)
    anything = random.integers(2**32, size=200_000, dtype=np.uint32).view(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), anything])
    assert_same_bits(convert(x, dtype), x.astype(dtype))
