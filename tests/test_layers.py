"""Imports point one way. They are read from the source, so those inside functions and for type checkers count too."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import softreduce

ROOT = Path(softreduce.__file__).parent

BASE = {"_types", "_errors", "_shapes", "_settings", "_shelter"}
FUNCTIONS = {"_softmax", "_entropy", "_groups", "_grouped", "_losses", "_linear", "_sharded_losses"}
FUNCTIONS |= {"_edges", "_attention", "_binary", "_divergences", "_ordering", "_sampling"}
MODULES = {"nn", "_scripting"}

# Each layer, from the bottom up, and what else it may import.
LAYERS = [
    ({"_program"}, set()),
    ({"_math"}, {"_program"}),
    (BASE, set()),
    ({"_engine"}, BASE | {"_program"}),
    ({"_cpu"}, BASE | {"_program", "_engine"}),
    ({"_gpu"}, BASE | {"_program", "_engine"}),
    ({"_operations"}, BASE | {"_program", "_engine", "_math"}),
    ({"_backends"}, BASE | {"_program", "_engine", "_math", "_operations", "_cpu", "_gpu"}),
    ({"_arguments"}, BASE | {"_backends"}),
    (FUNCTIONS, BASE | {"_backends", "_arguments"}),
    (MODULES, BASE | FUNCTIONS | {"_backends", "_arguments"}),
    ({"compat"}, BASE | FUNCTIONS | {"_backends", "_arguments"}),
    ({"__init__"}, BASE | FUNCTIONS | {"_cpu"}),
]
ALLOWED = {part: layer | below for layer, below in LAYERS for part in layer}


def dotted(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)


TREES = {dotted(path): ast.parse(path.read_text(encoding="utf-8")) for path in sorted(ROOT.rglob("*.py"))}


def imported_names(module):
    """Yields the full name of everything that a module imports, or names in a string as `importlib` needs it."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module.split(".")[: -node.level] if node.level else []
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"softreduce(\.\w+)+", str(node.value)):
            yield node.value


def module_of(name):
    """Returns the module that `name` is, or is taken from."""
    if name in TREES:
        return name
    return f"{name}.__init__" if f"{name}.__init__" in TREES else module_of(name.rpartition(".")[0])


IMPORTS = {
    module: {module_of(name) for name in imported_names(module) if name.split(".")[0] == "softreduce"} - {module}
    for module in TREES
}


def part_of(module):
    return module.split(".")[1]


def test_every_part_has_a_layer():
    assert set(map(part_of, TREES)) == set(ALLOWED)


def test_imports_point_downwards():
    assert "softreduce._sharded_losses" in IMPORTS["softreduce._losses"]  # It is imported inside a function.
    wrong = [(a, b) for a in TREES for b in IMPORTS[a] if part_of(b) not in ALLOWED[part_of(a)]]
    assert wrong == []


def test_there_are_no_cycles():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(TREES)


@pytest.mark.parametrize(
    "library, parts",
    [
        ("numba", set()),
        ("llvmlite", {"_cpu"}),
        ("triton", {"_gpu"}),
        ("torch", {"_gpu", "_backends", "_sharded_losses", "compat"} | MODULES),
    ],
)
def test_libraries_stay_in_their_layers(library, parts):
    users = {part_of(module) for module in TREES for name in imported_names(module) if name.split(".")[0] == library}
    assert users == parts


# Those of modules and tensors, whose owner the source does not show.
PRIVATE_ATTRIBUTES = re.compile(r"_((for|back)ward_(pre_)?hooks|buffers|parameters|modules|orig_mod|is_zerotensor)")


def private_torch_names(module):
    attributes = [node for node in ast.walk(TREES[module]) if isinstance(node, ast.Attribute)]
    names = [*imported_names(module), *map(ast.unparse, attributes)]
    found = {name for name in names if re.match(r"torch(\.\w+)*\._[^_]", name)}
    return found | {node.attr for node in attributes if PRIVATE_ATTRIBUTES.fullmatch(node.attr)}


def test_private_names_of_torch_live_in_one_file():
    found = {module: names for module in TREES if (names := private_torch_names(module))}
    assert "torch._check" in found.pop("softreduce._backends.torch.private")
    # An engine cannot import a backend, so the GPU's names the one that it needs itself.
    assert found == {"softreduce._gpu.partitions": {"torch._assert_async"}}


def test_importing_loads_no_framework():
    code = "import sys, softreduce; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "softreduce" in loaded
    assert not {"torch", "triton", "numba"} & set(loaded)
