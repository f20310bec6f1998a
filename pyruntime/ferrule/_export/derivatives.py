"""Chooses the plans of derivatives that go into a bundle."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple, Sequence

from ferrule._base.errors import Error, Status, listing
from ferrule._native import lowering
from ferrule._native.ir import Node, Program
from ferrule._native.ir.sizes import lone_factor
from ferrule._native.lowering import Verdict
from ferrule._native.passes import axes
from ferrule._native.requests import KINDS, Line, Request
from ferrule._native.store import Store
from ferrule._native.variants.signature import Signature

#: Each number of them needs plans of its own, and more than these are rare.
_MOST_BATCH_AXES = 4


class Wanted(NamedTuple):
    kinds: Sequence[str] = ()
    #: The keys of results and inputs. Without any, those that a call without keys can mean.
    of: Sequence[str] = ()
    by: Sequence[str] = ()
    training: bool = False


def derivative_verdicts(
    forward: Sequence[Verdict],
    calls: Sequence[Signature],
    wanted: Wanted,
    kept: Sequence[str],
    store: Store,
) -> list[Verdict]:
    """For the calls of `forward`, the wanted ones and those with the names in `kept`."""
    _check([each.program for each in forward], wanted)
    likely = (
        each
        for each in forward
        if len(axes.independent(each.program)) <= _MOST_BATCH_AXES
        or each.reading.signature in calls
    )
    distinct = {each.plan: each for each in likely}.values()
    verdicts: list[Verdict] = []

    def add(kind: str, choice: Wanted, only: str = "") -> list[Verdict]:
        made = [
            lowering.compile(each.reading.source, request.name, each.reading.signature, store)
            for each in distinct
            for request in _requests(kind, each.program, choice)
            if only in ("", request.name)
        ]
        verdicts.extend(made)
        return made

    for kind in wanted.kinds:
        made = add(kind, wanted)
        if not any(each.plan for each in made):
            obstacle = made[-1].obstacle if made else "it has no such real inputs and results"
            raise Error(
                Status.ENGINE,
                f"the native engine cannot give its {kind}: {obstacle}. Leave that out.",
            )
    for name in kept:
        if all(each.name != name for each in verdicts):
            kind, lines = Request.read(name)
            of = dict.fromkeys(line.result for line in lines if line.result)
            by = dict.fromkeys(line.input for line in lines if line.input)
            add(kind, Wanted([kind], list(of), list(by)), name)
    return verdicts


def _real_inputs(program: Program) -> dict[str, Node]:
    return {e.key: e.node for e in program.inputs if e.node and e.node.is_real and not e.is_unread}


def _check(programs: Sequence[Program], wanted: Wanted) -> None:
    if not wanted.kinds and (wanted.of or wanted.by):
        raise Error(Status.ARGUMENT, f"name the derivatives too, among: {listing(KINDS)}.")
    inputs = dict.fromkeys(key for program in programs for key in _real_inputs(program))
    results = dict.fromkeys(key for program in programs for key in program.results)
    choices = ("derivative", KINDS), ("result", results), ("real input", inputs)
    for given, (what, known) in zip((wanted.kinds, wanted.of, wanted.by), choices):
        for key in given:
            if key not in known:
                raise Error(Status.KEY, f'it has no {what} "{key}". Use one of: {listing(known)}.')


def _requests(kind: str, program: Program, wanted: Wanted) -> Iterator[Request]:
    inputs, results = _real_inputs(program), list(wanted.of or program.results)
    keys = list(wanted.by or inputs)
    choices = [keys] if wanted.by or len(keys) < 2 else [keys, keys[:1]]
    fits = set(keys) <= set(inputs) and set(results) <= set(program.results)
    if fits:
        for by in choices:
            if kind == "jacobian":
                forms = _blocks(program, results, {key: inputs[key] for key in by})
            else:
                forms = [[*(Line("of", y) for y in results), *(Line("by", input=x) for x in by)]]
            for lines, outputs in itertools.product(forms, ((), results)):
                if lines and by:
                    yield Request.of(kind, [*lines, *(Line("y", key) for key in outputs)])


def _blocks(program: Program, results: Sequence[str], inputs: dict[str, Node]) -> list[list[Line]]:
    """With as many row axes as there can be, and also flattened if that is another shape."""
    independent = axes.independent(program)
    lines, is_flat = [], True
    for result, key in itertools.product(results, inputs):
        y, x, rows = program.results[result], inputs[key], 0
        for own, its in zip(x.shape, y.shape):
            is_one_row = own == 1 and not rows and x.rank > 1
            if own != its or not (lone_factor(own) in independent or is_one_row):
                break
            rows += 1
        if y.is_real:
            lines.append(Line("block", result, key, x.rank - rows))
            is_flat &= x.rank == y.rank == rows + 1
    return [lines] if is_flat else [lines, [line._replace(word="matrix") for line in lines]]
