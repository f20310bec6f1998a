"""Puts a plan together: a checked variant for each signature of inputs that the model takes."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Callable, Collection, Hashable, Iterable, NamedTuple

import numpy as np

from ferrule._native import compiler, probe
from ferrule._native.check.judge import Judge
from ferrule._native.derivatives import Derivatives
from ferrule._native.errors import Misfit, NeedsExamples, NotLowerable
from ferrule._native.format import Data, Variant, Writer
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.passes import noise
from ferrule._native.variants import extents, kinds, ranks, siblings
from ferrule._native.variants.attempt import Attempt
from ferrule._values.flat import Examples

_MAX_EXAMPLES = 16


class Compiled(NamedTuple):
    """A variant, with the program that it was made from. Its noise is still `random` leaves."""

    program: Program
    variant: Variant
    #: The number of axes of its `noise_key`, or 0.
    keyed: int = 0


class Lowering:
    """A model's plan, checked against its reference."""

    plan: bytes

    def __init__(self, open_source: Callable[[], Source], examples: Examples | None = None) -> None:
        self._open_source = open_source
        self._examples = [] if examples is None else [list(examples)]
        self.source = open_source()
        self._lower()

    def _lower_afresh(self) -> None:
        former, self.source = self.source, self._open_source()
        self.source.learn_from(former)
        self._lower()

    def _lower(self) -> None:
        #: In the order that a call tries them.
        self.compiled: list[Compiled] = []
        self.derivatives = Derivatives(self.source, self.compiled)
        self._data = Data()
        self._graphs: list[Graph] = []
        self._signatures: set[Hashable] = set()
        obstacle = None
        for examples in (None, *self._examples):
            try:
                self._extend(examples)
            except NotLowerable as reason:
                obstacle = reason
        if not self.compiled and obstacle is not None:
            raise obstacle
        if not self.source.is_current():  # One variant's constant is another's state.
            self._lower_afresh()

    @property
    def programs(self) -> list[Program]:
        return [each.program for each in self.compiled]

    def _extend(self, examples: Examples | None) -> None:
        try:
            with probe.one_thread():
                self.add(examples)
        finally:
            # The data section has grown either way.
            if self.compiled:
                self._writer = Writer([each.variant for each in self.compiled], self._data)
                self.plan = self._writer.write()

    def add(self, examples: Examples | None) -> None:
        """Add the variants for these examples, or for the shapes that the model suggests."""
        if examples is None:
            self._add_guessed()
        else:
            self._add_for(examples)

    def add_attempts(self, first: Attempt, others: Iterable[Attempt]) -> None:
        """Add variants that convert every real input. The first must compile."""
        self._compile([first], (), Judge(self.source, first.program))
        self._compile(others, ())

    def _add_guessed(self) -> None:
        attempts = extents.from_layers(ranks.guess(self.source))
        try:
            self._add_family(attempts)
        except NotLowerable as obstacle:
            is_guess = isinstance(obstacle, Misfit) or not siblings.is_made_of_rows(attempts[0])
            if is_guess:
                raise obstacle.recast(NeedsExamples) from obstacle
            raise

    def _add_for(self, examples: Examples) -> None:
        obstacles = []
        for attempts in extents.from_examples(self.source, examples):
            try:
                return self._add_family(attempts)
            except NotLowerable as obstacle:
                obstacles.append(obstacle)
        # With the shapes known, what would have been a wrong guess is final.
        raise obstacles[0].recast(NotLowerable) from obstacles[0]

    def _add_family(self, attempts: list[Attempt]) -> None:
        """The first must compile. The others, and the siblings of all, are kept if they do."""
        first = attempts[0]
        if first.failure is not None:
            raise first.failure
        if first.signature in self._signatures:
            return
        judge = Judge(self.source, first.program)
        free = kinds.free(first, judge.takes_other_kind)
        self._compile([first], free, judge)
        is_direct = self.compiled[-1].variant.record is None
        for attempt in attempts:
            others = siblings.of(attempt, free, is_direct) if len(attempts) <= 4 else ()
            self._compile([attempt, *others], free)

    def _compile(
        self, attempts: Iterable[Attempt], exact: Collection[str], judge: Judge | None = None
    ) -> None:
        """Schedule and check them. With a judge there is one, and it must pass."""
        pending: list[tuple[Attempt, Compiled, Judge]] = []
        for attempt in attempts:
            if attempt.signature in self._signatures:
                continue
            for keyed in (1, 2, 0) if noise.draws_of(attempt.program) else (0,):
                with contextlib.suppress(*[NotLowerable] * bool(keyed or judge is None)):
                    own = (
                        judge if judge and not keyed else Judge(self.source, attempt.program, keyed)
                    )
                    pending.append((attempt, self._schedule(attempt, own, exact, keyed), own))
        if not pending:
            return
        with probe.opened(Writer([c.variant for _, c, _ in pending], self._data).write()) as handle:
            for attempt, compiled, own in pending:
                with contextlib.suppress(*[NotLowerable] * (own is not judge)):
                    own.check(probe.opener(own.compiled, handle))
                    self.compiled.append(compiled)
                    self._signatures.add(attempt.signature)

    def _schedule(
        self, attempt: Attempt, judge: Judge, exact: Collection[str], keyed: int
    ) -> Compiled:
        def with_ports(program: Program) -> Program:
            inputs = [replace(e, is_exact=e.is_exact or e.key in exact) for e in program.inputs]
            return replace(program, inputs=tuple(inputs))

        program = with_ports(judge.compiled)
        if self.compiled and len(program.results) != len(self.compiled[0].program.results):
            raise NotLowerable("the number of its results depends on its inputs")
        if not keyed and noise.draws_of(attempt.program) and program.ignores_other_keys:
            program = replace(program, inputs=(*program.inputs, Input(noise.KEY, None, True)))
        self._graphs.append(attempt.graph)
        return Compiled(with_ports(attempt.program), compiler.schedule(program, self._data), keyed)

    def cover(self, examples: Examples) -> bool:
        """Try to extend the plan to a call with these inputs. True if `plan` has changed."""
        if list(examples) in self._examples or len(self._examples) >= _MAX_EXAMPLES:
            return False
        self.repack()
        self._examples.append(list(examples))
        count = len(self.compiled)
        with contextlib.suppress(NotLowerable):
            self._extend(examples)
        if not self.source.is_current():
            self._lower_afresh()
        return len(self.compiled) > count

    def repack(self) -> bytes:
        """The plan for the model's present weights and buffers.

        If something that shaped the plan has changed, such as a number attribute or a buffer of
        indices, the model is lowered afresh, which may raise `NotLowerable`.
        """
        readings: dict[str, np.ndarray] = {}
        if self.source.is_current() and all(graph.refresh(readings) for graph in self._graphs):
            self.plan = self._writer.write()
        else:
            self._lower_afresh()
        return self.plan
