"""Finds the models that a command line's CP2K input names."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

_KEYWORDS = ("POT_FILE_NAME", "PAO_MODEL_FILE")
_OUTPUT_FLAGS = ("-o", "--output-file")
_VARIABLE = re.compile(r"\$\{(\w+)(?:-([^}]*))?\}|\$(\w+)")
_DEEPEST_INCLUDE = 8


class NamedModel(NamedTuple):
    path: Path
    is_pao: bool


def _is_input(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except (OSError, ValueError):
        return False
    return b"\0" not in head and bool(re.search(rb"^\s*(&\w|@include|@set)", head, re.I | re.M))


def _lines(path: Path, variables: dict[str, str], depth: int = 0) -> Iterator[list[str]]:
    """The words of each line, with variables and included files filled in. Both sides of an @IF
    count, since a model that is prepared in vain only costs time."""

    def value(found: re.Match[str]) -> str:
        return variables.get((found[1] or found[3]).upper(), found[2] or "")

    for line in path.read_text(errors="replace").splitlines():
        lexer = shlex.shlex(_VARIABLE.sub(value, line), posix=True)
        lexer.commenters, lexer.escape, lexer.whitespace_split = "#!", "", True
        try:
            first, *rest = lexer
        except ValueError:
            continue
        if first.upper() == "@SET" and rest:
            variables[rest[0].upper()] = " ".join(rest[1:])
        elif first.upper() == "@INCLUDE" and rest and depth < _DEEPEST_INCLUDE:
            if Path(rest[0]).is_file():
                yield from _lines(Path(rest[0]), variables, depth + 1)
        else:
            yield [first.upper(), *rest]


def _data_folders(words: Sequence[str]) -> list[Path]:
    """Where CP2K looks: its own default is not known here, but lies beside an installed program."""
    if os.environ.get("CP2K_DATA_DIR"):
        return [Path(os.environ["CP2K_DATA_DIR"])]
    programs = [Path(found).resolve() for found in map(shutil.which, words) if found]
    return [program.parent.parent / "share" / "cp2k" / "data" for program in programs]


def _words(command: Sequence[str]) -> list[str]:
    """Also those inside the argument of a shell."""
    return [word for each in command for word in {each: None, **dict.fromkeys(each.split())}]


def models_of(command: Sequence[str]) -> list[NamedModel]:
    """Those that exist. CP2K itself says which do not."""
    words = _words(command)
    variables = {
        name.upper(): text
        for flag, setting in zip(words, words[1:])
        if flag in ("-E", "--set")
        for name, _, text in [setting.partition("=")]
    }
    folders, models = [Path(), *_data_folders(words)], []
    for flag, word in zip(["", *words], words):
        if flag in _OUTPUT_FLAGS or not os.path.isfile(word) or not _is_input(Path(word)):
            continue
        for keyword, *values in _lines(Path(word), variables):
            if keyword in _KEYWORDS and values:
                found = [f / values[0] for f in folders if (f / values[0]).is_file()]
                models += [NamedModel(path, keyword == "PAO_MODEL_FILE") for path in found[:1]]
    return list(dict.fromkeys(models))
