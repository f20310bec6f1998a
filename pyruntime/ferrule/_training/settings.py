"""A trainer's settings: what each may be, and what it applies to. It does not import torch."""

from __future__ import annotations

import difflib
import math
import re
from typing import Any, Callable, Iterable, NamedTuple

from ferrule._base.errors import Error, Status, listing
from ferrule._base.options import word

LOSSES = ("mse", "l1", "huber", "cross_entropy")
_BETAS = ("beta1", "beta2", "eps", "weight_decay")

#: For each choice of these settings, the settings that belong to it. The first is the default.
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "optimizer": {
        "adam": (*_BETAS, "amsgrad"),
        "adamw": (*_BETAS, "amsgrad"),
        "sgd": ("momentum", "dampening", "nesterov", "weight_decay"),
        "rmsprop": ("alpha", "eps", "momentum", "centered", "weight_decay"),
        "lamb": _BETAS,
    },
    "schedule": {
        "constant": (),
        "step": ("step_size", "gamma"),
        "multistep": ("milestones", "gamma"),
        "exponential": ("gamma",),
        "linear": ("total_steps", "final_learning_rate"),
        "cosine": ("total_steps", "final_learning_rate"),
    },
    "reduction": {"mean": (), "sum": ()},
    "batching": {"auto": (), "local": (), "joined": ()},
}
_LOSS_SETTINGS = {"delta": "huber", "label_smoothing": "cross_entropy"}
_TEXTS = ("loss", "parameters")
_LISTS = ("milestones", "loss_weights")


class _Range(NamedTuple):
    description: str
    holds: Callable[[float], bool]
    convert: Callable[[float], Any] = float


_SIZE = _Range("a number of at least 0", lambda x: x >= 0)
_POSITIVE = _Range("a number above 0", lambda x: x > 0)
_DECAY = _Range("a number of at least 0 and below 1", lambda x: 0 <= x < 1)
_FRACTION = _Range("a number from 0 to 1", lambda x: 0 <= x <= 1)
_FLAG = _Range("true or false", lambda x: True, bool)
_WHOLE = _Range("a whole number of at least 0", lambda x: 0 <= x <= 2**53 and x % 1 == 0, int)
_COUNT = _Range("a whole number of at least 1", lambda x: x >= 1 and x % 1 == 0, int)

_NUMBERS = {
    **dict.fromkeys(("learning_rate", "final_learning_rate", "eps", "weight_decay"), _SIZE),
    **dict.fromkeys(("momentum", "loss_weights"), _SIZE),
    **dict.fromkeys(("gamma", "delta", "clip_norm", "clip_value"), _POSITIVE),
    **dict.fromkeys(("beta1", "beta2", "alpha"), _DECAY),
    **dict.fromkeys(("dampening", "label_smoothing"), _FRACTION),
    **dict.fromkeys(("nesterov", "amsgrad", "centered"), _FLAG),
    **dict.fromkeys(("seed", "warmup_steps", "milestones"), _WHOLE),
    **dict.fromkeys(("step_size", "total_steps", "accumulate"), _COUNT),
}

#: These say what is measured and how. The others say how weights change, and a checkpoint has them.
_OF_THE_RUN = ("loss", "reduction", "loss_weights", *_LOSS_SETTINGS, "batching", "parameters")
ADJUSTABLE = (
    *("learning_rate", "weight_decay", "clip_norm", "clip_value"),
    *("warmup_steps", "step_size", "gamma", "total_steps", "final_learning_rate"),
)


def _refusal(message: str) -> Error:
    return Error(Status.ARGUMENT, message)


def _spelled_like(text: str, names: Iterable[str]) -> str | None:
    """Such as "cross_entropy" for "Cross-Entropy"."""
    plain = re.sub(r"[-_\s]", "", text.lower())
    return next((name for name in names if name.replace("_", "") == plain), None)


def _convert(key: str, value: float | str) -> Any:
    if key in _NUMBERS:
        allowed = _NUMBERS[key]
        if isinstance(value, str) or not math.isfinite(value) or not allowed.holds(value):
            raise _refusal(f"{key} is {value!r}, but it must be {allowed.description}.")
        return allowed.convert(value)
    known = sorted((*_NUMBERS, *_CHOICES, *_TEXTS))
    if key not in known:
        close = difflib.get_close_matches(key, known, 1)
        raise Error(
            Status.KEY,
            f'a trainer has no setting "{key}". '
            + (f'Is it "{close[0]}"?' if close else f"Its settings are: {listing(known)}."),
        )
    if not isinstance(value, str):
        raise _refusal(f"{key} is empty or a number. Pass a name.")
    choice = _spelled_like(value, _CHOICES[key]) if key in _CHOICES else value.strip()
    if choice is None:
        raise _refusal(f'there is no {key} "{value}". Use one of: {listing(_CHOICES[key])}.')
    return choice


class Settings:
    """Only what was given. The reader of a setting knows its default."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._check_owners()
        for key in self.belonging_to("schedule"):
            has_default = key == "final_learning_rate" or (
                key == "gamma" and self.choice("schedule") != "exponential"
            )
            if key not in values and not has_default:
                raise _refusal(f'the schedule "{self.choice("schedule")}" needs {key}. Pass it.')
        if self.get("nesterov") and (not self.get("momentum") or self.get("dampening")):
            raise _refusal("nesterov needs a momentum and no dampening. Change those.")

    @classmethod
    def parse(cls, given: Iterable[tuple[str, float | str]]) -> Settings:
        """A list is given as one pair for each entry."""
        values: dict[str, Any] = {}
        for spelling, value in given:
            key = word(spelling)
            if key in _LISTS:
                values.setdefault(key, []).append(_convert(key, value))
            elif key in values:
                raise _refusal(f"{key} is given twice. Pass it once.")
            else:
                values[key] = _convert(key, value)
        return cls(values)

    def _check_owners(self) -> None:
        for owner, choices in _CHOICES.items():
            own = self.belonging_to(owner)
            for key in self._values:
                if key not in own and any(key in keys for keys in choices.values()):
                    raise _refusal(
                        f'{key} does not apply to the {owner} "{self.choice(owner)}", whose '
                        f"settings are: {listing(own)}. Leave it out."
                    )
        for key, loss in _LOSS_SETTINGS.items():
            if key in self._values and loss not in self.losses:
                raise _refusal(f'{key} applies only to the loss "{loss}". Leave it out.')

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def choice(self, key: str) -> str:
        return self.get(key, next(iter(_CHOICES[key])))

    def belonging_to(self, key: str) -> tuple[str, ...]:
        return _CHOICES[key][self.choice(key)]

    @property
    def losses(self) -> list[str]:
        """One built-in loss for all targets or one for each. None if `loss` names a file."""
        found = [_spelled_like(name, LOSSES) for name in self.get("loss", "mse").split(",")]
        return [] if None in found else [name for name in found if name]

    def adjusted(self, key: str, value: float) -> Settings:
        if key not in ADJUSTABLE:
            raise Error(
                Status.KEY, f'"{key}" cannot be set during a run. These can: {listing(ADJUSTABLE)}.'
            )
        return Settings({**self._values, key: _convert(key, value)})

    def for_checkpoint(self) -> dict[str, Any]:
        return {key: value for key, value in self._values.items() if key not in _OF_THE_RUN}

    def restored(self, saved: dict[str, Any]) -> Settings:
        own = {key: value for key, value in self._values.items() if key in _OF_THE_RUN}
        return Settings({**saved, **own})

    def __str__(self) -> str:
        return ", ".join(f"{k}={v}" for k, v in sorted(self._values.items())) or "no settings"
