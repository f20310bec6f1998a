"""Runs AOTInductor packages."""

from __future__ import annotations

import re
import zipfile
from typing import Any, Sequence

import torch

from ferrule._engines import only_forward
from ferrule._engines.aoti_inputs import CompiledInput, check_extents
from ferrule._engines.declared import FlatSignature, hidden_state
from ferrule._engines.nequip import Fields
from ferrule._engines.torch_base import Method, TorchEngine
from ferrule._torch import pt2, trees
from ferrule._values.binding import Parameter
from ferrule._values.fills import Fills
from ferrule._values.random_streams import NOISE_KEY

#: As Inductor's kernels write a comparison of values, and a float64 constant.
_COMPARISON = re.compile(r"= \w*tmp\d+ *(==|!=|[<>]=?) *\w*tmp\d+")
_CONSTANT = re.compile(r"static_cast<double>\((-?\d+\.?\d*(?:e[+-]?\d+)?)\)")


def _fills_in(path: str) -> Fills | None:
    with zipfile.ZipFile(path) as package:
        sources = (package.read(name) for name in package.namelist() if name.endswith(".cpp"))
        code = b"".join(sources).decode(errors="replace")
    return Fills(map(float, _CONSTANT.findall(code))) if _COMPARISON.search(code) else None


class _CheckedSignature(FlatSignature):
    def __init__(
        self, inputs: Sequence[CompiledInput], takes_dict: bool, fields: Fields | None
    ) -> None:
        super().__init__([Parameter(tensor.name) for tensor in inputs], inputs, takes_dict)
        self._inputs, self._fields = tuple(inputs), fields

    def bind(self, inputs: Any) -> list[Any]:
        if self._fields:
            inputs = self._fields.as_compiled(inputs, self._inputs)
        tensors = super().bind(inputs)
        check_extents(self._inputs, tuple(tensor.shape for tensor in tensors))
        return tensors


class PackageEngine(TorchEngine):
    name = "inductor"
    declares_dtypes = True

    def __init__(
        self,
        path: str,
        model: str,
        inputs: Sequence[CompiledInput],
        takes_dict: bool,
        draws: bool,
        device: str,
        fields: Fields | None,
    ) -> None:
        super().__init__(torch.nn.Module(), device)
        self._loader = pt2.open_package(path, model, int(device.partition(":")[2] or -1))
        out_spec = self._loader.get_call_spec()[1]
        self._out_spec = trees.read_spec(out_spec)
        self.returns_dict = bool(fields) or pt2.returns_dict(out_spec)
        self._draws, self._fields = draws, fields
        self._signature = _CheckedSignature(inputs, takes_dict, fields)
        fills = _fills_in(path) if any(each.dtype == "float64" for each in inputs) else None
        self._signature.find_fills = lambda: fills

    def find_method(self, name: str) -> Method:
        only_forward(name)
        return Method(self._forward, self._signature, touches_inputs=False)

    def draws(self, is_seeded: bool) -> bool:
        return self._draws or is_seeded

    def _would_ignore_noise_key(self, method: str) -> bool:
        return self._draws and not self._signature.takes(NOISE_KEY)

    def _forward(self, *tensors: torch.Tensor) -> Any:
        # Copies, since the kernels may write to an input, and assume the alignment of torch's own.
        results = self._loader.run([tensor.detach().clone() for tensor in tensors])
        if self._fields:
            return self._fields.named(results, tensors)
        return trees.tree_unflatten(results, self._out_spec)

    def get_state(self) -> dict[str, Any]:
        raise hidden_state("an AOTInductor package")
