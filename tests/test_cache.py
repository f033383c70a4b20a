"""The kernel cache: what its key covers, how it fails, what it removes, and apps that have no sources."""

import ast
import compileall
import importlib.machinery
import importlib.util
import os
import pkgutil
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import softreduce as sr
from softreduce._cpu.jit import cache, edition

from .processes import FIRST_CALL, start, succeeds

PACKAGE = Path(sr.__file__).parent
OLD, NEW = "0" * 16, "1" * 16  # Two editions.


def test_an_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder below a file.
    assert succeeds(FIRST_CALL, SOFTREDUCE_CACHE_DIR=tmp_path / "file" / "cache")


def test_processes_share_a_cold_cache_and_survive_a_damaged_one(tmp_path):
    assert [each.wait(300) for each in [start(FIRST_CALL, SOFTREDUCE_CACHE_DIR=tmp_path) for _ in range(3)]] == [0] * 3
    files = list(tmp_path.glob("*/*"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert succeeds(FIRST_CALL, SOFTREDUCE_CACHE_DIR=tmp_path)


def test_an_edited_helper_is_compiled_again(tmp_path):
    package = shutil.copytree(Path(sr.__file__).parent, tmp_path / "softreduce")
    places = {"PYTHONPATH": tmp_path, "SOFTREDUCE_CACHE_DIR": tmp_path / "cache"}
    assert succeeds(FIRST_CALL, **places)
    with (package / "_cpu" / "simd" / "elementary.py").open("a") as file:
        file.write("\n\ndef exp(x, scale):\n    return x * 0\n")
    assert succeeds(FIRST_CALL.replace("==", "!="), **places)


def copy_of_package(folder):
    return shutil.copytree(PACKAGE, folder / "softreduce", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.mark.parametrize(
    ("file", "shapes_kernels"),
    [
        ("_types.py", True),
        ("_shapes.py", True),
        ("_cpu/__init__.py", True),
        ("_cpu/new/deeper/loop.py", True),
        ("_cpu/__pycache__/kernel.pyc", False),
        ("_cpu/.kernel.py.swp", False),
        ("nn.py", False),
    ],
)
def test_the_edition_follows_the_files_that_shape_kernels(file, shapes_kernels, tmp_path, monkeypatch):
    before, package = edition.edition_of(()), copy_of_package(tmp_path)
    monkeypatch.setattr(sr, "__path__", [str(package)])
    assert edition.edition_of(()) == before
    (package / file).parent.mkdir(parents=True, exist_ok=True)
    (package / file).write_text("changed = True")
    assert (edition.edition_of(()) != before) == shapes_kernels


def imported_names(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_the_edition_covers_all_that_the_engine_imports():
    files = [
        file
        for file in PACKAGE.rglob("*.py")
        if file.relative_to(PACKAGE).parts[0].removesuffix(".py") in edition.SHAPING_MODULES
    ]
    imported = {name.split(".")[1] for file in files for name in imported_names(file) if name.startswith("softreduce.")}
    assert imported == set(edition.SHAPING_MODULES)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "hexversion", 0x03FF00F0),
        (sys, "abiflags", "td"),
        (importlib.machinery, "EXTENSION_SUFFIXES", [".cp399t-win_amd64.pyd"]),
    ],
    ids=["version", "flags", "suffix"],
)
def test_the_edition_follows_the_interpreter(owner, name, value, monkeypatch):
    before = edition.edition_of(())
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value, raising=False)
        after = edition.edition_of(())
    assert len({before, after, edition.edition_of(("another compiler",))}) == 3


