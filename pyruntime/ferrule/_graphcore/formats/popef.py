"""What the two kinds of PopEF file, `fpef` and `graphcore`, have in common."""

from __future__ import annotations

from typing import Any

from ferrule._base.source import Source
from ferrule.popef import Metadata, Model, Reader, TensorInfo
from ferrule.popef._conventions import Facts
from ferrule.popef._readers import parse


def read(source: Source) -> Reader:
    reader = Reader()
    for part in source.parts or [source]:
        parse(reader, part)
    return reader


def metadata(source: Source, name: str = "") -> Facts:
    model = Model(read(source), name)
    return Facts(model.metadata, model.opaqueBlobs)


def _tensor(info: TensorInfo) -> dict[str, Any]:
    return {"dtype": info.dataType().name, "shape": info.shape()}


def _model(described: Metadata) -> dict[str, Any]:
    flow, names = described.programFlow(), described.programsMap()
    roles = {"load": flow.load(), "main": flow.main(), "save": flow.save()}
    role_of = {index: role for role, indices in roles.items() for index in indices}
    options = (*described.engineOptions(), *described.deviceOptions())
    return {
        "executable": described.executable(),
        "iterations": described.deviceIterations(),
        "replicas": described.replicationFactor(),
        "ipus": described.numIpus(),
        "inference": described.isInference(),
        "options": {option.name(): option.value() for option in options},
        "programs": [
            {"index": index, "name": names.get(index, ""), "role": role_of.get(index, "none")}
            for index in sorted({*names, *role_of})
        ],
        "anchors": [
            {
                "name": anchor.name(),
                "type": anchor.type().name,
                **_tensor(anchor.tensorInfo()),
                "programs": anchor.programs(),
                "per_replica": anchor.isPerReplica(),
                "handle": anchor.handle(),
            }
            for anchor in described.anchors()
        ],
    }


def describe(source: Source) -> dict[str, Any]:
    """Reads no blob's data: it may be large, and PopTorch's opaque blob is a pickle."""
    reader = read(source)
    blobs: list[dict[str, Any]] = [
        *({"type": "executable", "name": blob.name} for blob in reader.executables()),
        *({"type": "metadata", "name": blob.executable()} for blob in reader.metadata()),
        *(
            {"type": "tensor", "name": blob.info.name(), **_tensor(blob.info.tensorInfo())}
            for blob in reader.tensors()
        ),
        *(
            dict(
                type="feed",
                name=info.name(),
                **_tensor(info.tensorInfo()),
                tensors=info.numTensors(),
            )
            for info in (blob.info for blob in reader.feeds())
        ),
        *(
            {"type": "opaque", "name": blob.name, "executable": blob.executable}
            for blob in reader.opaqueBlobs()
        ),
    ]
    return {"blobs": blobs, "metadata": [_model(described) for described in reader.metadata()]}
