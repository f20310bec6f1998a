"""Execution strategies: which blocks make a stage, and on which IPU each stage runs."""

from __future__ import annotations

from typing import Any, Sequence, TypeVar

from ferrule.poptorch._errors import Invalid, integer, of_type
from ferrule.poptorch.enums import AutoStage, Liveness

_Self = TypeVar("_Self", bound="_PhasedExecution")


class Stage:
    """Blocks that run on one IPU."""

    def __init__(self, *block_ids: str) -> None:
        self.blocks = tuple(of_type("a block's id", block, str) for block in block_ids)
        self._ipu: int | None = None

    def ipu(self, ipu: int) -> Stage:
        self._ipu = integer("ipu", ipu, 0)
        return self


class Phase:
    """Stages that run side by side. Ids of blocks make a single stage."""

    def __init__(self, *arg: Any) -> None:
        self.stages = list(arg) if all(isinstance(a, Stage) for a in arg) else [Stage(*arg)]

    def stage(self, idx: int) -> Stage:
        return self.stages[idx]

    def ipus(self, *ipus: int) -> Phase:
        if len(ipus) != len(self.stages):
            raise Invalid(
                f"the phase has {len(self.stages)} stages, but got {len(ipus)} IPUs. Name one for "
                "each stage."
            )
        for stage, ipu in zip(self.stages, ipus):
            stage.ipu(ipu)
        return self


class Strategy:
    def __init__(self, stages: Sequence[Stage], **details: Any) -> None:
        self._stages, self._details = list(stages), details
        blocks = [block for stage in stages for block in stage.blocks]
        for block in blocks:
            if blocks.count(block) > 1:
                raise Invalid(f'the block "{block}" is in several stages. Put it in one.')

    def stage(self, block_id: str) -> Stage:
        """The stage that has this block."""
        for stage in self._stages:
            if block_id in stage.blocks:
                return stage
        known = [block for stage in self._stages for block in stage.blocks]
        raise Invalid(
            f'the block "{block_id}" is in no stage of the execution strategy, which has {known}. '
            "Add it to one."
        )

    def _place(self, block_id: str, ipu: int | None, earlier: list[Any]) -> dict[str, int]:
        """The stage and IPU of a block that asks for `ipu`, given those of `earlier` blocks."""
        stage = self.stage(block_id)
        index = self._stages.index(stage)
        return {"stage": index, "ipu": next(n for n in (stage._ipu, ipu, index) if n is not None)}

    def _describe(self) -> dict[str, Any]:
        return {"type": type(self).__name__, **self._details}


class PipelinedExecution(Strategy):
    """Takes an `AutoStage`, or stages: each a `Stage`, a block's id or a list of those."""

    def __init__(self, *args: Any) -> None:
        self._auto = AutoStage.SameAsIpu
        if len(args) == 1 and isinstance(args[0], AutoStage):
            self._auto, args = args[0], ()
        stages = [arg if isinstance(arg, Stage) else Stage(*_as_list(arg)) for arg in args]
        super().__init__(stages, **({} if stages else {"auto_stage": self._auto.name}))

    def _place(self, block_id: str, ipu: int | None, earlier: list[Any]) -> dict[str, int]:
        if self._stages:
            return super()._place(block_id, ipu, earlier)
        if self._auto is AutoStage.AutoIncrement:
            return {"stage": len(earlier), "ipu": len(earlier) if ipu is None else ipu}
        if ipu is None:
            ipu = earlier[-1]["ipu"] if earlier else 0
        return {"stage": ipu, "ipu": ipu}


class ShardedExecution(PipelinedExecution):
    """Stages that run one after another."""


class _PhasedExecution(Strategy):
    def __init__(self, *phases: Any) -> None:
        if len(phases) == 1 and all(isinstance(phase, Phase) for phase in _as_list(phases[0])):
            phases = tuple(_as_list(phases[0]))
        if not phases:
            raise Invalid(f"{type(self).__name__} got no phases. List them.")
        self._phases = [p if isinstance(p, Phase) else Phase(*_as_list(p)) for p in phases]
        super().__init__(
            [stage for phase in self._phases for stage in phase.stages],
            separate_backward_phase=False,
            tensors_liveness=Liveness.AlwaysLive.name,
        )

    def phase(self, phase: int) -> Phase:
        if integer("phase", phase, 0) >= len(self._phases):
            raise Invalid(f"there is no phase {phase}. Use 0 to {len(self._phases) - 1}.")
        return self._phases[phase]

    def useSeparateBackwardPhase(self: _Self, use: bool = True) -> _Self:
        self._details["separate_backward_phase"] = of_type("use", use, bool)
        return self

    def setTensorsLiveness(self: _Self, liveness: Liveness) -> _Self:
        self._details["tensors_liveness"] = of_type("liveness", liveness, Liveness).name
        return self

    def _place(self, block_id: str, ipu: int | None, earlier: list[Any]) -> dict[str, int]:
        stage = self.stage(block_id)
        index = next(i for i, phase in enumerate(self._phases) if stage in phase.stages)
        if ipu is None:
            ipu = self._default_ipu(index, self._phases[index].stages.index(stage))
        return {**super()._place(block_id, ipu, earlier), "phase": index}

    def _default_ipu(self, phase: int, position: int) -> int:
        return position


class SerialPhasedExecution(_PhasedExecution):
    """Phases that take turns on one group of IPUs."""


class ParallelPhasedExecution(_PhasedExecution):
    """Phases that alternate between the even and the odd IPUs."""

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> ParallelPhasedExecution:
        is_sent = of_type("off_chip", off_chip, bool)
        return self.setTensorsLiveness(Liveness.OffChipAfterFwd if is_sent else Liveness.AlwaysLive)

    def _default_ipu(self, phase: int, position: int) -> int:
        return 2 * position + phase % 2


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]
