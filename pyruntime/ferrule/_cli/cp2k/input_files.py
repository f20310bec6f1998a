"""Finds the files that a command line's CP2K input names, among which are its models."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence

_OUTPUT_FLAGS = ("-o", "--output-file")
_VARIABLE = re.compile(r"\$\{(\w+)(?:-([^}]*))?\}|\$(\w+)")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^#!])*""")
_KEYWORD_AND_VALUE = re.compile(r"^\s*([@\w]*)(?:\s*=(?!=))?\s*(.*?)\s*$")
#: For each directive, the names under which CP2K looks for its file.
_INCLUDES = {
    "@INCLUDE": ["{}"],
    "@FFTYPE": ["{}.sec", "forcefield_section/{}.sec"],
    "@XCTYPE": ["{}.sec", "xc_section/{}.sec"],
}
_DEEPEST_INCLUDE = 10


class NamedModel(NamedTuple):
    path: Path
    is_pao: bool


def _is_input(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        head = file.read(1 << 16)
    return b"\0" not in head and bool(re.search(rb"^[^\w#!]*[&@]\w", head, re.M))


def _unquoted(text: str) -> str:
    return re.sub("[\"']", "", text)


def _holds(condition: str) -> bool:
    for sign, wanted in ("==", True), ("/=", False):
        left, found, right = condition.partition(sign)
        if found:
            return (left.lstrip("(").strip() == right.rstrip(")").strip()) == wanted
    return condition not in ("", "0")


class _Preprocessor:
    def __init__(self, variables: dict[str, str], folders: list[Path]) -> None:
        self._variables, self._folders = variables, folders

    def find(self, *names: str) -> list[Path]:
        """The first that exists, if any."""
        paths = (folder / _unquoted(name) for name in names for folder in self._folders)
        return [path for path in paths if os.path.isfile(path)][:1]

    def _value(self, found: re.Match[str]) -> str:
        return self._variables.get((found[1] or found[3]).upper(), found[2] or "")

    def keywords(self, path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
        """Each with the rest of its line."""
        lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
        text = "\n".join(_BEFORE_COMMENT.findall(line)[0].rstrip() for line in lines)
        is_skipping = False
        for line in text.replace("\\\n", " ").splitlines():
            ((keyword, value),) = _KEYWORD_AND_VALUE.findall(_VARIABLE.sub(self._value, line))
            keyword = keyword.upper()
            if is_skipping:
                is_skipping = keyword != "@ENDIF"
            elif keyword == "@IF":
                is_skipping = not _holds(value)
            elif keyword == "@SET" and value:
                name, *rest = value.split(None, 1)
                self._variables[name.upper()] = "".join(rest)
            elif keyword in _INCLUDES and depth < _DEEPEST_INCLUDE:
                for file in self.find(*(name.format(value) for name in _INCLUDES[keyword])):
                    yield from self.keywords(file, depth + 1)
            else:
                yield keyword, value


def _data_folders(words: Sequence[str]) -> list[Path]:
    """Where CP2K looks: its own default is not known here, but lies beside an installed program."""
    if os.environ.get("CP2K_DATA_DIR"):
        return [Path(os.environ["CP2K_DATA_DIR"])]
    programs = [Path(found).resolve() for found in map(shutil.which, words) if found]
    return [program.parent.parent / "share" / "cp2k" / "data" for program in programs]


def _words(command: Sequence[str]) -> list[str]:
    """Also those inside the argument of a shell."""
    words = []
    for word in command:
        words.append(word)
        with contextlib.suppress(ValueError):
            words += [inner for inner in shlex.split(word) if inner != word]
    return words


def models_of(command: Sequence[str]) -> list[NamedModel]:
    """Every file that a keyword names: releases of CP2K differ in their keywords for models."""
    words = _words(command)
    variables = {
        name.upper(): text
        for flag, setting in zip(words, words[1:])
        if flag in ("-E", "--set")
        for name, _, text in [setting.partition("=")]
    }
    reader = _Preprocessor(variables, [Path(), *_data_folders(words)])
    found = [
        NamedModel(path, keyword.startswith("PAO"))
        for flag, word in zip(["", *words], words)
        if flag not in _OUTPUT_FLAGS and _is_input(word)
        for keyword, value in reader.keywords(Path(word))
        if "FILE" in keyword or "MODEL" in keyword
        for path in reader.find(value)
    ]
    return list(dict.fromkeys(found))
