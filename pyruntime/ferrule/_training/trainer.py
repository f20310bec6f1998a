"""A trainer: the calls of the C interface, each of which succeeds or fails on all ranks."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Iterator

import torch

from ferrule._base.errors import Error, Status, listing
from ferrule._engines import Trainable
from ferrule._host import imports
from ferrule._model.learner import Learner
from ferrule._parallel.communicator import Communicator, Ranks
from ferrule._training import batches, checkpoint, native_progress
from ferrule._training.export import Layout, export, layout_of
from ferrule._training.losses import BuiltInLoss, Loss, ScriptLoss, check_loss_file
from ferrule._training.objective import Objective
from ferrule._training.parallel import DataParallel, for_transport
from ferrule._training.settings import Settings
from ferrule._training.updater import Gradients, Updater, summed
from ferrule._values.flat import Inputs

if TYPE_CHECKING:
    from ferrule._model.peer import ModelPeer

_START = "the start of a trainer"


class Trainer:
    def __init__(
        self,
        model: ModelPeer,
        trainable: Trainable,
        settings: Settings,
        ranks: Ranks,
        starters: Ranks,
    ) -> None:
        """`starters` are those that make this call together: all the ranks, or this one."""
        self.model, self.name, self.ranks = model, model.name, ranks
        self._parallel: DataParallel | None = None
        self._layout: Layout = []
        #: The gradients from this rank's calls of `backward`, if there are other ranks.
        self._unshared: Gradients = []
        loss_source = None
        if not settings.losses:
            with starters.together(_START):
                if ranks.rank == 0:
                    check_loss_file(settings.get("loss"))
            loss_source = ranks.read_file(settings.get("loss"))
        with model.changing():
            # Making an optimiser imports much of torch.
            with starters.together(_START) as ballot, imports.undisturbed():
                learner = Learner(trainable, settings.get("parameters"))
                if not learner.weights:
                    raise Error(
                        Status.MODEL,
                        "it has no parameters to train. If it was saved after torch.jit.freeze, "
                        "which makes constants of them, save it without that.",
                    )
                reverse = model.options.reversed_axes
                loss: Loss = BuiltInLoss(settings, reverse)
                if loss_source:
                    loss = ScriptLoss(loss_source, learner.device, settings, reverse)
                self.loss_name = loss.name
                self._objective = Objective(learner, loss, settings.get("seed", 0))
                self._updater = Updater(learner.weights, settings)
                if isinstance(ranks, Communicator):
                    batching = settings.get("batching")
                    self._parallel = DataParallel(ranks, self._objective, batching)
                    ballot.call = _describe_model(learner)
            if isinstance(starters, Communicator):
                self._copy_first_rank(starters)

    def _copy_first_rank(self, ranks: Communicator) -> None:
        learner = self._objective.learner
        for tensor in learner.tensors().values():
            received = tensor.clone(memory_format=torch.contiguous_format)
            ranks.broadcast(for_transport(received.reshape(-1).view(torch.uint8)), 0)
            if not torch.equal(tensor, received):
                tensor.copy_(received)
        if learner.has_state:
            learner.set_state(ranks.share(learner.get_state("cpu")))

    def step(self, inputs: Inputs, targets: batches.Targets) -> float:
        objective = self._objective
        with self.model.changing():
            updater = self._updater
            before, scale = objective.get_state(), 1 / updater.accumulate
            try:
                if self._parallel:
                    call = f"step {updater.steps + 1} ({updater.settings})"
                    arguments = call, inputs, targets, before, scale, self._unshared
                    loss, gradients = self._parallel.differentiate(*arguments)
                else:
                    objective.learner.check_current()
                    has_none = targets.masks and not all(objective.loss.counts(targets))
                    if batches.is_empty(inputs, targets) or (
                        has_none and objective.loss.reduction == "mean"
                    ):
                        raise batches.no_samples()
                    loss, gradients = objective.differentiate(inputs, targets, before, scale)
                updater.take(gradients)
                self._unshared = []
            except BaseException:
                objective.set_state(before)
                raise
            if not self._layout or not batches.is_empty(inputs, targets):
                self._layout = layout_of(inputs)
        return loss

    @contextlib.contextmanager
    def tracking(self) -> Iterator[list[torch.Tensor]]:
        """Yields the trained parameters, for a pass whose gradients then go to `add`."""
        learner = self._objective.learner
        with self.model.changing():
            learner.check_current()
            self.model.outdate(weights=True)  # A frozen copy would give no gradients.
            learner.track_weights()
            try:
                yield list(learner.weights.values())
            finally:
                learner.track_weights(False)

    def add(self, gradients: Gradients, inputs: Inputs) -> None:
        gradients = [g if g is None else g.to_dense().contiguous() for g in gradients]
        if self._parallel:
            self._keep(gradients)
        else:
            self._updater.add(gradients, is_due=False)
        self._layout = layout_of(inputs)

    def _keep(self, gradients: Gradients) -> None:
        names = self._objective.learner.weights
        self._unshared = summed(names, self._unshared or [None] * len(names), gradients)

    def take_unshared(self, flat: native_progress.Arrays) -> None:
        """The gradients from this rank's native calls of `backward`, each on one axis."""
        weights = self._objective.learner.weights.items()
        self._keep([torch.tensor(flat[k]).view(w.shape) if k in flat else None for k, w in weights])

    def _gather(self, call: str, is_due: bool) -> None:
        """Sums what `backward` has found on each rank."""
        gradients: Gradients = self._unshared or [None] * len(self._objective.learner.weights)
        if self._parallel:
            with self.ranks.together(call):
                self._objective.learner.check_current()
            gradients = self._parallel.add_up(0, gradients)[1]
        if is_due and not self._updater.has_pending and all(g is None for g in gradients):
            raise Error(Status.ARGUMENT, "there is no gradient to apply. Call backward first.")
        self._updater.add(gradients, is_due)
        self._unshared = []

    def update(self) -> None:
        with self.model.changing():
            self._gather(f"update ({self._updater.settings})", is_due=True)

    def take(self, progress: native_progress.Arrays) -> None:
        """Goes on from where the native trainer is."""
        tree = native_progress.to_tree(progress, self._objective.learner.weights)
        self._updater = self._updater.restored(tree)
        self._layout, random = tree["inputs"], self._objective.random
        random.states = native_progress.with_stream(random.states, progress)

    def give(self, with_parameters: bool) -> native_progress.Arrays:
        tree = {**self._updater.state(), "inputs": self._layout}
        if not with_parameters:
            tree.update(optimizer={}, inputs=[])
        stream = native_progress.stream_of(self._objective.random.states)
        return {**native_progress.from_tree(tree, self._updater.settings), **stream}

    @contextlib.contextmanager
    def _writing(self, call: str, path: str) -> Iterator[bool]:
        """Yields whether this rank is the one that writes."""
        with self.model.weights.alone(), self.ranks.together(call):
            self._objective.learner.check_current()
            if self.ranks.rank == 0 and not path:
                raise Error(Status.FILE, f'the path for {call} is empty (""). Pass a file\'s name.')
            yield self.ranks.rank == 0

    def save(self, path: str) -> None:
        if self._parallel:
            self._gather("save", is_due=False)
        with self._writing("save", path) as is_writer:
            if is_writer:
                checkpoint.save(path, self._objective, self._updater, self._layout)

    def export(self, path: str) -> None:
        with self._writing("export", path) as is_writer:
            if is_writer:
                export(path, self._objective.learner, self.model.metadata, self._layout)

    def restore(self, path: str) -> None:
        source = self.ranks.read_file(path)
        with self.model.changing():
            with self.ranks.together("restore"):
                self._objective.learner.check_current()
                apply = checkpoint.read(source, self._objective, self._updater)
            self._updater, self._layout = apply()
            self._unshared = []

    def get(self, key: str) -> float:
        facts: dict[str, Any] = {
            "steps": self._updater.steps,
            "updates": self._updater.updates,
            "learning_rate": self._updater.learning_rate,
            "joins_batches": bool(self._parallel and self._parallel.coupling),
        }
        if key not in facts:
            raise Error(Status.KEY, f'a trainer has no fact "{key}". Ask for: {listing(facts)}.')
        return float(facts[key])

    def take_settings(self, settings: Settings) -> None:
        self._updater.settings = settings


def _describe_model(learner: Learner) -> str:
    tensors = checkpoint.describe_tensors(learner.tensors())
    shapes = ", ".join(
        f"{name} {shape}{'' if name in learner.weights else ' (fixed)'}"
        for name, shape in tensors.items()
    )
    place = learner.device.partition(":")[0]
    return f"a model on {place} that has {shapes} and the state {listing(learner.get_state())}"
