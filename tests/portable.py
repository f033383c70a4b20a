"""A quick conformance check that needs only NumPy: `python -m tests.portable [--torch]`.

It is for systems that the test suite does not run on. Where `longdouble` is only float64, the reference is no better
than that, which the tolerance allows for.
"""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import softreduce as sr

from . import reference

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def close(found, expected, dtype):
    expected = np.asarray(expected, np.float64)
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=0, atol=TOLERANCES[dtype] * largest)


def check_whole_axes(random, make):
    for dtype, shape in [("float32", (37, 9)), ("float32", (5, 1003)), ("float64", (3, 50, 7)), ("float16", (9, 70))]:
        x, y = (random.normal(size=shape).astype(dtype) for _ in range(2))
        lines, ids = [np.moveaxis(reference.exact(z), 1, 0) for z in (x, y)], random.integers(9, size=x[:, 0].shape)
        close(sr.softmax(make(x), 1), np.moveaxis(reference.softmax(lines[0]), 0, 1), dtype)
        close(sr.kl_divergence(make(x), y, 1), reference.kl_divergence(*lines)[0], dtype)
        options = {"weight": random.random(shape[1]), "focal_gamma": 0.5}
        found = sr.cross_entropy(make(x), ids, **options, return_grad=True)
        for ours, expected in zip(found, reference.cross_entropy(x, ids, **options), strict=False):
            close(ours, expected, dtype)
        close(sr.binary_cross_entropy(make(x), y > 0), reference.binary_cross_entropy(x, y > 0)[0], dtype)


def check_groups(random, make):
    for dtype, width, is_sorted in [("float32", 1, True), ("float64", 3, False), ("float32", 21, False)]:
        x, index = random.normal(size=(500, width)).astype(dtype), random.integers(90, size=500)
        index, kept = np.sort(index) if is_sorted else index, random.random(500) < 0.8
        close(sr.group_log_softmax(make(x), index), reference.per_row(reference.log_softmax, 0, index, 90, x), dtype)
        for how in ("sum", "std", "argmax"):
            close(sr.group_reduce(make(x), index, how, size=91), reference.group_reduce(x, index, how, 0, 91), dtype)
        expected = reference.per_group(lambda rows: np.median(rows, 0), 0, 0, index[kept], 91, x[kept])
        close(sr.group_reduce(make(x), index, "median", size=91, where=kept), expected, dtype)
        close(
            sr.edge_aggregate(None, make(x), index[::-1], index, size=91),
            reference.edge_sum(x[index[::-1]], index, 91),
            dtype,
        )
    try:
        sr.group_reduce(make(x), index, size=5)
    except IndexError:
        return
    raise AssertionError("an index out of range went unnoticed")


def check_threads(random, make):
    x, index = make(random.normal(size=600_000).astype("float32")), random.integers(999, size=600_000)
    sr.set_num_threads(1)
    expected = np.asarray(sr.group_softmax(x, index))
    sr.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: sr.group_softmax(x, index), range(8)):
            np.testing.assert_array_equal(np.asarray(found), expected)
    sr.set_num_threads(None)


def check_autograd(torch):
    x, ids = torch.randn(6, 4, dtype=torch.float64, requires_grad=True), torch.tensor([0, 1, 1, 3, 2, 0])
    assert torch.autograd.gradcheck(lambda x: sr.cross_entropy(sr.group_softmax(x, ids), ids), x)


def main(with_torch):
    makers = [np.asarray]
    if with_torch:
        import torch

        check_autograd(torch)
        makers.append(torch.tensor)
    for make in makers:
        for check in (check_whole_axes, check_groups, check_threads):
            check(np.random.default_rng(0), make)
    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else " without the GIL"
    print(f"Passed on {platform.system()} {platform.machine()}, Python {platform.python_version()}{gil}.")


if __name__ == "__main__":
    main("--torch" in sys.argv)
