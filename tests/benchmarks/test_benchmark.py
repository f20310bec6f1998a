"""The benchmark runs, and its contenders agree. No time is judged here."""

import re
import sys

import numpy as np
import pytest

from support.programs import ROOT, run


def test_the_docs_have_a_place_for_each_section():
    document = (ROOT / "docs/performance.md").read_text()
    sections = list((ROOT / "benchmarks/sections").glob("[!_]*.py"))
    assert sections
    for section in sections:
        assert f"<!-- {section.stem} -->" in document


@pytest.mark.slow
def test_the_dense_sections_run_and_all_contenders_agree():
    sections = ["dense", "memory", "scaling"]
    command = [sys.executable, ROOT / "benchmarks/run.py", "--quick", "-w", "eddy", "-s", *sections]
    report = run(command).stdout
    assert re.findall(r"^## (\w+)", report, re.M) == sections
    for row in ("eddy 1", "eddy 4,736"):
        assert re.search(rf"^\| {row} +(\| [\d,.]+ +){{7,8}}\|$", report, re.M)


@pytest.mark.slow
@pytest.mark.parametrize("section", sorted((ROOT / "benchmarks/sections").glob("[!_]*.py")))
def test_each_section_runs_on_all_workloads(section, shared_models):
    report = run([sys.executable, ROOT / "benchmarks/run.py", "--quick", "-s", section.stem]).stdout
    assert re.search(rf"^## {section.stem}$.*^\| ", report, re.M | re.S)


@pytest.mark.parametrize("wrong", [1.001, np.nan])
def test_a_contender_with_other_outputs_ends_the_run(wrong, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from harness.callers import require_agreement

    class Fixed:
        def __init__(self, *values):
            self.outputs = lambda: {"y": np.array(values, np.float32)}

    with pytest.raises(SystemExit, match='"y" of second is off that of first'):
        require_agreement("case", {"first": Fixed(0, 1), "second": Fixed(0, wrong)})


@pytest.fixture
def documents(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from harness.documents import Documents

    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        (tmp_path / name).write_text((ROOT / name).read_text())
    return Documents(tmp_path)


def test_a_section_rewrites_only_its_own_figures_and_leaves_its_goals_out(documents):
    from harness.report import Headline, Report, Table, at_least

    page, readme = documents.page.read_text(), documents.readme.read_text()
    report = Report(
        [Table(["Case", "Gain"], [["one", at_least(2, 3)]])],
        [Headline("One", 2e-3, 8e-3, {"Slow": 6e-3, "Fast": 3e-3})],
    )
    documents.write("startup", report, "Measured elsewhere.\n")

    assert "2.00 (≥ 3: **missed**)" in report.markdown(goals=True)
    new = "| Case | Gain |\n| ---- | ---- |\n| one  | 2.00 |\n\nMeasured elsewhere.\n"
    place = r"(?s)(?<=<!-- startup -->\n\n).*(?=\n<!-- end of startup)"
    assert documents.page.read_text() == re.sub(place, new, page)
    row = "| One <!-- startup --> | 2.00 ms | 4.00 | 1.50 (Fast) |\n"
    assert documents.readme.read_text() == re.sub(r"(.*<!-- startup -->.*\n)+", row, readme)


def test_a_section_without_a_place_in_the_docs_is_refused_before_it_is_measured(documents):
    with pytest.raises(SystemExit, match="needs the lines <!-- new --> and"):
        documents.require_places(["dense", "new"])
