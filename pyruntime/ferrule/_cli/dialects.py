"""How each maker's Fortran compiler spells what Ferrule needs of it."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from typing import Sequence

# These change the modules' interfaces or symbol names, so the modules are built with them too.
_INTERFACE_FLAG = re.compile(
    r"-fdefault-\w+-\d+|-f(real|integer)-\d+-\w+-\d+|-f(no-)?(second-)?underscor\w+|-f(no-)?f2c"
    r"|-fpack-derived|-DFERRULE_STANDARD_FORTRAN(=.*)?"
    r"|-i[248]|-r(8|16)|-autodouble|-standard-semantics|-noalign|-Zp\d*"  # Intel
    r"|-double|-kind=\w+"  # NAG
)
# Intel's take a word of their own, which is a list. Other members of the list must stay out.
_INTERFACE_VALUES = {
    "-integer-size": r"\d+",
    "-real-size": r"\d+",
    "-double-size": r"\d+",
    "-names": r"\w+",
    "-assume": r"(no)?(underscore|2underscores|std_mod_proc_name|std_value)",
    "-fpscomp": r"all|(no)?logicals",
    "-align": r"(no)?records|rec\d+byte|all|none",
}


@dataclass(frozen=True)
class Dialect:
    module_flags: tuple[str, ...] = ("-O2", "-fPIC")
    #: Stands before an option for the linker, and between its words.
    linker_prefix: str = "-Wl,"
    linker_comma: str = ","
    miscompiles_views: bool = False
    #: Why a build of the modules is likely to have failed.
    shortcoming: str = "they need Fortran 2018 (gfortran 12 or later, for instance)"

    def link_flag(self, flag: str) -> str:
        """Translate from GCC's spelling."""
        if not flag.startswith("-Wl,"):
            return flag
        return self.linker_prefix + self.linker_comma.join(flag.split(",")[1:])


_DIALECTS = {
    "GNU Fortran": Dialect(miscompiles_views=True),
    # NAG hands -Wl to the C compiler, and doubles a comma to pass it on.
    "NAG Fortran": Dialect(("-O2", "-PIC", "-f2018", "-thread_safe"), "-Wl,-Wl,,", ",,"),
    "nvfortran|pgfortran": Dialect(
        shortcoming="nvfortran lacks `select rank`, a part of Fortran 2018 that they need. Use "
        "gfortran, flang or ifx, or call Ferrule's C interface through bind(c)"
    ),
}


def banner(compiler: Sequence[str]) -> str:
    """What names the compiler and its version, even behind a wrapper such as mpif90."""
    # NAG knows no --version, but names itself before it says so.
    done = subprocess.run([*compiler, "--version"], capture_output=True)
    return (done.stdout or done.stderr).decode(errors="replace")


def dialect_of(banner: str) -> Dialect:
    return next((each for name, each in _DIALECTS.items() if re.search(name, banner)), Dialect())


def interface_flags(flags: Sequence[str]) -> list[str]:
    kept = []
    for flag, value in zip(flags, [*flags[1:], ""]):
        if _INTERFACE_FLAG.fullmatch(flag):
            kept.append(flag)
        elif flag in _INTERFACE_VALUES:
            for member in value.split(","):
                if re.fullmatch(_INTERFACE_VALUES[flag], member):
                    kept += [flag, member]
    return kept
