"""What a bundle holds so that C can replace a weight: the packers, and where each weight is."""

from __future__ import annotations

import struct
from typing import Mapping, Sequence

import numpy as np

from ferrule._formats import bundle
from ferrule._native.format import Plan
from ferrule._native.store import Store
from ferrule._values.arrays import dtype_code

#: A weight is looked for in the model's file by so many of its bytes. A smaller one is just stored.
_MARK_BYTES = 256
_FIRST_REACH = 1 << 16


def packing_blobs(
    plans: Sequence[Plan], store: Store, model_file: bytes, places: Mapping[str, int] | None
) -> dict[str, bytes]:
    """A bundle for training has all weights, and knows the very `places` of those in the file."""
    packers = dict.fromkeys(store.packers[form] for plan in plans for form in plan.forms)
    blobs = {f"{bundle.PACKER}{n}": each.plan for n, each in enumerate(packers) if each.weights}
    near = 0
    needed = dict.fromkeys(name for each in packers for name in each.weights)
    for name in needed if places is None else store.readers:
        weight = np.asarray(store.readers[name](), order="C")
        values = weight.reshape(-1).view(np.uint8).data
        if places is None:
            offset = _find(values, model_file, near) if len(values) >= _MARK_BYTES else -1
        else:
            offset = places.get(name, -1)
        near = near if offset < 0 else offset
        head = dtype_code(weight.dtype.name), weight.ndim, offset, *weight.shape
        blobs[bundle.WEIGHT + name] = struct.pack(f"<{len(head)}q", *head) + (
            bytes(values) if offset < 0 else b""
        )
    return blobs


def derived_at_need(plans: Sequence[tuple[str, Plan]], store: Store, model_file: bytes) -> set[str]:
    """The blobs of the forms that a Jacobian alone reads, if they are large. Its directions go
    through the first layer at compile time, which may take more room than the layer itself."""
    others = {
        form for name, plan in plans if not name.startswith("jacobian") for form in plan.forms
    }
    own = {form for _, plan in plans for form in plan.forms if store.packers[form].weights} - others
    is_large = sum(len(store.form(form)) for form in own) > len(model_file) // 16
    return {bundle.FORM + form for form in own if is_large}


def _find(values: memoryview, content: bytes, near: int) -> int:
    """Every format keeps most weights as plain bytes, and close to the one that is used before."""
    # The mark lies around the largest byte, since runs of zeros tell no place from another.
    largest = int(np.frombuffer(values, np.uint8).argmax())
    start = min(max(largest - _MARK_BYTES // 2, 0), len(values) - _MARK_BYTES)
    mark, reach = bytes(values[start : start + _MARK_BYTES]), _FIRST_REACH + len(values)
    while True:
        found = content.find(mark, max(near - reach, 0) + start, near + reach)
        if found >= 0 and content.startswith(values, found - start):
            return found - start
        if reach > len(content):
            return -1
        reach *= 4
