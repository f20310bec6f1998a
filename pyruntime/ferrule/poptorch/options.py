"""`Options` and its groups. docs/poptorch.md says what each setting does here."""

from __future__ import annotations

import copy
import os
import re
from typing import Any, Mapping

import torch

from ferrule.poptorch import _config_file
from ferrule.poptorch._errors import ConfigFileError, Error, Invalid, integer, of_type, proportion
from ferrule.poptorch._groups import Grouping, group_replicas
from ferrule.poptorch._placement import partials_name
from ferrule.poptorch._settings import PopartOptions, Settings, from_plain, to_plain
from ferrule.poptorch._strategies import PipelinedExecution, Strategy
from ferrule.poptorch.enums import (
    CommGroupType,
    ConnectionType,
    MeanReductionStrategy,
    OutputMode,
    ReductionType,
    SyncPattern,
)

__all__ = ["ConfigFileError", "Options", "TensorLocationSettings"]


def _flag(name: str, value: Any) -> bool:
    return bool(of_type(name, value, bool, int))


def _path(name: str, value: Any) -> str:
    return os.fspath(of_type(name, value, str, os.PathLike))


class _JitOptions(Settings):
    def __init__(self) -> None:
        super().__init__(trace_model=False)

    def traceModel(self, trace_model: bool) -> _JitOptions:
        return self._store(trace_model=_flag("trace_model", trace_model))


class _PrecisionOptions(Settings):
    def __init__(self, popart: PopartOptions) -> None:
        super().__init__()
        self._popart = popart

    def enableFloatingPointExceptions(self, enabled: bool) -> _PrecisionOptions:
        """Raise when an operation makes NaN or infinity from finite operands."""
        self._popart.set("enableFloatingPointChecks", _flag("enabled", enabled))
        return self

    def enableStochasticRounding(self, enabled: bool) -> _PrecisionOptions:
        self._popart.set("enableStochasticRounding", _flag("enabled", enabled))
        return self

    def setPartialsType(self, dtype: torch.dtype) -> _PrecisionOptions:
        name = partials_name("dtype", dtype)
        self._popart.set("partialsTypeMatMuls", name)
        self._popart.set("convolutionOptions", {"partialsType": name})
        return self


class _TrainingOptions(Settings):
    def __init__(self, popart: PopartOptions) -> None:
        super().__init__(
            gradient_accumulation=1,
            accumulation_and_replication_reduction_type=ReductionType.Mean,
            meanAccumulationAndReplicationReductionStrategy=MeanReductionStrategy.Post,
        )
        self._popart = popart

    def gradientAccumulation(self, gradient_accumulation: int) -> _TrainingOptions:
        """The micro-batches that each replica takes for one step of the optimiser."""
        count = integer("gradient_accumulation", gradient_accumulation)
        return self._store(gradient_accumulation=count)

    def accumulationAndReplicationReductionType(
        self, reduction_type: ReductionType
    ) -> _TrainingOptions:
        """Whether a step takes the mean or the sum of its micro-batches' gradients."""
        if of_type("reduction_type", reduction_type, ReductionType) is ReductionType.NoReduction:
            raise Invalid(
                "gradients must be reduced. Pass ReductionType.Mean or ReductionType.Sum."
            )
        return self._store(accumulation_and_replication_reduction_type=reduction_type)

    def setMeanAccumulationAndReplicationReductionStrategy(
        self, mean_reduction_strategy: MeanReductionStrategy
    ) -> _TrainingOptions:
        """Whether the mean's division comes before the sum, as for `Running`, or after it."""
        chosen = of_type("mean_reduction_strategy", mean_reduction_strategy, MeanReductionStrategy)
        return self._store(meanAccumulationAndReplicationReductionStrategy=chosen)

    def setAutomaticLossScaling(self, enabled: bool) -> _TrainingOptions:
        self._popart.set("automaticLossScalingSettings.enabled", _flag("enabled", enabled))
        return self

    def setConvolutionDithering(self, enabled: bool) -> _TrainingOptions:
        return self._store(convolution_dithering=_flag("enabled", enabled))


