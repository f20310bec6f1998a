"""What `gradient`, `tangent` and `jacobian` pass to C, and how they pack what comes back."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._base.errors import Error, Status
from ferrule._client.repeats import Group, Keyed, Packer
from ferrule._client.values import as_array, spread
from ferrule._values.arrays import is_real


class Arguments(NamedTuple):
    """An array, a tuple of arrays or a dict of arrays."""

    members: Keyed
    #: `dict`, `tuple`, or None for a lone array.
    form: type | None
    #: The places of those that can be differentiated by: real arrays, but no plain numbers.
    reals: tuple[int, ...]

    @staticmethod
    def of(value: Any, name: str) -> Arguments:
        given = list(spread(None, value))
        if any(member is None for _, member in given):
            raise Error(
                Status.ARGUMENT, f"{name} holds None. Pass arrays, by key to leave any out."
            )
        members = [(key, as_array(member)) for key, member in given]
        is_lone = len(given) == 1 and given[0][1] is value
        reals = [
            place
            for place, (_, member) in enumerate(given)
            if is_real(members[place][1]) and (is_lone or type(member) is not float)
        ]
        form = dict if isinstance(value, Mapping) else tuple
        return Arguments(members, None if is_lone else form, tuple(reals))

    def pack(self, values: Sequence[Any]) -> Any:
        """Values for the real ones, in the same form. A tuple has None for the others."""
        by_place = dict(zip(self.reals, values))
        if self.form is dict:
            return {self.members[place][0]: value for place, value in by_place.items()}
        return tuple(map(by_place.get, range(len(self.members)))) if self.form else values[0]

    def without_values(self) -> Arguments:
        """For `pack` alone, which must not keep the caller's arrays alive."""
        return self._replace(members=[(key, None) for key, _ in self.members])

    def moved(self) -> Keyed:
        """Those to differentiate by. Without keys, C takes the first real inputs."""
        last = max(self.reals, default=0)
        for place, (key, array) in enumerate(self.members[:last]):
            if key is None and is_real(array) and place not in self.reals:
                raise Error(
                    Status.ARGUMENT,
                    f"Input {place + 1} is a number among the arrays. Pass the inputs as a dict.",
                )
        return [self.members[place] for place in self.reals]


def arrays_for(
    verb: str,
    x: Any,
    seed: Any,
    y: Any,
    row_axes: int | None,
    preview: Callable[[Keyed], tuple[dict[str, Any], Packer]],
) -> tuple[list[Group], Packer]:
    """The lists of arrays of `ferrule_model_VERB_with_outputs`."""
    inputs = Arguments.of(x, "x")
    groups = [Group(inputs.members)]
    if verb != "jacobian":
        groups.append(Group(Arguments.of(seed, "dx" if verb == "tangent" else "weights").members))
    results, pack_results = (
        preview(inputs.members) if verb != "gradient" or y is True else ({}, list)
    )
    like_results = Group([(None, each) for each in results.values()], is_made=True)
    pack: Packer
    if verb == "gradient":
        like = [(key, np.empty(array.shape, array.dtype)) for key, array in inputs.moved()]
        made, pack = Group(like, is_made=True), inputs.without_values().pack
    elif verb == "tangent":
        made, pack = like_results, pack_results
    else:
        made, pack = _jacobians(inputs, results, pack_results, row_axes)
    if y is not True:
        return [*groups, made, Group(_targets_of(None if y is False else y))], pack
    count = len(made.members)
    return [*groups, made, like_results], lambda all_: (
        pack(all_[:count]),
        pack_results(all_[count:]),
    )


def _jacobians(
    x: Arguments, results: Mapping[str, Any], pack_results: Packer, row_axes: int | None
) -> tuple[Group, Packer]:
    """For each result, what `gradient` would give. Results that are not real have None."""
    moved, form = x.moved(), x.without_values()
    first = max((array.shape for _, array in moved), key=len, default=())
    count = int(len(first) > 1) if row_axes is None else row_axes
    rows = first[: max(count, 0)]
    blocks: Keyed = []
    for name, y in results.items():
        if is_real(y) and (len(rows) != count or y.shape[:count] != rows):
            raise Error(
                Status.SHAPE,
                f'It has no Jacobian for each row: the result "{name}" of shape {y.shape} and the '
                f"input of shape {first} do not share their first {count} axes. Pass row_axes=0 "
                "for the Jacobian of the whole result by the whole input.",
            )
        if is_real(y):
            for _, array in moved:
                inner = array.shape[count:] if array.shape[:count] == rows else array.shape
                blocks.append((None, np.empty(y.shape + inner, y.dtype)))
    if x.form is dict:
        names = (f"{name}/{key}" for name, y in results.items() if is_real(y) for key, _ in moved)
        blocks = [(name, block) for name, (_, block) in zip(names, blocks)]
    have_blocks, each = [is_real(y) for y in results.values()], len(moved)

    def pack(values: list[Any]) -> Any:
        parts = (form.pack(values[start : start + each]) for start in range(0, len(values), each))
        return pack_results([next(parts) if has else None for has in have_blocks])

    return Group(blocks, is_made=True), pack


def _targets_of(y: Any) -> Keyed:
    """The caller's arrays for the model's results."""
    given = [] if y is None else list(spread(None, y))
    for _, array in given:
        if not (
            isinstance(array, np.ndarray) and array.flags.writeable and as_array(array) is array
        ):
            raise Error(
                Status.ARGUMENT, "y must be True, or writable NumPy arrays for the model's results."
            )
    return given
