"""A model file's metadata. A small file may hold a huge entry, so large ones are read on demand."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping, NamedTuple

from ferrule._base.errors import Error, Status

#: What a compressed entry may expand to. One that is stored as it is may have any size.
MOST_INFLATED_BYTES = 256 << 20
#: Of the entries that are read with the model and copied beside its plans, all together.
SMALL_BYTES = 1 << 20


class Unread(NamedTuple):
    size: int
    is_compressed: bool
    read: Callable[[], bytes]


class Metadata(Mapping[str, bytes]):
    """The file stays open only while there are `Unread` entries."""

    def __init__(self, entries: Mapping[str, bytes | Unread]) -> None:
        self.entries = entries

    def size(self, key: str) -> int:
        entry = self.entries[key]
        return entry.size if isinstance(entry, Unread) else len(entry)

    def small(self) -> dict[str, bytes]:
        """The smallest entries, as many as fit in `SMALL_BYTES`. It reads no other."""
        chosen, room = set(), SMALL_BYTES
        for key in sorted(self, key=self.size):
            room -= self.size(key)
            if room >= 0:
                chosen.add(key)
        return {key: self[key] for key in self if key in chosen}

    def with_small_read(self) -> Metadata:
        """So that most models need their file no longer."""
        return Metadata({**self.entries, **self.small()})

    def __getitem__(self, key: str) -> bytes:
        entry = self.entries[key]
        if not isinstance(entry, Unread):
            return entry
        if entry.is_compressed and entry.size > MOST_INFLATED_BYTES:
            raise Error(
                Status.FILE,
                f'its metadata "{key}" expands to {entry.size} bytes, and the limit is '
                f"{MOST_INFLATED_BYTES >> 20} MB. Save the model with that entry uncompressed.",
            )
        return entry.read()

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
