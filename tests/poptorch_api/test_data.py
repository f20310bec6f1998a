"""Loaders give each call its rows, and each process its share."""

import multiprocessing
import os

import pytest
import torch
from torch.utils import data

from ferrule import poptorch
from ferrule.poptorch import DataLoaderMode
from support.poptorch_models import options

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def lists(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("mode", DataLoaderMode)
@pytest.mark.parametrize("drop_last", [True, False])
def test_a_batch_is_one_call(mode, drop_last):
    loader = poptorch.DataLoader(options(3, 2, 2), range(50), 2, drop_last=drop_last, mode=mode)
    expected = [list(range(24)), list(range(24, 48)), [48, 49]][: 3 - drop_last]
    assert (loader.combinedBatchSize, len(loader)) == (24, len(expected))
    next(iter(loader))
    assert lists(loader) == lists(loader) == expected
    loader.terminate()
    assert not multiprocessing.active_children()


def test_processes_share_each_shuffled_epoch():
    def epochs(rank, **more):
        settings = options(2).randomSeed(1)
        settings.Distributed.configureProcessId(rank, 3)
        loader = poptorch.DataLoader(settings, range(26), 2, True, **more)
        return [torch.cat(list(loader)).tolist() for _ in range(2)]

    for epoch in zip(*map(epochs, range(3))):
        assert [len(share) for share in epoch] == [8] * 3 and len(set().union(*epoch)) == 24
    assert epochs(0)[0] != epochs(0)[1]
    kept = [row for rank in range(3) for row in epochs(rank, drop_last=False)[0]]
    assert sorted(kept) == list(range(26))
    assert len(epochs(0, auto_distributed_partitioning=False)[0]) == 24


def test_a_batch_sampler_gives_micro_batches():
    loader = poptorch.DataLoader(options(2), range(9), batch_sampler=[[8, 0], [3, 1], [2, 2]])
    assert (lists(loader), len(loader)) == ([[8, 0, 3, 1]], 1)


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return ({"n": n, "name": str(n)} for n in range(worker.id, 14, worker.num_workers))


def test_rebatching_joins_what_workers_have_left():
    mode = DataLoaderMode.AsyncRebatched
    loader = poptorch.DataLoader(
        options(2), Stream(), 2, num_workers=2, mode=mode, rebatched_worker_size=3
    )
    batches = list(loader)
    loader.terminate()
    assert [len(batch["n"]) for batch in batches] == [4, 4, 4]
    assert all(batch["name"] == list(map(str, batch["n"].tolist())) for batch in batches)
    assert len({name for batch in batches for name in batch["name"]}) == 12


class Processes:
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return torch.tensor([index, os.getpid()])


def test_the_accessor_loads_in_another_process():
    accessor = poptorch.AsynchronousDataAccessor(Processes())
    for _ in range(2):
        indices, processes = zip(*lists(accessor))
        assert indices == tuple(range(len(accessor))) and os.getpid() not in processes
    rebatched = poptorch.AsynchronousDataAccessor(data.DataLoader(range(7), 2), rebatched_size=3)
    assert (lists(rebatched), len(rebatched)) == ([[0, 1, 2], [3, 4, 5], [6]], 3)
    accessor.terminate(), rebatched.terminate()
    assert not multiprocessing.active_children()


def test_what_cannot_be_shared_or_rebatched_is_refused():
    shared = options()
    shared.Distributed.configureProcessId(0, 2)
    for settings, dataset, more in [
        (shared, Stream(), {}),
        (shared, range(8), {"shuffle": True}),
        (options(), range(8), {"mode": DataLoaderMode.AsyncRebatched, "rebatched_worker_size": 2}),
        (options(), range(8), {"mode": DataLoaderMode.Async, "async_options": {"size": 2}}),
    ]:
        with pytest.raises(poptorch.Error):
            poptorch.DataLoader(settings, dataset, **more)
