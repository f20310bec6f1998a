"""The plans of a model's derivatives. Each is made when first asked for, and checked."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Iterable, Sequence

from ferrule._native import compiler, probe
from ferrule._native.check.derivatives import DerivativeJudge
from ferrule._native.errors import NotLowerable
from ferrule._native.format import Data, Variant, Writer
from ferrule._native.frontends.source import Source
from ferrule._native.ir import Input, Program
from ferrule._native.passes import noise
from ferrule._native.requests import Request
from ferrule._values.flat import Examples

if TYPE_CHECKING:
    from ferrule._native.lowering import Compiled


@dataclass
class _Derivative:
    data: Data = field(default_factory=Data)
    #: By the place of the model's own variant. Text says why that has no derivative.
    variants: dict[int, Variant | str] = field(default_factory=dict)


class Derivatives:
    """Of a model's variants, a list that may grow. A plan has the weights of when it is written."""

    def __init__(self, source: Source, compiled: Sequence[Compiled]) -> None:
        self._source, self.compiled = source, compiled
        self._made: dict[str, _Derivative] = {}

    def variants_for(self, examples: Examples) -> list[int]:
        """The places of those of the model's variants that such a call may run on."""
        keys = self._source.name_inputs([key for key, _, _ in examples])
        given = {key: (dtype, len(shape)) for key, (_, dtype, shape) in zip(keys, examples)}
        keyed = given.get(noise.KEY, ("", 0))[1]

        def fits(program: Program) -> bool:
            for entry in program.inputs:
                dtype, rank = given.get(entry.key, ("", -1))
                if entry.node is None or not dtype:
                    if entry.node or dtype:
                        return False
                elif not entry.is_unread and (
                    rank != entry.node.rank
                    or (entry.is_exact and entry.node.is_real and dtype != entry.node.dtype)
                ):
                    return False
            return True

        found = [place for place, each in enumerate(self.compiled) if fits(each.program)]
        return [place for place in found if self.compiled[place].keyed == keyed] or found

    def plan(self, name: str, places: Iterable[int]) -> bytes:
        """The plan of this name, for these variants and those asked for before."""
        made, found = self._made.setdefault(name, _Derivative()), []
        for place in places:
            if place not in made.variants:
                try:
                    made.variants[place] = self._derived(Request.read(name), place, made)
                except NotLowerable as obstacle:
                    made.variants[place] = str(obstacle)
            found.append(made.variants[place])
        if all(map(_is_refusal, found)):
            raise NotLowerable(next(iter(found), "no plan takes these inputs"))
        variants = [each for _, each in sorted(made.variants.items()) if not isinstance(each, str)]
        return Writer(variants, made.data).write()

    def _derived(self, request: Request, place: int, made: _Derivative) -> Variant:
        forward, _, keyed = self.compiled[place]
        with probe.one_thread():
            judge = DerivativeJudge(self._source, forward, request, keyed)
            program = judge.compiled
            if not keyed and noise.draws_of(forward) and program.ignores_other_keys:
                program = replace(program, inputs=(*program.inputs, Input(noise.KEY, None, True)))
            variant = compiler.schedule(program, made.data)
            with probe.opened(Writer([variant], made.data).write()) as handle:
                judge.check(probe.opener(judge.compiled, handle))
        return variant


def _is_refusal(variant: Variant | str) -> bool:
    return isinstance(variant, str)
