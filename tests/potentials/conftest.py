import functools
from pathlib import Path

import pytest

from ferrule._cli import main
from potentials import toy
from potentials.runs import Lammps
from support.programs import ROOT, run


@pytest.fixture(scope="session")
def toy_bundle(tmp_path_factory):
    """`toy_bundle(layers)` is the path of the toy potential, converted from SevenNet's form."""
    folder = tmp_path_factory.mktemp("potentials")

    @functools.lru_cache(maxsize=None)
    def bundle(layers):
        model = toy.save(toy.AsSevenNet(layers), folder / f"toy{layers}.pt")
        assert main(["potential", str(model)]) == 0
        return model.with_suffix(".fpef")

    return bundle


@pytest.fixture(scope="session")
def shared_potentials(shared_models):
    return shared_models.with_name("potentials")


@pytest.fixture(scope="session")
def lammps_programs():
    return Path(run([ROOT / "tools" / "ensure-lammps"]).stdout.strip())


@pytest.fixture
def lammps(lammps_programs, tmp_path):
    return Lammps(lammps_programs, tmp_path)
