"""Packs a kernel's arguments into its frame. In Python, that would take longer than a small kernel runs."""

import ctypes
import functools
from typing import Any

import numpy as np
from numba import types

from .compiler import jitted, load_function
from .pointers import Pointer, PointerType, call_c, scratch, word_at
from .vectors import VectorType

BYTES_CONTENT = bytes.__basicsize__ - 1  # Where the content of a bytes object starts.

_WORDS = VectorType("int64", 2)  # Scratch memory for twice `SCRATCH_VECTORS` arguments.
_BODY = object.__basicsize__  # A float's value, and an array's address, follow the header, which ends with the type.
_TYPE = _BODY - 8
_ARRAY_DTYPE = _BODY + 40  # Fixed by NumPy's ABI, like the dtype's first field: its scalar type.

_FUNCTIONS = (
    *("PyLong_AsLongLong", "PyType_IsSubtype", "PyTuple_Size", "PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
    *("PyObject_GetAttr", "PyObject_CallNoArgs", "PyBytes_FromStringAndSize", "Py_DecRef"),
)
_AS_INT, _IS_SUBTYPE, _SIZE, _GET_ITEM, _NEW_TUPLE, _SET_ITEM, _GET_ATTRIBUTE, _CALL, _NEW_BYTES, _RELEASE = range(10)
_OBJECTS = (None, int, float, tuple, np.ndarray, "dtype", "data_ptr")
_NONE, _INT, _FLOAT, _TUPLE, _ARRAY, _DTYPE, _DATA_PTR = range(10, 17)
_PYTHON = (ctypes.c_size_t * 17)(
    *[ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS], *map(id, _OBJECTS)
)


@jitted
def _attribute(python: Pointer, item: int, name: int) -> int:
    return call_c(python[_GET_ATTRIBUTE], item, python[name])


@jitted
def _pack(python: Pointer, arguments: int) -> int:
    pending, kinds, words = scratch(_WORDS), scratch(_WORDS), scratch(_WORDS)
    pending[0], waiting, kind_count, word_count = arguments, 1, 0, 0
    while waiting:
        waiting -= 1
        item = pending[waiting]
        kind, word = word_at(item + _TYPE), 0
        if kind == python[_INT]:
            word = call_c(python[_AS_INT], item)
        elif kind == python[_FLOAT]:
            word = word_at(item + _BODY)
        elif item == python[_NONE]:
            pass
        elif call_c(python[_IS_SUBTYPE], kind, python[_ARRAY]) & 1:
            kind, word = word_at(word_at(item + _ARRAY_DTYPE) + _BODY), word_at(item + _BODY)
        elif call_c(python[_IS_SUBTYPE], kind, python[_TUPLE]) & 1:
            for position in range(call_c(python[_SIZE], item) - 1, -1, -1):
                pending[waiting] = call_c(python[_GET_ITEM], item, position)
                waiting += 1
            kinds[kind_count] = kind
            kind_count += 1
            continue
        else:
            method = _attribute(python, item, _DATA_PTR)
            address = call_c(python[_CALL], method) if method else 0
            call_c(python[_RELEASE], method)
            kind = _attribute(python, item, _DTYPE) if address else 0
            if not kind:
                return 0  # Python then raises the error that is set.
            word = call_c(python[_AS_INT], address)
            call_c(python[_RELEASE], address)
            call_c(python[_RELEASE], kind)  # Dtypes live as long as the process.
        kinds[kind_count], words[word_count] = kind, word
        kind_count, word_count = kind_count + 1, word_count + 1
    result = call_c(python[_NEW_TUPLE], 2)
    if result:
        call_c(python[_SET_ITEM], result, 0, call_c(python[_NEW_BYTES], kinds, 8 * kind_count))
        call_c(python[_SET_ITEM], result, 1, call_c(python[_NEW_BYTES], words, 8 * word_count))
    return result


@functools.cache
def packer() -> Any:
    """Returns `pack(arguments) -> (kinds, frame)`: bytes for their types, and their values in 8 bytes each."""
    address = load_function(_pack, (PointerType("int64"), types.int64))
    return functools.partial(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)(address), _PYTHON)