def test_no_cache_where_the_code_cannot_be_listed(root, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(pkgutil, "iter_modules", lambda _: [])
    assert edition.edition_of(()) is None
    assert [cache.cached(None, "kernel", build) for build in (lambda: b"old", lambda: b"new")] == [b"old", b"new"]
    assert not list(root.iterdir())


@pytest.mark.parametrize("zipped", [False, True], ids=["folder", "zip"])
def test_without_sources(zipped, tmp_path):
    def build(name, addition=""):
        package = copy_of_package(tmp_path / name)
        with (package / "_cpu" / "simd" / "elementary.py").open("a") as file:
            file.write(addition)
        compileall.compile_dir(package, ddir="softreduce", legacy=True, quiet=1)
        for source in list(package.rglob("*.py")):
            source.unlink()
        place = shutil.make_archive(package.parent, "zip", package.parent) if zipped else package.parent
        return {"PYTHONPATH": place, "SOFTREDUCE_CACHE_DIR": tmp_path / "cache"}

    first = build("first")
    assert succeeds(f"{FIRST_CALL}; assert softreduce.__file__.endswith('.pyc')", **first)
    assert succeeds(f"import softreduce._cpu.jit.compiler as compiler; del compiler._compile; {FIRST_CALL}", **first)
    second = build("second", addition="\ndef exp(x, scale):\n    return x * 0\n")
    assert succeeds(FIRST_CALL.replace("==", "!="), **second)


@pytest.mark.slow
def test_a_pyinstaller_app(tmp_path):
    script = tmp_path / "app.py"
    script.write_text(f"{FIRST_CALL}; import sys; assert sys.frozen")
    unused = ("torch", "triton", "scipy", "pandas", "pyarrow", "polars", "matplotlib", "pytest", "mypy", "ml_dtypes")
    options = [f"--paths={PACKAGE.parent}", *(f"--exclude-module={name}" for name in unused)]
    environment = os.environ | {
        "SOFTREDUCE_CACHE_DIR": str(tmp_path / "cache"),
        "PYINSTALLER_CONFIG_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-m", "PyInstaller", *options, script], cwd=tmp_path, env=environment, check=True)
    subprocess.run([tmp_path / "dist" / "app" / "app"], env=environment, check=True)
    moved = (tmp_path / "dist" / "app").rename(tmp_path / "moved")
    subprocess.run([moved / "app"], env=environment, check=True)
    assert len(list((tmp_path / "cache").iterdir())) == 1
    shutil.rmtree(moved)  # It holds a copy of LLVM.


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTREDUCE_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("owner", "step"), [(Path, "write_bytes"), (os, "replace")])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_no_file(owner, step, error, root, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(owner, step, fail)
    if error is OSError:
        assert cache.cached(NEW, "kernel", lambda: b"code") == b"code"
    else:
        with pytest.raises(error):
            cache.cached(NEW, "kernel", lambda: b"code")
    assert list(root.rglob("*")) == [root / NEW]


def backdate(*paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 24 * 3600,) * 2)


def compile_in_a_new_process():
    cache._tidy.cache_clear()
    assert cache.cached(NEW, os.urandom(8).hex(), lambda: b"code") == b"code"


@pytest.mark.parametrize(("days", "used_since", "stays"), [(40, False, False), (20, False, True), (40, True, True)])
def test_only_unused_editions_are_removed(days, used_since, stays, root):
    cache.cached(OLD, "kernel", lambda: b"old")
    backdate(root / OLD, *(root / OLD).iterdir(), days=days)
    if used_since:
        assert cache.cached(OLD, "kernel", lambda: b"new") == b"old"
    compile_in_a_new_process()
    assert (root / OLD).exists() == stays
    assert cache.cached(OLD, "kernel", lambda: b"new") == (b"old" if stays else b"new")


def test_the_files_of_others_are_kept(root):
    cache.cached(OLD, "kernel", lambda: b"old")
    (kernel,) = (root / OLD).iterdir()
    shutil.copytree(root / OLD, root / "backup")
    (root / ("2" * 16)).symlink_to(root / "backup")
    (root / ("3" * 16)).mkdir()
    for name in ("notes.txt", "4" * 16, f"{OLD}/notes.txt", f"{OLD}/{'a' * 32}", f"{'5' * 16}/{'a' * 32}"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("The user's own file, which is longer than a checksum.")
    before = set(root.rglob("*"))
    backdate(*before, days=400)
    compile_in_a_new_process()
    assert before - set(root.rglob("*")) == {kernel}


def test_abandoned_writes_are_removed(root):
    compile_in_a_new_process()
    abandoned, under_way = (root / NEW / f"{'a' * 32}.{digit * 16}.softreduce-part" for digit in "01")
    abandoned.touch()
    under_way.touch()
    backdate(abandoned, days=2)
    compile_in_a_new_process()
    assert (abandoned.exists(), under_way.exists()) == (False, True)
