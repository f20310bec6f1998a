"""Chooses, checks and runs the compiled library for each call."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
from dataclasses import dataclass, field
from typing import Any, Collection, Iterator

import torch

from ferrule._base.errors import Error, Status
from ferrule._base.source import Source
from ferrule._engines import Engine, Opener, Trainable, Undo
from ferrule._engines.inductor.job import Axis, Job, Manifest, Refusal, Shapes, take_tensors
from ferrule._engines.inductor.store import Shelf
from ferrule._engines.options import Options
from ferrule._torch import jit, pt2
from ferrule._torch.effects import find_effects
from ferrule._values import storage
from ferrule._values.agreement import Nudge, find_disagreement
from ferrule._values.flat import Inputs, Results
from ferrule.capi import lib

#: A model that needs more libraries than this would stall again and again.
MOST_LIBRARIES = 6
_MOST_EMPTY_CALLS = 100


@dataclass
class _Library:
    manifest: Manifest
    runner: Any
    #: It is compared with the torch engine at the first two sets of sizes that it meets.
    checked_at: set[Shapes] = field(default_factory=set)
    #: How it once disagreed with the torch engine. No later success makes up for that.
    fault: str = ""


@dataclass
class _Form:
    """One way of calling the model: all that its code depends on, but for sizes and results."""

    shelf: Shelf
    all_results: list[str]
    libraries: list[_Library] = field(default_factory=list)
    refusal: Refusal | None = None
    empty_calls: Iterator[int] = field(default_factory=itertools.count)


@dataclass
class _Variant:
    """How the model differs from its file."""

    #: Libraries then take parameters and buffers as inputs, so one compilation serves all values.
    takes_weights: bool = False
    #: Identifies the other attributes that have changed. They are compiled in, from `state`.
    constants: str = ""
    state: dict[str, Any] | None = None


@dataclass
class _Call:
    variant: _Variant
    method: str
    inputs: Inputs
    arguments: list[Any]
    tensors: list[torch.Tensor]
    threaded: bool
    #: What the torch engine returns, once it has been asked.
    expected: Results | None = None

    def __post_init__(self) -> None:
        self.shapes: Shapes = tuple(tuple(tensor.shape) for tensor in self.tensors)


class InductorEngine(Engine):
    name = "inductor"

    def __init__(self, plain: Any, source: Source, options: Options, opener: Opener) -> None:
        """`plain` is the model's torch engine, which `opener` made."""
        if plain.device != "cpu":
            raise Error(
                Status.ENGINE,
                f"the inductor engine compiles for the CPU only, but the model is on "
                f'{plain.device}. Use device="cpu" or engine="torch".',
            )
        self._plain = plain
        self._options, self._opener = options, opener
        self._name = source.name
        with source.open() as file:  # Now, since the file may have changed by the first call.
            self._content = file.read()
        self._sha256 = hashlib.sha256(self._content).hexdigest()
        named = os.environ.get("FERRULE_RESULTS", "").split(",")
        self._named_results = set(filter(None, map(str.strip, named)))
        self._forms: dict[tuple[str, str, bool], _Form] = {}
        self._preparing = threading.Lock()
        self._is_trained = False
        self._first_state = _digests(plain.get_state()) if plain.is_stateful() else {}
        self._variant: _Variant | None = _Variant()
        self.returns_dict = plain.returns_dict

    def attribute(self, key: str) -> Any:
        return self._plain.attribute(key)

    def freeze(self, method: str) -> None:
        """Compiling freezes anyway. This only checks that the method exists."""
        if method != "forward":
            self._plain.method(method)

    def remap_devices(self) -> bool:
        return self._plain.remap_devices()

    def keeps_state(self, method: str = "forward") -> bool:
        return self._plain.keeps_state(method)

    def is_stateful(self) -> bool:
        return self._plain.is_stateful()

    def snapshot(self, method: str) -> Undo:
        return self._plain.snapshot(method)

    def detach_state(self) -> None:
        self._plain.detach_state()

    def get_state(self) -> dict[str, Any]:
        return self._plain.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self._plain.set_state(state)

    def draws(self, is_seeded: bool) -> bool:
        return self._plain.draws(is_seeded)

    def trainable(self) -> Trainable:
        module = self._plain.module
        if jit.is_script(module):
            graph = jit.method(module).inlined_graph
            names = {path.rpartition(".")[2] for path in self._weights()}
            others = find_effects(graph, training=True).state - names
            if others:
                raise Error(
                    Status.ENGINE,
                    f'training changes its attribute "{min(others)}", which compiled code takes to '
                    'be constant. Make that a buffer, or load it with engine="torch".',
                )
        return self._plain.trainable()

    def outdate(self, weights: bool) -> None:
        self._plain.outdate(weights)
        self._is_trained |= weights
        self._variant = None

    def _current_variant(self) -> _Variant:
        if self._variant is None:
            state = self._plain.get_state() if self._first_state else {}
            digests, weights = _digests(state), self._weights()
            changed = {path for path in state if digests[path] != self._first_state[path]}
            constants = {path: digests[path] for path in sorted(changed - weights.keys())}
            self._variant = _Variant(
                self._is_trained or bool(changed & weights.keys()),
                repr(constants) if constants else "",
                state if constants else None,
            )
        return self._variant

    def _weights(self) -> dict[str, torch.Tensor]:
        module = self._plain.module
        named = (*module.named_parameters(), *module.named_buffers())
        return {path: tensor.contiguous() for path, tensor in named}

    def close(self) -> None:
        self._plain.close()

    def run(self, method: str, inputs: Inputs, wanted: Collection[str] | None) -> Results:
        if method != "forward" and self._plain.keeps_state(method):
            return self._plain.run(
                method, inputs, wanted
            )  # It sets something, such as a time step.
        try:
            return self._run(self._describe_call(method, inputs), wanted)
        except Refusal as refusal:
            raise Error(
                Status.ENGINE,
                f'the inductor engine cannot run it: {refusal}. Load it with engine="torch".',
            ) from None

    def _describe_call(self, method: str, inputs: Inputs) -> _Call:
        if self._plain.keeps_state(method):
            raise Refusal("it keeps a state between calls, or its code does not rule that out")
        if self._plain.method(method).draws:
            raise Refusal("it draws random numbers, so it cannot be checked")
        if any(getattr(value, "requires_grad", False) for _, value in inputs):
            raise Refusal("an input requires gradients, and compiled code records no graph")
        with jit.unoptimised():
            given = self._plain.arguments(method, inputs)
        variant = self._current_variant()
        arguments, tensors = take_tensors(
            [*given, self._weights()] if variant.takes_weights else given
        )
        # Not torch's count: on a new thread that starts as whatever a Python host last set.
        return _Call(
            variant, method, inputs, arguments, tensors, lib.ferrule_internal_call_threads() > 1
        )

    def _interpret(self, method: str, inputs: Inputs) -> Results:
        with jit.unoptimised():  # These calls are too few to repay it.
            return self._plain.run(method, inputs, None)

    def _expected(self, call: _Call) -> Results:
        if call.expected is None:
            call.expected = self._interpret(call.method, call.inputs)
        return call.expected

    def _run(self, call: _Call, wanted: Collection[str] | None) -> Results:
        form = self._form(call)
        if not set(wanted or ()) <= set(form.all_results):
            return self._expected(call)  # The caller reports the key that is missing.
        keys = self._choose_results(form, wanted)
        library = _find(form.libraries, call, keys)
        if library is None:
            expected = self._expected(
                call
            )  # Bad inputs get torch's error, and cost no compilation.
            if _is_degenerate(form, call):
                return {key: expected[key] for key in keys if key in expected}
            library = self._obtain(form, call, keys)
        if library.fault:
            raise _disagreement(form, library)
        try:
            *values, indices_in_range = library.runner.run(call.tensors)
        except RuntimeError as error:
            self._expected(call)
            cause = str(error).partition("\n")[0]
            raise Refusal(f"its compiled code failed ({cause})") from error
        if not indices_in_range:
            self._expected(call)
            raise Refusal("its compiled code found an index out of range")
        results = dict(zip(library.manifest.results, values))
        if len(library.checked_at) < 2 and call.shapes not in library.checked_at:
            self._check(form, library, call, results)
        return {key: results[key] for key in keys}

    def _form(self, call: _Call) -> _Form:
        key = call.method, repr(call.arguments) + call.variant.constants, call.threaded
        if key not in self._forms:
            shelf = Shelf(self._sha256, self._options.name, key)
            self._forms.setdefault(key, _Form(shelf, list(self._expected(call))))
        return self._forms[key]

    def _choose_results(self, form: _Form, wanted: Collection[str] | None) -> list[str]:
        """In the model's order, which is all that names them for outputs without keys."""
        # One setting serves all of a program's models, so names that this one lacks do not count.
        chosen = wanted or self._named_results
        return [key for key in form.all_results if key in chosen] or form.all_results

    def _obtain(self, form: _Form, call: _Call, keys: list[str]) -> _Library:
        with self._preparing:
            library = _find(form.libraries, call, keys)
            if library is not None:
                return library
            if form.refusal is not None:
                raise form.refusal
            if sum(len(other.libraries) for other in self._forms.values()) >= MOST_LIBRARIES:
                raise Refusal(
                    f"it has been compiled {MOST_LIBRARIES} times, and this call needs yet other "
                    "code. It loops or branches on a size, or a scalar parameter or attribute "
                    "keeps changing"
                )
            manifest = _on_shelf(form, call, keys) or self._compile(form, call, keys)
            runner = pt2.open_library(str(form.shelf.library(manifest)))
            form.libraries.append(_Library(manifest, runner, fault=form.shelf.fault(manifest)))
            return form.libraries[-1]

    def _compile(self, form: _Form, call: _Call, keys: list[str]) -> Manifest:
        job = Job(
            name=self._name,
            content=self._content,
            open_engine=self._opener,
            options=self._options,
            method=call.method,
            arguments=call.arguments,
            shapes=call.shapes,
            results=keys,
            threaded=call.threaded,
            changing={axis for axis, then, now in _extents_then_and_now(form, call) if then != now},
            takes_weights=call.variant.takes_weights,
            state=call.variant.state,
        )
        with form.shelf.locked():
            try:
                return _on_shelf(form, call, keys) or form.shelf.compile(job)
            except Refusal as refusal:
                form.refusal = refusal
                raise

    def _check(self, form: _Form, library: _Library, call: _Call, results: Results) -> None:
        def rerun(nudge: Nudge) -> Results:
            return self._interpret(call.method, [(key, nudge(v)) for key, v in call.inputs])

        epsilon = library.manifest.epsilon
        fault = find_disagreement(results, self._expected(call), rerun, epsilon=epsilon)
        if fault:
            library.fault = fault
            form.shelf.note_fault(library.manifest, fault)
            raise _disagreement(form, library)
        library.checked_at.add(call.shapes)


