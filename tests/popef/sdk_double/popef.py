"""A strict double of the Poplar SDK's `popef`: only its documented names, on a made-up format.

A file is MAGIC and then one JSON blob a line. It shares no code with Ferrule.
"""

import base64
import enum
import json

import numpy as np

_MAGIC = b"DOUBLE OF POPEF\n"
_DTYPES = dict(BOOL="?", F16="f2", F32="f4", F64="f8", S32="i4", U32="u4", S64="i8")

DataType = enum.Enum("DataType", list(_DTYPES))
TensorType = enum.Enum("TensorType", "UNKNOWN INPUT OUTPUT")
WritingMode = enum.Enum("WritingMode", "OVERWRITE APPEND")


def popefTypeToNumpyDType(data_type):
    assert isinstance(data_type, DataType)
    return np.dtype(_DTYPES[data_type.name])


class _Record:
    """Has a getter for each of its fields, and nothing else."""

    def __init__(self, **fields):
        vars(self).update({name: lambda value=value: value for name, value in fields.items()})


def _tensor_info(fields):
    return _Record(dataType=DataType[fields["dtype"]], shape=fields["shape"])


def _anchor(fields, replicas):
    return _Record(
        name=fields["name"],
        handle=f"{fields['type']}_{fields['name']}",
        type=TensorType[fields["type"]],
        programs=fields["programs"],
        tensorInfo=_tensor_info(fields),
        isPerReplica=replicas > 1,
        useRemoteBuffers=False,
        repeats=1,
    )


def _metadata(fields):
    return _Record(
        executable=fields["executable"],
        anchors=[_anchor(anchor, fields["replicas"]) for anchor in fields["anchors"]],
        programFlow=_Record(load=[0], main=[5], save=[7]),
        programsMap={0: "WeightsFromHost", 5: "Program", 7: "WeightsToHost"},
        deviceIterations=fields["iterations"],
        replicationFactor=fields["replicas"],
        isInference=fields["inference"],
        engineOptions=[_Record(name="debug.instrument", value="false")],
        deviceOptions=[],
        numIpus=1,
        numProcesses=1,
        ipuVersion=2,
        isPOD=False,
        seedHandle="",
    )


class _Blob:
    def __init__(self, **members):
        vars(self).update(members)


def _load(path):
    assert type(path) is str
    with open(path, "rb") as file:
        if file.readline() != _MAGIC:
            raise RuntimeError("Invalid PopEF header")
        return [json.loads(line) for line in file]


def _store(path, blobs, append=False):
    with open(path, "ab" if append else "wb") as file:
        file.write(b"" if append else _MAGIC)
        file.writelines(json.dumps(blob).encode() + b"\n" for blob in blobs)


def _pack(data):
    return base64.b64encode(data).decode()


def _unpack(blob):
    return lambda: base64.b64decode(blob["data"])


class Reader:
    __slots__ = ("_blobs",)

    def __init__(self):
        self._blobs = []

    def parseFile(self, path):
        self._blobs += _load(path)

    def _all(self, kind):
        return [blob for blob in self._blobs if blob["kind"] == kind]

    def executables(self):
        return [_Blob(name=b["name"], executable=_unpack(b)) for b in self._all("executable")]

    def metadata(self):
        return [_metadata(blob) for blob in self._all("metadata")]

    def tensors(self):
        return [
            _Blob(
                info=_Record(name=blob["name"], tensorInfo=_tensor_info(blob)),
                data=lambda blob=blob: np.array(blob["values"], _DTYPES[blob["dtype"]]),
            )
            for blob in self._all("tensor")
        ]

    def feeds(self):
        return []

    def opaqueBlobs(self):
        return [
            _Blob(name=blob["name"], executable=blob["executable"], data=_unpack(blob))
            for blob in self._all("opaque")
        ]


class Writer:
    __slots__ = ("_blobs", "_path")

    def __init__(self, filename, mode=WritingMode.OVERWRITE):
        assert mode is WritingMode.APPEND, "only appending is doubled"
        _load(filename)
        self._path, self._blobs = filename, []

    def createOpaqueBlob(self, name, executable):
        parts = []

        def write(data, length):
            assert type(data) is bytes and len(data) == length
            parts.append(data)

        def close():
            data = _pack(b"".join(parts))
            self._blobs.append(dict(kind="opaque", name=name, executable=executable, data=data))

        return _Blob(write=write, close=close)

    def close(self):
        _store(self._path, self._blobs, append=True)
