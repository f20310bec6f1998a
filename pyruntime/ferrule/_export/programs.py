"""From a module to a `torch.export` program that computes the same, and to its file."""

from __future__ import annotations

import contextlib
import copy
import inspect
import io
from typing import Any, Mapping

import numpy as np
import torch

from ferrule._base.errors import Error, Status, describe
from ferrule._export.from_script import as_plain_module
from ferrule._export.scripting import own_values
from ferrule._host import imports
from ferrule._torch import jit
from ferrule._torch.trees import tree_map
from ferrule._values.agreement import find_disagreement
from ferrule._values.arrays import to_torch
from ferrule._values.flat import flatten

_Call = tuple  # of positional arguments, and of those with names


def to_program(module: Any, examples: Any = None, any_size: bool = False) -> Any:
    """The first axis of every input may vary, or with `any_size` every axis, where the code allows.

    `examples` is an array, a tuple of arguments, or a mapping by parameter name or dict key.
    """
    imports.require_torch_version((2, 8), "Making a torch.export program")
    plain = as_plain_module(module) if jit.is_script(module) else copy.deepcopy(module)
    plain = plain.cpu().eval()
    with torch.random.fork_rng(devices=[]):
        call = _fitted(plain, _as_call(plain, _guess(plain) if examples is None else examples))
        _refuse_hidden_state(plain, call)
        sizes = torch.export.ShapesCollection()
        tree_map(lambda leaf: _let_vary(sizes, leaf, any_size), call)
        program = _with_open_sizes(plain, call, sizes) if any_size else None
        if program is None:
            program = _record(plain, call, sizes)
            _require_agreement(program, plain, call)
        return _for_one_row_too(program, plain, call) if any_size else program


def _with_open_sizes(module: Any, call: _Call, sizes: Any) -> Any:
    """A cached grid fixes sizes, and so does Python's `int`. None if the cures do not suit it."""
    from ferrule._torch.recording import with_symbolic_int

    with contextlib.suppress(Exception):
        emptied = _without_caches(module, call)
        _refuse_hidden_state(emptied, call)
        with with_symbolic_int(emptied):
            program = _record(emptied, call, sizes)
        _require_agreement(program, module, call)
        return program
    return None


def _without_caches(module: Any, call: _Call) -> Any:
    """A copy with None for each attribute of tensors that `forward` then fills again."""
    emptied = copy.deepcopy(module)
    for path, owner in module.named_modules():
        for name, value in vars(owner).items():
            leaves = value if isinstance(value, (list, tuple)) else [value]
            if not leaves or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
                continue
            trial = copy.deepcopy(module)
            setattr(trial.get_submodule(path), name, None)
            with contextlib.suppress(Exception):
                _run(trial, call)
                if getattr(trial.get_submodule(path), name) is not None:
                    setattr(emptied.get_submodule(path), name, None)
    return emptied


def _for_one_row_too(program: Any, module: Any, call: _Call) -> Any:
    from ferrule._torch.recording import admit_one_row

    row = tree_map(lambda x: x[:1] if isinstance(x, torch.Tensor) and x.ndim else x, call)
    other = copy.copy(program)
    with contextlib.suppress(Exception):
        if admit_one_row(
            other, inspect.signature(module.forward).bind(*row[0], **row[1]).arguments
        ):
            _require_agreement(other, module, row)
            return other
    return program


def serialise_program(program: Any, metadata: Mapping[str, bytes]) -> bytes:
    try:
        texts = {key: value.decode() for key, value in metadata.items()}
    except UnicodeDecodeError as error:
        message = (
            "a .pt2 file's metadata is text, but this model's is not. Encode it, as by base64."
        )
        raise Error(Status.ARGUMENT, message) from error
    file = io.BytesIO()
    torch.export.save(program, file, extra_files=texts)
    return file.getvalue()


def _guess(module: Any) -> Any:
    """Right for a network that starts with a linear layer. Any other then fails to run on it."""
    first = next((weight for weight in module.parameters()), None)
    if first is None or first.ndim != 2:
        raise Error(Status.ARGUMENT, "the shapes of its inputs are unknown. Give example inputs.")
    return torch.rand(2, first.shape[1], dtype=first.dtype)


