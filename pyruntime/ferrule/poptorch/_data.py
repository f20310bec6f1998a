"""`DataLoader` and `AsynchronousDataAccessor`, on torch's loader and its worker processes."""

from __future__ import annotations

import inspect
import itertools
from typing import Any, Iterable, Iterator, List, Mapping

import torch
from torch.utils import data

from ferrule._torch import modules
from ferrule.poptorch._errors import Invalid, integer, of_type
from ferrule.poptorch.enums import DataLoaderMode, SharingStrategy
from ferrule.poptorch.options import Options


class _Share:
    """Samples this process's part of a dataset. All processes shuffle alike in each epoch."""

    def __init__(self, size: int, options: Options, shuffle: bool, multiple: int | None) -> None:
        """With `multiple`, all processes get the same number of whole batches of that size."""
        rank, count = options.Distributed.processId, options.Distributed.numProcesses
        if shuffle and not options.exists("random_seed"):
            raise Invalid("processes must shuffle alike. Give all the same Options.randomSeed.")
        self._size = size
        self._generator = torch.Generator().manual_seed(options.random_seed) if shuffle else None
        each, extra = divmod(size - size % (multiple * count) if multiple else size, count)
        self._start, self._length = rank * each + min(rank, extra), each + (rank < extra)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        part = slice(self._start, self._start + self._length)
        if self._generator is None:
            yield from range(self._size)[part]
        else:
            yield from torch.randperm(self._size, generator=self._generator)[part].tolist()


