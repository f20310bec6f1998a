"""`ferrule doctor`"""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

import ferrule
from ferrule._base.errors import Error, Status, check
from ferrule._cli import compilers
from ferrule._host import imports, torch_memory
from ferrule._host.toolchain import find_compiler
from ferrule.capi import ffi, lib

# A host of the user's own kind: only it shows whether Python and torch start inside one.
_HOST = """
#include <stdio.h>
#include <ferrule.h>
int main(void) {
  float value = 0;
  ferrule_array array;
  ferrule_tensor tensor = {0};
  ferrule_array_init(&array, &value, FERRULE_REAL32, 0, NULL);
  ferrule_tensor_borrow(&array, 1, &tensor);
  ferrule_status status = ferrule_tensor_weighted_sum(tensor, tensor, &tensor);
  if (status) fputs(ferrule_error_message(), stderr);
  return status;
}
"""
# Its first view runs the modules' test of the compiler's array descriptors.
_FORTRAN_HOST = """
use ferrule, only: ferrule_view
real, target :: x(2) = 0
type(ferrule_view), volatile :: view
view = ferrule_view(x)
end
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def _torch() -> str:
    torch = imports.require_torch()
    return f"{torch.__version__}, {torch.cuda.device_count()} CUDA devices"


def _build_and_run(compiler: list[str], name: str, text: str, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, name), os.path.join(folder, "host")
        source.write_text(text)
        for command in ([*compiler, str(source), "-o", program, *flags], [program]):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise Error(Status.RUNTIME, done.stderr.strip() or f"status {done.returncode}")


def _fortran() -> str:
    compiler = find_compiler("FC")
    modules = compilers.build_modules(compiler)
    flags = modules.compile_flags() + modules.link_flags()
    _build_and_run(compiler, "host.f90", _FORTRAN_HOST, flags)
    return f"{' '.join(compiler)}, modules in {modules.folder}"


def _host_program() -> str:
    _build_and_run(find_compiler("CC"), "host.c", _HOST, compilers.C_FLAGS + compilers.LINK_FLAGS)
    return "a C program starts Python and torch"


def _blas() -> str:
    is_on = ffi.new("int32_t *")
    check(lib.ferrule_internal_blas_setting(is_on))
    if not is_on[0]:
        return "rebinding is off: torch will call your program's BLAS, if it has one"
    return (
        "if your program has a BLAS, Python's libraries are bound back to their own "
        "(FERRULE_REBIND_BLAS=0 turns this off)"
    )


def _allocator() -> str:
    megabytes = torch_memory.megabytes_to_keep(embedded=True)
    if not megabytes:
        return "torch's allocator is not redirected"
    is_capped = megabytes != torch_memory.DEFAULT_MEGABYTES
    amount = f"up to {megabytes} MB" if is_capped else "what a call needs"
    return (
        f"torch's posix_memalign and free are redirected, to keep {amount} between "
        f"calls; yours are not ({torch_memory.SETTING}=0 turns this off)"
    )


def _library() -> str:
    """The loader looks in LD_LIBRARY_PATH before it looks where a program was linked."""
    ours = compilers.LIBRARY / "libferrule.so"
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        other = Path(folder, ours.name)
        if other.exists() and not other.samefile(ours):
            raise Error(Status.RUNTIME, f"{other} hides {ours}. Take it out of LD_LIBRARY_PATH.")
    return str(ours)


def _package(name: str, remedy: str = "") -> Callable[[], str]:
    def version() -> str:
        if not importlib.util.find_spec(name):
            raise Error(Status.RUNTIME, remedy or imports.install_hint(name))
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return "found"

    return version


# Each has a name, a check, and whether Ferrule is broken without it.
_CHECKS: list[tuple[str, Callable[[], str], bool]] = [
    ("ferrule", lambda: ferrule.__version__, True),
    ("python", lambda: f"{sys.version.split()[0]}, {sys.executable}", True),
    ("library", _library, True),
    ("cffi", _package("cffi"), True),
    ("numpy", _package("numpy"), True),
    ("torch", _torch, True),
    ("embedding", _host_program, True),
    ("blas", _blas, True),
    ("allocator", _allocator, True),
    ("fortran", _fortran, False),
    ("poplar sdk", _package("model_runtime", "only for IPUs: source its enable script"), False),
    ("onnxruntime", _package("onnxruntime"), False),
]


def run(arguments: argparse.Namespace) -> int:
    healthy = True
    for name, examine, essential in _CHECKS:
        try:
            verdict, detail = "ok", examine()
        except Error as error:
            verdict, detail = "FAILED" if essential else "missing", str(error)
            healthy = healthy and not essential
        print(f"{verdict:8}{name:14}{detail}", flush=True)
    for name in sorted(os.environ):
        if name.startswith("FERRULE_"):
            print(f"{'set':8}{name}={os.environ[name]}")
    return 0 if healthy else 1
