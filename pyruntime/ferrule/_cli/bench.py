"""`ferrule bench`"""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from typing import Callable, Iterator, Sequence

import numpy as np

import ferrule
from ferrule._base.errors import Error, Status, check, listing
from ferrule._base.source import Source
from ferrule._cli import add_load_options, load_from_options, options_on_the_cpu
from ferrule._cli.array_files import read_inputs
from ferrule._host import imports, torch_memory
from ferrule._model.loaded import LoadedModel
from ferrule._native import NotLowerable
from ferrule._native.ahead import likeliest
from ferrule._native.check.extents import least_examples
from ferrule._values.arrays import descriptor
from ferrule._values.flat import Inputs
from ferrule.capi import ffi, lib

_DEFAULT_BATCHES = (1, 16, 256, 4096)
_WARM_UP_CALLS = 3
_ROUNDS = 7
_ROUND_SECONDS = 0.02


def _batch_sizes(text: str) -> list[int]:
    words = text.split(",")
    if not all(word.strip().isdecimal() and int(word) > 0 for word in words):
        raise argparse.ArgumentTypeError(f'"{text}" is not a list of sizes, such as 1,16,384')
    return list(map(int, words))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--engine may list several, such as torch,inductor. The default is the engine that the "
        "model gets by itself, and the torch engine beside the native one."
    )
    parser.add_argument("model")
    parser.add_argument(
        "--inputs", help="inputs, as for `ferrule run`, if the model does not imply shapes"
    )
    parser.add_argument(
        "--batches",
        type=_batch_sizes,
        help="extents of the inputs' first axis, separated by commas (default: 1,16,256,4096, or "
        "--inputs as they are)",
    )
    parser.add_argument("--results", help="the results to ask for, separated by commas")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    # As in a Fortran host.
    os.environ.setdefault(torch_memory.SETTING, str(torch_memory.DEFAULT_MEGABYTES))
    with contextlib.ExitStack() as stack:
        models = [stack.enter_context(model) for model in _load(arguments)]
        inputs = read_inputs(arguments.inputs) if arguments.inputs else _implied_inputs(arguments)
        batches = arguments.batches or (() if arguments.inputs else _DEFAULT_BATCHES)
        cases = {str(batch): _resized(inputs, batch) for batch in batches} or {"given": inputs}
        print(f"Microseconds a call, best of {_ROUNDS} rounds")
        print(f"{'batch':>8}  {'engine':<10}{'a call':>14}{'worst round':>14}")
        for label, case in cases.items():
            outputs = _outputs(models[0], case, arguments.results)
            calls = [_bound_call(model, case, outputs) for model in models]
            for model, rounds in zip(models, _race(calls)):
                best, worst = 1e6 * min(rounds), 1e6 * max(rounds)
                print(f"{label:>8}  {model.engine:<10}{best:>14,.2f}{worst:>14,.2f}", flush=True)
        if models[0].reason and not arguments.engine:
            print(f"It is not on the native engine: {models[0].reason}.")


def _load(arguments: argparse.Namespace) -> Iterator[ferrule.Model]:
    def on(engine: str | None) -> ferrule.Model:
        return load_from_options(argparse.Namespace(**{**vars(arguments), "engine": engine}))

    if arguments.engine:
        yield from map(on, arguments.engine.split(","))
        return
    yield (model := on(None))
    if model.engine == "native":
        with contextlib.suppress(Error):  # The format may have no torch engine.
            yield on("torch")


def _implied_inputs(arguments: argparse.Namespace) -> Inputs:
    """One random row of the shapes that the lowering finds in the model's layers."""
    options = options_on_the_cpu(arguments)
    model = LoadedModel(Source(arguments.model), options)
    try:
        with imports.undisturbed():
            examples = least_examples(likeliest(model.readable())[0].program)
    except NotLowerable as obstacle:
        raise Error(
            Status.ARGUMENT,
            f"{arguments.model}: the shapes of its inputs are unknown, since {obstacle}. Give "
            "example inputs with --inputs.",
        ) from obstacle
    random = np.random.default_rng(0)
    return [(key, np.asarray(random.random(shape), dtype)) for key, dtype, shape in examples]


def _resized(inputs: Inputs, batch: int) -> Inputs:
    """Repeats the rows of the first array, and of all others that have as many."""
    rows = next((array.shape[:1] for _, array in inputs if array.ndim), None)
    return [
        (key, np.resize(array, (batch, *array.shape[1:])) if array.shape[:1] == rows else array)
        for key, array in inputs
    ]


def _outputs(model: ferrule.Model, inputs: Inputs, wanted: str | None) -> Inputs:
    results = model._call("forward", inputs)
    keys = [key.strip() for key in wanted.split(",")] if wanted else list(results)
    if not set(keys) <= set(results):
        raise Error(Status.KEY, f'--results is "{wanted}". Choose from: {listing(results)}.')
    return [(key, results[key]) for key in keys]


def _bound_call(model: ferrule.Model, inputs: Inputs, outputs: Inputs) -> Callable[[], int]:
    """What a compiled host does in its time loop, with the descriptors made beforehand."""
    keys = {key: ffi.new("char[]", (key or "").encode()) for key, _ in (*inputs, *outputs)}
    lists = []
    for arrays in (inputs, outputs):
        descriptors = [descriptor(array) for _, array in arrays]
        for described, (key, _) in zip(descriptors, arrays):
            described.key = keys[key]
        lists += [ffi.new("ferrule_array[]", [each[0] for each in descriptors]), len(arrays)]
    forward, bound = lib.ferrule_model_forward, (model._handle[0], *lists)

    def call(kept_alive: object = keys) -> int:
        return forward(*bound)

    return call


def _seconds(call: Callable[[], int], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        if status := call():
            check(status)
    return (time.perf_counter() - start) / count


def _race(calls: Sequence[Callable[[], int]]) -> list[Sequence[float]]:
    """For each, its seconds a call in each round. They take turns."""
    counts = []
    for call in calls:
        _seconds(call, _WARM_UP_CALLS)
        counts.append(max(1, round(_ROUND_SECONDS / _seconds(call, 1))))
    return list(zip(*(list(map(_seconds, calls, counts)) for _ in range(_ROUNDS))))
