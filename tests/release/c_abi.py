"""ferrule.h and libferrule.so: prototypes, types, layouts, constants and exported symbols.

`record` describes the installed package in lines of text, and `broken` says which such lines no
longer hold.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

from ferrule.capi import ffi, lib
from release import RECORDED
from release.installed import config, header, library
from support.programs import run

RECORD = RECORDED / "c_abi.txt"
_STANDARD_TYPES = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def _preprocessed(*flags):
    text = re.sub(r"#include <.*>", "", header().read_text())
    command = ["gcc", "-E", "-P", *flags, "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def declarations():
    """The header's own declarations, as pycparser's nodes."""
    known = "".join(f"typedef int {name};" for name in [*_STANDARD_TYPES, "size_t"])
    return CParser().parse(known + _preprocessed()).ext[known.count(";") :]


def _struct(name, fields):
    yield f"sizeof({name}) == {ffi.sizeof(name)}"
    yield f"_Alignof({name}) == {ffi.alignof(name)}"
    for field in fields:
        if field.name != "reserved":  # later releases take new fields from it
            text = CGenerator().visit(field)
            yield f"{name} at {ffi.offsetof(name, field.name)}: {text}"


def record():
    for node in declarations():
        if isinstance(node.type, c_ast.Enum):
            for entry in node.type.values.enumerators:
                yield f"{entry.name} == {getattr(lib, entry.name)}"
        elif isinstance(node, c_ast.Typedef) and getattr(node.type.type, "decls", None):
            yield f"typedef struct {node.type.type.name} {node.name};"
            yield from _struct(node.name, node.type.type.decls)
        elif node.name:
            yield f"{CGenerator().visit(node)};"
    yield from sorted(f"macro {macro}" for macro in _macros())


def recorded():
    return [line for line in RECORD.read_text().splitlines() if not line.startswith("#")]


def _macros():
    return {line.strip() for line in re.findall(r"#define (FERRULE_.*)", _preprocessed("-dM"))}


def _function(fact):
    match = re.match(r"(?!typedef)[^(]*\b(ferrule_\w+)\(.*;", fact)
    return match and match[1]


def _check(fact, number):
    field = re.fullmatch(r"(\w+) at (\d+): (.*?)(\w+)((?:\[.*\]|\)\(.*\))?)", fact)
    if field:
        struct, offset, element, name, extent = field.groups()
        return (
            f'_Static_assert(offsetof({struct}, {name}) == {offset}, "it has moved");\n'
            f"extern __typeof__((({struct} *)0)->{name}) field{number};\n"
            f"extern {element} field{number}{extent};"
        )
    if not fact.endswith(";"):
        return f'_Static_assert({fact}, "it has changed");'
    # The first line needs the name to be declared, and the second that it is declared just so.
    name = _function(fact) or re.search(r"\(\*(\w+)\)|(\w+);", fact).group(0).strip("(*);")
    return f"extern __typeof__({name}) *declared{number};\n{fact}"


def _rejected(checks):
    """Compile `checks`, which maps each fact to its code. Return the facts that draw errors."""
    lines, owners = ["#include <stddef.h>", "#include <ferrule.h>"], {}
    for fact, code in checks.items():
        for line in code.splitlines():
            lines.append(line)
            owners[len(lines)] = fact
    compiler = ["gcc", "-std=c11", "-ftrack-macro-expansion=0", *config("--cflags")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gate.c").write_text("\n".join(lines) + "\n")
        command = [*compiler, "-fsyntax-only", "-fdiagnostics-plain-output", "gate.c"]
        done = run(command, cwd=folder, check=False, env={"LC_ALL": "C"})
    errors = {}
    for number, message in re.findall(r"^gate\.c:(\d+):.*?error: (.*)", done.stderr, re.M):
        errors.setdefault(owners.get(int(number), "the header"), message)
    if done.returncode and not errors:
        return [done.stderr]
    return [f"{fact}\n    {message}" for fact, message in errors.items()]


def broken(facts):
    macros, symbols = _macros(), ctypes.CDLL(str(library()))
    checks, faults = {}, []
    for number, fact in enumerate(facts):
        if fact.startswith("macro "):
            if fact[len("macro ") :] not in macros:
                faults.append(f"{fact}\n    it is gone or has changed")
            continue
        checks[fact] = _check(fact, number)
        if _function(fact) and not hasattr(symbols, _function(fact)):
            faults.append(f"{fact}\n    the library does not export it")
    return faults + _rejected(checks)
