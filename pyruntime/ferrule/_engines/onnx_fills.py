"""Finds the fill values of an ONNX model in its bytes, since the onnx package may be missing."""

from __future__ import annotations

import re
from typing import Iterator

import numpy as np

from ferrule._values.fills import Fills

#: As a node's `op_type` is stored.
_COMPARISON = re.compile(rb"\x22.(Equal|Less|Greater|Imputer|ThresholdedRelu)", re.DOTALL)
#: A tensor's `data_type` says DOUBLE. Its name and its values follow, each after a tag and a size.
_DOUBLE = re.compile(rb"\x10\x0b(?=[\x42\x4a\x52])")
_NAME, _VALUES = 0x42, (0x4A, 0x52)


def fills_in(content: bytes) -> Fills | None:
    return Fills(_tensors(content)) if _COMPARISON.search(content) else None


def _tensors(content: bytes) -> Iterator[np.ndarray]:
    """Bytes that only look like one do no harm: no input moves by more than its rounding."""
    for found in _DOUBLE.finditer(content):
        tag, start, end = _field(content, found.end())
        if tag == _NAME:
            tag, start, end = _field(content, end)
        if tag in _VALUES and end <= len(content) and not (end - start) % 8:
            yield np.frombuffer(content, "<f8", (end - start) // 8, start)


def _field(content: bytes, at: int) -> tuple[int, int, int]:
    """Its tag, and where its bytes start and end."""
    size = 0
    for place, byte in enumerate(content[at + 1 : at + 6]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return content[at], at + place + 2, at + place + 2 + size
    return 0, at, at
