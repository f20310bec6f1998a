import re
import sys

from support.programs import ROOT, run


def test_the_demo_trains_a_closure_that_improves_forecasts(tmp_path):
    short = ["--samples", 1000, "--steps", 300, "--forecasts", 10]
    done = run([sys.executable, ROOT / "examples/lorenz96/demo.py", "--output", tmp_path, *short])
    without, with_it = map(float, re.findall(r"the network: *(\S+)", done.stdout))
    assert with_it < without / 3
    assert "Engine: native" in done.stdout
    assert float(re.search(r"Time per call: *(\S+)", done.stdout)[1]) > 0
    assert (tmp_path / "lorenz96.png").read_bytes().startswith(b"\x89PNG")


def test_4d_var_passes_the_taylor_test_and_finds_a_better_state(tmp_path):
    script = ROOT / "examples/lorenz96/assimilate.py"
    done = run([sys.executable, script, "--output", tmp_path, "--samples", 1000, "--steps", 300])
    assert abs(float(re.search(r"is right\): *(\S+)", done.stdout)[1]) - 2) < 0.01
    assert float(re.search(r"mismatch: *(\S+)", done.stdout)[1]) < 1e-12
    changes = re.findall(r"(\S+) to +(\S+)", done.stdout)[-2:]
    assert len(changes) == 2
    for before, after in changes:
        assert float(after) < float(before) / 4
    assert "Engine: native" in done.stdout
    assert (tmp_path / "assimilation.png").read_bytes().startswith(b"\x89PNG")
