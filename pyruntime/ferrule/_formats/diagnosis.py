"""What a file that is no model most likely is, and what to do about it."""

from __future__ import annotations

from ferrule._base.source import Source

_SAVE_PROPERLY = "Load it in Python, and save the model with torch.jit.save or torch.export.save."


def diagnose(source: Source) -> str:
    head = source.head
    if not head:
        return "the file is empty. Save or copy the model again."
    if head.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
    if source.name.endswith(".py"):
        return f"this is Python source. To run it, name it as python:{source.name}:factory."
    if "data.pkl" in source.archive_members:
        # Only searched, never unpickled. Every pickled module has this attribute.
        if b"_forward_hooks" in source.read_member("data.pkl"):
            return f"this is a pickled module from torch.save, without its code. {_SAVE_PROPERLY}"
        return (
            "this is a state dict or checkpoint from torch.save: weights without a model. Put them "
            "into the model in Python, and save that with torch.jit.save or torch.export.save."
        )
    if head.startswith(b"PK") and not source.archive_members:
        return "this archive is truncated or corrupt. Save or copy the model again."
    if head.startswith(b"\x80"):
        return f"this is a Python pickle, which is never opened. {_SAVE_PROPERLY}"
    return f"this is no known model format: it starts with {head[:8]!r}. Check the path."