def _as_call(module: Any, examples: Any) -> _Call:
    def to_tensor(leaf: Any) -> Any:
        is_array = isinstance(leaf, (np.ndarray, torch.Tensor))
        return to_torch(leaf).detach().cpu().contiguous().clone() if is_array else leaf

    given = tree_map(to_tensor, examples if isinstance(examples, tuple) else (examples,))
    signature = inspect.signature(module.forward)
    if given and isinstance(given[-1], Mapping) and set(given[-1]) <= set(signature.parameters):
        bound = signature.bind_partial(*given[:-1], **given[-1])
        return bound.args, bound.kwargs
    return given, {}


def _fitted(module: Any, call: _Call) -> _Call:
    """In a real kind that the module takes, and with two rows: export fixes an extent of 1."""
    kinds = [weight.dtype for weight in module.parameters() if weight.is_floating_point()][:1]
    failures = []
    for kind in (None, *kinds):
        for rows in (2, 1):
            attempt = tree_map(lambda leaf, how=(kind, rows): _recast(leaf, *how), call)
            try:
                _run(copy.deepcopy(module), attempt)
                return attempt
            except Exception as error:
                failures.append(error)
    raise Error(
        Status.MODEL,
        f"it fails on the example inputs ({describe(failures[-1])}). Give ones that it takes.",
    ) from failures[-1]


def _recast(leaf: Any, kind: Any, rows: int) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    leaf = leaf.to(kind) if kind and leaf.is_floating_point() else leaf
    return torch.cat([leaf] * rows) if leaf.shape[:1] == (1,) else leaf


def _run(module: Any, call: _Call) -> dict[str, Any]:
    arguments, keywords = copy.deepcopy(call)
    torch.default_generator.manual_seed(0)
    return flatten(module(*arguments, **keywords))


def _changed_by(call: _Call, module: Any) -> list[str]:
    before = own_values(module, with_buffers=False)
    _run(module, call)
    return [name for name, *_ in set(own_values(module, with_buffers=False)) - set(before)]


def _only_caches(fresh: Any, used: Any, call: _Call) -> bool:
    """Whether what `call` has left in `used` stays as it is, and shows in no later result."""

    def moved(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.is_floating_point():
            return leaf * 0.75 + 0.125
        return ~leaf if leaf.dtype == torch.bool else leaf // 2

    other = tree_map(moved, call)
    try:
        found, expected = (_run(copy.deepcopy(module), other) for module in (used, fresh))
        return not find_disagreement(found, expected) and not _changed_by(other, used)
    except Exception:
        return False


def _refuse_hidden_state(module: Any, call: _Call) -> None:
    trial = copy.deepcopy(module)
    changed = _changed_by(call, trial)
    if changed and not _only_caches(module, trial, call):
        raise Error(
            Status.MODEL,
            f'forward changes the attribute "{min(changed)}", which torch.export would not record. '
            "Keep state in buffers.",
        )


def _let_vary(sizes: Any, leaf: Any, any_size: bool) -> None:
    if isinstance(leaf, torch.Tensor):
        axes = range(leaf.ndim) if any_size else range(leaf.ndim)[:1]
        sizes[leaf] = {axis: torch.export.Dim.AUTO for axis in axes if leaf.shape[axis] > 1}


def _record(module: Any, call: _Call, sizes: Any) -> Any:
    from ferrule._torch.inner_gradients import with_gradients_spelt_out
    from ferrule._torch.recording import with_stand_ins

    failures = []
    for form in (module, with_gradients_spelt_out(module)):
        try:
            # torch prints the graph that failed.
            with contextlib.redirect_stderr(io.StringIO()), with_stand_ins(module):
                return torch.export.export(form, *call, dynamic_shapes=sizes, strict=False)
        except Exception as error:
            failures.append(error)
    cause = describe(failures[0]).partition("\n")[0]
    message = f"torch.export cannot record it ({cause}). Make that accept it."
    raise Error(Status.MODEL, message) from failures[0]


def _require_agreement(program: Any, module: Any, call: _Call) -> None:
    found = _run(copy.deepcopy(program).module(), call)
    fault = find_disagreement(found, _run(copy.deepcopy(module), call))
    if fault:
        raise Error(Status.MODEL, f"torch.export records another computation: {fault}.")