class _DistributedOptions(Settings):
    def __init__(self) -> None:
        super().__init__()
        self.setEnvVarNames("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")

    def disable(self) -> _DistributedOptions:
        return self.configureProcessId(0, 1)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> _DistributedOptions:
        """Read the number of processes and this one's index from these variables, now."""
        count, index = os.environ.get(var_num_processes, "1"), os.environ.get(var_process_id, "0")
        if not (count.isdecimal() and index.isdecimal()):
            raise Invalid(
                f'{var_num_processes} is "{count}" and {var_process_id} is "{index}". Set both to '
                "integers."
            )
        return self.configureProcessId(int(index), int(count))

    def configureProcessId(self, process_id: int, num_processes: int) -> _DistributedOptions:
        index, count = integer("process_id", process_id, 0), integer("num_processes", num_processes)
        if index >= count:
            raise Invalid(f"process_id is {index}. With {count} processes, use 0 to {count - 1}.")
        return self._store(distributed_process_id=index, num_distributed_processes=count)

    @property
    def processId(self) -> int:
        return self.distributed_process_id

    @property
    def numProcesses(self) -> int:
        return self.num_distributed_processes


class TensorLocationSettings(Settings):
    """Where an IPU would keep one kind of tensor."""

    def minElementsForOffChip(self, min_elements: int) -> TensorLocationSettings:
        return self._store(min_elements_off_chip=integer("min_elements", min_elements, 0))

    def minElementsForReplicatedTensorSharding(self, min_elements: int) -> TensorLocationSettings:
        return self._store(min_elements_sharded=integer("min_elements", min_elements, 0))

    def useOnChipStorage(self, use: bool | None = True) -> TensorLocationSettings:
        return self._store(on_chip=None if use is None else _flag("use", use))

    def useReplicatedTensorSharding(self, use: bool = True) -> TensorLocationSettings:
        return self._store(sharded=_flag("use", use))

    def useIOTilesToLoad(self, use: bool = True) -> TensorLocationSettings:
        return self._store(io_tiles_load=_flag("use", use))

    def useIOTilesToStore(self, use: bool = True) -> TensorLocationSettings:
        return self._store(io_tiles_store=_flag("use", use))


class _TensorLocationOptions(Settings):
    def _locate(self, kind: str, location: TensorLocationSettings) -> _TensorLocationOptions:
        settings = of_type("location", location, TensorLocationSettings).toDict()
        return self._store(**{f"location_{kind}": settings})

    def numIOTiles(self, num_tiles: int) -> _TensorLocationOptions:
        count = integer("num_tiles", num_tiles, 0)
        if count and (count % 2 or not 32 <= count <= 192):
            raise Invalid(f"num_tiles is {count}. Pass 0, or an even number from 32 to 192.")
        return self._store(num_io_tiles=count)

    def setActivationLocation(self, location: TensorLocationSettings) -> _TensorLocationOptions:
        return self._locate("activation", location)

    def setWeightLocation(self, location: TensorLocationSettings) -> _TensorLocationOptions:
        return self._locate("weight", location)

    def setOptimizerLocation(self, location: TensorLocationSettings) -> _TensorLocationOptions:
        return self._locate("optimizer", location)

    def setAccumulatorLocation(self, location: TensorLocationSettings) -> _TensorLocationOptions:
        return self._locate("accumulator", location)


