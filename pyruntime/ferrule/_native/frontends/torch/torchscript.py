"""The front end for TorchScript, scripted or traced."""

from __future__ import annotations

import contextlib
import copy
import functools
from typing import Any, Callable, Iterable, Sequence

from ferrule._base.errors import Error
from ferrule._native.builders.halves import HALVES
from ferrule._native.errors import NeedsExamples, NotLowerable
from ferrule._native.frontends.call import Call
from ferrule._native.frontends.source import Trial
from ferrule._native.frontends.torch.attributes import Attributes
from ferrule._native.frontends.torch.base import TorchSource, kind_of
from ferrule._native.frontends.torch.parameters import Arguments, flat_keys, trial_arguments
from ferrule._native.frontends.torch.script_walker import GraphFrame, Module
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Program, in_order
from ferrule._native.ir.scans import MOST_TURNS_IN_A_TRIAL, has_open_loops
from ferrule._torch import graphs, jit, modes, walking
from ferrule._torch.script_code import Block
from ferrule._torch.signatures import parameters_of
from ferrule._values.arrays import dtype_name
from ferrule._values.binding import ParameterKind, Signature
from ferrule._values.slots import from_slot


class ScriptSource(TorchSource):
    def __init__(self, module: Any, method: str = "forward", dials: Iterable[str] = ()) -> None:
        super().__init__(dials)
        if not jit.has_method(module, method):
            raise NotLowerable(f"it has no {method} method")
        self._module, self._method = module, method
        self._root = Module(jit.compiled(module))
        self.parameters = parameters_of(jit.method(module, method))
        self.kind = kind_of(list(module.parameters()) or module.buffers())
        kinds = {dtype_name(x.dtype) for x in (*module.parameters(), *module.buffers())}
        self.halves = [kind for kind in HALVES if kind in kinds]
        self.keys = [key for each in self.parameters for key in flat_keys(each, each.name)]
        #: The only entry that it reads from its dict, which may come without a key.
        self._lone_entry = ""

    def name_inputs(self, keys: Sequence[str | None]) -> list[str]:
        with contextlib.suppress(Error):
            names = {index: key for key, index in Signature(self.parameters).name_inputs(keys)}
            return [names[index] for index in range(len(keys))]
        dicts = [each.name for each in self.parameters if each.kind is ParameterKind.DICT]
        entries = dict.fromkeys(dicts, self._lone_entry)
        return [
            given or entries.get(key, key) for given, key in zip(keys, super().name_inputs(keys))
        ]

    def interpret(self, call: Call) -> Program:
        if call.offered is None and self._is_a_potential():
            raise NeedsExamples("what it does depends on the keys of its inputs")
        return super().interpret(call)

    def _is_a_potential(self) -> bool:
        """Its optional keys make it another model, and a wrong guess at them is costly."""
        if not any(each.kind is ParameterKind.DICT for each in self.parameters):
            return False
        find = self._graph.findNode
        return bool(find("aten::grad") and (find("aten::__contains__") or find("aten::get")))

    def walk(self, walk: Walk, attributes: Attributes) -> tuple[Any, Callable[[], Program]]:
        arguments = Arguments(walk, attributes, self.parameters)
        entries = arguments.dict
        try:
            returned = self.forward(walk, attributes, arguments.values)
        finally:
            if entries is not None and len(entries.needed) == 1:
                self._lone_entry = entries.needed[0]
        return returned, lambda: Program(
            walk.graph,
            arguments.inputs(),
            {},
            ignores_other_keys=entries is not None and not entries.seen_whole,
            is_ordered=entries is not None and entries.seen_whole,
        )

    def forward(self, walk: Walk, attributes: Attributes, arguments: Sequence[Any]) -> Any:
        code = self._autocast if walk.lessons.has_autocast else self._root.method(self._method)
        code = self._freed_code if self.is_training and self._freed is not None else code
        return GraphFrame(walk, attributes).run(code, [self._root, *arguments])[0]

    @functools.cached_property
    def _autocast(self) -> Block:
        return Block(walking.with_autocast_conversions(self._graph))

    @functools.cached_property
    def _freed(self) -> Any:
        """If it is a trace of evaluation mode, a graph that follows the module's mode."""
        graph = self._graph.copy()
        return graph if modes.free_graph(graph, jit.compiled(self._module), training=True) else None

    @functools.cached_property
    def _freed_code(self) -> Block:
        return Block(self._freed)

    @functools.cached_property
    def _graph(self) -> Any:
        return walking.fully_inlined(jit.method(self._module, self._method))

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return graphs.private_copy(jit.compiled(self._module), self._graph)

    def arguments(self, program: Program, trial: Trial) -> list[Any]:
        return trial_arguments(self.parameters, program, trial.inputs)

    def named_parameters(self) -> Iterable[tuple[str, Any]]:
        return self._module.named_parameters()

    def call(
        self, program: Program, trial: Trial, leaves: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        needs_copy = bool(program.slots) or self.is_training or leaves is not None
        may_not_end = has_open_loops(in_order(program.roots))
        if trial.is_guarded and not needs_copy and not may_not_end:
            return self._function(*self.arguments(program, trial)), {}
        module = copy.deepcopy(self._module) if needs_copy else self._module
        if self.is_training:
            module.train()
        if leaves is not None:
            reals = (pair for pair in module.named_parameters() if pair[1].is_floating_point())
            leaves.update((name, x.detach_().requires_grad_()) for name, x in reals)
        places = {}
        for name in program.slots:
            *path, last = name.split(".")
            owner = functools.reduce(lambda at, step: at.getattr(step), path, jit.compiled(module))
            owner.setattr(last, from_slot(trial.state[name], owner.getattr(last)))
            places[name] = owner, last
        graph = (self._freed if self.is_training else None) or self._graph
        graph = graph if trial.is_guarded else walking.without_guards(graph)
        graph = walking.with_bounded_loops(graph, MOST_TURNS_IN_A_TRIAL) if may_not_end else graph
        returned = graphs.private_copy(jit.compiled(module), graph)(*self.arguments(program, trial))
        return returned, {name: owner.getattr(last) for name, (owner, last) in places.items()}
