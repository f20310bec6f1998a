"""The .npz and .npy files that the commands read and write."""

from __future__ import annotations

import io
import re
import zipfile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ferrule._base.errors import Error, Status, as_error, describe, listing
from ferrule._base.files import cannot_open, refuse_foreign_name, replacing
from ferrule._values.flat import Inputs

_CAPTURE = "ferrule capture "
_SAVE = "Write it with numpy.savez."
_OTHER_KINDS = {
    b"\x1f\x8b": "is compressed with gzip. Unpack it with gunzip.",
    b"\x89HDF": f"is an HDF5 or netCDF file. Read it with h5py or netCDF4. {_SAVE}",
    b"CDF": f"is a netCDF file. Read it with netCDF4 or xarray. {_SAVE}",
    b"\x80": f"is a Python pickle, which is never opened. {_SAVE}",
    b"version https://git-lfs": "is a Git LFS pointer. Fetch the file with `git lfs pull`.",
}


class InputFile(NamedTuple):
    inputs: Inputs
    #: For a file from FERRULE_CAPTURE: its "model", "call", "axes" and "cause". Otherwise empty.
    capture: dict[str, str]

    @property
    def method(self) -> str:
        """The method that was captured. Derivatives and training steps run `forward`."""
        call = self.capture.get("call", "forward")
        return "forward" if call in ("gradient", "tangent", "jacobian", "step") else call


def read_inputs(path: str) -> Inputs:
    return read_input_file(path).inputs


def read_input_file(path: str) -> InputFile:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise cannot_open(path, error) from error
    if not content.startswith((b"PK", b"\x93NUMPY")):
        raise Error(Status.FILE, f"{path}: {_what_else(content[:512])}")
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return InputFile([(None, loaded)], {}) if isinstance(loaded, np.ndarray) else _read(loaded)
    except (Error, MemoryError) as error:
        raise as_error(error, path) from error
    except Exception as error:  # zlib, the header's parser and zipfile each have their own
        cause = f"is truncated or corrupt ({describe(error)}). Save or copy it again."
        if "allow_pickle" in str(error):
            cause = "holds Python objects, which are never unpickled. Save arrays of numbers."
        raise Error(Status.FILE, f"{path}: {cause}") from error


def _what_else(head: bytes) -> str:
    if not head:
        return f"is empty. {_SAVE}"
    known = next((text for magic, text in _OTHER_KINDS.items() if head.startswith(magic)), None)
    if known:
        return known
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08\x0e-\x1f]", head):
        return (
            "is text, such as CSV, and not an .npz or .npy file. Convert it with: "
            'numpy.savez("in.npz", numpy.loadtxt(path, delimiter=",", ndmin=2))'
        )
    return f"is no .npz or .npy file: it starts with {head[:8]!r}. {_SAVE}"


def _read(archive: Any) -> InputFile:
    capture = _read_notes(archive.zip.comment.decode(errors="replace"))
    names = archive.zip.namelist()
    foreign = [name for name in names if not name.endswith(".npy")]
    if foreign:
        raise Error(Status.FILE, f'is a zip file, but "{foreign[0]}" in it is no array. {_SAVE}')
    if len(set(names)) < len(names):
        raise Error(Status.KEY, "has two arrays of one name. Give each input once.")
    named = {key: archive[key] for key in archive.files}
    if not all(isinstance(array, np.ndarray) for array in named.values()):
        raise ValueError("a member has no array's header")
    unnamed = [key for key in named if re.fullmatch(r"arr_(0|[1-9]\d*)", key)]
    positional = {int(key[len("arr_") :]): named.pop(key) for key in unnamed}
    gaps = int(capture.get("none", "0"), 16)
    positional.update({place: None for place in range(gaps.bit_length()) if gaps >> place & 1})
    if set(positional) != set(range(len(positional))):
        raise Error(
            Status.KEY,
            f"its unnamed arrays are {listing(unnamed)}. Number them from arr_0, without a gap.",
        )
    inputs: Inputs = [(None, positional[place]) for place in range(len(positional))]
    return InputFile([*inputs, *named.items()], capture)


def _read_notes(comment: str) -> dict[str, str]:
    first, _, rest = comment.partition("\n")
    if not first.startswith(_CAPTURE):
        return {}
    if first != f"{_CAPTURE}1":
        raise Error(Status.FILE, f'it is a "{first}", which is unknown here. Upgrade Ferrule.')
    fields, _, cause = rest.partition("\ncause: ")
    return {**dict(re.findall(r"^(\w+): (.*)", fields, re.MULTILINE)), "cause": cause}


def check_output_name(path: str) -> None:
    refuse_foreign_name(path, "an .npz or .npy file", own=(".npz", ".npy"))


def write_arrays(path: str, arrays: dict[str, Any]) -> None:
    is_single = path.lower().endswith(".npy")
    if is_single and len(arrays) != 1:
        raise Error(
            Status.ARGUMENT,
            f"{path}: an .npy file holds one array, but the results are {listing(arrays)}. Name an "
            ".npz file.",
        )
    with replacing(path) as file:
        if is_single:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
        else:
            _write_archive(file, arrays)


def _write_archive(file: BinaryIO, arrays: dict[str, Any]) -> None:
    # Not numpy.savez, whose own parameters would clash with results named "file".
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
