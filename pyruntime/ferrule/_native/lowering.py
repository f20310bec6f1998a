"""The compiler's one entry: the verdict on a request for one signature."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ContextManager, Hashable, NamedTuple, Sequence

import numpy as np

from ferrule._native import compiler, probe
from ferrule._native.check.derivatives import DerivativeJudge
from ferrule._native.check.judge import Judge
from ferrule._native.check.training import TrainingJudge
from ferrule._native.errors import Disagreement, Misfit, NotLowerable, NoTrial
from ferrule._native.format import Data, Plan
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Input, Program
from ferrule._native.passes import fills, halo, noise
from ferrule._native.passes.simplify import simplify
from ferrule._native.requests import Request
from ferrule._native.store import Store
from ferrule._native.tensors import tensor_variant
from ferrule._native.training import gradients, optimizers
from ferrule._native.variants.reading import Reading
from ferrule._native.variants.signature import Region, Signature


class Verdict(NamedTuple):
    """A checked variant or the obstacle to one, and the calls that it is for."""

    #: Of the plan: "" for `forward`, or else a derivative's.
    name: str
    region: Region
    plan: Plan | None
    obstacle: NotLowerable | None
    reading: Reading
    #: The float64 inputs that may hold fill values. Each of their kinds has a plan of its own.
    with_fills: Sequence[str] = ()

    @property
    def program(self) -> Program:
        """That of `forward`, if it has a plan."""
        assert self.reading.attempt
        return self.reading.attempt.program

    def next_noise(self, inputs: Sequence[Any], state: dict[str, Any]) -> dict[int, np.ndarray]:
        """What the plan would draw for a call, by the number of each draw."""
        draws = noise.draws_alone(self.program, self.reading.keyed)
        values = draws.evaluate(self.reading.by_key(inputs), dict(state))
        return {int(number): each for number, each in values.items()}


def compile(source: Source, name: str, signature: Signature, store: Store) -> Verdict:
    """The forms that the plan reads are put in `store`."""
    with probe.one_thread():
        source.begin_verdict()
        source.is_training = name.startswith("step")
        widest = _try(name, Reading(source, signature), store)
        if widest.plan or _holds_for_all_sizes(widest, store):
            return widest
        # Some rules can do more with numbers than with symbols.
        for open_axes in (1, 0):
            if (verdict := _try(name, Reading(source, signature, open_axes), store)).plan:
                return verdict
        return widest._replace(region=widest.reading.region_of_one())


def is_for_training(name: str) -> bool:
    return name.partition("\n")[0] in (*gradients.KINDS, optimizers.KIND)


def plan_of_update(name: str, store: Store) -> Plan:
    """It is the same for every model, so tests take the place of the check."""
    program, data = simplify(optimizers.program_of(name)), Data()
    # A direct variant would work out the numbers again for each element.
    variant = tensor_variant(program, data)
    return store.plan_of(variant, data, program.graph)


def _holds_for_all_sizes(refusal: Verdict, store: Store) -> bool:
    """One call decides that for the whole region, so that it matters not which call asks."""
    if isinstance(refusal.obstacle, Misfit):
        return False
    if isinstance(refusal.obstacle, (Disagreement, NoTrial)):
        return True
    least = Reading(refusal.reading.source, refusal.reading.least_call(), open_axes=0)
    return str(_try(refusal.name, least, store).obstacle) == str(refusal.obstacle)


def _try(name: str, reading: Reading, store: Store) -> Verdict:
    try:
        plan, with_fills = _checked_plan(name, reading, store)
    except NotLowerable as obstacle:
        return Verdict(name, reading.region(), None, obstacle, reading)
    return Verdict(name, reading.region(), plan, None, reading, with_fills)


def _checked_plan(name: str, reading: Reading, store: Store) -> tuple[Plan, Sequence[str]]:
    source, judges = reading.source, {}

    def judge_of(program: Program) -> Judge:
        if program.graph not in judges:
            judges[program.graph] = Judge(source, program, 0, reading.samples)
        return judges[program.graph]

    attempt = reading.read(lambda program: lambda keys: judge_of(program).takes_other_kind(keys))
    forward, given = attempt.program, reading.by_key(reading.signature.inputs)
    if reading.keyed and noise.draws_of(forward):
        reading.keyed = noise.axes_of_key(forward, given[noise.KEY].shape)
    comparisons = fills.Comparisons(forward)
    wide = [key for key, node in attempt.arrays.items() if node.dtype == "float64"]

    def is_never_widened(key: str) -> bool:
        """The model then compares it as it sees fit."""
        takes = judge_of(attempt.program).takes_other_kind
        return takes([key]) and takes(wide)

    with_fills = [k for k in comparisons.keys if k in attempt.declared or not is_never_widened(k)]
    if any(given[key].dtype == "float16" for key in with_fills):
        raise NotLowerable("it gets float16 for an input that it compares with a fill value")
    widened = [key for key in with_fills if given[key].dtype == "float32"]
    if widened:
        forward = comparisons.finding_fills(widened)
    if name:
        request = Request.read(name)
        kind = TrainingJudge if request.kind in gradients.KINDS else DerivativeJudge
        judge: Judge = kind(source, forward, request, reading.keyed, reading.samples)
    elif reading.keyed or widened:
        judge = Judge(source, forward, reading.keyed, reading.samples)
    else:
        judge = judge_of(forward)
    exact = {*reading.exact, *with_fills}

    split = halo.Split(reading.halo, Request.read(name)) if reading.halo else None

    def plan_of(program: Program) -> tuple[Plan, Hashable]:
        inputs = [replace(e, is_exact=e.is_exact or e.key in exact) for e in program.inputs]
        if not reading.keyed and noise.draws_of(forward) and program.ignores_other_keys:
            inputs.append(Input(noise.KEY, None, needs_key=True))
        data, program = Data(), replace(program, inputs=tuple(inputs))
        program = split.of(program) if split else program
        variant = compiler.schedule(program, data, name.startswith("jacobian"), source.precision)
        plan = store.plan_of(variant, data, program.graph)
        return plan, (variant.steps, plan.forms, data.digests) if plan.is_direct else None

    plan, work_on_a_row = plan_of(judge.compiled)

    def opened(program: Program) -> ContextManager[Any]:
        own = plan if program is judge.compiled else plan_of(program)[0]
        return probe.opened(own.content, store.address)

    # The variants for other numbers of batch axes differ only in their ports.
    if work_on_a_row and work_on_a_row in store.checked:
        judge.scales = ()
    if split:
        judge.for_plan = split.alone
    judge.check(opened, source.precision)
    store.checked.add(work_on_a_row)
    if widened:  # Only now, since the source does not take these inputs.
        plan, _ = plan_of(fills.taking_real32(judge.compiled, widened))
    return plan, with_fills
