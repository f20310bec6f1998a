"""Whether, and how much of, torch's scratch memory is kept between calls."""

from __future__ import annotations

from ferrule._base.errors import Error, Status
from ferrule._base.options import variable
from ferrule.capi import lib

SETTING = "FERRULE_TORCH_MEMORY"
#: In effect no cap. The library keeps at most 1.5 times the most that torch has had in use.
DEFAULT_MEGABYTES = 999_999_999


def megabytes_to_keep(embedded: bool) -> int:
    """A Python host's torch is its own, so it is left alone unless the setting asks."""
    text = variable(SETTING)
    if not text:
        return DEFAULT_MEGABYTES if embedded else 0
    if not text.isdecimal() or len(text) > 9:
        raise Error(
            Status.ARGUMENT,
            f'{SETTING} is "{text}". Set it to a whole number of megabytes, or unset it.',
        )
    return int(text)


def keep(megabytes: int) -> None:
    """Call once torch is imported."""
    if megabytes:
        lib.ferrule_internal_keep_torch_memory(megabytes << 20)