class _Combined:
    """Joins the micro-batches of a batch sampler into those of one call."""

    def __init__(self, sampler: Any, count: int, drop_last: bool, keeps_apart: bool) -> None:
        self._sampler, self._count, self._drop_last = sampler, count, drop_last
        self._keeps_apart = keeps_apart

    def __len__(self) -> int:
        return _batches(len(self._sampler), self._count, self._drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        for group in data.BatchSampler(self._sampler, self._count, self._drop_last):
            parts = [_MicroBatch(indices) for indices in group]  # type: ignore[call-overload]
            yield parts if self._keeps_apart else list(itertools.chain.from_iterable(parts))


class _MicroBatch(List[Any]):
    """The indices of one."""


class _ByMicroBatch:
    """A dataset that also gives all items of a micro-batch at once."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_dataset":
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, _MicroBatch):
            return self._dataset[index]
        fetch = getattr(self._dataset, "__getitems__", None)
        return fetch(list(index)) if fetch else [self._dataset[each] for each in index]


class _CollateEach:
    """Collates each micro-batch by itself, and joins the results."""

    def __init__(self, collate: Any) -> None:
        self._collate = collate

    def __call__(self, micro_batches: list[Any]) -> Any:
        collated = [self._collate(items) for items in micro_batches]
        try:
            return _across(_join, collated)
        except RuntimeError as error:
            raise Invalid(
                "with a batch_sampler, collate_fn gets one micro-batch at a time, and its results "
                f"cannot be joined: {error} Return tensors of one form, padded to one shape."
            ) from None


def _batches(rows: int, size: int, drop_last: bool) -> int:
    return rows // size if drop_last else -(-rows // size)


def _is_column(batch: Any) -> bool:
    """Whether it has an entry for each row. torch collates strings into a list."""
    is_text = isinstance(batch, (list, tuple)) and all(isinstance(v, (str, bytes)) for v in batch)
    return is_text or isinstance(batch, torch.Tensor)


def _form(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return set(batch)
    is_record = isinstance(batch, (list, tuple)) and not _is_column(batch)
    return f"{len(batch)} members" if is_record else type(batch).__name__


def _across(function: Any, batches: list[Any]) -> Any:
    """Apply `function` to the corresponding columns of batches that have the same form."""
    first = batches[0]
    if any(_form(batch) != _form(first) for batch in batches):
        raise Invalid(f"the batches have the forms {[_form(batch) for batch in batches]}.")
    if _is_column(first):
        return function(batches)
    if isinstance(first, Mapping):
        return {key: _across(function, [batch[key] for batch in batches]) for key in first}
    of_type("a member of a batch", first, torch.Tensor, Mapping, list, tuple)
    members = [_across(function, list(column)) for column in zip(*batches)]
    return type(first)(*members) if hasattr(first, "_fields") else type(first)(members)


def _join(columns: list[Any]) -> Any:
    if isinstance(columns[0], torch.Tensor):
        return torch.cat([torch.atleast_1d(column) for column in columns])
    return list(itertools.chain.from_iterable(columns))


def _rows(batch: Any) -> int:
    lengths: list[int] = []
    _across(lambda columns: lengths.append(len(columns[0])), [batch])
    return lengths[0]


def _part(batch: Any, rows: slice) -> Any:
    return _across(lambda columns: columns[0][rows], [batch])


def _rebatch(batches: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    pending, rows = [], 0
    for batch in batches:
        pending.append(batch)
        rows += _rows(batch)
        if rows >= size:
            joined, whole = _across(_join, pending), rows - rows % size
            yield from (_part(joined, slice(i, i + size)) for i in range(0, whole, size))
            pending, rows = [_part(joined, slice(whole, None))], rows - whole
    if rows and not drop_last:
        yield _across(_join, pending)


def _worker_settings(
    buffer_size: int = 3,
    miss_sleep_time_in_ms: float = 0.1,
    load_indefinitely: bool = True,
    early_preload: bool = True,
    sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
) -> dict[str, Any]:
    """For torch's loader, which blocks instead of polling and starts when it is iterated."""
    of_type("sharing_strategy", sharing_strategy, SharingStrategy)
    return {"prefetch_factor": integer("buffer_size", buffer_size)}


class DataLoader(data.DataLoader):
    """torch's loader, with batches for one call of a model. `batch_size` is the micro-batch."""

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: Mapping[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Any = None,
        **kwargs: Any,
    ) -> None:
        count = of_type("options", options, Options)._micro_batches()
        is_stream = isinstance(dataset, data.IterableDataset)
        combined = None if batch_size is None else integer("batch_size", batch_size) * count
        if options.Distributed.numProcesses > 1 and auto_distributed_partitioning:
            is_sampled = batch_sampler is not None or kwargs.get("sampler") is not None
            if is_stream or is_sampled or combined is None:
                raise Invalid(
                    "only a dataset with indices, a batch_size and no sampler can be shared among "
                    "processes. Share it yourself, and pass auto_distributed_partitioning=False."
                )
            multiple = combined if drop_last else None
            kwargs["sampler"] = _Share(len(dataset), options, bool(shuffle), multiple)
            shuffle = None
        if of_type("mode", mode, DataLoaderMode) is not DataLoaderMode.Sync:
            unknown = set(async_options or ()) - set(inspect.signature(_worker_settings).parameters)
            if unknown:
                raise Invalid(f'async_options has no "{min(unknown)}". Leave it out.')
            num_workers = max(num_workers, 1)
            kwargs = {**_worker_settings(**(async_options or {})), **kwargs}
        loaded, self._rebatching = combined, None
        if mode is DataLoaderMode.AsyncRebatched:
            if not combined or not 0 < (rebatched_worker_size or 1) <= combined:
                raise Invalid(
                    f"rebatched_worker_size is {rebatched_worker_size} and the combined batch is "
                    f"{combined}. Give a batch_size, and keep the first within the second."
                )
            # Only the workers of a stream each end in a short batch.
            if is_stream:
                self._rebatching = combined, drop_last
                loaded, drop_last = rebatched_worker_size or combined, False
        if batch_sampler is not None:
            if batch_size not in (1, None):
                raise Invalid("a batch_sampler sets the batch size. Leave out batch_size.")
            keeps_apart = count > 1 and kwargs.get("collate_fn") is not None and not is_stream
            if keeps_apart:
                dataset = _ByMicroBatch(dataset)
                kwargs["collate_fn"] = _CollateEach(kwargs["collate_fn"])
            kwargs["batch_sampler"] = _Combined(batch_sampler, count, drop_last, keeps_apart)
            micro_batch = getattr(batch_sampler, "batch_size", None)
            loaded, drop_last, combined = 1, False, micro_batch and micro_batch * count
        super().__init__(
            dataset,
            batch_size=loaded,
            shuffle=shuffle,
            num_workers=num_workers,
            drop_last=drop_last and loaded is not None,
            persistent_workers=num_workers > 0 and persistent_workers is not False,
            **kwargs,
        )
        self._options, self._combined = options, combined
        options._freeze()

    @property
    def combinedBatchSize(self) -> int | None:
        """The rows of each batch: micro-batch x iterations x replicas x accumulation."""
        return self._combined

    @property
    def options(self) -> Options:
        return self._options

    def __len__(self) -> int:
        if self._rebatching:
            return _batches(len(self.dataset), *self._rebatching)  # type: ignore[arg-type]
        return super().__len__()

    def __iter__(self) -> Any:
        batches = super().__iter__()
        return _rebatch(batches, *self._rebatching) if self._rebatching else batches

    def terminate(self) -> None:
        """End the worker processes. Another epoch starts new ones."""
        modules.stop_workers(self)


class _Stream(data.IterableDataset):
    def __init__(self, source: Any) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        source = self._source
        if hasattr(source, "__iter__") or not hasattr(source, "__len__"):
            return iter(source)
        return (source[index] for index in range(len(source)))


def _unchanged(item: Any) -> Any:
    return item


class AsynchronousDataAccessor:
    """Iterates over a dataset or loader in another process, up to `buffer_size` items ahead."""

    def __init__(
        self,
        dataset: Any,
        buffer_size: int = 3,
        miss_sleep_time_in_ms: float = 0.1,
        load_indefinitely: bool = True,
        early_preload: bool = True,
        sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
        rebatched_size: int | None = None,
    ) -> None:
        settings = _worker_settings(buffer_size, sharing_strategy=sharing_strategy)
        self._dataset = self._loader = dataset
        # A loader with workers is ahead already, and a worker may not have workers of its own.
        if not (isinstance(dataset, data.DataLoader) and dataset.num_workers):
            settings.update(num_workers=1, persistent_workers=True, collate_fn=_unchanged)
            self._loader = data.DataLoader(_Stream(dataset), batch_size=None, **settings)
        self.rebatched_size = rebatched_size and integer("rebatched_size", rebatched_size)
        self._drop_last = getattr(dataset, "drop_last", True)
        self._items: Iterator[Any] | None = None

    def __len__(self) -> int:
        source = self._dataset
        if not self.rebatched_size:
            return len(source)
        if not isinstance(source, data.DataLoader) or not source.batch_size:
            raise TypeError("only a loader with a batch size has a known length when rebatched")
        rows = min(len(source) * source.batch_size, len(source.sampler))  # type: ignore[arg-type]
        return _batches(rows, self.rebatched_size, self._drop_last)

    def __iter__(self) -> AsynchronousDataAccessor:
        self._items = iter(self._loader)
        if self.rebatched_size:
            self._items = _rebatch(self._items, self.rebatched_size, self._drop_last)
        return self

    def __next__(self) -> Any:
        if self._items is None:
            iter(self)
        assert self._items is not None
        return next(self._items)

    def terminate(self) -> None:
        """End the worker process. Another epoch starts a new one."""
        self._items = None
        modules.stop_workers(self._loader)
