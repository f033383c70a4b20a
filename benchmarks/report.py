"""Writes measured rows as Markdown."""

import os
import platform
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import torch

from .harness import OURS, Row, geometric_mean

_LIBRARIES = (
    *("numpy", "llvmlite", "torch", "jax", "scipy", "torch_geometric", "torch_scatter"),
    *("numpy_groupies", "pandas", "polars", "onnxruntime", "transformers"),
)


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{float(f'{seconds * 1e3:.3g}'):g}"


def line(row: Row) -> str:
    times = {OURS: row.ours} | row.peers | row.yardsticks
    cells = [f"{name} {milliseconds(each)}" for name, each in times.items()]
    return f"{row.speedup:6.2f}x  {row.name}: " + ", ".join(cells + [f"{k} {v}" for k, v in row.notes.items()])


def summary(rows: list[Row]) -> str:
    """Returns the geometric mean of the speedups over the fastest peer, and over each peer."""
    contested = [row for row in rows if row.peers]
    if not contested:
        return ""
    means = [f"**{geometric_mean(row.speedup for row in contested):.2f}x the fastest peer**"]
    for name in _columns(row.peers for row in rows):
        means.append(f"{geometric_mean(row.peers[name] / row.ours for row in rows if name in row.peers):.2f}x {name}")
    return f"Geometric means of {len(contested)} rows: {', '.join(means)}."


def sections(rows: list[Row]) -> dict[str, list[Row]]:
    return {name: [row for row in rows if row.section == name] for name in dict.fromkeys(row.section for row in rows)}


def page(suite: str, introduction: str, rows: list[Row]) -> str:
    parts = [
        f"# Benchmark: {suite}",
        introduction.strip(),
        f"Written by `python -m benchmarks {suite} --write` on {_machine(on_gpu=suite == 'gpu')}. Times are medians in "
        "milliseconds; the speedup is over the fastest peer, and bold where softreduce loses. "
        "See [the method](../performance.md).",
    ]
    for name, members in sections(rows).items():
        parts += [f"## {name}", summary(members), _table(members)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(rows: list[Row]) -> str:
    timed = _columns([*(row.peers for row in rows), *(row.yardsticks for row in rows)])
    noted = _columns(row.notes for row in rows)
    lines = [["Work", "Speedup", OURS, *timed, *noted], ["---", *["--:"] * (2 + len(timed) + len(noted))]]
    for row in rows:
        speedup = "" if not row.peers else f"{row.speedup:.2f}" if row.speedup >= 1 else f"**{row.speedup:.2f}**"
        times = [row.ours, *map((row.peers | row.yardsticks).get, timed)]
        lines.append([row.name, speedup, *map(milliseconds, times), *[row.notes.get(name, "") for name in noted]])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _columns(tables: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table))


def _machine(*, on_gpu: bool) -> str:
    if on_gpu:
        versions = [f"{name} {metadata.version(name)}" for name in ("torch", "triton", "torch_geometric")]
        return f"an {torch.cuda.get_device_name()}, with {', '.join(versions)}"
    info = Path("/proc/cpuinfo")
    details = info.read_text() if info.exists() else ""
    cpu = details.partition("model name")[2].split("\n")[0].strip("\t: ") or platform.machine()
    vectors = " (AVX-512)" if "avx512bw" in details else " (AVX2)" if "avx2" in details else ""
    versions = [f"{name} {metadata.version(name)}" for name in _LIBRARIES if name in sys.modules]
    return f"{os.cpu_count()} cores of an {cpu}{vectors}, with {', '.join(versions)}"
