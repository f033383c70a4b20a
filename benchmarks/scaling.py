"""How time and memory grow with the input, and what a new process pays for its first result."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

import softreduce

from .harness import OURS, Case, Contest

_CALLS = {
    "softmax": "softreduce.softmax(x)",
    "cross_entropy with its gradient": "softreduce.cross_entropy(x, index % 100, return_grad=True)",
    "group_softmax": "softreduce.group_softmax(x, index)",
    "group_reduce, std": "softreduce.group_reduce(x, index, 'std')",
    "graph_attention": "softreduce.graph_attention(x[:, :4], x.reshape(-1, 4, 25), index, index[::-1])",
}
_FOUR = "; ".join([*list(_CALLS.values())[:3], "softreduce.group_reduce(x, index, 'mean')"])
_WIDTHS = "[softreduce.group_softmax(x[:, :width].copy(), index) for width in range(1, 65)]"
_INPUTS = "x, index = np.ones(({0}, 100), 'float32'), np.random.default_rng(0).integers({0} // 10, size={0})"


def cases(seed: int) -> Iterator[Case]:
    for name, call in _CALLS.items():
        for rows in (10**4, 10**5, 10**6):
            yield Case("Growth", f"{name}, {rows} x 100", functools.partial(_grown, call, rows))
    for name, call in _CALLS.items():
        yield Case("A new process, from start to exit", name, functools.partial(_started, call))
    for name, call in [
        ("all four: softmax, loss, grouped softmax and mean", _FOUR),
        ("group_softmax of each width from 1 to 64", _WIDTHS),
    ]:
        yield Case("A new process, from start to exit", name, functools.partial(_started, call))


def _grown(call: str, rows: int) -> Contest:
    scope = {"np": np, "softreduce": softreduce}
    exec(_INPUTS.format(rows), scope)
    return Contest(eval(f"lambda: {call}", scope), {}, weighed=(OURS,))


def _started(call: str) -> Contest:
    command = [sys.executable, "-c", f"import numpy as np, softreduce; {_INPUTS.format(1000)}; {call}"]

    # An installed package has its bytecode, and an editable one must be allowed to write it.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = functools.partial(subprocess.check_call, env=environment)

    def cold() -> None:
        with tempfile.TemporaryDirectory() as folder:
            start(command, env=environment | {"SOFTREDUCE_CACHE_DIR": folder})

    yardsticks = {"cold cache": cold, "import numpy": lambda: start([*command[:2], "import numpy"])}
    return Contest(lambda: start(command), {}, yardsticks)
