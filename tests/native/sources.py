"""Models from lines of code, saved in each of the forms that torch has."""

import itertools
import linecache
import warnings

import pytest
import torch
import torch.nn.functional as F

import ferrule

FORMS = ["scripted", "traced"] + ["exported", "decomposed"] * (torch.__version__ >= "2.8")

_numbers = itertools.count()


def mostly_slow(cases, stride):
    """Only one in `stride` is a quick test."""
    marks = itertools.cycle([(), *[pytest.mark.slow] * (stride - 1)])
    return [pytest.param(case, marks=mark) for case, mark in zip(cases, marks)]


def module_of(code, parameters, members=None):
    """A plain module. `code` has statements between "; ", and the last lists the results."""
    *statements, results = code.split("; ")
    name = f"Lines{next(_numbers)}"
    lines = [f"def forward(self, {parameters}):", *statements, f"return ({results},)"]
    text = "\n    ".join(lines) + "\n"
    # Scripting reads a function's source.
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    names = {"torch": torch, "F": F, "__name__": __name__}
    exec(compile(text, name, "exec"), names)
    module = type(name, (torch.nn.Module,), {"forward": names["forward"]})()
    for key, tensor in (members or {}).items():
        module.register_buffer(key, tensor)
    return module.eval()


def save(module, form, examples, folder):
    """The examples' first axis is a batch, whose size may vary."""
    path = folder / f"{form}{next(_numbers)}.pt"
    tensors = tuple(map(torch.tensor, examples))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if form == "scripted":
            torch.jit.script(module).save(str(path))
        elif form == "traced":
            torch.jit.trace(module, tensors, check_trace=False).save(str(path))
        else:
            path, shapes = path.with_suffix(".pt2"), [{0: torch.export.Dim.AUTO}] * len(tensors)
            program = torch.export.export(module, tensors, dynamic_shapes=shapes)
            torch.export.save(
                program.run_decompositions() if form == "decomposed" else program, path
            )
    return path


def results_of(model, arrays):
    results = model(*arrays)
    assert model.engine == "native", model.reason
    return results if isinstance(results, tuple) else (results,)


def native(module, form, examples, folder):
    """The model on the native engine, and what it must agree with. A saved trace has tensors for
    its numbers, and a decomposition rounds in other places, so each is its own reference."""
    path = save(module, form, examples, folder)
    if form != "scripted":
        module = torch.jit.load(str(path)) if form == "traced" else torch.export.load(path).module()
    return load(path), module


def load(path):
    return ferrule.load(path, engine="native", seed=1)


def plain_results(module, arrays):
    with torch.no_grad(), torch.jit.optimized_execution(False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [result.numpy() for result in module(*map(torch.tensor, arrays))]
