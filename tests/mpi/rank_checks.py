"""What each of four ranks checks, from Python. test_four_ranks.py runs it.

A check that passes on all ranks makes rank 0 print "ok <name>".
"""

import contextlib
import functools
import os
import re
import socket
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from mpi4py import MPI
from torch import nn
from torch.nn import functional

import ferrule
from ferrule._parallel import collectives
from ferrule._parallel.communicator import Communicator
from ferrule._values.devices import torch_device
from support import training
from support.training import PROBE, assert_close, assert_predicts_like, perceptron, train_in_torch

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
PAIR = WORLD.Split(RANK % 2, -RANK)
BATCHES = training.draw_batches(4, rows=10)
#: Where each rank's rows start in each batch: unequal, single and empty parts, also on rank 0.
CUTS = [(0, 0, 1, 7, 10), (0, 3, 3, 3, 10), (0, 10, 10, 10, 10), (0, 2, 5, 8, 10)]


@contextlib.contextmanager
def refused(words):
    try:
        yield
    except ferrule.Error as error:
        assert re.search(words, str(error)), error
    else:
        raise AssertionError(f"no error with: {words}")


def saved(module, name="net.pt"):
    if RANK == 0:
        training.save(module, name)
    WORLD.Barrier()
    return name


def load(module, engine="torch"):
    return ferrule.load(saved(module), comm=WORLD, engine=engine)


def own_parts(batches):
    for (x, y), cuts in zip(batches, CUTS):
        yield x[cuts[RANK] : cuts[RANK + 1]], y[cuts[RANK] : cuts[RANK + 1]]


def assert_identical(value):
    assert len(set(WORLD.allgather(np.asarray(value).tobytes()))) == 1


def trains_like_one_rank(module, batches=BATCHES, function=functional.mse_loss, **settings):
    losses, trained = train_in_torch(module, batches, torch.optim.SGD, function, lr=0.05)
    model = load(module)
    trainer = ferrule.Trainer(model, comm=WORLD, optimizer="sgd", learning_rate=0.05, **settings)
    found = [trainer.step(x, y) for x, y in own_parts(batches)]
    assert_close(found, losses)
    assert_predicts_like(model, trained)
    assert_identical(found), assert_identical(model(PROBE))
    return "joined" if trainer.get("joins_batches") else "split"


def check_unequal_and_empty_batches_give_the_joined_result():
    assert trains_like_one_rank(perceptron()) == "split"
    total = functools.partial(functional.l1_loss, reduction="sum")
    assert trains_like_one_rank(perceptron(), BATCHES, total, loss="l1", reduction="sum") == "split"


def check_all_ranks_step_natively_and_join_rows_that_mix():
    hidden = perceptron(training.Centred())
    nn.init.zeros_(hidden[-1].weight)
    plain, coupled = perceptron(), perceptron(nn.BatchNorm1d(8), nn.Dropout(0.5))
    for module in (plain, hidden, coupled):
        model = load(module, "auto")
        trainer = ferrule.Trainer(model, comm=WORLD, optimizer="sgd", learning_rate=0.05)
        losses, trained = train_in_torch(module, BATCHES, torch.optim.SGD, lr=0.05)
        assert_close([trainer.step(x, y) for x, y in own_parts(BATCHES)], losses)
        assert (trainer.engine, trainer.get("joins_batches")) == ("native", module is not plain)
        assert_predicts_like(model, trained), assert_identical(model(PROBE))


def check_gradients_add_up_whichever_engine_each_rank_found_them_on():
    model = load(perceptron(), "torch" if RANK == 1 else "auto")
    trainer = ferrule.Trainer(model, comm=WORLD, optimizer="sgd", learning_rate=0.05)
    x, y = BATCHES[0]
    trainer.backward(x[RANK::4], y[RANK::4])
    trainer.update()
    dot = lambda found, weight: (found * weight).sum()  # noqa: E731
    _, trained = train_in_torch(perceptron(), BATCHES[:1], torch.optim.SGD, dot, lr=0.05)
    assert_predicts_like(model, trained)


