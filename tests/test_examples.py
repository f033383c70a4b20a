"""The examples and the README's code run, and print what the docs say."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output_of(example, capsys):
    runpy.run_path(ROOT / "examples" / example, run_name="__main__")
    return capsys.readouterr().out


def test_quickstart(capsys):
    assert "with class weights: 0.963639552949656" in output_of("quickstart.py", capsys)


def test_digits(capsys):
    found = re.findall(r"accuracy (\S+);.* (\S+)\n", output_of("imbalanced_digits.py", capsys))
    (plain, plain_gap), (weighted, weighted_gap) = ([float(each) for each in line] for line in found)
    assert weighted > plain + 0.1
    assert max(plain_gap, weighted_gap) < 1e-4


def test_travel_mode(capsys):
    assert "log-likelihood -199.1284" in output_of("travel_mode.py", capsys)


def test_readme():
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(block, scope)
    assert scope["loss"] == pytest.approx(0.2200, abs=1e-4)
