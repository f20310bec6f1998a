"""`ferrule check`"""

from __future__ import annotations

import argparse
import functools
import os
import re
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule._base.errors import Error, listing
from ferrule._cli import add_load_options, load_from_options, options_on_the_cpu
from ferrule._cli.array_files import InputFile, read_input_file
from ferrule._cli.reference import Reference
from ferrule._cli.run import INPUTS_HELP, METHOD_HELP
from ferrule._values import places
from ferrule._values.agreement import epsilon_of, find_disagreement, measure
from ferrule._values.flat import Inputs, Results, call_leniently

AGREES, FERRULE_IS_WORSE, NOT_COMPARED = 0, 1, 2

_WORST_FEATURES = 3
#: How much more error than torch's own still counts as rounding.
_ROUNDING_MARGIN = 4


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 0 if Ferrule agrees with plain torch, 1 if it is worse than rounding "
        "explains, and 2 if nothing could be compared."
    )
    parser.add_argument("model")
    parser.add_argument("--inputs", required=True, help=INPUTS_HELP)
    parser.add_argument("--method", help=METHOD_HELP)
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> int:
    os.environ.pop("FERRULE_CAPTURE", None)  # A replay is no new evidence.
    try:
        return _check(arguments, read_input_file(arguments.inputs))
    except Error as error:
        print(f"ferrule check: {error}", file=sys.stderr)
        return NOT_COMPARED


def _check(arguments: argparse.Namespace, given: InputFile) -> int:
    method, inputs = arguments.method or given.method, given.inputs
    say = functools.partial(_say, given.capture.get("axes") == "reversed")
    arguments.seed = arguments.seed or 0  # Both sides are to draw the same noise.
    with load_from_options(arguments) as model:
        found = _attempt(lambda values: model._call(method, values), inputs)
        engine, device = model.engine, model.device
        precision = model.provenance.rpartition(" precision=")[2].split()[0]
    options = replace(options_on_the_cpu(arguments), seed=arguments.seed)
    reference = Reference(arguments.model, options, method)
    if engine == "native" and not isinstance(found, Error):
        reference.take_noise_of_plan(inputs)
    expected = _attempt(reference.run, inputs)
    if reference.has_drawn and device.startswith("cuda"):  # Each device draws other numbers.
        reference = Reference(arguments.model, replace(options, device=device), method)
        reference.has_drawn, expected = True, _attempt(reference.run, inputs)
    print(f"{arguments.model} on the {engine} engine, beside {reference.name}")
    if precision != "model":
        print(f"Its wide layers compute in {precision}.")
    if given.capture:
        print("Captured from {model}, in {call}, because: {cause}".format(**given.capture))
    if reference.keeps_state:
        print("The model may keep state. Both runs start from the state that it was saved with.")
    bad_input = _first_not_finite({key or n: x for n, (key, x) in enumerate(inputs, 1)}, "input")
    if bad_input:
        say(f"Not all that went in is finite: {bad_input}.")
    if isinstance(expected, Error):
        say(f"It fails in {reference.name}: {expected}")
        if isinstance(found, Error):
            print("Ferrule refuses the call too. The model or its inputs are to blame.")
            return NOT_COMPARED
        print("Ferrule is to blame: it gives results all the same.")
        return FERRULE_IS_WORSE
    if isinstance(found, Error):
        say(f"Ferrule refuses a call that {reference.name} runs: {found}")
        return FERRULE_IS_WORSE
    if reference.has_drawn:
        print("The model draws random numbers. Both runs get the same ones.")
    fault = _compare(found, expected, reference, inputs)
    if fault and precision != "model":
        print(f"With precision {precision}, the errors above are what that costs on these inputs.")
        print("The same call with the model's own precision follows.")
        return _check(argparse.Namespace(**{**vars(arguments), "precision": "model"}), given)
    if fault:
        print(f"Ferrule is to blame, for more than rounding explains: {fault}.")
        return FERRULE_IS_WORSE
    print(f"Ferrule agrees with {reference.name}, to rounding.")
    bad_result = _first_not_finite(expected, "result")
    if bad_result:
        culprit = "Its inputs are" if bad_input else "The model is"
        say(f"In {reference.name} too, {bad_result}. {culprit} to blame.")
    return AGREES


def _attempt(call: Any, inputs: Inputs) -> Results | Error:
    try:
        return call_leniently(call, inputs)
    except Error as error:
        return error


def _say(is_from_fortran: bool, text: str) -> None:
    def with_fortran(place: re.Match[str]) -> str:
        own = ", ".join(str(int(index) + 1) for index in reversed(place[1].split(", ")))
        return f"{place[0]}, which in Fortran is ({own})"

    print(re.sub(r"at index \[([\d, ]+)\]", with_fortran, text) if is_from_fortran else text)


def _first_not_finite(arrays: dict[Any, Any], role: str) -> str:
    labelled = {f'"{key}"' if isinstance(key, str) else key: x for key, x in arrays.items()}
    found = (
        places.first_not_finite(x, f"{role} {k}") for k, x in labelled.items() if x is not None
    )
    return next(filter(None, found), "")


def _compare(found: Results, expected: Results, reference: Reference, inputs: Inputs) -> str:
    """Prints each result's errors, and returns what is wrong beyond rounding, or ""."""
    if not found.keys() <= expected.keys():
        return f"its results are {listing(found)}, not {listing(expected)}"
    exact = reference.run_in_float64(inputs)
    against = "the same model in float64" if exact else reference.name
    print(f"Errors against {against}, relative to each feature's largest magnitude:")
    unexcused = dict(found)
    for key, ours in found.items():
        theirs = expected[key]
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            continue
        truth = exact.get(key) if exact else None
        truth = truth if truth is not None and truth.shape == ours.shape else None
        error, scale = measure(ours, theirs if truth is None else truth)
        own_error = None if truth is None else measure(theirs, truth).error
        _print_errors(f"{key}: {ours.dtype} {list(ours.shape)}", error, own_error, scale)
        if own_error is not None:
            rounding = np.maximum(own_error, epsilon_of(ours.dtype) * scale)
            allowed = _ROUNDING_MARGIN * np.where(np.isfinite(rounding), rounding, 0)
            unexcused[key] = np.where(error <= allowed, theirs, ours)
    rerun = functools.partial(reference.run, inputs)
    return find_disagreement(unexcused, expected, rerun, epsilon=reference.epsilon)


def _print_errors(label: str, error: Any, own_error: Any, scale: Any) -> None:
    with np.errstate(all="ignore"):
        ours, theirs = (
            None if each is None else np.where(each > 0, each / scale, 0)
            for each in (error, own_error)
        )
    assert ours is not None

    def line(select: Any) -> str:
        beside = "" if theirs is None else f", torch {select(theirs):.1e}"
        return f"Ferrule {select(ours):.1e}{beside}"

    print(f"  {label}: {line(lambda errors: errors.max(initial=0))}")
    if not ours.ndim:
        return
    for position in np.argsort(-ours, axis=None, kind="stable")[:_WORST_FEATURES]:
        index = tuple(map(int, np.unravel_index(position, ours.shape)))
        errors = line(lambda errors, index=index: errors[index])
        print(f"    feature {list(index)}, of magnitude {scale[index]:.2g}: {errors}")
