"""PopTorch's rules that nothing here depends on. Breaking one is a warning at compilation."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping

from ferrule._torch import modules
from ferrule.poptorch._calls import Call
from ferrule.poptorch._errors import warn_of_rule
from ferrule.poptorch._weights import Weights
from ferrule.poptorch.options import Options


@contextlib.contextmanager
def watching_buffers(weights: Weights, options: Options) -> Iterator[None]:
    """Around the first run of `forward`."""
    before = weights.host()
    counts = {name: modules.write_count(before[name]) for name in weights.buffers}
    yield
    after = weights.host()
    is_broadcast = options.replication_factor > 1 and options.broadcast_buffers
    for name, count in counts.items():
        if after[name] is not before[name]:
            warn_of_rule(
                f'forward may change a buffer only in place, but it assigns to "{name}"',
                "Use copy_().",
            )
        is_changed = after[name] is not before[name] or modules.write_count(after[name]) != count
        if is_changed and is_broadcast and name not in weights.statistics:
            warn_of_rule(
                f'replicas may not change a buffer that is broadcast, as they do "{name}"',
                "Call Options.broadcastBuffers(False).",
            )
    for name in options.toDict().get("updatable_named_buffers", ()):
        if name not in weights.buffers:
            warn_of_rule(
                f'updatableNamedBuffers must name buffers, and "{name}" is none',
                f"Use some of {weights.buffers}.",
            )


def check_pipeline(placement: Mapping[str, Any], options: Options, is_training: bool) -> None:
    stages = 1 + max((place["stage"] for place in placement["blocks"].values()), default=0)
    if placement["strategy"]["type"] != "PipelinedExecution":
        return
    name, found = "deviceIterations", options.device_iterations
    if is_training:  # The backward pass has stages too, and shares the last.
        name, found = "Training.gradientAccumulation", options.Training.gradient_accumulation
        stages = 2 * stages - 1
    if found < stages:
        warn_of_rule(
            f"{name} must be at least the number of pipeline stages, {stages}, but is {found}",
            "Raise it, or use ShardedExecution.",
        )


def check_defaults(call: Call, options: Options) -> None:
    if options._micro_batches() > 1:
        for name in call.tensor_defaults():
            if (name,) not in call.form:
                warn_of_rule(
                    f'the default of "{name}" is an input, and so is split into micro-batches',
                    "Here each gets the whole. Pass it in the call, or make it a buffer.",
                )
