"""Draws the README's chart from the pages in docs/benchmarks: one dot for each row."""

import re
from pathlib import Path

from .harness import geometric_mean

# Each line of the chart: its label, its page, and a pattern for the section and name of its rows.
_LINES = [
    ("Softmax and logsumexp", "dense", r": (softmax|log_softmax|logsumexp), (?!out=)"),
    ("Cross-entropy", "dense", r": cross_entropy"),
    ("Entropy, KL, JS, focal and binary losses", "post_training", r"^Losses"),
    ("Grouped softmax and logsumexp", "grouped", r": (softmax|log_softmax|logsumexp)"),
    ("Grouped reductions and gather", "grouped", r": (?!softmax|log)"),
    ("From a key column to a mean", "frames", r"^From"),
    ("Grouped median, quantile and top-k", "frames", r"^Order"),
    ("torch_scatter's API", "scatter", r""),
    ("Any call, beside the one it replaces", "corners", r""),
    ("Graph attention, training step", "attention", r"^(Small|Large)"),
    ("GCN, SAGE, GIN and others, training step", "layers", r"^Large"),
    ("Choice-set loss", "losses", r"^Choice"),
    ("Linear head and its loss", "losses", r"^A linear"),
]


def speedups(page: Path, pattern: str) -> list[float]:
    found, section = [], ""
    for line in page.read_text().splitlines() if page.exists() else ():
        section = line[3:] if line.startswith("## ") else section
        if (row := re.match(r"\| (.+?) \| \**([\d.]+)\** \|", line)) and re.search(pattern, f"{section}: {row[1]}"):
            found.append(float(row[2]))
    return found


def draw(docs: Path) -> None:
    from matplotlib import figure, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "softreduce"})
    axes = figure.Figure((8, 4), layout="constrained").add_subplot(xscale="log")
    lines = {
        label: rows
        for label, page, pattern in _LINES
        if (rows := speedups(docs / "benchmarks" / f"{page}.md", pattern))
    }
    for height, rows in enumerate(lines.values()):
        axes.plot(rows, [height] * len(rows), "o", color="tab:blue", alpha=0.35, markeredgewidth=0)
        axes.plot(geometric_mean(rows), height, "|", color="black", markersize=18, markeredgewidth=2)
    axes.set_yticks(range(len(lines)), [f"{label}: {geometric_mean(rows):.1f}x" for label, rows in lines.items()])
    axes.set_xticks(ticks := [0.2, 0.5, 1, 2, 5, 10, 20, 50], [f"{each}x" for each in ticks])
    axes.axvline(1, color="tab:red", linewidth=1)
    axes.set_xlabel("Speedup over the fastest peer of each row (dots), and geometric mean")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(docs / "speedup.svg", metadata={"Date": None})
