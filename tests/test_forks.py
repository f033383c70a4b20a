"""Forks, and when PyTorch's OpenMP threads may be borrowed."""

import platform
import sys

import pytest

from softreduce._cpu.runtime import openmp

from .processes import PRELUDE, succeeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")

WITH_TORCH = f"""{PRELUDE}
import torch
torch.set_num_threads(2)

def use_the_team():
    assert torch.ones(2**22).exp().sum() > 0
"""
GVISOR_STATUS = "7 (python) R 1 7 7 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 0"


def test_arrays_do_not_start_the_team():
    code = """
import softreduce as sr
check()
x, index = np.ones((40_000, 32), "f4"), np.arange(40_000) % 32
sr.softmax(x[:1250]), sr.group_reduce(x, index), sr.group_softmax(x, sr.Groups.from_keys(index))
in_child(use_the_team)
"""
    assert succeeds(WITH_TORCH + code, SOFTREDUCE_NUM_THREADS=2)


@pytest.mark.parametrize("status", [None, GVISOR_STATUS], ids=["linux", "gvisor"])
def test_forks_before_and_after_the_import(status, tmp_path):
    file = tmp_path / "stat"
    file.write_text(status or "")
    code = f"""
def run(borrows):
    from softreduce._cpu.runtime import openmp
    if {status is not None}:
        openmp._STATUS = openmp.Path({str(file)!r})
    check(torch.from_numpy)
    assert bool(openmp.team_of(2)) == borrows

use_the_team()
assert "softreduce" not in sys.modules
in_child(lambda: run(borrows=False))
run(borrows={platform.libc_ver()[0] == "glibc" or status is None})
in_child(lambda: run(borrows=False))
"""
    assert succeeds(WITH_TORCH + code, SOFTREDUCE_NUM_THREADS=2)


@pytest.mark.parametrize("status", [None, "", "7 (python) R", "7 (a) b) R 1 7 7 0 0 flags", GVISOR_STATUS])
def test_a_process_that_nothing_vouches_for_may_be_a_fork(status, tmp_path, monkeypatch):
    if status is not None:
        (tmp_path / "stat").write_text(status)
    monkeypatch.setattr(openmp, "_STATUS", tmp_path / "stat")
    monkeypatch.setattr(openmp, "_forked_according_to_glibc", lambda: None)
    assert openmp._may_be_a_fork()


def test_forks_while_other_threads_compile_and_run(tmp_path):
    code = """
from softreduce._cpu.jit import compiler
compiling, stop, compile_kernel = threading.Event(), threading.Event(), compiler._compile
compiler._compile = lambda *arguments: (compiling.set(), compile_kernel(*arguments))[1]

def keep_running():
    while not stop.is_set():
        check()

others = [threading.Thread(target=keep_running, daemon=True) for _ in range(2)]
for other in others:
    other.start()
compiling.wait()
in_child(lambda: check(dtype="float64"))
check()
for _ in range(20):
    in_child(check)
assert all(other.is_alive() for other in others)
stop.set()
"""
    assert succeeds(PRELUDE + code, SOFTREDUCE_NUM_THREADS=3, SOFTREDUCE_CACHE_DIR=tmp_path)


def test_an_interrupted_fork_while_the_user_compiles(tmp_path):
    code = """
import llvmlite.binding, softreduce
holding, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def compile_something_else():
    with llvmlite.binding.ffi.lib._lock:
        holding.set()
        forking.wait()
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=compile_something_else).start()
holding.wait()
in_child(lambda: softreduce.softmax([0.0, 0.0]))
"""
    assert succeeds(PRELUDE + code, SOFTREDUCE_CACHE_DIR=tmp_path)
