"""A warm cache and a bundle leave the host as a cold start does."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from native.calls import dense, formula, random
from support.programs import run

NOISE = "import ferrule, numpy; print(ferrule.load('net.pt')(numpy.zeros((1, 3), 'f4')))"


@pytest.mark.parametrize("way", ["host", "preload"])
def test_a_seed_for_torch_counts_with_a_warm_cache_too(way, cache, tmp_path, monkeypatch):
    formula("x + torch.randn_like(x)").save(str(tmp_path / "net.pt"))
    (tmp_path / "seeding.py").write_text("import torch; torch.manual_seed(3)")
    expected = ferrule.load(tmp_path / "net.pt", seed=3)(np.zeros((1, 3), "float32"))
    assert list(cache.iterdir())
    code = f"import seeding; {NOISE}" if way == "host" else NOISE
    variables = {"FERRULE_PRELOAD": "seeding.py"} if way == "preload" else {}
    assert run([sys.executable, "-c", code], variables, cwd=tmp_path).stdout == f"{expected}\n"


def test_a_preload_from_the_environment_runs_with_a_warm_cache(cache, tmp_path, monkeypatch):
    torch.jit.script(dense([3, 3])).save(str(tmp_path / "net.pt"))
    ferrule.load(tmp_path / "net.pt")
    (tmp_path / "marking.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w').close()")
    monkeypatch.setenv("FERRULE_PRELOAD", str(tmp_path / "marking.py"))
    ferrule.load(tmp_path / "net.pt")
    assert (tmp_path / "mark").exists()


def test_what_calls_add_to_a_bundle_needs_python_only_once(steps, cache, tmp_path):
    ferrule.compile(formula("x.softmax(1)"), random(2, 5), path := tmp_path / "net.fpef")
    assert not steps(path, "call", width=5).has_python
    ferrule.load(path)(random(2, 6))
    later = steps(path, "call", width=6)
    assert (later.engine, later.has_python) == ("native", False)


def test_large_bundles_keep_no_descriptors(build, tmp_path):
    ferrule.compile(torch.jit.script(dense([600, 600, 3])), None, path := tmp_path / "net.fpef")
    assert path.stat().st_size > 2 << 20
    done = subprocess.run(
        [build(Path(__file__).with_name("many.c")).path, path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "ulimit -n" in done.stdout, done.stderr


def test_cached_plans_are_private(cache, small_models):
    ferrule.load(small_models / "dense.pt")
    (entry,) = cache.iterdir()
    assert [each.stat().st_mode & 0o777 for each in (cache, entry)] == [0o700, 0o600]


def test_large_metadata_is_read_on_demand_and_not_copied_to_the_cache(cache, tmp_path):
    extra = {"table": bytes(3 << 20), "units": b"K/s"}
    torch.jit.save(torch.jit.script(dense([3, 3])), str(path := tmp_path / "net.pt"), extra)
    ferrule.compile(path, None, tmp_path / "net.fpef")
    for file in (path, path, tmp_path / "net.fpef"):
        model = ferrule.load(file)
        assert {key: model.metadata(key) for key in extra} == extra
    assert max(entry.stat().st_size for entry in cache.iterdir()) < 1 << 20


def test_inspect_tells_the_engine_of_a_call(tmp_path, capsys):
    def inspected(*inputs):
        np.savez(tmp_path / "call.npz", *inputs)
        options = ["--inputs", str(tmp_path / "call.npz")] if inputs else []
        assert main(["inspect", "--json", "--load", str(tmp_path / "net.pt"), *options]) == 0
        return json.loads(capsys.readouterr().out)

    code = "torch.unique(x) + torch.linalg.eigvals(x).abs().sum() if odd else x.softmax(1)"
    formula(code, "x, odd: bool", layer=nn.Identity()).save(str(tmp_path / "net.pt"))
    assert "--inputs" in inspected()["reason"] and inspected()["engine"] != "torch"
    assert inspected(random(3, 3), False)["engine"] == "native"
    refused = inspected(random(3, 3), True)
    assert refused["engine"] == "torch" and len(refused["obstacles"]) == 2
