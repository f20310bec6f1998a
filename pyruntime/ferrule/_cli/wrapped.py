"""The command line of another program, which one of Ferrule's commands starts."""

from __future__ import annotations

import argparse
import os
from typing import Mapping, NoReturn

from ferrule._base.errors import Error, Status


def command(arguments: argparse.Namespace, example: str) -> list[str]:
    words = arguments.command
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise Error(Status.ARGUMENT, f"name the command, as in: {example}")
    return words


def become(words: list[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise Error(Status.FILE, f"{words[0]}: cannot be started ({error.strerror}).") from error
