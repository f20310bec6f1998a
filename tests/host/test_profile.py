import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

OUTPUT_BYTES, NARROWED_INPUT_BYTES = 10 * 2 * 4, 10 * 3 * 4


@pytest.fixture(scope="module")
def program(build):
    return build(Path(__file__).with_name("profiled.c"))


def test_the_summary_counts_calls_and_copies_by_engine(program, small_models):
    title, _, *lines = program.run(cwd=small_models, env={"FERRULE_PROFILE": 1}).stderr.splitlines()
    assert title == "Ferrule profile"
    rows = {tuple(words[:2]): words[2:] for words in map(str.split, lines)}
    assert len(lines) == len(rows) == 4
    calls, total, mean, worst, copied, model = rows["forward", "torch"]
    assert (calls, int(copied), model) == ("3", 3 * OUTPUT_BYTES + NARROWED_INPUT_BYTES, "dense.pt")
    assert float(total) * 1000 == pytest.approx(3 * float(mean), abs=2)
    assert float(worst) >= float(mean) > 0
    assert (rows["forward", "native"][0], rows["forward", "native"][4]) == ("5", "0")


def test_each_rank_writes_a_whole_trace_of_its_own(program, small_models, tmp_path):
    shutil.copy(small_models / "dense.pt", tmp_path)
    done = program.run(cwd=tmp_path, env={"FERRULE_PROFILE": "trace.json", "PMI_RANK": 7})
    assert done.stderr == ""
    assert {path.name for path in tmp_path.iterdir()} == {"dense.pt", "trace.7.json"}
    events = json.loads((tmp_path / "trace.7.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X" and event["name"] == "forward"]
    assert Counter(event["args"]["engine"] for event in calls) == {"native": 5, "torch": 3}
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in zip(calls, calls[1:]))


@pytest.mark.parametrize("setting", ["yes please", "/nowhere/trace.json"])
def test_a_bad_setting_fails_the_load(program, small_models, setting):
    done = program.run(cwd=small_models, env={"FERRULE_PROFILE": setting}, check=False)
    assert done.returncode != 0 and setting in done.stderr and "FERRULE_PROFILE" in done.stderr
