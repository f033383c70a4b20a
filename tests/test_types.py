"""What a user's type checker sees. Each `type: ignore` below marks a mistake that mypy must find."""

import ast
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import softreduce
import softreduce.nn

PACKAGE = Path(softreduce.__file__).parent

# `x` is of the kind under test, and `Result` is the type of what it gives.
CALLS = """
assert_type(sr.softmax(x, (0, 1), where=[True, False]), Result)
assert_type(sr.log_softmax(x=x, dim=0), Result)
assert_type(sr.logsumexp(x, None), Result)
assert_type(sr.logsumexp(x, weight=x, return_sign=True), tuple[Result, Result])
assert_type(sr.kl_divergence(x, x), Result)
assert_type(sr.js_divergence(x, x, beta=0.1), Result)
assert_type(sr.binary_cross_entropy(x, x, pos_weight=2.0), Result)
assert_type(sr.binary_cross_entropy(x, x, return_grad=True), tuple[Result, Result])
assert_type(sr.linear_log_probs(x, x, [0, 1]).entropy, Result)
assert_type(sr.linear_kl_divergence(x, x, x, x, reduction="none"), Result)
assert_type(sr.entropy(x, temperature=2), Result)
assert_type(sr.group_softmax(x, sr.Groups([0, 1])), Result)
assert_type(sr.group_log_softmax(x, x), Result)
assert_type(sr.group_entropy(x, [0, 1], where=x), Result)
assert_type(sr.group_reduce(x, [0, 1], "max"), Result)
assert_type(sr.group_topk(x, [0, 1], 2), tuple[Result, Result])
assert_type(sr.group_quantile(x, [0, 1], 0.5, skipna=True), Result)
assert_type(sr.group_argsort(x, [0, 1]), Result)
assert_type(sr.group_sample(x, [0, 1], where=x), Result)
assert_type(sr.group_gather(x, [0, 1]), Result)
assert_type(sr.balanced_weights(x), Result)
assert_type(sr.cross_entropy(x, [0, 1], reduction="none"), Result)
assert_type(sr.cross_entropy(x, [0, 1], return_grad=True), tuple[Result, Result])
assert_type(sr.cross_entropy(x, [0, 1], return_grad=bool(input())), Any)
assert_type(sr.group_cross_entropy(x, x, [0, 1], return_grad=False), Result)
assert_type(sr.group_cross_entropy(x, x, [0, 1], return_grad=True), tuple[Result, Result])
assert_type(sr.linear_cross_entropy(x, x, [0, 1], z_loss=0.1), Result)
assert_type(sr.linear_cross_entropy(x, x, [0, 1], return_grad=True)[1].linear_weight, Result)
assert_type(sr.graph_attention(x, x, [0], [0]), Result)
assert_type(sr.graph_attention(x, x, [0], [0], return_weights=True), tuple[Result, Result])
assert_type(sr.edge_aggregate(x, x, [0], [0]), Result)
assert_type(sr.edge_aggregate(None, x, [0], [0], reduce="max", activation="relu"), Result)
assert_type(sr.dot_product_scores(x, x, [0], [0]), Result)
assert_type(sr.gatv2_scores(x, x, x, [0], [0]), Result)
sr.group_reduce(x, [0, 1], "average")  # type: ignore[call-overload]
sr.cross_entropy(x, [0, 1], reduction="avg")  # type: ignore[call-overload]
sr.cross_entropy(x, [0, 1], smoothing=0.1)  # type: ignore[call-overload]
sr.soft_max(x)  # type: ignore[attr-defined]
"""

ON_ARRAYS = f"""
from typing import Any
from typing_extensions import assert_type
import numpy as np
import numpy.typing as npt
import softreduce as sr

Result = npt.NDArray[Any]
x = np.ones((2, 2))
{CALLS}
class Column:  # Like one of pandas, it has every attribute.
    size: int
    def __getattr__(self, name: str) -> Any: ...
    def __array__(self) -> Result: return x

assert_type(sr.softmax(Column()), Result)
assert_type(sr.softmax([[1.0, 2.0]]), Result)
"""

ON_TENSORS = f"""
from typing import Any
from typing_extensions import assert_type
import torch
import softreduce as sr

Result = torch.Tensor
x = torch.ones(2, 2)
{CALLS}
assert_type(sr.softmax(torch.nn.Parameter(x)), Result)
sr.nn.CrossEntropyLoss([1, 2], label_smoothing=0.1, dim=-1)
sr.nn.LinearCrossEntropyLoss(4, 5, weight=x, softcap=30.0)
sr.nn.CrossEntropyLoss(reduction="avg")  # type: ignore[arg-type]
sr.nn.CrossEntropyLoss(smoothing=0.1)  # type: ignore[call-arg]
sr.nn.LinearCrossEntropyLoss(z_loss="0.1")  # type: ignore[arg-type]
"""

CONFIGURATION = "[mypy]\nfollow_imports = silent\nwarn_unused_ignores = True\n"
# mypy then takes all of PyTorch for `Any`, as it does when a library imports one that is not installed.
WITHOUT_TORCH = "[mypy-torch.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"


@pytest.mark.parametrize("has_torch", [True, False])
def test_user_code(tmp_path, has_torch):
    files = {"on_arrays.py": ON_ARRAYS} | ({"on_tensors.py": ON_TENSORS} if has_torch else {})
    for name, text in (files | {"mypy.ini": CONFIGURATION + ("" if has_torch else WITHOUT_TORCH)}).items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {"MYPYPATH": str(PACKAGE.parent)}
    command = [sys.executable, "-m", "mypy", *files]
    checked = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_overloads_have_the_parameters_of_the_functions():
    tree = ast.parse((PACKAGE / "__init__.pyi").read_text(encoding="utf-8"))
    classes = {f"Unpack[{node.name}]": node.body for node in tree.body if isinstance(node, ast.ClassDef)}
    overloads = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    plain = {"Groups", "get_num_threads", "set_num_threads", "set_gpu_kernels"}
    assert {each.name for each in overloads} == set(softreduce.__all__) - plain
    (exported,) = (node.value for node in tree.body if isinstance(node, ast.Assign))
    assert ast.literal_eval(exported) == softreduce.__all__
    for overload in overloads:
        parameters, declared = inspect.signature(getattr(softreduce, overload.name)).parameters, overload.args
        keywords = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
        packed = (
            {field.target.id for field in classes[ast.unparse(declared.kwarg.annotation)]} if declared.kwarg else set()
        )
        assert [each.arg for each in declared.args] == [name for name in parameters if name not in keywords]
        assert {each.arg for each in declared.kwonlyargs} | packed == keywords
        defaults = zip(
            [*reversed(declared.args)][: len(declared.defaults)] + declared.kwonlyargs,
            [*reversed(declared.defaults), *declared.kw_defaults],
            strict=True,
        )
        for argument, default in defaults:
            if default is not None and argument.arg != "dim":
                assert ast.unparse(default) == repr(parameters[argument.arg].default)


@pytest.mark.parametrize("name", softreduce.nn.__all__)
def test_modules_name_all_their_parameters(name):
    parameters = inspect.signature(getattr(softreduce.nn, name)).parameters.values()
    assert not [each for each in parameters if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
