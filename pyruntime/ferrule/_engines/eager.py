"""The torch engine for an `nn.Module` that runs as plain Python."""

from __future__ import annotations

import functools
import random
from typing import Any, Collection, Sequence

import numpy as np
import torch

from ferrule._base.errors import Error, Status
from ferrule._engines import Undo, attributes
from ferrule._engines.attributes import Slot
from ferrule._engines.function import PythonSignature, find_attribute, require_results
from ferrule._engines.python_code import PythonCode
from ferrule._engines.torch_base import Method, TorchEngine
from ferrule._engines.variables import Copy, Snapshots, Variable
from ferrule._torch import modules
from ferrule._values.arrays import copy
from ferrule._values.random_streams import NOISE_KEY, place_of_python


class EagerEngine(TorchEngine):
    """Its code cannot be analysed, so it is taken to write to inputs, keep state and draw."""

    may_write_weights = True

    def __init__(self, module: torch.nn.Module, device: str) -> None:
        super().__init__(module.eval(), device)
        self._code = PythonCode(module.modules())
        self._parameters = _Parameters(module, bool(self._code.names & _UNCOUNTED_WRITES))
        self._first_objects = [Copy(each) for each in self._objects()]
        self._first_variables = [Copy(each) for each in self._code.variables]
        self._snapshots = Snapshots()
        self._first_paths = {path for path, _, _ in self._slots()}

    def find_method(self, name: str) -> Method:
        method = getattr(self.module, name, None)
        if not callable(method):
            raise Error(Status.KEY, f'it has no method "{name}". Check the name.')
        function = self.module if name == "forward" else method  # so that its hooks run

        def call(arguments: Any, keywords: Any) -> Any:
            watches = "random" in self._code.names and not self.has_drawn_in_python
            before = place_of_python() if watches else None
            returned = function(*arguments, **keywords)
            self.has_drawn_in_python |= watches and place_of_python() != before
            return require_results(returned)

        return Method(call, PythonSignature(method), touches_inputs=True, keeps_state=True)

    def attribute(self, key: str) -> Any:
        return find_attribute(self.module, key)

    def draws(self, is_seeded: bool) -> bool:
        return True

    def generators(self, is_seeded: bool) -> Sequence[str]:
        return ["torch", "python"] if is_seeded else ["torch"]

    @functools.cached_property
    def _literals(self) -> list[Any] | None:
        if not self._code.constants:  # It is made of torch's layers alone.
            return None
        return [*self._code.constants, *(each.get() for each in self._code.variables)]

    def _would_ignore_noise_key(self, method: str) -> bool:
        texts = (each for each in self._literals or () if isinstance(each, str))
        return NOISE_KEY not in {*self._code.names, *texts}

    def _slots(self) -> list[Slot]:
        """Each buffer, and each attribute that holds plain data or a generator."""
        return [
            (f"{path}.{name}".lstrip("."), _Owner(module), name)
            for path, module in self.module.named_modules()
            for name, value in modules.own_attributes(module).items()
            if _is_data(value) or isinstance(value, _GENERATORS)
        ]

    def _objects(self) -> list[Variable]:
        """The attributes that hold anything else, which no state file can."""
        return [
            Variable(vars(module), name)
            for module in self.module.modules()
            for name, value in modules.own_attributes(module).items()
            if name in vars(module) and not _is_data(value) and not isinstance(value, _GENERATORS)
        ]

    def _remove_new(self, paths: Collection[str]) -> None:
        """Remove the attributes that calls have made, unless they are among `paths`."""
        for path, _, name in self._slots():
            if path not in paths and path not in self._first_paths:
                delattr(self.module.get_submodule(path.rpartition(".")[0]), name)

    def snapshot(self, method: str) -> Undo:
        slots = self._slots()
        put_back = attributes.snapshot(slots)
        put_back_others = self._snapshots.take([*self._objects(), *self._code.own_variables])
        self._parameters.keep()

        def undo() -> None:
            self._remove_new({path for path, _, _ in slots})
            put_back()
            put_back_others()
            self._parameters.put_back()

        return undo

    def outdate(self, weights: bool) -> None:
        super().outdate(weights)
        if weights:
            self._parameters.forget()

    def checkpoint(self) -> dict[str, Any]:
        firsts = self._first_objects + self._first_variables
        changed = [first.variable for first in firsts if first.has_changed]
        known = {first.variable.key for first in firsts}
        changed += (x for x in self._objects() if x.key not in known and Copy(x).content)
        if changed:
            raise _cannot("saved", changed[0].name)
        return self.get_state()

    def reset_unsaved(self) -> None:
        for first in self._first_variables:
            if first.has_changed:
                raise _cannot("brought back", first.variable.name)
        for first in self._first_objects:
            if first.has_changed:
                first.put_back()

    def detach_state(self) -> None:
        attributes.detach(self._slots())

    def get_state(self) -> dict[str, Any]:
        return attributes.read(self._slots())

    def takes_state(self, state: dict[str, Any]) -> bool:
        """Calls may make attributes."""
        known = dict(self.module.named_modules())
        return all(path.rpartition(".")[0] in known for path in state)

    def set_state(self, state: dict[str, Any]) -> None:
        self._remove_new(state)
        places = ((path, *path.rpartition(".")[::2]) for path in state)
        slots = [(path, _Owner(self.module.get_submodule(at)), name) for path, at, name in places]
        attributes.assign(slots, state, self.device)


