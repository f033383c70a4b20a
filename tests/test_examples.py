"""The examples and the code in the README and the docs run, and print what the docs say."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit

ROOT = Path(__file__).parent.parent


def output_of(example, capsys):
    runpy.run_path(ROOT / "examples" / example, run_name="__main__")
    return capsys.readouterr().out


def test_quickstart(capsys):
    assert "with class weights: 0.963639552949656" in output_of("quickstart.py", capsys)


def test_digits(capsys):
    output = output_of("imbalanced_digits.py", capsys)
    found = re.findall(r"accuracy (\S+);.* (\S+)\n", output)
    (plain, plain_gap), (weighted, weighted_gap) = ([float(each) for each in line] for line in found)
    assert weighted > plain + 0.1
    assert max(plain_gap, weighted_gap) < 1e-4
    assert float(re.search(r"focal loss, class weights balanced: .* (\S+)", output)[1]) > plain + 0.1


def test_distillation(tmp_path):
    """A random teacher stands in for the pretrained one, which would need the network."""
    from transformers import GPT2Config, GPT2LMHeadModel

    example = runpy.run_path(ROOT / "examples" / "distil.py")
    settings = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
    GPT2LMHeadModel(GPT2Config(**settings, initializer_range=0.5)).save_pretrained(tmp_path)
    example["teach"](tmp_path, rows=4, length=8, lesson=tmp_path / "lesson.pt")
    ours, theirs = (
        [
            float(each)
            for line in example["train"](way, tmp_path / "lesson.pt", 5)[:-1]
            for each in re.findall(r"\d+\.\d+", line)
        ]
        for way in ("softreduce", "torch")
    )
    assert ours == pytest.approx(theirs, abs=2e-3)
    assert ours[-3] < ours[0]


def test_travel_mode(capsys):
    whole, restricted = output_of("travel_mode.py", capsys).split("Supposing")
    assert "log-likelihood -199.1284" in whole
    data = runpy.run_path(ROOT / "examples" / "travel_mode.py")
    frame = data["data"]
    for printed, rows in [(whole, frame["choice"] >= 0), (restricted, (frame["invt"] <= 900) | (frame["choice"] == 1))]:
        model = ConditionalLogit(frame["choice"][rows], data["x"][rows], groups=frame["individual"][rows])
        expected = model.fit(method="newton", maxiter=50)
        found = np.array(re.findall(r"(\S+) \((\S+)\)", printed), float)
        np.testing.assert_allclose(found, np.column_stack([expected.params, expected.bse]), atol=2e-4)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs(page, capsys):
    scope = {}
    for code, output in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text("utf-8"), re.DOTALL):
        exec(code, scope)
        assert capsys.readouterr().out == output
