"""Options from a file or the environment. They look like Python, but are never run as such."""

from __future__ import annotations

import ast
import codecs
import importlib
import json
import os
from pathlib import Path
from typing import Any

import torch

from ferrule._base.errors import Status, describe
from ferrule.poptorch import enums
from ferrule.poptorch._errors import ConfigFileError
from ferrule.poptorch._settings import Settings
from ferrule.poptorch._strategies import Phase, Stage, Strategy

_BUILDERS = (Settings, Stage, Phase, Strategy)


def apply(options: Settings, path: str | os.PathLike[str]) -> None:
    try:
        lines = _decode(Path(path).read_bytes()).splitlines()
    except (OSError, UnicodeError) as error:
        raise ConfigFileError(f"{path}: cannot be read ({error}).", Status.FILE) from error
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            try:
                statement = ast.parse(f"options.{line}", mode="eval").body
                if not isinstance(statement, ast.Call):
                    raise ValueError("it is no call")
                _evaluate(statement, options)
            except Exception as error:
                raise ConfigFileError(
                    f'{path}: line {number}, "{line}", cannot be applied ({describe(error)}). '
                    'Write one call on each line, such as "deviceIterations(4)".',
                    Status.FILE,
                ) from error


def apply_defaults(options: Settings) -> None:
    """POPTORCH_DEFAULT_OPTIONS is a JSON object from setters to an argument, or a list of them."""
    text = os.environ.get("POPTORCH_DEFAULT_OPTIONS", "").strip()
    try:
        for setter, given in json.loads(text or "{}").items():
            arguments = given if isinstance(given, list) else [given]
            call = f"options.{setter}({', '.join(map(_as_source, arguments))})"
            _evaluate(ast.parse(call, mode="eval").body, options)
    except Exception as error:
        raise ConfigFileError(
            f"POPTORCH_DEFAULT_OPTIONS cannot be applied ({describe(error)}). Set it to JSON such "
            'as {"deviceIterations": 4}.'
        ) from error


def _as_source(value: Any) -> str:
    kind, dot, _ = value.partition(".") if isinstance(value, str) else ("", "", "")
    is_enum = dot and isinstance(getattr(enums, kind, None), type)
    return f"poptorch.{value}" if is_enum else repr(value)


def _decode(content: bytes) -> str:
    """As editors save it: UTF-8, or with a byte order mark, or else in Windows' Western page."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def _evaluate(node: ast.expr, options: Settings) -> Any:
    if isinstance(node, ast.Name) and node.id in ("options", "poptorch", "torch"):
        poptorch = importlib.import_module("ferrule.poptorch")
        return {"options": options, "poptorch": poptorch, "torch": torch}[node.id]
    if isinstance(node, ast.Attribute) and (node.attr == "_Popart" or node.attr[0] != "_"):
        return getattr(_evaluate(node.value, options), node.attr)
    if isinstance(node, ast.List):
        return [_evaluate(member, options) for member in node.elts]
    if not isinstance(node, ast.Call):
        return ast.literal_eval(node)
    function = _evaluate(node.func, options)
    owner = function if isinstance(function, type) else type(getattr(function, "__self__", None))
    if not issubclass(owner, _BUILDERS):
        raise ValueError("it calls something that sets no option")
    named = {str(keyword.arg): _evaluate(keyword.value, options) for keyword in node.keywords}
    return function(*(_evaluate(argument, options) for argument in node.args), **named)
