"""One walk through a model: all that it keeps besides the values of the model's variables."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any, Hashable, Iterator, NamedTuple

from ferrule._native.errors import DependsOnValues, Misfit, NeedsExamples, NotLowerable
from ferrule._native.frontends.call import Call
from ferrule._native.frontends.torch import tensors
from ferrule._native.frontends.torch.rules import Narrow
from ferrule._native.frontends.torch.tensors import Memory, Tensor
from ferrule._native.ir import Check, Node, Size
from ferrule._native.ir import primitives as p


class Raised(Misfit):
    """The model itself raises an error."""

    def __init__(self, message: str) -> None:
        super().__init__(f"it raises {message}")
        self.message = message


@dataclass(frozen=True)
class Unknown:
    """Stands for what follows from an obstacle, so that the walk can go on and find the others."""

    #: It is a number that was taken from a tensor's values.
    is_data: bool = False


@dataclass
class Lessons:
    """What a walk learns too late, and the next one knows from the start."""

    #: The attributes that a call changes.
    state: set[str] = field(default_factory=set)
    #: The attributes that other methods may set. Those that are floats are read like weights.
    dials: frozenset[str] = frozenset()
    #: The operations by whose results the model differentiates.
    variables: set[Hashable] = field(default_factory=set)
    #: The loops that cannot be scans.
    unrolled: set[Hashable] = field(default_factory=set)
    #: It is TorchScript with a region of `torch.autocast`.
    has_autocast: bool = False

    @property
    def count(self) -> int:
        return len(self.state) + len(self.variables) + len(self.unrolled) + self.has_autocast


class Guard(NamedTuple):
    """A branch that only some calls take, and that the plan computes for all."""

    holds: Node
    #: The time at which it began.
    start: int
    #: How many entries `changed` had then.
    changes: int


class Walk:
    def __init__(self, call: Call, lessons: Lessons) -> None:
        self.call, self.graph, self.lessons = call, call.graph, lessons
        self.checks: dict[Check, None] = {}
        self.draws = 0
        self.obstacles: list[NotLowerable] = []
        self.is_grad_enabled = True
        self.is_training = self.is_fixed = False
        #: Within a region of `torch.autocast`, its 16-bit kind.
        self.autocast = ""
        #: The tensors that were given `requires_grad`.
        self.leaves: list[Tensor] = []
        #: While it reads the body of a scan: the number of the first node that the body has made.
        self.body_start: int | None = None
        self.guard: Guard | None = None
        #: The operation that is being read.
        self.site: Hashable = None
        #: The memories written so far, in order, which a loop looks at.
        self.written: list[Memory] = []
        #: The same for lists and dicts, each with the method that changed it.
        self.changed: list[tuple[Any, str]] = []
        self._known_lessons = lessons.count

    @property
    def is_learning(self) -> bool:
        """It has learned something that it needed earlier, so the model must be walked again."""
        return self.lessons.count > self._known_lessons

    def check(self, holds: Node, message: str) -> None:
        if self.guard is not None:
            holds = p.apply("where", self.guard.holds, holds, self.graph.constant(True))
        if holds.is_constant and not holds.depends_on_weights:
            if not self.graph.value(holds).all():
                raise Raised(message)
        else:
            self.checks[Check(holds, message)] = None

    def next_draw(self) -> int:
        self.require_every_call("draws random numbers")
        self.draws += 1
        return self.draws - 1

    def measure(self, scalar: Node) -> Size:
        if self.guard is not None:
            scalar = p.apply("where", self.guard.holds, scalar, self.graph.size(0))
        return self.graph.measure(scalar)

    def require_every_call(self, action: str) -> None:
        if self.guard is not None:
            raise DependsOnValues(f"it {action} in a branch that depends on values")

    def require_own(self, container: Any, action: str) -> None:
        """A branch may change only the lists, dicts and objects that it has made itself."""
        since = self.changed[self.guard.changes :] if self.guard else ()
        if not any(each is container and how == "new" for each, how in since):
            self.require_every_call(action)

    @contextlib.contextmanager
    def guarded(self, holds: Node) -> Iterator[None]:
        outer = self.guard
        holds = holds if outer is None else holds & outer.holds
        self.guard = Guard(holds, next(tensors.clock), len(self.changed))
        try:
            yield
        finally:
            self.guard = outer

    def note(self, obstacle: NotLowerable) -> None:
        """Keep an obstacle for the end. What other shapes might mend ends the walk instead."""
        if obstacle.origin is None:
            obstacle.origin = self.graph.origin
        if not isinstance(obstacle, (Misfit, NeedsExamples)):
            self.obstacles.append(obstacle)
        elif not self.obstacles:
            raise obstacle

    # ---- Tensors ----

    def operand(self, tensor: Tensor) -> Any:
        """What a rule gets for it."""
        node, guard = tensor.node, self.guard
        if not self.is_grad_enabled:
            node = p.detach(node)
        elif guard and node.is_real and not node.is_constant and tensor.memory.birth < guard.start:
            # Or a NaN in the branch that a call does not take would reach its derivatives.
            node = p.apply("where", guard.holds, node, p.detach(node))
        return Narrow(node, tensor.narrow) if tensor.narrow else node

    def made(self, tensor: Tensor) -> Tensor:
        """Notes that the present operation gave it its value."""
        tensor.site = self.site
        if self.site in self.lessons.variables and tensor.node.is_real:
            tensor.variable = p.variable(tensor.node)
            tensor.relabel(tensor.variable)
        return tensor

    def write(self, tensor: Tensor, value: Node) -> None:
        """As `copy_` does."""
        tensor.settle()
        old, memory, guard = tensor.node, tensor.memory, self.guard
        value = p.expand(p.cast(value, old.dtype), old.shape)
        if not self.is_grad_enabled:
            value = tensors.unrecorded(old, value)
        if guard is not None and memory.birth < guard.start:
            value = p.apply("where", guard.holds, value, old)
        tensor.write(value)
        self.written.append(memory)
        self.made(tensor)
