"""Groups of replicas that share an input or a value of a weight."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ferrule.poptorch._errors import Error, Invalid, integer, of_type
from ferrule.poptorch.enums import CommGroupType, VariableRetrievalMode


class Grouping(NamedTuple):
    groups: int
    #: For each replica.
    group_of: list[int]


def group_replicas(kind: CommGroupType, size: int, replicas: int) -> Grouping:
    size = {CommGroupType.All: replicas, CommGroupType.NoGrouping: 1}.get(kind, size)
    if size < 1 or replicas % size:
        raise Invalid(
            f"{replicas} replicas do not make groups of {size}. Use a size that divides "
            "replicationFactor."
        )
    groups = replicas // size
    is_strided = kind is CommGroupType.Orthogonal
    return Grouping(groups, [i % groups if is_strided else i // size for i in range(replicas)])


class WeightGroups:
    """What `replicaGrouping` has asked of one executor."""

    def __init__(self, model: torch.nn.Module, replicas: int) -> None:
        self.by_name: dict[str, Grouping] = {}
        self.replicas, self.is_compiled = replicas, False
        for name, parameter in model.named_parameters():
            _owners[parameter] = self, name
        # On the class, as an attribute of the parameter would end up in the user's pickles.
        torch.nn.Parameter.replicaGrouping = _replica_grouping  # type: ignore[attr-defined]


#: For a parameter: the groups of the executor that wrapped it last, and its name there.
_owners: Any = WeakIdKeyDictionary()


def _replica_grouping(
    weight: torch.nn.Parameter,
    comm_group_type: CommGroupType,
    shards: int,
    variable_retrieval_mode: VariableRetrievalMode,
) -> None:
    """Give each group of `shards` replicas its own slice along the weight's first axis."""
    of_type("comm_group_type", comm_group_type, CommGroupType)
    of_type("variable_retrieval_mode", variable_retrieval_mode, VariableRetrievalMode)
    owner, name = _owners.get(weight, (None, ""))
    if owner is None or owner.is_compiled:
        raise Error("call replicaGrouping after wrapping the model and before compiling it.")
    grouping = group_replicas(comm_group_type, integer("shards", shards, 0), owner.replicas)
    is_shared = grouping.groups < owner.replicas
    if variable_retrieval_mode is VariableRetrievalMode.AllReplicas and is_shared:
        raise Error(
            f'AllReplicas is not implemented for "{name}", whose replicas share values. Use '
            "VariableRetrievalMode.OnePerGroup."
        )
    if weight.shape[:1] == (grouping.groups,):
        owner.by_name[name] = grouping
    elif grouping.groups > 1:
        raise Invalid(
            f'"{name}" has shape {list(weight.shape)}. Give it a first axis of {grouping.groups}, '
            "with one value for each group of replicas."
        )