def _disagreement(form: _Form, library: _Library) -> Refusal:
    return Refusal(
        f"its compiled code disagrees with the torch engine: {library.fault}. If a file that the "
        f"model reads has changed, delete {form.shelf.folder}"
    )


def _digests(state: dict[str, Any]) -> dict[str, str]:
    encoded = {path: storage.encode("attribute", 1, value) for path, value in state.items()}
    return {path: hashlib.sha256(data).hexdigest() for path, data in encoded.items()}


def _serves(manifest: Manifest, call: _Call, keys: list[str]) -> bool:
    return set(keys) <= set(manifest.results) and manifest.admits(call.shapes)


def _find(libraries: list[_Library], call: _Call, keys: list[str]) -> _Library | None:
    return next((library for library in libraries if _serves(library.manifest, call, keys)), None)


def _on_shelf(form: _Form, call: _Call, keys: list[str]) -> Manifest | None:
    """Only with the very same results: a library with more would be slower for a whole run."""
    fitting = (m for m in form.shelf.manifests() if m.results == keys and m.admits(call.shapes))
    return next(fitting, None)


def _extents_then_and_now(form: _Form, call: _Call) -> Iterator[tuple[Axis, int, int]]:
    """Each axis with its extent when a library was traced, and in this call."""
    for library in form.libraries:
        for position, shapes in enumerate(zip(library.manifest.traced_shapes, call.shapes)):
            for axis, (then, now) in enumerate(zip(*shapes)):
                yield (position, axis), then, now


def _is_degenerate(form: _Form, call: _Call) -> bool:
    """Compiled code takes each changing extent to be at least 2. A call with no edges, or one, is
    quick in torch's interpreter and not worth a compilation of its own."""
    if form.libraries:
        return any(now < 2 <= then for _, then, now in _extents_then_and_now(form, call))
    # If an input stays empty, the real work must be in the others.
    return any(0 in shape for shape in call.shapes) and next(form.empty_calls) < _MOST_EMPTY_CALLS
