"""Where the installed package says that its parts are, and what compilers make of them."""

import functools
import re
import shlex
import tempfile
from pathlib import Path

from support.programs import ferrule_command, run


@functools.lru_cache(maxsize=None)
def _config():
    return dict(line.split(None, 1) for line in ferrule_command("config").stdout.splitlines())


def config(flag):
    return shlex.split(_config()[flag])


def header():
    return Path(_config()["--includedir"], "ferrule.h")


def library():
    return Path(_config()["--libdir"], "libferrule.so")


@functools.lru_cache(maxsize=None)
def _compiled_modules():
    folder = tempfile.TemporaryDirectory()
    command = ["gfortran", "-fsyntax-only", "-fc-prototypes", *config("--fortran-sources")]
    return folder, run(command, cwd=folder.name).stdout


def fortran_modules():
    """A folder with gfortran's module files."""
    return Path(_compiled_modules()[0].name)


def fortran_prototypes():
    """The modules' bind(c) interfaces and types, as C."""
    return _compiled_modules()[1]


def rejected(compiler, suffix, preamble, checks):
    """Compile `checks`, which maps each fact to its code. Return the facts that draw errors."""
    lines, owners = preamble.splitlines(), {}
    for fact, code in checks.items():
        for line in code.splitlines():
            lines.append(line)
            owners[len(lines)] = fact
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"gate{suffix}").write_text("\n".join(lines) + "\n")
        command = [*compiler, "-fsyntax-only", "-fdiagnostics-plain-output", f"gate{suffix}"]
        done = run(command, cwd=folder, check=False, env={"LC_ALL": "C"})
    errors = {}
    for number, message in re.findall(r"^gate\.\w+:(\d+):.*?[Ee]rror: (.*)", done.stderr, re.M):
        errors.setdefault(owners.get(int(number), "the preamble"), message)
    if done.returncode and not errors:
        return [done.stderr]
    return [f"{fact}\n    {message}" for fact, message in errors.items()]
