"""The torch engine for `torch.export` programs."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable, Sequence

import torch
from torch.export.passes import move_to_device_pass

from ferrule._base.errors import Error, Status
from ferrule._engines import Undo, attributes, only_forward
from ferrule._engines.attributes import ByPath, Slot, copy_state
from ferrule._engines.declared import FlatSignature
from ferrule._engines.torch_base import Method, TorchEngine
from ferrule._torch import literals, modes, operators, pt2
from ferrule._torch.effects import may_hide_alias
from ferrule._torch.randomness import call_draws
from ferrule._torch.trees import tree_unflatten
from ferrule._values.random_streams import NOISE_KEY

if TYPE_CHECKING:
    from ferrule._engines import Readable

_INPUT = ""  # no attribute has this name
_MOST_CHECKED_SHAPES = 256
_PLAIN = (torch.Tensor, int, float, bool, str, type(None))


class ExportedEngine(TorchEngine):
    declares_dtypes = True

    def __init__(self, program: Any, signature: FlatSignature, device: str) -> None:
        self._as_saved = _with_ties(move_to_device_pass(program, device))
        self.program = modes.program_in_mode(self._as_saved, training=False)
        super().__init__(self.program.module(), device)
        self._signature, signature.find_fills = signature, self.fills
        self._written, self._returned = _find_origins(self.module)
        self._draws = _draws(self.module)
        self._in_spec, self._out_spec = self.program.call_spec
        self._checked: set[tuple[Any, ...]] = set()
        self._hides_code = any(operators.is_custom(node.target) for node in _calls(self.module))

    def find_method(self, name: str) -> Method:
        only_forward(name)
        keeps_state = bool(self._written - {_INPUT})
        return Method(
            self._check_once,
            self._signature,
            _INPUT in self._written,
            keeps_state,
            self._draws,
            returns_attributes=bool(self._returned - {_INPUT}),
            marks_inputs=self._hides_code
            or any("requires_grad" in str(node.target) for node in _calls(self.module)),
        )

    def draws(self, is_seeded: bool) -> bool:
        return self._draws or (is_seeded and self._hides_code)

    @functools.cached_property
    def _literals(self) -> list[Any] | None:
        return literals.in_program(self.module)

    def _would_ignore_noise_key(self, method: str) -> bool:
        return self._draws and not self._signature.takes(NOISE_KEY)

    def _forward(self, module: torch.nn.Module, *leaves: Any) -> Any:
        arguments, keywords = tree_unflatten(leaves, self._in_spec)
        return module(*arguments, **keywords)

    def _check_once(self, *leaves: Any) -> Any:
        """torch's checks of the shapes take longer than a small network does."""
        if not all(type(leaf) in _PLAIN for leaf in leaves):  # It is being traced.
            return self._forward(self.module, *leaves)
        shapes = tuple([getattr(leaf, "shape", leaf) for leaf in leaves])
        if shapes in self._checked:
            return tree_unflatten(self._unchecked(*leaves), self._out_spec)
        returned = self._forward(self.module, *leaves)
        if len(self._checked) >= _MOST_CHECKED_SHAPES:
            self._checked.clear()
        self._checked.add(shapes)
        return returned

    @functools.cached_property
    def _unchecked(self) -> Callable[..., Any]:
        return pt2.without_input_checks(self.module)

    def in_training(self) -> tuple[Callable[..., Any], list[Slot]]:
        """`forward` in training mode on the very same tensors, and those that it may write to."""
        module = modes.program_in_mode(self._as_saved, training=True).module()
        written = sorted(_find_origins(module)[0] - {_INPUT})
        tensors, parameters = _Memory(module), dict(module.named_parameters())
        buffers = [path for path in written if path not in parameters]

        def forward(*leaves: Any) -> Any:
            for path in buffers:  # A step may make it part of its graph, which must not last.
                tensors.setattr(path, tensors.getattr(path))
            return self._forward(module, *leaves)

        return forward, [(path, tensors, path) for path in written]

    def readable(self) -> Readable:
        from ferrule._native.frontends.torch.exported import ExportSource

        keys = [parameter.name for parameter in self._signature.parameters]
        return ExportSource(self.program, keys, self._signature.ignores_other_keys)

    def _tensors(self) -> dict[str, Any]:
        return {**self.program.constants, **self.module.state_dict()}

    def attribute_names(self) -> Sequence[str]:
        return [key for key in self._tensors() if "." not in key]

    def attribute(self, key: str) -> Any:
        tensors = self._tensors()
        if key not in tensors:
            raise Error(
                Status.KEY,
                f'there is no attribute "{key}". An exported program keeps only those that are '
                "tensors: check the name, or register the value as a buffer.",
            )
        return tensors[key]

    def _slots(self) -> list[Slot]:
        return [(path, ByPath(self.module), path) for path in sorted(self._written - {_INPUT})]

    def snapshot(self, method: str) -> Undo:
        return attributes.snapshot(self._slots())

    def detach_state(self) -> None:
        attributes.detach(self._slots())

    def get_state(self) -> dict[str, Any]:
        return attributes.read(self._slots())

    def set_state(self, state: dict[str, Any]) -> None:
        for path, owner, name in self._slots():
            owner.getattr(name).detach().copy_(copy_state(state[path]))


