"""PopEF's enums and records."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule._container.blob_types import NumberedEnum
from ferrule.popef._fields import (
    NAMES_BY_INDEX,
    TEXT,
    Record,
    field,
    flag,
    integer,
    list_of,
    member_of,
    record_of,
)


class DataType(NumberedEnum):
    BOOL = 0
    F8 = 1
    F16 = 2
    F32 = 3
    F64 = 4
    S8 = 5
    U8 = 6
    S16 = 7
    U16 = 8
    S32 = 9
    U32 = 10
    S64 = 11
    U64 = 12
    F8143 = 13
    F8152 = 14


class TensorType(NumberedEnum):
    UNKNOWN = 0
    INPUT = 1
    OUTPUT = 2


#: By NumPy's name. NumPy has no 8-bit reals, so those are read as their bytes.
DATA_TYPES = {
    "bool": DataType.BOOL,
    **{f"float{bits}": DataType[f"F{bits}"] for bits in (16, 32, 64)},
    **{f"int{bits}": DataType[f"S{bits}"] for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": DataType[f"U{bits}"] for bits in (8, 16, 32, 64)},
}
_DTYPES = {data_type: np.dtype(name) for name, data_type in DATA_TYPES.items()}


def popefTypeToNumpyDType(data_type: DataType) -> np.dtype[Any]:
    return _DTYPES.get(DataType[data_type.name], np.dtype("uint8"))


_INDICES = list_of(integer())


class Option(Record):
    name, setName = field(TEXT)
    value, setValue = field(TEXT)


class ProgramFlow(Record):
    """Which programs run once at the start, at every call, and to copy state back."""

    load, setLoad = field(_INDICES)
    main, setMain = field(_INDICES)
    save, setSave = field(_INDICES)


class TensorInfo(Record):
    dataType, setDataType = field(member_of(DataType.F32))
    shape, setShape = field(_INDICES)

    def numpyDType(self) -> np.dtype[Any]:
        return popefTypeToNumpyDType(self.dataType())

    def dataTypePythonFormat(self) -> str:
        """The element type's letter in the `struct` module."""
        return {"l": "q", "L": "Q"}.get(self.numpyDType().char, self.numpyDType().char)

    def sizeInBytes(self) -> int:
        return math.prod(self.shape()) * self.numpyDType().itemsize


class TensorDataInfo(Record):
    name, setName = field(TEXT)
    tensorInfo, setTensorInfo = field(record_of(TensorInfo))


class FeedDataInfo(Record):
    name, setName = field(TEXT)
    numTensors, setNumTensors = field(integer())
    tensorInfo, setTensorInfo = field(record_of(TensorInfo))


class Anchor(Record):
    """An input or output of some programs. Its name links it to a tensor or feed blob."""

    name, setName = field(TEXT)
    handle, setHandle = field(TEXT)
    programs, setPrograms = field(_INDICES)
    tensorInfo, setTensorInfo = field(record_of(TensorInfo))
    type, setType = field(member_of(TensorType.UNKNOWN))
    isPerReplica, setIsPerReplica = field(flag())
    useRemoteBuffers, setUseRemoteBuffers = field(flag())
    repeats, setRepeats = field(integer(1))


class Metadata(Record):
    """How to run the executable that it names."""

    executable, setExecutable = field(TEXT)
    anchors, setAnchors = field(list_of(record_of(Anchor)))
    programFlow, setProgramFlow = field(record_of(ProgramFlow))
    programsMap, setProgramsMap = field(NAMES_BY_INDEX)
    deviceIterations, setDeviceIterations = field(integer(1))
    replicationFactor, setReplicationFactor = field(integer(1))
    numIpus, setNumIpus = field(integer(1))
    numProcesses, setNumProcesses = field(integer(1))
    ipuVersion, setIpuVersion = field(integer(least=-1))
    isInference, setIsInference = field(flag(True))
    isPOD, setIsPOD = field(flag())
    seedHandle, setSeedHandle = field(TEXT)
    engineOptions, setEngineOptions = field(list_of(record_of(Option)))
    deviceOptions, setDeviceOptions = field(list_of(record_of(Option)))

    def deviceIteration(self) -> int:
        """The older spelling of `deviceIterations`."""
        return self.deviceIterations()

    def setDeviceIteration(self, count: int) -> None:
        self.setDeviceIterations(count)
