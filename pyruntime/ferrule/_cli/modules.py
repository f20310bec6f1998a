"""Models that a command takes from Python source, and their example inputs."""

from __future__ import annotations

from typing import Any

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._formats import python
from ferrule._values.flat import Inputs


def find_model(text: str) -> Any:
    """The nn.Module for FILE.py:NAME or python:MODULE:NAME. Any other text is a path, and stays."""
    if text.rpartition(":")[0].endswith(".py") and not python.recognises(Source(text)):
        text = f"python:{text}"
    if not python.recognises(Source(text)):
        return text
    model = python.make_model(Source(text))
    if not python.is_module(model):
        raise Error(Status.MODEL, "it is no nn.Module. Export it to ONNX, or load it as it is.")
    return model


def as_examples(inputs: Inputs) -> list[Any]:
    """The ways to read them. A lone named array is for a dict, or else for the lone parameter."""
    positional = tuple(value for key, value in inputs if key is None)
    named = {key: value for key, value in inputs if key is not None}
    attempts = [(*positional, named) if positional and named else positional or named]
    if len(inputs) == len(named) == 1:
        attempts.append(tuple(named.values()))
    return attempts
