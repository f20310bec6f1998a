"""`ferrule inspect`"""

from __future__ import annotations

import argparse
import json
from typing import Any

from ferrule import _formats
from ferrule._base.errors import Error, Status, as_error
from ferrule._base.source import Source
from ferrule._cli import add_load_options, load_from_options, options_on_the_cpu

_LONGEST_LINE = 160


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("--json", action="store_true", help="print JSON, with nothing cut short")
    parser.add_argument(
        "--load", action="store_true", help="also load it, which runs its code, and name its engine"
    )
    add_load_options(parser)


def _as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"<{len(value)} bytes>"


def _print(report: Any, indent: str = "") -> None:
    labelled = report.items() if isinstance(report, dict) else ((None, item) for item in report)
    for key, value in labelled:
        label = "-" if key is None else f"{key}:"
        members = value.values() if isinstance(value, dict) else value
        if (
            isinstance(value, dict)
            and key is None
            and not any(isinstance(m, dict) for m in members)
        ):
            value = ", ".join(f"{name}={member}" for name, member in value.items())
        if value and isinstance(value, (dict, list)) and not all(isinstance(m, int) for m in value):
            print(indent + label)
            _print(value, indent + "  ")
        else:
            # A file's own text must not reach the terminal as control codes.
            line = "".join(c if c.isprintable() else " " for c in f"{indent}{label} {value}")
            print(
                line if len(line) <= _LONGEST_LINE or key is None else line[:_LONGEST_LINE] + "..."
            )


def _obstacles(arguments: argparse.Namespace) -> list[str]:
    """All that keeps it off the native engine, of which the reason has only the first."""
    from ferrule._host import imports
    from ferrule._model.loaded import LoadedModel
    from ferrule._native import NotLowerable

    try:
        with imports.undisturbed():
            LoadedModel(Source(arguments.model), options_on_the_cpu(arguments)).engine.lower()
    except NotLowerable as obstacle:
        return obstacle.obstacles
    except Error:
        pass  # It may load only on its device.
    return []


def run(arguments: argparse.Namespace) -> None:
    source = Source(arguments.model)
    try:
        model_format = _formats.recognise(source)
        report = {"format": model_format.NAME, **model_format.describe(source)}
        if "metadata" not in report:
            metadata = model_format.metadata(source, arguments.name or "")
            report["metadata"] = {key: _as_text(value) for key, value in metadata.items()}
    except Exception as error:
        raise as_error(error, source.name, Status.FILE) from error
    if arguments.load:
        with load_from_options(arguments) as model:
            report.update(engine=model.engine, device=model.device)
            report["reason"] = model.reason or "the whole graph lowers, and agrees with torch"
        if report["engine"] != "native":
            report["obstacles"] = _obstacles(arguments)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