def check_ignored_labels_do_not_count():
    labels = [(x, np.array([-100, 1, 0, 1, -100, -100, 0, 1, 1, 0])) for x, _ in BATCHES]
    function = functional.cross_entropy
    assert trains_like_one_rank(perceptron(), labels, function, loss="cross_entropy") == "split"


def check_models_that_couple_rows_get_the_joined_batch():
    for layer in (nn.BatchNorm1d(8), nn.Dropout(0.5), training.Centred()):
        assert trains_like_one_rank(perceptron(layer)) == "joined"
    hidden = perceptron(training.Centred())
    nn.init.zeros_(hidden[-1].weight)
    assert trains_like_one_rank(hidden) == "joined"
    assert trains_like_one_rank(perceptron(nn.Dropout(0.0), nn.LayerNorm(8))) == "split"


def check_a_torchscript_loss_is_split_only_if_it_says_how_it_adds_up():
    root, quartic = training.RootMeanSquare(), training.Quartic()
    path = saved(root, "loss.pt")
    assert trains_like_one_rank(perceptron(), BATCHES, root, loss=path) == "joined"
    options = dict(loss=saved(quartic, "loss.pt"), reduction="mean")
    mean = lambda *pair: quartic(*pair).mean()  # noqa: E731
    assert trains_like_one_rank(perceptron(), BATCHES, mean, **options) == "split"


def check_local_batching_keeps_the_ranks_identical():
    model = load(perceptron(nn.BatchNorm1d(8), nn.Dropout(0.5)))
    trainer = ferrule.Trainer(model, comm=WORLD, batching="local")
    before = model(PROBE)
    for x, y in BATCHES:
        assert_identical(trainer.step(x[: 2 * RANK], y[: 2 * RANK]))
    assert not trainer.get("joins_batches") and not np.array_equal(model(PROBE), before)
    assert_identical(model(PROBE))


def check_ranks_start_from_the_weights_of_rank_0_and_skip_unused_ones():
    model = ferrule.load(training.save(perceptron(seed=RANK), f"own{RANK}.pt"))
    ferrule.Trainer(model, comm=WORLD)
    assert_predicts_like(model, perceptron(seed=0))
    trainer = ferrule.Trainer(load(training.TwoHeads()), comm=WORLD, optimizer="adamw")
    x, y = BATCHES[0]
    trainer.step((x, y[:, :1]), (y[:, 1:], x))
    trainer.export("heads.pt")
    assert torch.equal(torch.jit.load("heads.pt").unused.weight, training.TwoHeads().unused.weight)


def check_a_fault_on_one_rank_is_an_error_on_all_and_changes_nothing():
    x, y = BATCHES[0]
    for module in (perceptron(), perceptron(nn.BatchNorm1d(8))):
        trainer = ferrule.Trainer(load(module), comm=WORLD)
        for _ in range(2):
            trainer.save("before")
            for culprit, batch, words in [
                (2, (x * np.nan, y), "the loss is nan"),
                (0, (x, y[:, :1]), "target 1 has shape"),
                (3, (x[:, :2], y), "rank 3"),
                (1, (x, y[:5]), "rank 1"),
                (1, (x, y.astype(str)), "rank 1: An input is of dtype"),
                (2, (x, (y, y)), "rank 2: it came with step .* 2 targets"),
            ]:
                with refused(words):
                    trainer.step(*(batch if culprit == RANK else (x, y)))
            with refused("no samples"):
                trainer.step(x[:0], y[:0])
            with refused("rank 1: it came with save, but rank 0 with step"):
                trainer.save("never") if RANK == 1 else trainer.step(x, y)
            trainer.save("after")
            assert Path("before").read_bytes() == Path("after").read_bytes()
            trainer.step(x, y)
    trainer.set("learning_rate", 1 + (RANK == 3))
    with refused("rank 3: it came with step .*learning_rate=2"):
        trainer.step(x, y)


