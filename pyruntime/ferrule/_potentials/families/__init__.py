"""One adapter for each family. Its `adapt` returns None for a file that is not of that family."""

from __future__ import annotations

from ferrule._base.errors import Error, Status
from ferrule._formats import aoti
from ferrule._potentials.families import mace, matgl, nequip, pet, schnetpack, sevennet
from ferrule._potentials.maker_file import Adapted, MakerFile

# NequIP's is last, since other families' files may borrow its metadata.
_ADAPTERS = (mace, sevennet, matgl, schnetpack, pet, nequip)


def adapt(file: MakerFile) -> Adapted:
    if aoti.recognises(file.source):
        raise Error(
            Status.FILE,
            "it holds only machine code from AOTInductor, and no graph to compile. Give the file "
            "that it was compiled from: for NequIP or Allegro, the checkpoint or the .nequip.zip.",
        )
    for adapter in _ADAPTERS:
        adapted = adapter.adapt(file)
        if adapted and file.request.head and adapter not in (mace, pet):
            raise Error(Status.ARGUMENT, f"{adapted.family} has no heads here. Leave out --head.")
        if adapted:
            return adapted
    raise Error(
        Status.FILE,
        "it is not a potential of a known family: MACE, SevenNet, NequIP, Allegro, matgl, "
        "SchNetPack or PET. Give the file that the maker exports for LAMMPS. For a model of your "
        "own, save it with the inputs and results of docs/potentials.md, and convert it with "
        "`ferrule potential --cutoff R --elements NAME...`.",
    )
