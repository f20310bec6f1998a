"""The public Fortran modules. gfortran is the judge: it must accept every recorded use."""

import re

from release.installed import fortran_modules, rejected
from release.module_file import Module

_PROCEDURE = re.compile(
    r"(pure )?(elemental )?(?:subroutine|function) (\w+\(.+?\)(?=\()|[\w%]+)\((.*?)\)(?: -> (.*))?"
)


def record():
    for path in sorted(fortran_modules().glob("*.mod")):
        if not path.stem.startswith("ferrule_"):  # the private modules
            yield from (f"{path.stem}: {fact}" for fact in sorted(set(Module(path).facts())))


def _argument_lists(names, required):
    """Each split into positions and keywords, which fixes the order, and the shortest list."""
    for split in range(len(names) + 1):
        yield [*names[:split], *(f"{name}=a_{name}" for name in names[split:])]
    yield [f"{name}=a_{name}" for name in names if name in required]


def _uses(name, declared):
    """Every way to write a call. The variable for an argument `x` is `a_x`."""
    names = list(declared)
    if "(" in name:
        sign, operands = name[name.index("(") + 1 : -1], [f"a_{each}" for each in names]
        return [f" {sign} ".join(operands if operands[1:] else ["", *operands])]
    if "%" in name:
        name = f"a_{names.pop(0)}%{name.split('%')[1]}"
    required = [each for each in names if "optional" not in declared[each]]
    return [
        f"{name}({', '.join(word if '=' in word else f'a_{word}' for word in words)})"
        for words in _argument_lists(names, required)
    ]


def _procedure(pure, elemental, name, arguments, result):
    declared = {
        argument: declaration
        for declaration, argument in re.findall(r"([^; ][^;]*) :: (\w+)", arguments)
    }
    # gfortran 12 crashes if an optional string goes on to a bind(c) function.
    body = [f"{text.replace(', optional', '')} :: a_{each}" for each, text in declared.items()]
    uses = _uses(name, declared)
    if result:  # an argument must match in type, kind and rank, where an assignment would convert
        body += ["interface", "pure subroutine take(x)", "import", f"{result}, intent(in) :: x"]
        body += ["end subroutine", "end interface", *(f"call take({use})" for use in uses)]
    else:
        body += uses if "(" in name else [f"call {use}" for use in uses]
    variables = [f"a_{argument}" for argument in declared]
    if elemental and "(" not in name and "%" not in name and not result:
        first = next(iter(declared))
        body.insert(0, f"{declared[first].split(', ')[0]} :: several(2)")
        body.append(f"call {name}({', '.join(['several', *variables[1:]])})")
    return pure or "", variables, body


def _check(fact, number):
    module, fact = fact.split(": ", 1)
    kind, rest = fact.split(" ", 1)
    prefix, variables, body = "", [], []
    if kind in ("type", "name"):
        name = rest
    elif kind == "constant":
        bytes_, name, value = re.fullmatch(r"integer\((\d+)\) :: (\w+) = (.*)", rest).groups()
        holds = f"{name} == {value} .and. kind({name}) == {bytes_}"
        body = [f"integer, parameter :: unchanged = 1 / merge(1, 0, {holds})"]
    elif kind == "component":
        declaration, name, component = re.fullmatch(r"(.*) :: (\w+)%(\w+)", rest).groups()
        body = [f"type({name}) :: owner", "interface", "subroutine take(x)", "import"]
        body += [f"{declaration} :: x", "end subroutine", "end interface"]
        body += [f"call take(owner%{component})"]
    else:
        parts = _PROCEDURE.fullmatch(fact).groups()
        name = parts[2].split("%")[0]
        prefix, variables, body = _procedure(*parts)
    return module, name, [f"{prefix}subroutine check{number}({', '.join(variables)})", *body, "end"]


def broken(facts):
    by_module = {}
    for number, fact in enumerate(facts):
        module, name, lines = _check(fact, number)
        by_module.setdefault(module, []).append((fact, name, lines))
    compiler = ["gfortran", "-ffree-line-length-none", "-fmax-errors=0", f"-I{fortran_modules()}"]
    homes = {fact.split()[-1]: fact.split(":")[0] for fact in facts if ": type " in fact}
    faults = []
    for module, entries in by_module.items():
        # A module is read again for each `use`, so the checks share one host.
        names = sorted({name for _, name, _ in entries})
        checks = {f"{module}: {name}": f"use {module}, only: {name}" for name in names}
        for name in set(re.findall(r"type\((\w+)\)", str(entries))) & set(homes) - set(names):
            checks[f"{homes[name]}: {name}"] = f"use {homes[name]}, only: {name}"
        checks[module] = "implicit none (type, external)\ncontains"
        checks.update({fact: "\n".join(lines) + " subroutine" for fact, _, lines in entries})
        checks["the end"] = "end module"
        preamble = "module gate\nuse, intrinsic :: iso_c_binding, only: c_ptr"
        faults += rejected(compiler, ".f90", preamble, checks)
    return faults
