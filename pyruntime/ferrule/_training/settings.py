"""A trainer's settings, which capi/training/settings.c has checked. It does not import torch."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping

import numpy as np

from ferrule._base.errors import check
from ferrule._model import slots
from ferrule.capi import ffi, lib

LOSSES = ("mse", "l1", "huber", "cross_entropy")
#: Those that an optimiser of torch's may take.
OF_OPTIMIZERS = (
    *("beta1", "beta2", "eps", "weight_decay", "amsgrad"),
    *("momentum", "dampening", "nesterov", "alpha", "centered"),
)


class Settings:
    """The choices, and what else was given. The reader of a setting knows its default."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays, self._packed = arrays, slots.pack(arrays)
        self._values = {
            key: slots.to_text(x) if x.dtype == np.uint8 else x.tolist()
            for key, x in arrays.items()
        }

    @classmethod
    def parse(cls, given: Iterable[tuple[str, Any]]) -> Settings:
        entries = [
            {"key": _c_text(key), **({"text": _c_text(x)} if isinstance(x, str) else {"number": x})}
            for key, value in given
            for x in (value if isinstance(value, list) else [value])
        ]
        packed, size = ffi.new("void **"), ffi.new("size_t *")
        listed = ffi.new("ferrule_setting[]", entries)
        check(lib.ferrule_internal_settings_parse(listed, len(entries), packed, size))
        return cls(slots.unpack(ffi.buffer(ffi.gc(packed[0], lib.free), size[0])[:]))

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    @property
    def losses(self) -> list[str]:
        """One built-in loss for all targets or one for each. None if `loss` names a file."""
        known = {name.replace("_", ""): name for name in LOSSES}
        given = re.sub(r"[-_\s]", "", self.get("loss", "mse").lower()).split(",")
        return [known[name] for name in given] if known.keys() >= set(given) else []

    def learning_rate(self, updates: int) -> float:
        """That of the update which follows so many."""
        packed = ffi.from_buffer(self._packed)
        return lib.ferrule_internal_settings_rate(packed, len(packed), updates)

    def for_checkpoint(self) -> dict[str, Any]:
        is_saved = lib.ferrule_internal_setting_is_saved
        return {key: value for key, value in self._values.items() if is_saved(key.encode())}

    def restored(self, saved: dict[str, Any]) -> Settings:
        own, new = self.for_checkpoint(), Settings.parse(saved.items())
        kept = {key: x for key, x in self.arrays.items() if key not in own}
        return Settings({**kept, **{key: new.arrays[key] for key in new.for_checkpoint()}})

    def __str__(self) -> str:
        shown = sorted(pair for pair in self._values.items() if pair[0] != "has_reduction")
        return ", ".join(f"{key}={value}" for key, value in shown)


def _c_text(text: str) -> Any:
    return ffi.new("char[]", text.encode(errors="surrogateescape"))
