"""Runs suites: modules of this package with a docstring and `cases(seed)`."""

import argparse
import importlib
import re
from pathlib import Path

from . import chart, report
from .harness import measure

SUITES = (
    "dense",
    "grouped",
    "frames",
    "small",
    "scaling",
    "scatter",
    "corners",
    "losses",
    "post_training",
    "layers",
    "attention",
)  # The last retunes the allocator.
DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times softreduce beside its peers.")
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"gpu, or any of {', '.join(SUITES)} (default)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the rows whose section or name matches")
    parser.add_argument("--without", nargs="+", default=(), metavar="PEER", help="leave these peers out")
    parser.add_argument("--seed", type=int, default=0, help="draws the data, and the shapes that are random")
    parser.add_argument("--seconds", type=float, default=0.5, help="least time spent timing each row")
    parser.add_argument("--write", action="store_true", help="rewrite the pages in docs/benchmarks, and the chart")
    options = parser.parse_args()
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.{name}")
        rows = []
        for case in suite.cases(options.seed):
            if re.search(options.only, f"{case.section} {case.name}"):
                rows.append(measure(case, options.seconds, options.without))
                print(report.line(rows[-1]), flush=True)
        for section, members in report.sections(rows).items():
            print(f"{section}. {report.summary(members)}")
        if options.write:
            (DOCS / "benchmarks").mkdir(exist_ok=True)
            (DOCS / "benchmarks" / f"{name}.md").write_text(report.page(name, suite.__doc__ or "", rows))
    if options.write:
        chart.draw(DOCS)


if __name__ == "__main__":
    main()
