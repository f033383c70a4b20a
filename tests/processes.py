"""Runs code in a new interpreter, for tests that change a whole process or that could hang it."""

import os
import subprocess
import sys

FIRST_CALL = "import softreduce; assert softreduce.softmax([0.0, 0.0]).tolist() == [0.5, 0.5]"

# Definitions for the code of a test. `check` is large enough for threads, and `in_child` ends a child that hangs.
PRELUDE = """
import os, signal, sys, threading, time, traceback
import numpy as np

def check(make=np.asarray, dtype="float32"):
    import softreduce
    assert (np.asarray(softreduce.softmax(make(np.ones((600, 1024), dtype)))) == 1 / 1024).all()

def in_child(function):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(120)
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
"""


def start(code, **environment):
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | {k: str(v) for k, v in environment.items()})


def succeeds(code, **environment):
    with start(code, **environment) as process:
        try:
            return process.wait(300) == 0
        finally:
            process.kill()
