"""A package from `nequip-compile`, whose metadata names its flat inputs and results.

With those names it takes and gives the dicts that NequIP's TorchScript files do.
"""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from ferrule._engines.aoti_inputs import CompiledInput
from ferrule._values.flat import Inputs


class Fields(NamedTuple):
    inputs: list[str]
    results: list[str]

    @staticmethod
    def of(metadata: Mapping[str, str], input_count: int) -> Fields | None:
        fields = Fields(
            *(metadata.get(f"nequip_aoti_{side}", "").split() for side in ("inputs", "outputs"))
        )
        return fields if fields.results and len(fields.inputs) == input_count else None

    def as_compiled(self, inputs: Inputs, compiled: Sequence[CompiledInput]) -> Inputs:
        """The package takes a cell for each frame, of which there is one."""
        has_frames = any(each.name == "cell" and len(each.shape or ()) == 3 for each in compiled)
        return [
            (key, value[None] if has_frames and key == "cell" and value.ndim == 2 else value)
            for key, value in inputs
        ]

    def named(self, results: Sequence[Any], inputs: Sequence[Any]) -> dict[str, Any]:
        named = dict(zip(self.results, results))
        if "virial" not in named and "stress" in named and "cell" in self.inputs:
            volume = inputs[self.inputs.index("cell")].reshape(-1, 3, 3).det().abs()
            named["virial"] = -named["stress"] * volume.reshape(-1, 1, 1)
        return named
