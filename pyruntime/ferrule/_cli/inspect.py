"""`ferrule inspect`"""

from __future__ import annotations

import argparse
import json
from typing import Any

from ferrule import _formats
from ferrule._base.errors import Status, as_error
from ferrule._base.source import Source
from ferrule._cli import add_load_options, load_from_options
from ferrule._cli.array_files import read_input_file
from ferrule._values.flat import call_leniently

_LONGEST_LINE = 160


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model")
    parser.add_argument("--json", action="store_true", help="print JSON, with nothing cut short")
    parser.add_argument(
        "--load", action="store_true", help="also load it, which runs its code, and name its engine"
    )
    parser.add_argument("--inputs", help="as for `ferrule run`: name the engine of that very call")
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


def _engine_report(arguments: argparse.Namespace) -> dict[str, Any]:
    given = read_input_file(arguments.inputs) if arguments.inputs else None
    with load_from_options(arguments) as model:
        if given is not None:
            call_leniently(lambda inputs: model._call(given.method, inputs), given.inputs)
        report: dict[str, Any] = {"engine": model.engine, "device": model.device}
        report["reason"] = model.reason or "the whole model compiles, and agrees with the original"
        if model.obstacles:
            report["obstacles"] = model.obstacles
        elif model.reason:
            report["engine"] = "not known before a call"
            report["reason"] += ". Give a call's inputs with --inputs"
    return report


def run(arguments: argparse.Namespace) -> None:
    source = Source(arguments.model)
    try:
        model_format = _formats.recognise(source)
        report = {"format": model_format.NAME, **model_format.describe(source)}
        if "metadata" not in report:
            metadata = model_format.metadata(source, arguments.name or "")
            small = metadata.small()
            report["metadata"] = {
                key: _as_text(small[key]) if key in small else f"<{metadata.size(key)} bytes>"
                for key in metadata
            }
    except Exception as error:
        raise as_error(error, source.name, Status.FILE) from error
    if arguments.load or arguments.inputs:
        report.update(_engine_report(arguments))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
