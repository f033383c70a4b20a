"""The first call on a tensor, and the choice between the GPU's kernels and the formulas."""

import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import softreduce as sr
from softreduce._backends.torch import routing

# Stops the import of the backend halfway, with some of its operators defined, to run `meanwhile`.
HALFWAY = """
import os, signal, sys, threading, time, torch, softreduce

class Halfway:
    def find_spec(self, name, *_):
        if name == "softreduce._backends.torch.linear":
            sys.meta_path.remove(self)
            meanwhile()
            time.sleep(0.3)

def works():
    return softreduce.softmax(torch.zeros(2)).tolist() == [0.5, 0.5]

sys.meta_path.insert(0, Halfway())
"""


def run(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200)


@pytest.mark.parametrize("first", ["works()", "import softreduce.nn", "import softreduce.compat.torch_scatter"])
def test_an_interrupt_during_the_first_call(first):
    run(f"""{HALFWAY}
meanwhile = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
try:
    {first}
except KeyboardInterrupt:
    {first}
    assert works()
else:
    sys.exit("no interrupt")
""")


def test_a_fork_during_the_first_call():
    run(f"""{HALFWAY}
started = threading.Event()
meanwhile = started.set
threading.Thread(target=works).start()
started.wait()
if os.fork() == 0:
    signal.alarm(100)
    os._exit(not works())
assert os.wait()[1] == 0
""")


def test_submodules_are_attributes():
    run("import softreduce; softreduce.nn.Softmax(), softreduce.compat.torch_scatter.scatter")


@pytest.fixture
def cuda_tensor():
    routing._triton_works.cache_clear()
    yield SimpleNamespace(is_cpu=False, is_cuda=True, get_device=int)
    routing._triton_works.cache_clear()
    sr.set_gpu_kernels(None)


@pytest.mark.parametrize("hip, cause", [(None, "Failed to find C compiler"), ("6.4", "ROCm")])
def test_formulas_run_where_triton_cannot_and_say_so_once(cuda_tensor, monkeypatch, hip, cause):
    def fail(_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("softreduce._gpu.launch_nothing", fail)
    monkeypatch.setattr(torch.version, "hip", hip)
    with pytest.warns(RuntimeWarning, match=cause) as warned:
        assert [routing.engine_name(cuda_tensor) for _ in range(3)] == [None] * 3
    assert len(warned) == 1


@pytest.mark.filterwarnings("error")
def test_formulas_can_be_chosen(cuda_tensor, monkeypatch):
    monkeypatch.setattr("softreduce._gpu.launch_nothing", lambda _: None)
    assert routing.engine_name(cuda_tensor) == "softreduce._gpu"
    sr.set_gpu_kernels(False)
    assert routing.engine_name(cuda_tensor) is None
    run("""
import os, softreduce._settings
os.environ["SOFTREDUCE_GPU_KERNELS"] = "0"
assert not softreduce._settings.wants_gpu_kernels()
""")


def test_memory_follows_the_data_and_not_the_largest_index():
    x, index = np.ones((8, 3), np.float32), [5, 16_000_000, 5]
    sr.group_softmax(x, index, axis=1)
    tracemalloc.start()
    try:
        sr.group_softmax(x, index, axis=1)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_an_older_torch_gets_one_clear_message():
    code = """
import pytest, torch, softreduce
torch.__version__ = type(torch.__version__)("2.4.1")
for use in (lambda: softreduce.softmax(torch.ones(2)), lambda: softreduce.nn, lambda: softreduce.compat.pyg):
    with pytest.raises(ImportError, match="needs PyTorch 2.5 or newer.*2.4.1"):
        use()
assert softreduce.softmax([0.0]) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
