"""What all groups of options share, and the settings of PopART behind `Options._Popart`."""

from __future__ import annotations

import copy
import enum
import json
import os
from typing import Any, Mapping, TypeVar

from ferrule.poptorch import enums
from ferrule.poptorch._errors import Error, Frozen, Invalid, integer, of_type

_Self = TypeVar("_Self", bound="Settings")


class Settings:
    """Values that are read as attributes. Assigning to one calls its setter."""

    def __init__(self, **defaults: Any) -> None:
        self._values, self._is_frozen = defaults, False

    def __getattr__(self, name: str) -> Any:
        values = self.__dict__.get("_values", {})
        if name not in values:
            raise AttributeError(f'{type(self).__name__} has no "{name}", or it has not been set.')
        return values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        first, *rest = name.split("_")
        setter = getattr(type(self), first + "".join(map(str.title, rest)), None)
        if first and rest and callable(setter):
            setter(self, value)
        elif name in self.__dict__.get("_values", {}):
            self._store(**{name: value})
        else:
            super().__setattr__(name, value)

    def _store(self: _Self, **values: Any) -> _Self:
        if self._is_frozen:
            raise Frozen(
                "these Options are frozen, since a model or a DataLoader uses them. Change a "
                "clone() of them."
            )
        self._values.update(values)
        return self

    def exists(self, option: str) -> bool:
        return option in self._values

    def toDict(self) -> dict[str, Any]:
        return copy.deepcopy(self._values)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"{type(self).__name__}({values})"


def to_plain(value: Any) -> Any:
    """For JSON, in which a member of an enum becomes a dict with one entry."""
    if isinstance(value, enum.Enum):
        return {"enum": f"{type(value).__name__}.{value.name}"}
    if isinstance(value, Mapping):
        return {key: to_plain(member) for key, member in value.items()}
    if isinstance(value, (list, tuple, set)):
        members = sorted(value) if isinstance(value, set) else value
        return [to_plain(member) for member in members]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def from_plain(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["enum"]:
        kind, _, name = value["enum"].partition(".")
        return getattr(enums, kind)[name]
    if isinstance(value, dict):
        return {key: from_plain(member) for key, member in value.items()}
    return [from_plain(member) for member in value] if isinstance(value, list) else value


#: PopART's session options, up to any dot, that concern only memory, speed or reports.
_PLACEMENT_ONLY = """
    accumulateOuterFragmentSettings accumulatorTensorLocationSettings
    activationTensorLocationSettings aliasZeroCopy autoRecomputation batchSerializationSettings
    bufferingDepthMap cachePath compileEngine constantWeights convolutionOptions
    createImplicitPipeliningFwdOnlyProgram customCodeletCompileFlags customCodelets
    decomposeGradSum defaultBufferingDepth defaultPrefetchBufferingDepth delayVarUpdates
    disableGradAccumulationTensorStreams disableOptimizerStateTensorStreams dotChecks dotOpNames
    enableConstantFoldingOfMultipleConsumers enableEngineCaching enableExplicitIR
    enableExplicitMainLoops enableFullyConnectedPass enableInplaceAmbiguityChecking
    enableLoadAndOffloadRNGState enableMergeExchange enableNonStableSoftmax enableOutlining
    enableOutliningCopyCostPruning enablePrefetchDatastreams enableRngStateManagement
    enableStableNorm enableSupportedDataTypeCasting enableVariablesCaching engineOptions
    executionPhaseSettings experimentalSettings explicitRecomputation exportPoplarComputationGraph
    exportPoplarVertexGraph finalDotOp firstDotOp gclOptions groupHostSync
    instrumentWithHardwareCycleCounter kahnTieBreaker logDir looseThresholdAtPeak lstmOptions
    matmulOptions mergeVarUpdate mergeVarUpdateMemThreshold numIOTiles opxAliasChecking
    opxModifyChecking optimizerStateTensorLocationSettings outlineSequenceBreakCost outlineThreshold
    partialsTypeMatMuls patterns patterns_level prefetchBufferingDepthMap rearrangeAnchorsOnHost
    rearrangeStreamsOnHost replicatedCollectivesSettings reportOptions saveInitializersToFile
    scheduleNonWeightUpdateGradientConsumersEarly serializedPoprithmsAnnealGraphsDir
    subgraphCopyingStrategy swapLimitScheduler timeLimitScheduler
    transitiveClosureOptimizationThreshold useHostCopyOps useLoopCandidateCreator virtualGraphMode
    weightTensorLocationSettings
"""
#: The executor looks at these.
_EXAMINED = "automaticLossScalingSettings enableFloatingPointChecks enableStochasticRounding"
_KNOWN = frozenset(f"{_PLACEMENT_ONLY} {_EXAMINED}".split())


class PopartOptions(Settings):
    """`Options._Popart`. It takes only the keys whose effect is known."""

    @property
    def options(self) -> dict[str, Any]:
        return self.toDict()

    def set(self, key: str, value: Any) -> PopartOptions:
        is_off = key == "syntheticDataMode" and not value
        if of_type("key", key, str).partition(".")[0] not in _KNOWN and not is_off:
            raise Error(
                f'the PopART option "{key}" is not implemented, and might change results. Leave '
                "it out."
            )
        try:
            json.dumps(to_plain(value))
        except TypeError:
            raise Invalid(f'"{key}" is {value!r}. Pass numbers, text or containers.') from None
        return self._store(**{key: copy.deepcopy(value)})

    def setEngineOptions(self, engine_options: Mapping[str, str]) -> PopartOptions:
        return self.set(
            "engineOptions", {**self._values.get("engineOptions", {}), **engine_options}
        )

    def setPatterns(self, patterns: dict[str, bool], level: int = 2) -> PopartOptions:
        self.set("patterns_level", integer("level", level, 0))
        return self.set("patterns", of_type("patterns", patterns, dict))

    def _for_half_only(self) -> list[str]:
        """The settings in force that change results in float16, and in no other type."""
        values = self._values
        partials = [values.get("partialsTypeMatMuls")] + [
            values.get(key, {}).get("partialsType")
            for key in ("convolutionOptions", "matmulOptions", "lstmOptions")
        ]
        in_force = {
            "half partials": "half" in partials,
            "stochastic rounding": values.get("enableStochasticRounding"),
            "automatic loss scaling": values.get("automaticLossScalingSettings.enabled"),
        }
        return [name for name, is_on in in_force.items() if is_on]
