"""The C and Fortran sources depend on each other in one direction only."""

import re

import pytest

from support.programs import ROOT

CAPI, FORTRAN = ROOT / "capi", ROOT / "fortran"
# A folder may use itself and those on a lower level.
C_LEVELS = {
    "include": 0,
    "base": 1,
    "host": 2,
    "native": 3,
    "python": 4,
    "ranks": 5,
    "model": 5,
    "training": 6,
    "api": 7,
    "cp2k": 1,
}
FORTRAN_LEVELS = {"include": 0, "core": 1, "ferrule": 2, "torch_api": 2, "ftorch": 2}


def folder_of(path):
    return path.relative_to(ROOT).parts[1]


def c_includes():
    for path in CAPI.rglob("*.[ch]"):
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.M):
            places = [path.parent, CAPI / folder_of(path), CAPI, CAPI / "include"]
            found = [place / name for place in places if (place / name).exists()]
            assert found, f"{path} must name the folder of {name}"
            yield path, found[0].resolve()


def fortran_uses():
    texts = {path: path.read_text() for path in FORTRAN.glob("*/*")}
    homes = {
        name: path
        for path, text in texts.items()
        for name in re.findall(r"^module (\w+)$", text, re.M)
    }
    for path, text in texts.items():
        for name in re.findall(r"^\s*use (\w+)", text, re.M):
            yield path, homes[name]
        for name in re.findall(r'^#(?:include|define TEMPLATE) "(.+)"', text, re.M):
            assert name.startswith("../"), f"{path} must give {name} as ../folder/{name}"
            yield path, (path.parent / name).resolve()


@pytest.mark.parametrize("uses, levels", [(c_includes, C_LEVELS), (fortran_uses, FORTRAN_LEVELS)])
def test_a_folder_uses_only_those_below_it(uses, levels):
    crossings = [(a, b) for a, b in uses() if folder_of(a) != folder_of(b)]
    assert len(crossings) > 50
    assert [(a, b) for a, b in crossings if levels[folder_of(a)] <= levels[folder_of(b)]] == []


def test_no_c_files_form_a_circle():
    """A source and its header count as one."""
    edges = {(a.with_suffix(""), b.with_suffix("")) for a, b in c_includes()}
    edges = {(a, b) for a, b in edges if a != b}
    while True:
        users = {a for a, _ in edges}
        remaining = {(a, b) for a, b in edges if b in users}
        if remaining == edges:
            break
        edges = remaining
    assert edges == set()


def test_no_two_sources_share_a_name():
    for sources in (list(CAPI.rglob("*.c")), list(FORTRAN.rglob("*.[fF]90"))):
        assert len({path.stem for path in sources}) == len(sources)


def test_the_list_of_fortran_sources_is_complete():
    listed = {FORTRAN / name for name in (FORTRAN / "sources.txt").read_text().split()}
    assert listed == set(FORTRAN.rglob("*.[fF]90"))
