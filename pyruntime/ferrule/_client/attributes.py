"""Reads a model's attribute as what it is, through the C functions for each type."""

from __future__ import annotations

import contextlib
from typing import Any

from ferrule._base.errors import Error, Status, check
from ferrule._client.values import new_handle, read_tensor, read_text
from ferrule.capi import ffi, lib


def _numbers(model: Any, key: Any) -> Any:
    with contextlib.ExitStack() as stack:
        tensor = new_handle("tensor", stack)
        check(lib.ferrule_model_attribute_tensor(model, key, tensor))
        array = read_tensor(tensor)
    return array if array.ndim else array.item()


def _text(model: Any, key: Any, index: int = -1) -> str:
    text = read_text(lib.ferrule_model_attribute_text, model, key, index)
    return text.decode(errors="surrogateescape")


def _texts(model: Any, key: Any) -> list[str]:
    length = ffi.new("int64_t *")
    check(lib.ferrule_model_attribute_length(model, key, length))
    return [_text(model, key, index) for index in range(length[0])]


def read_attribute(model: Any, key: Any) -> Any:
    for read in (_numbers, _text, _texts):
        try:
            return read(model, key)
        except Error as error:
            if error.status != Status.DTYPE:
                raise
    name = ffi.string(key).decode(errors="replace")
    raise Error(
        Status.DTYPE, f'The attribute "{name}" is no number, string, tensor or list of those.'
    )
