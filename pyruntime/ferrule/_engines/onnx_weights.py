"""The weights that an ONNX model keeps in other files.

The onnx package's own reader refuses every link, and a run's folder often holds nothing else.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator

from ferrule._base.errors import Error, Status
from ferrule._base.files import cannot_open


def _external_tensors(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for member in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(member)


def _locate(location: str, model: Path) -> Path:
    """By ONNX Runtime's rule, which keeps a model from naming any file of the user's."""
    file = (model.parent / location).resolve()
    if not {model.parent.resolve(), model.resolve().parent} & set(file.parents):
        raise Error(
            Status.FILE,
            f'its weights "{location}" lead to {file}, outside the folder of the model. Keep them '
            "beside it, or link to both files in one folder.",
        )
    return file


def read_into(model: Any, path: str) -> None:
    """`model` was read from `path`."""
    for tensor in _external_tensors(model):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _locate(entries.get("location", ""), Path(path))
        try:
            start, size = int(entries.get("offset", 0)), file.stat().st_size
            length = int(entries.get("length", size - start))
            if not 0 <= start <= start + length <= size:
                raise Error(Status.FILE, f'{file} ends before "{tensor.name}". Copy it again.')
            with file.open("rb") as content:
                content.seek(start)
                tensor.raw_data = content.read(length)
        except OSError as error:
            raise cannot_open(str(file), error) from error
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
