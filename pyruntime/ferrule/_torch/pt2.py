"""What `torch.export` programs and AOTInductor packages share: the archive and its call specs."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import re
import types
import zipfile
from typing import Any, Callable, Iterator, Sequence

from ferrule._base.errors import Error, Status, describe, listing
from ferrule._base.metadata import Metadata
from ferrule._base.source import Source
from ferrule._host import imports

_GPU = re.compile(rb'"type": ?"(?:cuda|xpu|mps)", ?"index": ?\w+')


def is_archive(source: Source) -> bool:
    return "archive_format" in source.archive_members


def choose_model(names: Sequence[str], wanted: str) -> str:
    if wanted in names or (not wanted and (len(names) == 1 or "model" in names)):
        return wanted or ("model" if "model" in names else names[0])
    found = f'has no model "{wanted}"' if wanted else "holds several models"
    raise Error(Status.KEY, f"the archive {found}. Set `name` to one of: {listing(names)}.")


def metadata(source: Source, name: str = "") -> Metadata:
    return source.extra_files()


def _keys(tree: dict[str, Any]) -> list[str]:
    if tree["type"] in ("builtins.dict", "collections.OrderedDict"):
        return [str(key) for key in json.loads(tree["context"])]
    return [str(index) for index in range(len(tree["children_spec"]))]


def _leaves(name: str, tree: dict[str, Any]) -> Iterator[str]:
    if tree["type"] is None:
        yield name
    else:
        for key, child in zip(_keys(tree), tree["children_spec"]):
            yield from _leaves(f"{name}_{key}" if name else key, child)


def is_dict(tree: dict[str, Any]) -> bool:
    return "dict" in (tree["type"] or "").lower()


def input_keys(in_spec: str, names: Sequence[str] | None) -> tuple[list[str], bool]:
    """The key of each leaf of a call spec, and whether a dict takes the caller's keys."""
    positional, keywords = json.loads(in_spec)[1]["children_spec"]
    count = len(positional["children_spec"])
    if not names or len(names) < count:
        names = ["input"] if count == 1 else [f"input_{index}" for index in range(count)]
    names = [*names[:count], *_keys(keywords)]
    trees = positional["children_spec"] + keywords["children_spec"]
    lone_dict = sum(map(is_dict, trees)) == 1
    roots = ("" if lone_dict and is_dict(tree) else name for name, tree in zip(names, trees))
    return [key for root, tree in zip(roots, trees) for key in _leaves(root, tree)], lone_dict


def returns_dict(out_spec: str) -> bool:
    return is_dict(json.loads(out_spec)[1])


def off_the_gpu(source: Source, allow_pickle: bool) -> Source:
    """With the CPU in place of every GPU, since torch reads a tensor onto its old device."""
    members = source.archive_members
    graphs = (member for member in members if member.startswith("models/"))
    if not any(_GPU.search(source.read_member(member)) for member in graphs):
        return source
    torch, copy = imports.require_torch(), io.BytesIO()
    with zipfile.ZipFile(copy, "w") as archive:
        for member in (each for each in members if not each.startswith("extra/")):
            content = source.read_member(member)
            if member.endswith(".json"):
                content = _GPU.sub(b'"type": "cpu", "index": null', content)
            elif member.startswith("data/") and member.endswith(".pt"):
                with contextlib.suppress(Exception):  # Reading the program will name the fault.
                    value = torch.load(io.BytesIO(content), "cpu", weights_only=not allow_pickle)
                    torch.save(value, saved := io.BytesIO())
                    content = saved.getvalue()
            archive.writestr(members[member], content)
    return Source(source.name, copy.getvalue())


def read_program(source: Source, name: str) -> Any:
    from torch.export.pt2_archive._package import load_pt2

    # Not torch.export.load, which hides the cause of a failure and prints it instead.
    logger = logging.getLogger("torch._export.serde.serialize")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with source.without_large_extra_files().open() as file:
            return load_pt2(file).exported_programs[name]
    except Exception as error:
        raise Error(
            Status.FILE,
            f"torch cannot read it ({describe(error.__cause__ or error)}). It may be from "
            "another version of torch, or use an operator that you must name in `preload`.",
        ) from error
    finally:
        logger.disabled = was_disabled


def open_package(path: str, name: str, device_index: int) -> Any:
    """An AOTInductor package, with `run` and `get_call_spec`. Its calls take turns.

    Not `aoti_load_package`, which runs a compiler to look at the CPU and unpickles any program
    that is in the archive too.
    """
    aoti = imports.require_torch()._C._aoti
    return aoti.AOTIModelPackageLoader(path, name, False, 1, device_index)


def open_library(path: str) -> Any:
    """What `compiler.aot_compile` has made for the CPU, with `run`."""
    return imports.require_torch()._C._aoti.AOTIModelContainerRunnerCpu(path, 1)


def guards_of(program: Any) -> list[str]:
    """What an exported program requires of its inputs beyond ranges, as Python expressions."""
    return list(getattr(program, "_guards_code", ()))


def without_input_checks(module: Any) -> Callable[..., Any]:
    """`forward` of a program's module, from flat inputs to flat results, on the same attributes."""
    fx = imports.require_torch().fx
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in list(graph.nodes):
        if node.op == "call_module" and node.target == "_guards_fn":
            graph.erase_node(node)
    return types.MethodType(type(fx.GraphModule(module, graph)).forward, module)
