"""The manual's listings work, its links lead somewhere, and its quoted messages are real."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from ferrule._cli import main
from support.programs import ROOT

PAGES = {"README.md": ROOT / "README.md"}
PAGES.update((str(path.relative_to(ROOT / "docs")), path) for path in ROOT.glob("docs/**/*.md"))
PAGES = dict(sorted(PAGES.items()))

# Listings that need the models or installs of another test, which runs them.
RUN_ELSEWHERE = {
    "building.md": ("sh cmake meson make", "builds/test_build_systems.py"),
    "installing.md": ("sh", "builds/test_installs.py"),
    "fortran.md": ("fortran", "fortran/test_sources.py"),
    "gpus.md": ("fortran", "fortran/test_sources.py"),
    "cp2k.md": ("fortran", "fortran/test_sources.py"),
    "ftorch.md": ("fortran sh", "ftorch/"),
    "training.md": ("fortran", "training/test_hosts.py"),
    "trainer.md": ("c python", "training/test_hosts.py"),
    "mpi.md": ("fortran", "training/test_hosts.py"),
    "poptorch.md": ("python", "poptorch_api/test_options.py"),
    "potentials.md": ("sh", "examples/test_md.py"),
}
# These need hardware or the reader's own program.
NOT_RUN = ("--target ipu", "./program", "captured/")


def listings(page):
    elsewhere = RUN_ELSEWHERE.get(page, ("",))[0].split()
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, text) for kind, text in found if kind not in ("text", *elsewhere)]


@pytest.mark.parametrize("page", [page for page in PAGES if listings(page)])
def test_a_pages_listings_run_in_order(page, build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec((ROOT / "examples" / "make_model.py").read_text(), {})
    for name in ("micro_batch.npz", "columns.npz"):
        np.savez(name, np.ones((16, 3), "float32"))
    for number, (kind, text) in enumerate(listings(page)):
        source = tmp_path / f"listing{number}.{'f90' if kind == 'fortran' else kind}"
        source.write_text(text)
        if kind == "sh":
            for line in text.splitlines():
                if not any(words in line for words in NOT_RUN):
                    program, *arguments = shlex.split(line, comments=True)
                    assert program == "ferrule" and main(arguments) == 0, line
        elif kind == "python":
            runpy.run_path(str(source), run_name="__main__")
        else:
            assert kind in ("fortran", "c", "cpp")
            assert build(source).run().stderr == ""


def test_the_tests_that_run_other_listings_exist():
    assert all((ROOT / "tests" / test).exists() for _, test in RUN_ELSEWHERE.values())


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "../CHANGELOG.md", "../examples/README.md"])
def test_links_lead_somewhere(page):
    source = PAGES.get(page, ROOT / "docs" / page)
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", source.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = source.parent / target if target else source
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", list(PAGES)[1:])
def test_every_page_is_listed_in_the_readme_or_among_the_internals(page):
    index, link = ("architecture.md", page) if "/" in page else ("README.md", f"docs/{page}")
    assert f"({link})" in PAGES[index].read_text()


def test_the_folders_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+/(?:[\w.]+)?)`", PAGES["architecture.md"].read_text())
    places = (ROOT, ROOT / "pyruntime" / "ferrule")
    assert [name for name in named if not any((place / name).exists() for place in places)] == []


def test_troubleshooting_quotes_real_messages():
    folders = (ROOT / name for name in ("capi", "fortran", "packaging", "pyruntime"))
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    files = (path for path in files if path.suffix != ".pyc")
    code = re.sub(r"""["']\s*\n\s*f?["']""", "", "".join(map(Path.read_text, files)))
    tables = PAGES["troubleshooting.md"].read_text().partition("## It is slow")[0]
    quoted = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE)))
    assert len(quoted) > 20 and [words for words in quoted if words not in code] == []
