"""How a model is to be loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.options import PRECISIONS
from ferrule._values.arrays import text
from ferrule._values.devices import check_device_name


@dataclass(frozen=True)
class Options:
    """`ferrule_load_options`, after the library has applied the environment's settings."""

    device: str = ""
    engine: str = "auto"
    reversed_axes: bool = False
    preload: str = ""
    name: str = ""
    threads: int = 0
    allow_pickle: bool = False
    seed: int | None = None
    #: "" for that of a bundle, or else the model's own.
    precision: str = ""

    @classmethod
    def from_c(cls, options: Any) -> Options:
        return cls(
            device=text(options.device),
            engine=text(options.engine),
            reversed_axes=text(options.axes) == "reversed",
            preload=text(options.preload),
            name=text(options.name),
            threads=options.threads,
            allow_pickle=bool(options.allow_pickle),
            seed=options.seed[0] if options.seed else None,
            precision=text(options.precision),
        )

    def __post_init__(self) -> None:
        check_device_name(self.device)
        if self.precision not in ("", *PRECISIONS):
            raise Error(
                Status.ARGUMENT,
                f'there is no precision "{self.precision}". Use one of: {", ".join(PRECISIONS)}.',
            )