class Options(Settings):
    """How a model is run. Setters return the object that they belong to."""

    def __init__(self) -> None:
        super().__init__(
            device_iterations=1,
            replication_factor=1,
            input_group_size=1,
            input_cgt=CommGroupType.Consecutive,
            output_mode=OutputMode.Default,
            output_return_period=1,
            anchored_tensors={},
            broadcast_buffers=True,
            connection_type=ConnectionType.Always,
            sync_pattern=SyncPattern.Full,
            auto_round_num_ipus=False,
            available_memory_proportion={},
            use_model=False,
            log_dir=".",
        )
        self._Popart = PopartOptions()
        self.Jit = _JitOptions()
        self.Precision = _PrecisionOptions(self._Popart)
        self.Training = _TrainingOptions(self._Popart)
        self.Distributed = _DistributedOptions()
        self.TensorLocations = _TensorLocationOptions()
        self._execution_strategy: Strategy = PipelinedExecution()
        _config_file.apply_defaults(self)

    def deviceIterations(self, device_iterations: int) -> Options:
        """The steps that one call takes."""
        return self._store(device_iterations=integer("device_iterations", device_iterations))

    def replicationFactor(self, replication_factor: int) -> Options:
        """The copies of the model that share each step."""
        return self._store(replication_factor=integer("replication_factor", replication_factor))

    def inputReplicaGrouping(
        self, input_group_size: int, input_group_type: CommGroupType
    ) -> Options:
        """Give the same micro-batch to each group of this many replicas."""
        kind = of_type("input_group_type", input_group_type, CommGroupType)
        if kind not in (CommGroupType.Consecutive, CommGroupType.Orthogonal):
            raise Invalid(f"input_group_type is {kind.name}. Pass Consecutive or Orthogonal.")
        size = integer("input_group_size", input_group_size)
        return self._store(input_group_size=size, input_cgt=kind)

    def outputMode(
        self, output_mode: OutputMode, output_return_period: int | None = None
    ) -> Options:
        period = _period(output_mode, output_return_period)
        return self._store(output_mode=output_mode, output_return_period=period)

    def defaultOutputMode(self) -> bool:
        return self.output_mode is OutputMode.Default

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int = 1,
    ) -> Options:
        """Keep one of `getTensorNames()` for `getAnchoredTensor(short_name)`."""
        mode = OutputMode.Default if output_mode is None else output_mode
        anchor = [of_type("long_name", long_name, str), mode, _period(mode, output_return_period)]
        added = {of_type("short_name", short_name, str): anchor}
        return self._store(anchored_tensors={**self.anchored_tensors, **added})

    def randomSeed(self, random_seed: int) -> Options:
        """Give the model a generator of its own. As in PopTorch, this seeds torch's too."""
        self._store(random_seed=integer("random_seed", random_seed, 0))
        torch.manual_seed(random_seed)
        return self

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Options:
        """Pass False to let replicas change their buffers, each for itself."""
        return self._store(broadcast_buffers=_flag("broadcast_buffers", broadcast_buffers))

    def connectionType(self, connection_type: ConnectionType) -> Options:
        chosen = of_type("connection_type", connection_type, ConnectionType)
        return self._store(connection_type=chosen)

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Options:
        """Allow compiling and exporting, but not running."""
        version = integer("ipu_version", ipu_version)
        return self._store(ipu_version=version, connection_type=ConnectionType.Never)

    def setExecutionStrategy(self, strategy: Strategy) -> Options:
        self._store()._execution_strategy = of_type("strategy", strategy, Strategy)
        return self

    def autoRoundNumIPUs(self, auto_round_num_ipus: bool = True) -> Options:
        return self._store(auto_round_num_ipus=_flag("auto_round_num_ipus", auto_round_num_ipus))

    def setAvailableMemoryProportion(
        self, available_memory_proportion: Mapping[str, float]
    ) -> Options:
        by_index = {}
        for key, value in of_type("the proportions", available_memory_proportion, dict).items():
            if not re.fullmatch(r"IPU\d+", str(key)):
                raise Invalid(f'a memory proportion has the key {key!r}. Use "IPU0", "IPU1", ...')
            by_index[int(key[3:])] = proportion(key, value)
        return self._store(available_memory_proportion=by_index)

    def syncPattern(self, sync_pattern: SyncPattern) -> Options:
        return self._store(sync_pattern=of_type("sync_pattern", sync_pattern, SyncPattern))

    def useIpuModel(self, use_model: bool) -> Options:
        return self._store(use_model=_flag("use_model", use_model))

    def useIpuId(self, ipu_id: int) -> Options:
        return self._store(ipu_id=integer("ipu_id", ipu_id, 0))

    def modelName(self, name: str) -> Options:
        """The name of the executable in an exported file."""
        return self._store(model_name=of_type("name", name, str))

    def logDir(self, log_dir: str) -> Options:
        return self._store(log_dir=_path("log_dir", log_dir))

    def enableExecutableCaching(self, path: str | None) -> Options:
        return self._store(cache_path=None if path is None else _path("path", path))

    def enableProfiling(self, profile_dir: str | None = None) -> Options:
        return self._store(profile_dir=_path("profile_dir", profile_dir or "."))

    def enableStableNorm(self, enabled: bool) -> Options:
        self._Popart.set("enableStableNorm", _flag("enabled", enabled))
        return self

    def enableSyntheticData(self, enabled: bool) -> Options:
        if _flag("enabled", enabled):
            raise Error("synthetic data is not implemented. Pass random inputs instead.")
        return self._store()

    def logCycleCount(self, log_cycle_count: bool) -> Options:
        return self._store(log_cycle_count=_flag("log_cycle_count", log_cycle_count))

    def showCompilationProgressBar(self, show: bool = True) -> Options:
        return self._store(show_compilation_progress_bar=_flag("show", show))

    def relaxOptimizerAttributesChecks(self, relax: bool = True) -> Options:
        return self._store(relax_optimizer_checks=_flag("relax", relax))

    def disableModuleNamescope(self) -> Options:
        return self._store(module_namescope=False)

    def appendToLocationExcludes(self, *excludes: str) -> Options:
        added = [of_type("an exclude", exclude, str) for exclude in excludes]
        return self._store(location_excludes=self._values.get("location_excludes", []) + added)

    def updatableNamedBuffers(self, buffers: list[str]) -> Options:
        """The buffers that `copyNamedBuffersToDevice` copies."""
        names = [of_type("a name", name, str) for name in of_type("buffers", buffers, list, tuple)]
        return self._store(updatable_named_buffers=names)

    def loadFromFile(self, filepath: str) -> Options:
        """Apply a file with one call on each line, such as `Training.gradientAccumulation(4)`."""
        _config_file.apply(self._store(), filepath)
        return self

    def clone(self) -> Options:
        """A copy that is not frozen."""
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Options:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        twin._freeze(False)
        return twin

    def toDict(self) -> dict[str, Any]:
        """The values of all groups together."""
        groups = self._groups().values()
        return {k: v for group in groups for k, v in Settings.toDict(group).items()}

    def _groups(self) -> dict[str, Settings]:
        members = {k: group for k, group in vars(self).items() if isinstance(group, Settings)}
        return {"Options": self, **members}

    def _freeze(self, is_frozen: bool = True) -> None:
        for group in self._groups().values():
            group._is_frozen = is_frozen

    def _to_plain(self) -> dict[str, Any]:
        return {name: to_plain(group._values) for name, group in self._groups().items()}

    @staticmethod
    def _from_plain(plain: Mapping[str, Any]) -> Options:
        """How many processes there are is not restored: that belongs to this run."""
        options = Options()
        for name, group in options._groups().items():
            if group is not options.Distributed:
                group._store(**from_plain(plain[name]))
        return options

    def _in_force(self, is_training: bool, optimizer: Any) -> Options:
        """A frozen copy, with the defaults that depend on the executor filled in."""
        own = self.clone()
        if own.defaultOutputMode():
            own.outputMode(OutputMode.Final if is_training else OutputMode.All)
        has_half_sums = getattr(optimizer, "accum_type", None) is torch.float16
        if has_half_sums and not getattr(optimizer, "use_combined_accum", False):
            running = MeanReductionStrategy.Running
            own.Training._store(meanAccumulationAndReplicationReductionStrategy=running)
        own._freeze()
        return own

    def _input_groups(self) -> Grouping:
        return group_replicas(self.input_cgt, self.input_group_size, self.replication_factor)

    def _micro_batches(self) -> int:
        """In the inputs of one call."""
        steps = self.device_iterations * self.Training.gradient_accumulation
        return steps * self._input_groups().groups


def _period(mode: OutputMode, period: int | None) -> int:
    is_periodic = of_type("output_mode", mode, OutputMode) is OutputMode.EveryN
    return integer("output_return_period", period) if is_periodic else 1
