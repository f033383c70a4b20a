"""Machine code that Python calls as a built-in function, and that calls Python's documented C functions in turn."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from . import compiler
from .builder import Builder, Value
from .pointers import Pointer

_FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyLong_AsLongLong", "PyFloat_AsDouble", "PyBytes_AsString"),
    *("PyObject_CheckBuffer", "PyObject_GetBuffer", "PyBuffer_Release", "PyObject_VectorcallMethod"),
    *("PyLong_FromLongLong", "Py_DecRef", "PyErr_Occurred", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
_METH_FASTCALL = 0x80


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def call(code: Builder, name: str, *values: Value, dtype: str | None = "int64") -> Value:
    assert name in _FUNCTIONS
    return code.call(f"softreduce.{name}", values, dtype)


def builtin(write: Callable[[Builder, Value, Pointer], Value], bound: object) -> Callable[..., Any]:
    """Returns a function that costs a tenth of a call through ctypes.

    `write(code, bound, arguments)` sees objects by their addresses. It returns a new one, or 0 with an error set.
    """

    def write_entry(code: Builder) -> Value:
        return write(code, Pointer(code.arguments[0], "int64").number, Pointer.at(code.arguments[1]))

    _name_functions()
    address = compiler.load(f"{write.__module__}.{write.__name__}", write_entry)
    definition = _PyMethodDef(write.__name__.encode(), address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Python only borrows it.
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), bound, None)


@functools.cache
def _name_functions() -> None:
    """LLVM has one table of names for the whole process, so ours get a prefix."""
    for name in _FUNCTIONS:
        llvm.add_symbol(f"softreduce.{name}", ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
