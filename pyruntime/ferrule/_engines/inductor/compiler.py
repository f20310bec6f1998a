"""The process that compiles one `Job`. Its last argument is the folder that holds it."""

from __future__ import annotations

import dataclasses
import pickle
import sys
import warnings
from pathlib import Path

from ferrule._base.errors import describe
from ferrule._base.source import Source
from ferrule._engines.inductor.job import Job, Manifest, Refusal, digest
from ferrule._engines.inductor.tracing import trace
from ferrule._host import imports
from ferrule._torch.compiler import aot_compile, for_any_size

_SETTINGS = {
    "compile_threads": 1,
    # Each of these would cost more than compiling the model itself, and pay off only in a second.
    "aot_inductor.precompile_headers": False,
    "cpp.vec_isa_ok": True,
    # Whatever the environment asks of other compilations.
    "cpp.enable_unsafe_math_opt_flag": False,
}


def compile_job(job: Job, library: Path) -> Manifest:
    imports.preload(job.options.preload)
    source = Source(job.name, job.content)
    options = dataclasses.replace(job.options, engine="torch")
    engine = job.open_engine(source, options)
    if job.state is not None:
        engine.set_state(job.state)
    traced = trace(engine, job)
    settings = {
        **_SETTINGS,
        "aot_inductor.output_path": str(library),
        # Code for one thread needs no atomic additions.
        "cpp.threads": 2 if job.threaded else 1,
        "cpp.dynamic_threads": job.threaded,
    }
    with for_any_size():
        aot_compile(traced.graph, traced.inputs, settings)
    for operators in library.parent.glob("*.wrapper.json"):
        operators.rename(library.with_suffix(".json"))
    # Only now, since Inductor makes assumptions of its own.
    guard = traced.guard()
    return Manifest(job.results, guard, job.shapes, traced.epsilon(), digest(library))


def main() -> None:
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[-1])
    outcome: Manifest | Refusal
    try:
        outcome = compile_job(pickle.loads((folder / "job").read_bytes()), folder / "model.so")
    except Refusal as refusal:
        outcome = refusal
    except Exception as error:
        text = describe(error)
        outcome = Refusal(text if len(text) < 2000 else f"{text[:500]} ... {text[-1500:]}")
    (folder / "outcome").write_bytes(pickle.dumps(outcome))