_GENERATORS: Any = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
#: torch does not count the writes that go through these.
_UNCOUNTED_WRITES = {"data", "numpy"}


def _cannot(what: str, name: str) -> Error:
    return Error(
        Status.ENGINE,
        f'"{name}" has changed since the model was loaded, and cannot be {what}. Keep state in the '
        "module's buffers, or in attributes that hold numbers, arrays, or lists of those.",
    )


class _Parameters:
    """Copies of a module's parameters. Few calls write to one, so most need no new copy."""

    def __init__(self, module: torch.nn.Module, hides_writes: bool) -> None:
        self._module, self._hides_writes = module, hides_writes
        #: By its table's identity and its name: the table, the parameter, its count, its values.
        self._kept: dict[tuple[int, str], tuple[Any, Any, int, Any]] = {}

    def forget(self) -> None:
        self._kept = {}

    def keep(self) -> None:
        for table in (modules.tensor_tables(part)[0] for part in self._module.modules()):
            for name, weight in table.items():
                if weight is not None and attributes.is_plain(weight):
                    kept = self._kept.get((id(table), name))
                    if not kept or kept[1] is not weight or self._may_differ(weight, kept[2]):
                        count = modules.write_count(weight)
                        self._kept[id(table), name] = table, weight, count, copy(weight)

    def _may_differ(self, weight: Any, count: int) -> bool:
        return self._hides_writes or modules.write_count(weight) != count

    def put_back(self) -> None:
        for (_, name), (table, weight, count, values) in self._kept.items():
            table[name] = weight
            if not attributes.can_hold(weight, values):
                weight.data = values.clone()
            elif self._may_differ(weight, count):
                weight.data.copy_(values)


class _Owner:
    """A module's attributes, with each generator standing for the state that it is in."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module

    def getattr(self, name: str) -> Any:
        value: Any = getattr(self._module, name, None)
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if isinstance(value, random.Random):
            return value.getstate()
        # In a list, so that nothing is copied into a tensor that is only a copy.
        return [value.get_state()] if isinstance(value, _GENERATORS) else value

    def setattr(self, name: str, value: Any) -> None:
        held: Any = getattr(self._module, name, None)
        if isinstance(held, np.random.Generator):
            held.bit_generator.state = value
        elif isinstance(held, random.Random):
            held.setstate(value)
        elif isinstance(held, _GENERATORS):
            held.set_state(value[0].cpu() if isinstance(held, torch.Generator) else value[0])
        else:
            setattr(self._module, name, value)


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biufc"
    return value is None or type(value) in (torch.Tensor, int, float, bool, str)
