"""Learning rates as closed forms of the number of updates, so that a schedule has no state."""

from __future__ import annotations

import math

from ferrule._training.settings import Settings


def learning_rate(settings: Settings, updates: int) -> float:
    """The rate of the update that follows so many. The schedule starts after the warm-up."""
    rate, warmup = settings.get("learning_rate", 1e-3), settings.get("warmup_steps", 0)
    if updates < warmup:
        return rate * (updates + 1) / warmup
    done, schedule = updates - warmup, settings.choice("schedule")
    if schedule in ("linear", "cosine"):
        progress = min(done / settings.get("total_steps"), 1)
        left = 1 - progress if schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
        final = settings.get("final_learning_rate", 0.0)
        return final + (rate - final) * left
    decays = {
        "constant": 0,
        "exponential": done,
        "step": done // settings.get("step_size", 1),
        "multistep": sum(done >= milestone for milestone in settings.get("milestones", ())),
    }
    return rate * settings.get("gamma", 0.1) ** decays[schedule]
