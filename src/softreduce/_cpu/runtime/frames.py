"""Packs a kernel's arguments into its frame and runs it, in one call. Python would take longer than a small kernel."""

import functools
import struct
from collections.abc import Callable

from ..jit import python_api
from ..jit.builder import Builder, Value
from ..jit.pointers import Pointer
from ..jit.python_api import call
from .sharing import share_tasks

INTEGER, FLOAT, MEMORY = b"ifm"
MOST_ARGUMENTS = 128

_ANY_STRIDES = 0x18  # PyBUF_STRIDES
_BUFFER_WORDS = 16  # Room for a Py_buffer, whose first field is the address.


def header_of(entry: int, kinds: bytes) -> bytes:
    """Describes the C function `entry(frame, first, last, rank)`, whose frame has 8 bytes for each argument."""
    return struct.pack("P", entry) + kinds


@functools.cache
def launcher() -> Callable[[bytes, int, bytes, tuple[object, ...]], int]:
    """Returns `launch(header, tasks, crew, arguments)`, which gives the frame's first word.

    Memory is anything with the buffer protocol or a `data_ptr` method, and is passed as its first element's address.
    """
    return python_api.builtin(_launch, bound="data_ptr")


def _launch(code: Builder, data_ptr: Value, given: Pointer) -> Value:
    header, crew = (call(code, "PyBytes_AsString", given[at]) for at in (0, 2))
    tasks, result = call(code, "PyLong_AsLongLong", given[1]), code.variable(0)
    frame = _pack(code, kinds=Pointer.at(header + 8, "int8"), arguments=given[3], data_ptr=data_ptr)
    with code.when(call(code, "PyErr_Occurred") == 0):
        with code.when(tasks > 0):
            thread = call(code, "PyEval_SaveThread")
            share_tasks(code, crew=Pointer.at(crew), entry=Pointer.at(header)[0], frame=frame, tasks=tasks)
            call(code, "PyEval_RestoreThread", thread, dtype=None)
        result.value = call(code, "PyLong_FromLongLong", frame[0])
    return result.value


def _pack(code: Builder, *, kinds: Pointer, arguments: Value, data_ptr: Value) -> Pointer:
    frame = Pointer.on_stack(code, "int64", MOST_ARGUMENTS)
    for at in code.range(0, call(code, "PyTuple_Size", arguments)):
        item, kind = call(code, "PyTuple_GetItem", arguments, at), kinds[at]
        with code.when(kind == INTEGER):
            frame[at] = call(code, "PyLong_AsLongLong", item)
        with code.when(kind == FLOAT):
            frame[at] = call(code, "PyFloat_AsDouble", item, dtype="float64").bitcast()
        with code.when(kind == MEMORY), code.when(call(code, "PyErr_Occurred") == 0):
            frame[at] = _address_of(code, item, data_ptr)
    return frame


def _address_of(code: Builder, item: Value, data_ptr: Value) -> Value:
    address, view = code.variable(0), Pointer.on_stack(code, "int64", _BUFFER_WORDS)
    for is_buffer in code.branches(call(code, "PyObject_CheckBuffer", item, dtype="int32") != 0):
        if is_buffer:
            flags = code.convert(_ANY_STRIDES, "int32")
            with code.when(call(code, "PyObject_GetBuffer", item, view.address, flags, dtype="int32") == 0):
                address.value = view[0]
                call(code, "PyBuffer_Release", view.address, dtype=None)
        else:
            view[0], (count, keywords) = item, (code.convert(each, "int64") for each in (1, 0))
            number = call(code, "PyObject_VectorcallMethod", data_ptr, view.address, count, keywords)
            with code.when(number != 0):
                address.value = call(code, "PyLong_AsLongLong", number)
                call(code, "Py_DecRef", number, dtype=None)
    return address.value
