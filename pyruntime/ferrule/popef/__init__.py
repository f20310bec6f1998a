"""PopEF's object model, with the names of the Poplar SDK's `popef` module.

`Writer` writes Ferrule's portable `.fpef` files. `Reader` reads those, and Graphcore's files too
where the SDK is enabled.
"""

from ferrule._container.blob_types import BlobType
from ferrule.popef._metadata import (
    Anchor,
    DataType,
    FeedDataInfo,
    Metadata,
    Option,
    ProgramFlow,
    TensorDataInfo,
    TensorInfo,
    TensorType,
    popefTypeToNumpyDType,
)
from ferrule.popef._readers import (
    ExecutableReader,
    FeedReader,
    Model,
    OpaqueReader,
    Reader,
    TensorReader,
)
from ferrule.popef._writers import BlobWriter, MultiFeedWriter, Writer, WritingMode

__all__ = [
    "Anchor",
    "BlobType",
    "BlobWriter",
    "DataType",
    "ExecutableReader",
    "FeedDataInfo",
    "FeedReader",
    "Metadata",
    "Model",
    "MultiFeedWriter",
    "OpaqueReader",
    "Option",
    "ProgramFlow",
    "Reader",
    "TensorDataInfo",
    "TensorInfo",
    "TensorReader",
    "TensorType",
    "Writer",
    "WritingMode",
    "popefTypeToNumpyDType",
]
