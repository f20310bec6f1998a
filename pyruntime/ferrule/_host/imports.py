"""Importing code into a process that belongs to somebody else."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import threading
import warnings
from pathlib import Path
from types import ModuleType
from typing import Iterator

from ferrule._base.errors import MORE_MEMORY, Error, Status, check, describe, lacks_memory
from ferrule._host import collector, torch_memory, variables
from ferrule.capi import lib

#: Whether the C library started this interpreter, so that no Python program shares it.
embedded = False

#: By a module's name, the hash of the code that runs, which its file may no longer hold.
sha256_of_imported: dict[str, str] = {}

_importing = threading.RLock()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Run code that may import modules: one thread at a time, quietly, keeping the host's signal
    handlers and environment."""
    with _importing, warnings.catch_warnings(), variables.restored(embedded):
        warnings.simplefilter("ignore")
        saved = lib.ferrule_internal_imports_begin()
        try:
            yield
        finally:
            check(lib.ferrule_internal_imports_end(saved))


def require(name: str, remedy: str) -> ModuleType:
    """Import a package that may be missing or broken, in which case the error gives `remedy`."""
    try:
        with undisturbed(), collector.paused():
            return importlib.import_module(name)
    except Error:
        raise
    except Exception as error:
        # The host has loaded the system's copy of a runtime of which conda brings a newer one.
        outdated = re.search(r"([^/\s]+): version `\S+' not found", describe(error))
        if outdated and Path(sys.prefix, "lib", outdated[1]).exists():
            remedy = f"Run the program with LD_PRELOAD={Path(sys.prefix, 'lib', outdated[1])}"
        status = Status.RUNTIME
        if lacks_memory(error):
            status, remedy = Status.MEMORY, MORE_MEMORY
        raise Error(status, f"{name} cannot be imported ({describe(error)}). {remedy}") from error


def install_hint(requirement: str) -> str:
    return f"Install it with: {sys.executable} -m pip install {requirement}"


def _another_libtorch() -> str:
    """What to do if the host has loaded a libtorch that is not that of Python's torch, or ""."""
    spec = importlib.util.find_spec("torch") if "torch" not in sys.modules else None
    if not spec or not spec.origin or not os.path.exists("/proc/self/maps"):
        return ""
    own = Path(spec.origin).with_name("lib") / "libtorch_cpu.so"
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for loaded in re.findall(r" (/.*/libtorch_cpu\.so)$", maps, re.M):
        if os.path.realpath(loaded) != os.path.realpath(own):
            return (
                f"The program has loaded {loaded}, and Python's torch needs {own}: one process "
                "cannot hold both. Make a bundle with `ferrule compile`, which needs no torch, or "
                "install Ferrule where Python's torch uses the program's libtorch"
            )
    return ""


_torch: ModuleType | Error | None = None


def require_torch() -> ModuleType:
    """Import torch. A failure is remembered, since a second try at half a torch can crash."""
    global _torch
    if _torch is None:
        with _importing:
            if _torch is None:
                megabytes = torch_memory.megabytes_to_keep(embedded)
                try:
                    remedy = _another_libtorch() or install_hint("torch")
                    _torch = require("torch", remedy)
                    lib.ferrule_internal_watch_exit()
                    torch_memory.keep(megabytes)
                    apply_torch_settings()
                except Error as error:
                    _torch = error
    if isinstance(_torch, Error):
        raise Error(_torch.status, str(_torch))
    return _torch


_known_to_torch = threading.local()


def keep_call_threads() -> None:
    """Before torch computes on this thread. Its first time, it would set OpenMP's count anew."""
    if not hasattr(_known_to_torch, "is_set"):
        before = lib.ferrule_internal_plan_swap_threads(1)
        require_torch().get_num_threads()
        lib.ferrule_internal_plan_swap_threads(before)
        _known_to_torch.is_set = True


def apply_torch_settings() -> None:
    """Pass on what the host has asked of torch, if torch is there yet."""
    torch, allow = sys.modules.get("torch"), lib.ferrule_internal_tf32_setting()
    if torch and allow >= 0:
        with undisturbed():
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = bool(allow)


def require_torch_version(oldest: tuple[int, int], feature: str) -> None:
    found = require_torch().__version__
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
        wanted = ".".join(map(str, oldest))
        raise Error(
            Status.RUNTIME,
            f"{feature} needs torch {wanted} or later, but {found} is installed. Upgrade torch.",
        )


def import_file(path: str) -> ModuleType:
    """Import a .py file, once however often it is named."""
    return _import_file(os.path.realpath(path))


@functools.lru_cache(maxsize=None)
def _import_file(path: str) -> ModuleType:
    name = f"_ferrule_file_{Path(path).stem}_{abs(hash(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    code = Path(path).read_bytes()
    sha256_of_imported[name] = hashlib.sha256(code).hexdigest()
    exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    return module


def _load(name: str) -> None:
    if name.endswith(".py"):
        import_file(name)
    elif re.search(r"\.so(\.\d+)*$", name):
        require_torch().ops.load_library(name)
    else:
        importlib.import_module(name)


def preloads(names: str) -> list[str]:
    """The modules, .py files and libraries in `names` and in FERRULE_PRELOAD."""
    listed = f"{os.environ.get('FERRULE_PRELOAD', '')},{names}".split(",")
    return list(filter(None, map(str.strip, listed)))


def preload(names: str) -> None:
    for name in preloads(names):
        try:
            with _importing, variables.lasting():
                _load(name)
        except BaseException as error:
            raise Error(
                Status.RUNTIME,
                f'"{name}" could not be preloaded ({describe(error)}). Check `preload` and '
                "FERRULE_PRELOAD: they list modules, .py files or .so files, separated by commas.",
            ) from error