class _Memory(ByPath):
    """Tensors that several modules share, so that values must be copied into them."""

    def getattr(self, name: str) -> Any:
        return super().getattr(name).detach()


def _with_ties(program: Any) -> Any:
    """A tied weight comes from a file as several parameters on one memory. Autograd needs one."""
    first: dict[Any, torch.Tensor] = {}
    for name, x in list(program.named_parameters()):
        if x.layout == torch.strided and x.numel():
            place = x.data_ptr(), x.dtype, x.shape, x.stride()
            program.state_dict[name] = first.setdefault(place, x)
    return program


def _find_origins(module: Any) -> tuple[set[str], set[str]]:
    """The attributes that the graph may write to, and those that it may return.

    `_INPUT` among them stands for any input.
    """
    nested = [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)][1:]
    nested_writes = any(_written_by(node) for each in nested for node in each.graph.nodes)
    origins: dict[Any, set[str]] = {}
    written: set[str] = set()
    for node in module.graph.nodes:
        sources = set().union(*(origins[each] for each in node.all_input_nodes))
        schema = operators.schema_of(node.target)
        if node.op == "placeholder":
            sources = {_INPUT}
        elif node.op == "get_attr":
            value = functools.reduce(getattr, node.target.split("."), module)
            sources = {node.target} if isinstance(value, torch.Tensor) else set()
        elif schema is not None:
            written = written.union(*(origins[each] for each in _written_by(node)))
            if any(result.alias_info for result in schema.returns):
                sources = set().union(*(origins[each] for each in _arguments(node, False)))
            elif not may_hide_alias(schema.name):
                sources = set()
        elif nested_writes and operators.runs_subgraphs(node.target):
            written |= sources
        origins[node] = sources
    return written, sources  # The last node is the output.


def _arguments(node: Any, written: bool) -> list[Any]:
    """The nodes that fill an operator's aliased parameters, or just those that it writes to."""
    found: list[Any] = []
    for index, formal in enumerate(operators.schema_of(node.target).arguments):
        if formal.alias_info and (formal.alias_info.is_write or not written):
            value = node.args[index] if index < len(node.args) else node.kwargs.get(formal.name)
            torch.fx.map_arg(value, found.append)
    return found


def _written_by(node: Any) -> list[Any]:
    if not operators.schema_of(node.target):
        return []
    return _arguments(node, True) + modes.statistics_written_by(node)


def _calls(module: torch.nn.Module) -> list[Any]:
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def _draws(module: torch.nn.Module) -> bool:
    return any(call_draws(node.target, node.args, node.kwargs) for node in _calls(module))
