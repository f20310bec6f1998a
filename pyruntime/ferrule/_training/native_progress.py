"""Between a checkpoint's tree and a native trainer's named arrays: see capi/training/progress.h."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import torch

from ferrule._native.training.gradients import SLOT, STATISTIC
from ferrule._training.settings import Settings
from ferrule._values.arrays import DTYPES, dtype_code

Arrays = Mapping[str, np.ndarray]

_STREAM = "stream"
#: How the state of torch's generator for the CPU starts. `left` is 1 once its words are used up.
_GENERATOR = np.dtype(
    [("seed", "u8"), ("left", "i4"), ("is_seeded", "i4"), ("next", "u8"), ("words", "u8", 624)]
)
_OTHER_KINDS = ("setting/", "input/", "step/", "weight/", SLOT, STATISTIC)


def stream_of(states: Mapping[str, Any]) -> dict[str, np.ndarray]:
    (own,) = states["cpu"].numpy()[: _GENERATOR.itemsize].view(_GENERATOR)
    place = len(own["words"]) + 1 - int(own["left"])
    return {_STREAM: np.array([*own["words"].tolist(), place], "uint32").view("int32")}


def with_stream(states: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The states of torch's generators, with that for the CPU where the native stream is."""
    if _STREAM not in arrays:
        return states
    *words, place = arrays[_STREAM].view("uint32").tolist()
    state = states["cpu"].clone()
    own = state.numpy()[: _GENERATOR.itemsize].view(_GENERATOR)
    own["words"], own["next"], own["left"] = words, place, len(words) + 1 - place
    return {**states, "cpu": state}


def changes_in(arrays: Arrays) -> dict[str, np.ndarray]:
    """The slots and statistics, by name."""
    return {k.partition("/")[2]: x for k, x in arrays.items() if k.startswith((SLOT, STATISTIC))}


def _of_kind(arrays: Arrays, kind: str) -> dict[str, np.ndarray]:
    return {key[len(kind) + 1 :]: x for key, x in arrays.items() if key.startswith(f"{kind}/")}


def weights_in(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(x) for name, x in _of_kind(arrays, "weight").items()}


def to_tree(arrays: Arrays, weights: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """`weights` give the shapes."""
    settings = Settings(_of_kind(arrays, "setting"))
    counts = {name: int(count) for name, count in _of_kind(arrays, "step").items()}
    entries: dict[str, dict[str, Any]] = {name: {} for name in counts}
    for key, values in arrays.items():
        kind, _, name = key.partition("/")
        if name and not key.startswith(_OTHER_KINDS):
            entries[name][kind] = torch.tensor(values).reshape(weights[name].shape)
    pending = {name: own.pop("pending", None) for name, own in entries.items()}
    for name, own in entries.items():
        if own and settings.get("optimizer") != "sgd":
            own["step"] = counts[name]
    return {
        "settings": settings.for_checkpoint(),
        "steps": int(arrays["steps"]),
        "updates": int(arrays["updates"]),
        "optimizer": {name: own or None for name, own in entries.items()},
        "pending": pending,
        "inputs": [_read_input(*pair) for pair in _of_kind(arrays, "input").items()],
    }


def _read_input(name: str, facts: np.ndarray) -> tuple[Any, ...]:
    dtype, shape = np.dtype(DTYPES[facts[0]]), tuple(facts[2:].tolist())
    scalar = None if shape else facts[1:2].view(dtype)[0].item()
    return name.partition("/")[2] or None, dtype.name, shape, scalar


def from_tree(tree: Mapping[str, Any], settings: Settings) -> dict[str, np.ndarray]:
    arrays = {f"setting/{key}": x for key, x in settings.arrays.items()}
    arrays.update((key, np.array(tree[key], "int64")) for key in ("steps", "updates"))
    for place, (key, dtype, shape, scalar) in enumerate(tree["inputs"]):
        facts = arrays[f"input/{place}/{key or ''}"] = np.array([dtype_code(dtype), 0, *shape])
        if scalar is not None:
            facts[1:2].view(dtype)[0] = scalar
    for name, moments in tree["optimizer"].items():
        own = {**(moments or {}), "pending": tree["pending"][name]}
        # torch's SGD keeps no count. All that matters to it is whether it has a momentum yet.
        has_momentum = own.get("momentum_buffer") is not None
        arrays[f"step/{name}"] = np.array(int(own.pop("step", has_momentum)), "int64")
        arrays.update((f"{kind}/{name}", x.numpy()) for kind, x in own.items() if x is not None)
    return arrays
