"""A maker's file as the adapters see it, and what an adapter makes of it."""

from __future__ import annotations

import functools
import pickletools
from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple, Sequence

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._formats import bundle, exported, torchscript
from ferrule._torch.script_archive import read_module


@dataclass(frozen=True)
class Request:
    """What the user says about a file. It comes before what the file says."""

    allow_pickle: bool = False
    preload: str | None = None
    head: str | None = None
    cutoff: float | None = None
    elements: Sequence[str] | None = None
    energy_unit: str | None = None
    length_unit: str | None = None


class Adapted(NamedTuple):
    family: str
    #: A module that takes the convention's inputs in order, in the model's units, and returns a
    #: dict of its results.
    core: Any
    cutoff: float | None
    elements: Sequence[str] | None
    energy_unit: str | None = None
    length_unit: str | None = None
    #: Whether `core` holds a `torch.export` graph, which TorchScript cannot compile.
    is_graph: bool = False


class MakerFile:
    def __init__(self, source: Source, request: Request) -> None:
        self.request = request
        self._metadata: Mapping[str, bytes] = source.extra_files() if source.archive_members else {}
        if bundle.recognises(source):
            source, self._metadata = bundle.original(source), bundle.metadata(source)
        self.source = source
        self.is_script = torchscript.recognises(source)
        self.is_program = exported.recognises(source)

    def stated(self, key: str) -> str:
        """Its metadata of that name, or ""."""
        return self._metadata.get(key, b"").decode(errors="replace")

    @functools.cached_property
    def script(self) -> Any:
        return read_module(self.source, "cpu")

    @functools.cached_property
    def functions(self) -> Mapping[str, Any]:
        """Those of `script` that are no methods, by their full names."""
        from ferrule._torch import jit

        return jit.functions_in(self.source.read())

    @functools.cached_property
    def program(self) -> Any:
        options = Options(device="cpu", allow_pickle=self.request.allow_pickle)
        engine: Any = exported.open_engine(self.source, options)
        return engine.program

    def is_script_of(self, package: str) -> bool:
        """Whether it is TorchScript with code from that package."""
        start = f"code/__torch__/{package}/"
        return self.is_script and any(m.startswith(start) for m in self.source.archive_members)

    @functools.cached_property
    def pickled_texts(self) -> list[str]:
        """The strings and the names of classes in what `torch.save` wrote. This runs nothing."""
        if self.is_script or "data.pkl" not in self.source.archive_members:
            return []
        opcodes = pickletools.genops(self.source.read_member("data.pkl"))
        return [argument for _, argument, _ in opcodes if isinstance(argument, str)]

    def is_pickle_of(self, package: str) -> bool:
        return any(text.startswith(f"{package}.") for text in self.pickled_texts)

    def require_trust(self, what: str) -> None:
        if not self.request.allow_pickle:
            raise Error(
                Status.FILE,
                f"it is {what}, and loading that runs whatever code it holds. If you trust the "
                "file, add --allow-pickle (in Python, allow_pickle=True).",
            )
