"""Ctrl-C at any moment, the interpreter's exit, and a system that gives no more threads."""

import signal

import pytest

from softreduce._shelter import sheltered

from .processes import PRELUDE, succeeds

needs_timers = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="interrupts by a timer's signal")

WITH_TIMER = f"""{PRELUDE}
import random, softreduce
signal.signal(signal.SIGALRM, signal.default_int_handler)

def is_interrupted(function, within):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, within))
        function()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    return False
"""


@needs_timers
def test_interrupted_compilations(tmp_path):
    code = """
interrupts = 0
while is_interrupted(check, within=0.02 + interrupts / 1000):
    interrupts += 1
assert interrupts
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor().submit(check, dtype="float64").result()  # No lock is left with the main thread.
in_child(check)
"""
    assert succeeds(WITH_TIMER + code, SOFTREDUCE_NUM_THREADS=3, SOFTREDUCE_CACHE_DIR=tmp_path)


@needs_timers
def test_interrupted_launches_leave_no_worker_behind():
    code = """
from softreduce._cpu.runtime import pool
import ctypes
check()
interrupts = 0
while interrupts < 500:
    interrupts += is_interrupted(check, within=0.002)
    assert not any(ctypes.c_int64.from_address(worker + 8 * pool.JOB).value for worker in pool._workers)
assert len(pool._workers) == 3
check()
"""
    # With this threshold, glibc unmaps each array as it is freed, so a late worker would crash.
    assert succeeds(WITH_TIMER + code, SOFTREDUCE_NUM_THREADS=4, MALLOC_MMAP_THRESHOLD_=4096)


@needs_timers
def test_exit_after_an_interrupted_compilation(tmp_path):
    code = """
from softreduce._cpu.jit import compiler
compile_kernel = compiler._compile

def interrupt_and_compile(*arguments):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
    return compile_kernel(*arguments)

compiler._compile = interrupt_and_compile
assert is_interrupted(check, within=1e6)
"""
    assert succeeds(WITH_TIMER + code, SOFTREDUCE_CACHE_DIR=tmp_path)
    assert len(list(tmp_path.glob("*/*"))) == 1  # The exit waited for the kernel.


def test_calls_during_the_exit():
    code = """
import atexit, softreduce

def check_or_fail():
    try:
        check()
    except BaseException:
        traceback.print_exc()
        os._exit(1)

atexit.register(check_or_fail)
"""
    assert succeeds(PRELUDE + code, SOFTREDUCE_NUM_THREADS=3)


def test_when_no_thread_can_start():
    code = """
from softreduce._cpu.runtime import pool
threading.stack_size(2**60)
check()
assert not pool._workers
threading.stack_size(0)
check()
assert len(pool._workers) == 2
"""
    assert succeeds(PRELUDE + code, SOFTREDUCE_NUM_THREADS=3)


def test_sheltered_work_nests_and_raises():
    assert sheltered(lambda: sheltered(lambda: 7)) == 7
    with pytest.raises(ZeroDivisionError):
        sheltered(lambda: 1 / 0)
