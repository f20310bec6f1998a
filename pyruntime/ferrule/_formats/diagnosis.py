"""What a file that is no model most likely is, and what to do about it. None of it is ever run."""

from __future__ import annotations

import bz2
import contextlib
import lzma
import re
import shlex
import zlib
from typing import Any, Callable

from ferrule._base.source import Source
from ferrule._formats import other_frameworks

_SAVE_PROPERLY = "Load it in Python, and save the model with torch.export.save."
_INTO_A_MODEL = "Put them into the model in Python, and save that with torch.export.save."
_LOOKED_AT = 4 << 20

#: By its first bytes: a packer's name, its decompressor, and the command that unpacks a file.
_PACKERS: dict[bytes, tuple[str, Callable[[], Any], str]] = {
    b"\x1f\x8b": ("gzip", lambda: zlib.decompressobj(31), "gunzip"),
    b"BZh": ("bzip2", bz2.BZ2Decompressor, "bunzip2"),
    b"\xfd7zXZ": ("xz", lzma.LZMADecompressor, "unxz"),
    **{bytes([0x78, level]): ("zlib", zlib.decompressobj, "") for level in (1, 0x5E, 0x9C, 0xDA)},
}
#: Patterns for the start of a file.
_OTHER_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Fetch it with `git lfs pull`.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it with unzstd.",
    rb".{257}ustar": "a tar archive. Unpack it with tar, and name the model inside.",
    rb"\x93NUMPY": f"a NumPy array: data or weights without a model. {_INTO_A_MODEL}",
    rb".{4}\0{4}\{\"": f"a safetensors file: weights without a model. {_INTO_A_MODEL}",
    rb".{4}ORTM": "in ONNX Runtime's own format. Load the .onnx file that it was made from.",
    rb"(?i)\s*<(!doctype )?html": "a web page, as a failed download leaves. Fetch the model again.",
    rb"\x80\x02\x8a\x0al\xfc\x9cF": f"from an old torch.save, without its code. {_SAVE_PROPERLY}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which is never opened. {_SAVE_PROPERLY}",
    rb"[^\0-\x08\x0e-\x1f]+$": "text, such as CSV or a script, and not a model. Check the path.",
}


def diagnose(source: Source) -> str:
    if not source.head:
        return "the file is empty. Save or copy the model again."
    if source.name.endswith(".py"):
        return f"this is Python source. To run it, name it as python:{source.name}:factory."
    if source.head.startswith(b"PK"):
        return _diagnose_archive(source)
    with source.open() as file:
        start = file.read(_LOOKED_AT)
    for magic, (packer, decompressor, command) in _PACKERS.items():
        if start.startswith(magic):
            with contextlib.suppress(zlib.error, OSError, lzma.LZMAError):
                inside = decompressor().decompress(start, _LOOKED_AT)
                cure = f"with: {command} {shlex.quote(source.name)}" if command else "first."
                packed = f"this file is compressed with {packer}. Unpack it {cure}"
                return other_frameworks.in_pickle(source.name, inside) or packed
    known = (text for pattern, text in _OTHER_FILES.items() if re.match(pattern, source.head, re.S))
    what = next(known, f"no known model format: it starts with {start[:8]!r}. Check the path.")
    return other_frameworks.in_file(source.name, start) or f"this is {what}"


def _diagnose_archive(source: Source) -> str:
    members = source.archive_members
    if not members:
        return "this archive is truncated or corrupt. Save or copy the model again."
    if "data.pkl" in members:
        # Only searched, never unpickled. Every pickled module has this attribute.
        if b"_forward_hooks" in source.read_member("data.pkl"):
            return f"this is a pickled module from torch.save, without its code. {_SAVE_PROPERLY}"
        return (
            "this is a state dict or checkpoint from torch.save: weights without a model. "
            + _INTO_A_MODEL
        )
    names = source.archive_names
    if all(name.endswith(".npy") for name in names):
        return f"this is an .npz file: data or weights without a model. {_INTO_A_MODEL}"
    return other_frameworks.in_archive(source.name, names) or (
        f'this is a zip archive that holds "{names[0]}". Unpack it, and name the model inside.'
    )
