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
