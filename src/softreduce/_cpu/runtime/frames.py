"""Packs a kernel's arguments into its frame. In Python, that would take longer than a small kernel runs."""

import ctypes
import functools
from collections.abc import Callable

from ..jit import compiler
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer

INTEGER, FLOAT, MEMORY = b"ifm"
MOST_ARGUMENTS = 128

_FUNCTIONS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PyLong_AsLongLong", "PyFloat_AsDouble", "PyBytes_FromStringAndSize"),
    *("PyObject_CheckBuffer", "PyObject_GetBuffer", "PyBuffer_Release", "Py_DecRef"),
    *("PyObject_GetAttr", "PyObject_CallNoArgs", "PyErr_Occurred"),
)
_DATA_PTR = "data_ptr"
_PYTHON = (ctypes.c_size_t * (len(_FUNCTIONS) + 1))(
    *[ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS], id(_DATA_PTR)
)
_ANY_STRIDES = 0x18  # PyBUF_STRIDES
_BUFFER_WORDS = 16  # Room for a Py_buffer, whose first field is the address.


def _write_packer(code: Builder) -> Value:
    """Returns a new bytes object, or null with Python's error set."""
    python, kinds, arguments = (
        Pointer(code.arguments[0], "int64"),
        Pointer.at(code.arguments[1], "int8"),
        code.arguments[2],
    )

    def call(name: str, *values: Value, dtype: str | None = "int64") -> Value:
        return code.call(python[_FUNCTIONS.index(name)], values, dtype)

    words, view = Pointer.on_stack(code, "int64", MOST_ARGUMENTS), Pointer.on_stack(code, "int64", _BUFFER_WORDS)
    count, has_failed = call("PyTuple_Size", arguments), code.variable(False, "bool")
    for at in code.range(0, count):
        item, kind = call("PyTuple_GetItem", arguments, at), kinds[at]
        with code.when(kind == INTEGER):
            words[at] = call("PyLong_AsLongLong", item)
        with code.when(kind == FLOAT):
            words[at] = call("PyFloat_AsDouble", item, dtype="float64").bitcast()
        with code.when((kind == MEMORY) & ~has_failed.value):
            for is_buffer in code.branches(call("PyObject_CheckBuffer", item, dtype="int32") != 0):
                if is_buffer:
                    status = call(
                        "PyObject_GetBuffer", item, view.address, code.convert(_ANY_STRIDES, "int32"), dtype="int32"
                    )
                    has_failed.value = status != 0
                    with code.when(status == 0):
                        words[at] = view[0]
                        call("PyBuffer_Release", view.address, dtype=None)
                    continue
                method, address = call("PyObject_GetAttr", item, python[len(_FUNCTIONS)]), code.variable(0)
                with code.when(method != 0):
                    address.value = call("PyObject_CallNoArgs", method)
                    call("Py_DecRef", method, dtype=None)
                has_failed.value = address.value == 0
                with code.when(address.value != 0):
                    words[at] = call("PyLong_AsLongLong", address.value)
                    call("Py_DecRef", address.value, dtype=None)
    frame = code.variable(0)
    with code.when(call("PyErr_Occurred") == 0):
        frame.value = call("PyBytes_FromStringAndSize", words.address, 8 * count)
    return frame.value


@functools.cache
def packer() -> Callable[[bytes, tuple[object, ...]], bytes]:
    """Returns `pack(kinds, arguments)`, which gives 8 bytes for each: its value, or its first element's address.

    Memory is anything with the buffer protocol or a `data_ptr` method.
    """
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object)
    return functools.partial(signature(compiler.load("the packer", _write_packer)), _PYTHON)
