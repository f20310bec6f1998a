"""Proves that one run of torch code treats every row alike and alone, whatever the values.

Every element of memory that depends on the inputs gets a *tag* that says which quantity it holds,
and of which row. Views need no rules, since they see the tags of their memory. An operator that
computes must find each quantity once for every row along one axis, and must be known to leave that
axis alone. Anything unknown ends the proof, and so does reading a value, as a branch must.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable, Iterable, NamedTuple, Sequence

import torch

from ferrule._engines.row_independence import rules
from ferrule._engines.row_independence.rules import Unproven
from ferrule._torch.operators import DispatchMode
from ferrule._torch.trees import tree_flatten, tree_map

# A tag is 0 for a constant, negative for what depends only on inputs without rows, and otherwise
# quantity * rows + row, with quantities counted from 2.


class _Layout(NamedTuple):
    """Index i along `axis` belongs to row (i // inner) % rows."""

    axis: int
    inner: int


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


class _Tags:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        # Each keeps its tensor too, so that no other one gets that address.
        self._memory: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._used = 2

    def has(self, tensor: torch.Tensor) -> bool:
        if tensor.layout != torch.strided:
            raise Unproven("it uses sparse tensors")
        return tensor.untyped_storage().data_ptr() in self._memory and tensor.numel() > 0

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self.has(tensor):
            return torch.zeros((), dtype=torch.int64).expand(tensor.shape)
        owner, tags = self._memory[tensor.untyped_storage().data_ptr()]
        if owner.element_size() != tensor.element_size():
            raise Unproven("it reads memory as another type")
        return tags.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def put(self, tensor: torch.Tensor, tags: torch.Tensor) -> None:
        if not tensor.numel():
            return
        if not self.has(tensor):
            storage = tensor.untyped_storage()
            size = storage.nbytes() // tensor.element_size()
            self._memory[storage.data_ptr()] = tensor, torch.zeros(size, dtype=torch.int64)
        self.of(tensor).copy_(tags)

    def renew(self, tensor: torch.Tensor, layout: _Layout | None) -> None:
        """Tag the tensor with new quantities."""
        if not tensor.numel():
            return
        tags = torch.empty(tensor.shape, dtype=torch.int64)
        by_row = tags.unsqueeze(0) if layout is None else self._by_row(tags, layout)
        quantities = torch.arange(by_row[0].numel()).view(by_row[0].shape) + self._used
        self._used += quantities.numel()
        for row, target in enumerate(by_row):
            target.copy_(-quantities if layout is None else quantities * self.rows + row)
        self.put(tensor, tags)

    def _by_row(self, tensor: torch.Tensor, layout: _Layout) -> torch.Tensor:
        outer, rest = divmod(tensor.shape[layout.axis], self.rows * layout.inner)
        if rest:
            raise Unproven(rules.MIXES)
        split = tensor.unflatten(layout.axis, (outer, self.rows, layout.inner))
        return split.movedim(layout.axis + 1, 0)

    def layout(self, tensor: torch.Tensor) -> _Layout | None:
        """Where its rows seem to lie, if it has any. `require` makes sure."""
        tags = self.of(tensor).flatten()
        if not (tags > 0).any():
            return None
        first = int((tags > 0).byte().argmax())
        second = int((tags == tags[first] + 1).byte().argmax())
        steps: list[int] = []
        for extent in reversed(tensor.shape):
            steps.insert(0, second % extent - first % extent)
            first, second = first // extent, second // extent
        moved = [_Layout(axis, step) for axis, step in enumerate(steps) if step]
        if len(moved) != 1 or moved[0].inner < 0:
            raise Unproven(rules.MIXES)
        return moved[0]

    def require(self, tensor: torch.Tensor, layout: _Layout) -> None:
        """Every row must hold its own values of the same quantities, and the same constants."""
        tags = self._by_row(self.of(tensor), layout)
        first = tags[:1]
        rows = torch.arange(self.rows).view(-1, *[1] * (tags.dim() - 1))
        own = first - first % self.rows + rows
        alike = torch.equal(tags, torch.where(first > 0, own, first))
        if alike and (first == 0).any() and tensor.stride(layout.axis):
            values = self._by_row(tensor.detach().cpu(), layout)
            alike = bool(((values == values[:1]) | (first != 0)).all())
        if not alike:
            raise Unproven(rules.MIXES)


class _Prover(DispatchMode):
    def __init__(self, tags: _Tags) -> None:
        super().__init__()
        self.tags = tags
        self.obstacle = ""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, finish = kwargs or {}, None
        # An exception would not come through TorchScript intact, so the run goes on without us.
        if not self.obstacle:
            finish = self._guarded(self._prepare, func, args, kwargs)
        result = func(*args, **kwargs)
        if finish:
            self._guarded(finish, _tensors(result))
        return result

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return step(*arguments)
        except Unproven as obstacle:
            self.obstacle = str(obstacle)
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            self.obstacle = f"its rows could not be followed ({error})"
        return None

    def _prepare(self, func: Any, args: Any, kwargs: Any) -> Callable[[Any], None] | None:
        """Check the operands before they can change, and return what tags the results."""
        tags, call = self.tags, rules.Call(func, args, kwargs)
        if call.is_random:
            raise Unproven("it draws random numbers")
        operands = _tensors((args, kwargs))
        if call.is_view or call.reads_only_shapes or not any(map(tags.has, operands)):
            return None
        if call.reads_values:
            raise Unproven("it branches on values, or takes sizes or numbers from them")
        moved = call.moved_operands()
        if moved and not any(tags.has(t) for t in operands if not any(t is m for m in moved)):
            return self._move(call, moved)
        if call.is_elementwise:
            operands = list(torch.broadcast_tensors(*operands))
        layouts = ((operand, tags.layout(operand)) for operand in operands)
        leader, layout = next((pair for pair in layouts if pair[1]), (None, None))
        if leader is None or layout is None:
            is_constant = not any(tags.of(operand).any() for operand in operands)
            return lambda results: self._tag_rowless(results, is_constant)
        extent = leader.shape[layout.axis]
        axes, result_axes = call.follow(operands, leader, layout.axis)
        for operand, axis in zip(operands, axes):
            if axis is not None and operand.shape[axis] == extent:
                tags.require(operand, layout._replace(axis=axis))
            elif (axis is not None and operand.shape[axis] != 1) or (tags.of(operand) > 0).any():
                raise Unproven(rules.MIXES)
        return lambda results: self._tag_rows(results, result_axes(results), extent, layout.inner)

    def _tag_rowless(self, results: list[torch.Tensor], is_constant: bool) -> None:
        for result in results:
            self.tags.put(result, torch.tensor(0)) if is_constant else self.tags.renew(result, None)

    def _tag_rows(
        self, results: list[torch.Tensor], axes: Iterable[int], extent: int, inner: int
    ) -> None:
        for result, axis in zip(results, itertools.chain(axes, itertools.repeat(None))):
            if axis is not None and result.shape[axis : axis + 1] == (extent,):
                self.tags.renew(result, _Layout(axis, inner))
            else:
                # A by-product, such as a workspace: all of row 0, so that no proof can use it.
                self.tags.put(result, torch.tensor(self.tags.rows))

    def _move(self, call: rules.Call, moved: list[torch.Tensor]) -> Callable[[Any], None]:
        """An operator that only copies elements does the same to their tags."""

        def stand_in(leaf: Any) -> Any:
            if any(leaf is tensor for tensor in moved):
                return self.tags.of(leaf).clone(memory_format=torch.contiguous_format)
            return leaf.cpu() if isinstance(leaf, torch.Tensor) else leaf

        found = call.on_tags(*tree_map(stand_in, (call.args, call.kwargs)))
        return lambda results: self.tags.put(results[0], found)


def find_obstacle(
    function: Callable[[Sequence[torch.Tensor]], Sequence[Any]],
    inputs: Sequence[torch.Tensor],
    per_row: Sequence[bool],
) -> str:
    """Why the proof fails for inputs of these shapes, which have at least two rows, or ""."""
    tags = _Tags(len(inputs[list(per_row).index(True)]))
    for tensor, has_rows in zip(inputs, per_row):
        tags.renew(tensor, _Layout(0, 1) if has_rows else None)
    prover = _Prover(tags)
    # Fused kernels would compute behind the prover's back.
    with torch.jit.optimized_execution(False), prover:
        results = function(inputs)
    if prover.obstacle:
        return prover.obstacle
    try:
        for result in results:
            if not isinstance(result, torch.Tensor) or result.shape[:1] != (tags.rows,):
                return "an output is not per row"
            tags.require(result, _Layout(0, 1))
    except Unproven as obstacle:
        return str(obstacle)
    return ""
