"""Interatomic potentials, from their makers' files to one convention that every host can call."""

from __future__ import annotations

import contextlib
import random
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._host import imports
from ferrule._potentials import convention
from ferrule._potentials.maker_file import Request

if TYPE_CHECKING:
    from ferrule._potentials.conversion import Conversion


def convert(source: Source, request: Request) -> Conversion:
    """Only this imports torch."""
    if convention.is_converted(source):
        raise Error(
            Status.ARGUMENT,
            "it has been converted already. Use it as it is, or convert the maker's file again.",
        )
    torch = imports.require_torch()
    with imports.undisturbed(), _same_global_state(torch), torch.enable_grad():
        from ferrule._potentials.conversion import Conversion

        imports.preload(request.preload or "")
        conversion = Conversion(source, request)
    source.check_unchanged()
    return conversion


@contextlib.contextmanager
def _same_global_state(torch: Any) -> Iterator[None]:
    """Makers' packages seed every generator and set torch's default kind, also in a user's ASE."""
    kind, python_state, numpy_state = (
        torch.get_default_dtype(),
        random.getstate(),
        np.random.get_state(),
    )
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(kind)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
