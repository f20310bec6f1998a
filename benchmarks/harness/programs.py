"""Builds the Fortran callers. Each function returns the path of a program."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import platform
import subprocess
from pathlib import Path
from typing import Sequence

from ferrule._cli import compilers
from ferrule._host.toolchain import find_compiler
from harness.products import ROOT, ferrule_command, product

CALLERS = ROOT / "benchmarks" / "callers"
_FORTRAN_FLAGS = ["-O2", "-fopenmp"]


@functools.lru_cache(maxsize=None)
def ferrule_program(source: str = "ferrule_caller.f90") -> Path:
    """A caller that uses Ferrule's Fortran modules."""
    sources = [CALLERS / "serving.f90", CALLERS / source]
    modules = sorted(compilers.FORTRAN.rglob("*.*"))

    def make(path: Path) -> None:
        ferrule_command("fc", *_FORTRAN_FLAGS, *sources, "-o", path, cwd=path.parent)

    return product(Path(source).stem, [*sources, *modules, compilers.LINK_FLAGS], make)


def _libtorch() -> tuple[list[str], list[str], str]:
    """The flags that compile against it, those that link it, and its version."""
    torch = _package_folder("torch")
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    # Optimising the few lines around libtorch's calls any harder only slows the build.
    flags = ["-std=c++20", "-O1", *(f"-I{folder}" for folder in headers)]
    libraries = [f"-L{torch / 'lib'}", f"-Wl,-rpath,{torch / 'lib'}", "-ltorch_cpu", "-lc10"]
    return flags, [*libraries, "-lstdc++"], importlib.metadata.version("torch")


def libtorch_program() -> Path:
    return _baseline("libtorch.cpp", "CXX", *_libtorch())


def autograd_program() -> Path:
    return _baseline("libtorch_autograd.cpp", "CXX", *_libtorch())


def libtorch_loops_program(source: str = "libtorch_loops.cpp") -> Path:
    flags, libraries, version = _libtorch()
    command = [*find_compiler("CXX"), *flags, CALLERS / source, *libraries]

    def make(path: Path) -> None:
        subprocess.run([*command, "-o", path], check=True)

    return product(Path(source).stem, [*command, version], make)


def onnxruntime_program() -> Path:
    library = max(_package_folder("onnxruntime").glob("capi/libonnxruntime.so*"))
    return _baseline("onnxruntime.c", "CC", ["-O2", f'-DONNXRUNTIME_LIBRARY="{library}"'], ["-ldl"])


def openvino_program() -> Path:
    openvino = _package_folder("openvino")
    library = max(openvino.glob("libs/libopenvino_c.so*"))
    flags = ["-O2", f"-I{openvino / 'include'}"]
    return _baseline("openvino.c", "CC", flags, [str(library), f"-Wl,-rpath,{library.parent}"])


def limit_program() -> Path:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    flags = ["-O2", native, "-mtune=generic", "-ffp-contract=fast"]
    return _baseline("limit.c", "CC", flags, [], platform.node())


def _baseline(
    source: str, variable: str, flags: Sequence[str], libraries: Sequence[str], version: str = ""
) -> Path:
    sources = [CALLERS / "serving.f90", CALLERS / "baseline_caller.f90"]

    def compile_object(path: Path) -> None:
        compiler = find_compiler(variable)
        subprocess.run([*compiler, *flags, "-c", CALLERS / source, "-o", path], check=True)

    ingredients = [CALLERS / source, CALLERS / "baseline.h", flags, version]
    compiled = product(f"{Path(source).stem}.o", ingredients, compile_object)

    def link(path: Path) -> None:
        command = [*find_compiler("FC"), "-O2", *sources, compiled, *libraries]
        subprocess.run([*command, "-o", path], cwd=path.parent, check=True)

    return product(f"{Path(source).stem}_caller", [*sources, compiled, libraries], link)


def _package_folder(name: str) -> Path:
    """Found without importing it, which takes seconds."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SystemExit(f"The benchmark needs {name}. Install it, or run `make bench`.")
    return Path(spec.origin).parent
