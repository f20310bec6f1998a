"""What Ferrule adds to PopEF's object model, and how a model answers metadata calls."""

from __future__ import annotations

import json
import re
from typing import Any, Iterable

from ferrule._base.metadata import Metadata as FileMetadata
from ferrule._values.batching import Schedule
from ferrule.popef._fields import convert, to_json
from ferrule.popef._metadata import Metadata
from ferrule.popef._readers import Model, OpaqueReader

#: An engine option or opaque blob: INDEPENDENT, STATEFUL, or why else a batch cannot be split.
ROWS = "fpef.rows"
INDEPENDENT, STATEFUL = "independent", "stateful"
#: Engine options for the fields of `Schedule`.
OUTPUT_MODE, OUTPUT_PERIOD = "fpef.output_mode", "fpef.output_period"
#: An engine option: a JSON list of the S32 inputs that the TorchScript program takes as int64.
INT64_INPUTS = "fpef.int64_inputs"
#: An engine option: the value of a seed anchor that no blob fills.
SEED = "fpef.seed"
#: An engine option: "dict" if the model returns one.
RETURNS = "fpef.returns"
#: Opaque blobs in a Graphcore file: the model as TorchScript, and the metadata to run that by.
TWIN, TWIN_METADATA = "fpef.torchscript", "fpef.metadata"
#: With a number, the name scope that tells which of the twin's results an IPU's anchor holds.
RESULT_SCOPE = "fpef_result_"


def option(metadata: Metadata, name: str, default: str = "") -> str:
    return {entry.name(): entry.value() for entry in metadata.engineOptions()}.get(name, default)


def opaque(model: Model, name: str) -> bytes | None:
    """The last such blob counts, so that appending one replaces it."""
    matches = [blob for blob in model.opaqueBlobs if blob.name == name]
    return matches[-1].data() if matches else None


def twin_metadata(model: Model) -> Metadata | None:
    text = opaque(model, TWIN_METADATA)
    return None if text is None else convert(Metadata, json.loads(text))


def result_number(anchor_name: str) -> int | None:
    found = re.search(rf"{RESULT_SCOPE}(\d+)", anchor_name)
    return int(found[1]) if found else None


def declared_rows(facts: Facts, metadata: Metadata) -> str:
    return facts.get(ROWS, b"").decode(errors="replace").strip() or option(metadata, ROWS)


def schedule(metadata: Metadata) -> Schedule:
    return Schedule(
        # An SDK may leave these at 0 where they do not apply.
        metadata.deviceIterations() or 1,
        metadata.replicationFactor() or 1,
        option(metadata, OUTPUT_MODE, "all"),
        int(option(metadata, OUTPUT_PERIOD, "1")),
    )


class Facts(FileMetadata):
    """A model's opaque blobs, options and metadata fields by name. It reads blobs lazily."""

    def __init__(self, metadata: Metadata, blobs: Iterable[OpaqueReader] = ()) -> None:
        options = (*metadata.deviceOptions(), *metadata.engineOptions())
        self._values = {**to_json(metadata), **{entry.name(): entry.value() for entry in options}}
        self._blobs = {blob.name: blob._unread() for blob in blobs}
        texts = {
            key: (value if isinstance(value, str) else json.dumps(value)).encode()
            for key, value in self._values.items()
            if key not in self._blobs
        }
        super().__init__({**self._blobs, **texts})

    def own_blobs(self) -> dict[str, bytes]:
        """The opaque blobs that the model's author stored."""
        return {name: self[name] for name in self._blobs if not name.startswith("fpef.")}

    def attribute(self, key: str) -> Any:
        """Numbers as such, and all else as text."""
        is_number = key not in self._blobs and isinstance(self._values[key], int)
        return self._values[key] if is_number else self[key]