def check_a_trainer_that_one_rank_cannot_start_starts_on_none():
    model = load(perceptron())
    other = ferrule.load(training.save(perceptron(outputs=2 + (RANK == 2)), f"own{RANK}.pt"))
    with refused("rank 2: it came with a model on cpu that has"):
        ferrule.Trainer(other, comm=WORLD)
    with refused("rank 1: there is no optimizer"):
        ferrule.Trainer(model, comm=WORLD, optimizer="none" if RANK == 1 else "sgd")
    with refused("rank 1: it came with .* optimizer=adam"):
        ferrule.Trainer(model, comm=WORLD, optimizer="adam" if RANK == 1 else "sgd")
    with refused('rank 0: there is no loss "absent.pt"'):
        ferrule.Trainer(model, comm=WORLD, loss="absent.pt")
    if RANK == 3:
        model.release()
    with refused("rank 3: The model handle is null"):
        ferrule.Trainer(model, comm=WORLD)


def check_a_checkpoint_continues_on_any_number_of_ranks():
    settings = dict(optimizer="lamb", learning_rate=0.05, accumulate=3, clip_norm=0.1)
    trainer = ferrule.Trainer(load(perceptron()), comm=WORLD, **settings)
    parts = list(own_parts(BATCHES))
    trainer.step(*parts[0])
    trainer.save("run.ckpt")
    expected = [trainer.step(*part) for part in parts[1:]]
    trainer.restore("run.ckpt" if RANK == 0 else "only rank 0 reads")
    assert [trainer.step(*part) for part in parts[1:]] == expected
    halves = [(x[PAIR.rank :: 2], y[PAIR.rank :: 2]) for x, y in BATCHES]
    for comm, batches in ((PAIR, halves), (None, BATCHES)):
        fewer = ferrule.Trainer(load(perceptron(seed=1)), comm=comm, optimizer="lamb")
        fewer.restore("run.ckpt")
        assert_close([fewer.step(*batch) for batch in batches[1:]], expected)
    with refused("rank 0: absent: cannot be opened"):
        trainer.restore("absent")
    with refused("is no training checkpoint"):
        trainer.restore("net.pt")
    with refused("rank 0: absent/run.ckpt: cannot be written"):
        trainer.save("absent/run.ckpt")


def check_a_trainer_outlives_the_hosts_communicator():
    comm = WORLD.Dup()
    handle, trainer = comm.py2f(), ferrule.Trainer(load(perceptron()), comm=comm)
    comm.Free()
    assert_close(trainer.step(*BATCHES[0]), train_in_torch(perceptron(), BATCHES[:1])[0][0])
    for bad in (handle, MPI.COMM_NULL, 12345, -1):
        with refused("null, freed or no communicator"):
            ferrule.all_reduce(np.ones(1), "sum", bad)


def check_one_rank_reads_a_model_for_all():
    path = saved(perceptron())
    assert_predicts_like(ferrule.load(path if RANK == 0 else "absent", comm=WORLD), perceptron())
    code = ferrule.load("python:support.training:perceptron", comm=WORLD)
    assert_predicts_like(code, perceptron())
    with refused("rank 0: absent: cannot be opened"):
        ferrule.load("absent", comm=WORLD)
    with refused("rank 2: .*there is no device"):
        ferrule.load(path, comm=WORLD, device="tpu" if RANK == 2 else "cpu", engine="torch")
    with refused("rank 1: threads is -1"):
        ferrule.load(path, comm=WORLD, threads=-(RANK == 1))


def check_each_rank_picks_the_gpu_of_its_local_rank():
    with mock.patch("torch.cuda.device_count", return_value=3):
        assert torch_device("cuda") == torch_device("auto") == f"cuda:{RANK % 3}"
        assert torch_device("cuda:1") == "cuda:1"


NUMPY = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max}


def values(rank, dtype):
    return ((np.arange(24).reshape(2, 3, 4) * (rank + 1)) % 3 + rank % 2).astype(dtype)


