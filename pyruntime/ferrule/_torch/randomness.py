"""Which of torch's operators draw random numbers. For a whole method, see `Effects.draws`."""

from __future__ import annotations

import re
from typing import Any, Callable, Mapping, Sequence

from ferrule._torch import graphs, operators

#: The parameters that switch dropout off when they are false or 0.
_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")
#: In the signature of every operator that draws although torch does not mark it.
_SUSPECT = re.compile("dropout|rrelu|generator|manual_seed")


def _draws(schema: Any, is_marked: bool, arguments: Mapping[str, Any]) -> bool:
    """`arguments` are by name, and one whose value is unknown is anything but a number."""
    names = {formal.name for formal in schema.arguments}
    # torch marks these whether they are on or off, and not every version marks them all.
    if re.search("dropout|rrelu", schema.name) or names & {"dropout", "dropout_p"}:
        switches = (arguments.get(name) for name in _SWITCHES)
        is_off = any(isinstance(switch, (int, float)) and not switch for switch in switches)
        return not is_off and "backward" not in schema.name
    return is_marked or "generator" in names or schema.name == "aten::manual_seed"


def call_draws(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """For a call in the dispatcher or in a `torch.fx` graph."""
    schema = operators.schema_of(operator)
    if schema is None:
        return False
    arguments = {formal.name: formal.default_value for formal in schema.arguments}
    arguments.update(zip((formal.name for formal in schema.arguments), args), **kwargs)
    is_marked = any(str(tag).endswith("nondeterministic_seeded") for tag in operator.tags)
    return _draws(schema, is_marked, arguments)


def node_draws(node: Any, value_of: Callable[[Any], Any] = lambda value: None) -> bool:
    """For a TorchScript node. `value_of` gives an input's value, or None if that is unknown."""
    if node.kind().startswith("prim::"):
        return False
    signature = node.schema()
    if not node.isNondeterministic() and not _SUSPECT.search(signature):
        return False
    schema = graphs.schema_of(node)
    pairs = zip(schema.arguments, node.inputs())
    arguments = {
        formal.name: value_of(given) for formal, given in pairs if formal.name in _SWITCHES
    }
    return _draws(schema, node.isNondeterministic(), arguments)
