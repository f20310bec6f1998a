"""The FERRULE_* settings that the manual names, each of which the package must still read."""

import ast
import re
from pathlib import Path

import ferrule
from release.installed import config, library
from support.programs import ROOT, ferrule_command, run

_NAME = r"FERRULE_[A-Z0-9_]+"
# These names are put together at run time, so only their effect shows that they are read.
_COMPILERS = {
    "FERRULE_FC": ("fc", "a.f90"),
    "FERRULE_CC": ("cc", "a.c"),
    "FERRULE_CXX": ("cc", "a.cpp"),
}


def _names_in_use():
    """Only a whole string counts: a message or comment that mentions a name does not."""
    names = set(re.findall(f"({_NAME})\0", library().read_bytes().decode("latin-1")))
    for path in Path(ferrule.__file__).parent.rglob("*.py"):
        text = path.read_text()
        for node in ast.walk(ast.parse(text)) if "FERRULE_" in text else ():
            if isinstance(node, ast.Constant) and re.fullmatch(_NAME, str(node.value)):
                names.add(node.value)
    for name, arguments in _COMPILERS.items():
        done = ferrule_command(*arguments, env={name: "no-such-compiler"}, check=False)
        if "no-such-compiler" in done.stderr:
            names.add(name)
    sources = [path for path in config("--fortran-sources") if path.endswith(".F90")]
    tested = run(["gfortran", "-E", "-dU", *sources]).stdout  # lists the macros that were tested
    return names | set(re.findall(f"^#undef ({_NAME})", tested, re.M))


def record():
    manual = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    return sorted(_names_in_use() & {*re.findall(_NAME, manual), *_COMPILERS})


def broken(facts):
    names = _names_in_use()
    return [f"{name}\n    nothing reads it" for name in facts if name not in names]