def check_collectives_take_any_type_and_layout():
    dtypes = ["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64"]
    cases = [(dtype, operation) for dtype in dtypes for operation in NUMPY]
    cases += [("complex64", "sum"), ("complex128", "prod"), ("bool", "min"), ("bool", "max")]
    for dtype, operation in cases:
        own = values(RANK, dtype)
        expected = NUMPY[operation]([values(rank, dtype) for rank in range(4)], 0)
        backwards = np.repeat(own[::-1], 2, 0)[::-2]
        mixed = [own.copy(), own.copy("F"), backwards, torch.tensor(own)][RANK]
        for array in (mixed, own.copy("F")):
            ferrule.all_reduce(array, operation, WORLD)
            assert np.array_equal(array, expected), (dtype, operation)
        array = own.copy()
        ferrule.reduce(array, operation, 2, WORLD)
        assert np.array_equal(array, expected if RANK == 2 else own)
        backwards[...] = own
        ferrule.broadcast(backwards, 1, WORLD)
        assert np.array_equal(backwards, values(1, dtype))
    for shape in ((), (0, 2)):
        array = np.full(shape, RANK)
        ferrule.all_reduce(array, "SUM", PAIR)
        assert (array == 2 + 2 * (RANK % 2)).all()


def check_nan_survives_min_and_max():
    for operation in ("min", "max"):
        array = np.where(np.arange(5) == RANK, np.nan, 1.0)
        ferrule.all_reduce(array, operation, WORLD)
        assert np.array_equal(array, [np.nan] * 4 + [1], equal_nan=True)


def check_collectives_that_do_not_match_fail_on_all_ranks():
    array = np.ones((2, 3))
    for call, words in [
        (lambda: ferrule.all_reduce(array.T, "sum", WORLD), r"shape \(3, 2\), but rank 0"),
        (lambda: ferrule.all_reduce(array.astype("float32"), "sum", WORLD), "of real32"),
        (lambda: ferrule.all_reduce(array, "max", WORLD), 'with "max"'),
        (lambda: ferrule.all_reduce(array, "mean", WORLD), 'no operation "mean"'),
        (lambda: ferrule.all_reduce(array + 1j, "max", WORLD), "does not apply"),
        (lambda: ferrule.all_reduce([1.0], "sum", WORLD), "works in place"),
        (lambda: ferrule.all_reduce(torch.ones(1).expand(2, 3), "sum", WORLD), "repeats"),
        (lambda: ferrule.reduce(array, "sum", 4, WORLD), "has ranks 0 to 3"),
        (lambda: ferrule.broadcast(array, 0, WORLD), "broadcast from rank 0"),
    ]:
        with refused(f"rank 2: .*{words}"):
            call() if RANK == 2 else ferrule.all_reduce(array, "sum", WORLD)
        assert (array == 1).all()


def check_tensor_groups_mirror_a_communicator():
    """What CUDA tensors do through NCCL, these do through gloo."""
    for comm in (WORLD, PAIR):
        ranks, members = Communicator(comm.py2f()), comm.allgather(RANK)
        for operation, dtype in zip(NUMPY, ("complex64", "int16", "float32", "bool")):
            own = values(RANK, dtype)
            expected = NUMPY[operation]([values(rank, dtype) for rank in members], 0)
            for root in (None, 1):
                tensor = torch.tensor(own.T).permute(2, 1, 0)
                collectives.reduce(ranks, tensor, operation, root)
                assert np.array_equal(tensor, expected if root in (None, comm.rank) else own)
            tensor = torch.tensor(own)
            collectives.broadcast(ranks, tensor, 1)
            assert np.array_equal(tensor, values(members[1], dtype))
    assert not torch.distributed.is_initialized()


def check_ranks_on_several_nodes_meet_at_a_port_of_rank_0():
    """A real TCPStore would listen on every interface, so a file stands in for it."""
    calls = []

    class Store(torch.distributed.FileStore):
        port = 4321

        def __init__(self, host, port, size, is_master, *rest, **options):
            calls.append((host, port, size, is_master))
            super().__init__("store", size)

    tensor = torch.ones(1)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(socket, "gethostname", lambda: f"node{RANK // 2}"))
        stack.enter_context(mock.patch.object(torch.distributed, "TCPStore", Store))
        stack.enter_context(mock.patch.dict(os.environ, MASTER_ADDR=""))
        collectives.reduce(Communicator(WORLD.Dup().py2f()), tensor, "sum", None)
    assert calls == [("node0", 4321 if RANK else 0, 4, RANK == 0)] and tensor == 4


def main():
    warnings.simplefilter("ignore")
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                check()
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                WORLD.Abort(1)
            WORLD.Barrier()
            if RANK == 0:
                print("ok", name[len("check_") :], flush=True)


if __name__ == "__main__":
    main()
