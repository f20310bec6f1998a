"""Compiled libraries on disk, which any number of processes share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import ContextManager

import torch

from ferrule._base.errors import Error, Status
from ferrule._base.files import cache_folder, locked, replacing
from ferrule._engines.inductor.job import Job, Manifest, Refusal, digest, library_files
from ferrule._host.toolchain import find_compiler

_FORMAT_VERSION = 1
# With the host's module path, which need not be one that this Python would find by itself.
_COMPILER = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from ferrule._engines.inductor.compiler import main; main()"
)


@functools.lru_cache(maxsize=None)
def _toolchain() -> list[object]:
    """All that a library depends on besides the model. Clusters mix CPUs under one home folder."""
    features = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    here = Path(__file__).parent
    paths = (*sorted(here.glob("*.py")), here.parents[1] / "_torch" / "compiler.py")
    sources = [path.read_bytes() for path in paths]
    cpu = platform.machine(), features and features[1]
    return [_FORMAT_VERSION, torch.__version__, cpu, platform.libc_ver(), sources]


class Shelf:
    """The libraries for one way of calling one model. They differ in sizes and results."""

    def __init__(self, *identity: object) -> None:
        key = hashlib.sha256(repr((_toolchain(), identity)).encode()).hexdigest()
        self.folder = cache_folder(f"inductor/{key[:24]}")

    def library(self, manifest: Manifest) -> Path:
        return self.folder / f"{manifest.sha256}.so"

    def manifests(self) -> list[Manifest]:
        """Of the libraries that are whole. A damaged one is as good as absent."""
        found = []
        for path in sorted(self.folder.glob("*.manifest")):
            with contextlib.suppress(OSError, ValueError, TypeError):
                manifest = Manifest(**json.loads(path.read_bytes()))
                if digest(self.library(manifest)) == manifest.sha256:
                    found.append(manifest)
        return found

    def fault(self, manifest: Manifest) -> str:
        """How the library has disagreed with the torch engine in any process, or ""."""
        path = self.library(manifest).with_suffix(".fault")
        return path.read_text(errors="replace") if path.exists() else ""

    def note_fault(self, manifest: Manifest, fault: str) -> None:
        """A cache that cannot be written to leaves other processes to find it out themselves."""
        with contextlib.suppress(Error):
            self._keep(manifest, ".fault", fault.encode(errors="replace"))

    def _keep(self, manifest: Manifest, suffix: str, content: bytes) -> None:
        with replacing(self.library(manifest).with_suffix(suffix), private=True) as file:
            file.write(content)

    def locked(self) -> ContextManager[None]:
        """Wait for any other rank that is compiling."""
        return locked(self.folder / "lock")

    def compile(self, job: Job) -> Manifest:
        if not os.access(self.folder, os.W_OK):
            raise Error(
                Status.FILE,
                f"{self.folder}: the compiled model cannot be written there. Set FERRULE_CACHE to "
                "a folder that you can write to.",
            )
        with tempfile.TemporaryDirectory(prefix="ferrule-") as scratch:
            manifest = _run_compiler(job, Path(scratch))
            for new in library_files(Path(scratch, "model.so")):
                self._keep(manifest, new.suffix, new.read_bytes())
        self._keep(manifest, ".manifest", json.dumps(dataclasses.asdict(manifest)).encode())
        return manifest


def _run_compiler(job: Job, scratch: Path) -> Manifest:
    with replacing(scratch / "job") as file:
        pickle.dump(job, file)
    # Inductor takes a single word, so of "ccache g++ -m64" it gets "g++".
    words = [word for word in find_compiler("CXX") if shutil.which(word)]
    # Python processes that Inductor starts must not see the host's stale PYTHONHOME either.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    environment.pop("FERRULE_PROFILE", None)
    environment.update(
        CXX=words[-1],
        PATH=os.environ.get("PATH", os.defpath),
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
    )
    done = subprocess.run(
        [sys.executable, "-I", "-c", _COMPILER, json.dumps(list(map(str, sys.path))), scratch],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    # Not by its status, which is lost if the host ignores SIGCHLD.
    if not (scratch / "outcome").exists():
        tail = done.stdout.decode(errors="replace").strip()[-2000:]
        raise Refusal(f"the compiler's process ended with status {done.returncode} ({tail})")
    outcome = pickle.loads((scratch / "outcome").read_bytes())
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome
