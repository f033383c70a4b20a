"""Living in someone else's process: threads, workers, instruction sets and memory."""

import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import softreduce as sr
from softreduce import _cpu

from .processes import FIRST_CALL, succeeds


def workload(make=np.asarray):
    """Returns the bits of calls that are large enough for threads, hubs and several tables."""
    random = np.random.default_rng(0)
    x = make(random.normal(size=(9000, 64)).astype(np.float32))
    flat, index = x.reshape(-1), make((random.random(9000 * 64) ** 8 * 500).astype(np.int64))
    nodes = x.reshape(4500, 8, 16)
    results = [
        *(sr.softmax(x), sr.softmax(flat), sr.logsumexp(x, 0), sr.group_softmax(flat, index)),
        *(
            *[sr.group_reduce(x[:, :16], index[:9000], how) for how in ("std", "sum")],
            *sr.cross_entropy(x, index[:9000] % 64, return_grad=True),
        ),
        sr.graph_attention(x[:, :8], nodes, index[:9000], index[-9000:]),
    ]
    return b"".join(np.asarray(each).tobytes() for each in results)


def test_equal_bits_at_every_thread_count():
    expected = workload()
    try:
        for threads in (1, 2, 3, 7):
            sr.set_num_threads(threads)
            assert sr.get_num_threads() == threads
            assert workload() == expected
            assert workload(torch.tensor) == expected
    finally:
        sr.set_num_threads(None)


def test_concurrent_callers():
    expected, threads = workload(), torch.get_num_threads()
    with ThreadPoolExecutor(6) as pool:
        assert all(each == expected for each in pool.map(workload, [np.asarray, torch.tensor] * 6))
    assert torch.get_num_threads() == threads


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, _):
        sr.set_num_threads(2)
        return workload()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method):
    expected = workload(torch.tensor)  # The parent's threads are running before the fork.
    loader = torch.utils.data.DataLoader(Batches(), None, num_workers=1, multiprocessing_context=method, timeout=200)
    assert list(loader) == [expected] * 2


def test_without_pytorch():
    code = f"""
import sys
{FIRST_CALL}
assert "torch" not in sys.modules
sys.modules["torch"] = None  # Importing it now fails.
import numpy as np
x = np.random.default_rng(0).normal(size=(4000, 1000)).astype("float32")
threaded = softreduce.softmax(x)
softreduce.set_num_threads(1)
assert (threaded == softreduce.softmax(x)).all()
assert softreduce.linear_cross_entropy(x[:5], x[:9], [0] * 5) > 0
"""
    assert succeeds(code, SOFTREDUCE_NUM_THREADS=3)


def test_thread_variables():
    check = "import softreduce; assert softreduce.get_num_threads() == {}".format
    assert succeeds(check(5), SOFTREDUCE_NUM_THREADS=5, OMP_NUM_THREADS=1)
    assert succeeds(check(1), SOFTREDUCE_NUM_THREADS="", OMP_NUM_THREADS=1)


@pytest.mark.parametrize("features", ["+avx2,+fma,+f16c", ""])
def test_other_instruction_sets(features):
    if os.uname().machine != "x86_64":
        pytest.skip("names x86 features")
    code = """
import numpy as np, softreduce
for dtype, shape, tolerance in [("float16", (37, 9), 1e-3), ("float32", (3, 1001), 1e-5)]:
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    powers = np.exp(x.astype(float))
    np.testing.assert_allclose(softreduce.softmax(x), powers / powers.sum(1, keepdims=True), tolerance)
"""
    assert succeeds(code, SOFTREDUCE_CPU_NAME="x86-64", SOFTREDUCE_CPU_FEATURES=features)


def peak_bytes(function):
    function()  # Compiles.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory(random):
    x, index = np.zeros((4000, 1000), np.float32), random.integers(50, size=4000)
    nodes, ends = x[:64].reshape(500, 8, 16), random.integers(500, size=(2, 100_000))
    scores = x.reshape(-1, 8)[:100_000]
    assert peak_bytes(lambda: sr.cross_entropy(x, index)) < 40 * len(x)
    assert peak_bytes(lambda: sr.cross_entropy(x, index, return_grad=True)) < x.nbytes + 40 * len(x)
    assert peak_bytes(lambda: sr.group_softmax(x, index)) < 1.2 * x.nbytes
    assert peak_bytes(lambda: sr.graph_attention(scores, nodes, *ends)) < 3 * scores.nbytes
    hidden, head = np.zeros((3000, 4), np.float32), np.zeros((50_000, 4), np.float32)
    assert peak_bytes(lambda: sr.linear_cross_entropy(hidden, head, index[:3000], return_grad=True)) < 128 * 2**20


@pytest.mark.skipif(not os.environ.get("SOFTREDUCE_TEST_HUGE"), reason="needs 10 GB; set SOFTREDUCE_TEST_HUGE=1")
def test_more_than_two_to_the_31_elements():
    rows, width = 2**21 + 3, 1024
    x = np.zeros((rows, width), np.float16)
    x[-1, -1] = 20
    assert sr.softmax(x)[[0, -1], -1].tolist() == [1 / width, 1]
    assert sr.logsumexp(x, None) == np.float16(np.log(x.size + np.exp(20)))
    loss, gradient = sr.cross_entropy(x, np.zeros(rows, int), reduction="none", return_grad=True)
    assert (round(loss[-1]), gradient[-1, -1], gradient[-1, 0]) == (20, 1, -1)
    del gradient
    assert sr.cross_entropy(x.ravel(), x.size - 1) == pytest.approx(np.log(x.size + np.exp(20)) - 20, rel=1e-5)
    assert sr.group_reduce(x, np.arange(rows) % 5, "max")[(rows - 1) % 5, -1] == 20
    assert sr.group_reduce(x.ravel(), sr.Groups.from_sizes([5, x.size - 5]), "argmax").tolist() == [0, x.size - 1]


@pytest.mark.skipif(sys.platform != "linux", reason="pages are given back on Linux only")
def test_discarded_scratch_memory_spares_its_neighbours():
    memory = torch.ones(2**25 + 10_000, dtype=torch.int8)
    _cpu.discard(memory[77:-77])
    assert memory[:77].all() and memory[-77:].all()
    assert memory.count_nonzero() < 2**18
