"""The inductor engine: a torch model, compiled to machine code for inputs of any size.

`compiler` runs in a process of its own and leaves a library in the `store`. This process only loads
libraries, so it never imports torch's compiler stack.
"""

from __future__ import annotations

from ferrule._base.source import Source
from ferrule._engines import Engine, Opener
from ferrule._engines.options import Options
from ferrule._host import imports

OLDEST_TORCH = (2, 9)


def open_engine(engine: Engine, source: Source, options: Options, opener: Opener) -> Engine:
    """Put the inductor engine in front of a torch engine. Any other comes back as it is."""
    if engine.name != "torch":
        return engine
    imports.require_torch_version(OLDEST_TORCH, "the inductor engine")

    from ferrule._engines.inductor.engine import InductorEngine

    return InductorEngine(engine, source, options, opener)
