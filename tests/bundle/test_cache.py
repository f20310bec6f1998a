"""From its second run, a program that loads a plain model starts no Python."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from native.calls import assert_close, dense, formula, in_torch, random

X = np.array([[-2, -1, 0], [1, 2, 3]], np.float32)


def described(scale=1.0):
    torch.manual_seed(0)
    members = dict(layer=nn.Linear(3, 3), scale=scale, levels=60, names=["H", "O"])
    return formula("self.layer(x) * self.scale", **members)


def saved(module, path):
    module.save(str(path))
    return path


def test_the_second_run_starts_no_python_and_gives_the_same_bits(steps, cache, tmp_path):
    path = saved(described(2.5), tmp_path / "net.pt")
    commands = "call", "int", "levels", "real", "scale", "text", "names"
    first, second = steps(path, *commands), steps(path, *commands)
    assert (first.has_python, second.has_python) == (True, False)
    assert first.lines == second.lines and second.lines[1:] == ["60", "2.5", "O"]
    (entry,) = cache.iterdir()
    assert entry.name.startswith(hashlib.sha256(path.read_bytes()).hexdigest())
    assert steps(path, "call", FERRULE_PLAN_CACHE=" Off ").has_python


@pytest.mark.skipif(not hasattr(torch, "export"), reason="this torch is too old to export")
def test_an_exported_model_is_cached_too(steps, cache, tmp_path):
    module, batch = dense([3, 5, 3]), {0: torch.export.Dim("batch")}
    program = torch.export.export(module, (torch.from_numpy(X),), dynamic_shapes=[batch])
    torch.export.save(program, tmp_path / "net.pt2")
    ferrule.load(tmp_path / "net.pt2")
    run = steps(tmp_path / "net.pt2", "call")
    assert not run.has_python
    np.testing.assert_allclose(run.values[0], in_torch(module, X).flat[[0, 1, 5]], 1e-5)


def test_another_file_of_the_same_name_is_another_model(cache, tmp_path):
    for scale in (1.0, 3.0, 1.0):
        net = ferrule.load(saved(described(scale), tmp_path / "net.pt"))
        assert_close(net(X), in_torch(described(scale), X))


def test_a_cached_model_still_does_all_else_after_its_file_is_overwritten(cache, tmp_path):
    module, path = described(), tmp_path / "net.pt"
    ferrule.load(saved(module, path))
    net = ferrule.load(path)
    saved(described(7.0), path)
    assert_close(net.attribute("layer.bias"), module.layer.bias.detach().numpy())
    assert "format=bundle" not in net.provenance and net.engine == "native"
    assert_close(net(X), in_torch(module, X))


def test_a_plan_that_calls_have_extended_is_kept(steps, cache, tmp_path):
    path = saved(formula("torch.stack(x.unbind(1)[::-1], 1)"), tmp_path / "net.pt")
    for width in (3, 5):
        assert ferrule.load(path, engine="native")(random(2, width)).shape == (2, width)
    for width in (3, 5):
        assert not steps(path, "call", width=width).has_python


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty", "of another model"])
def test_a_damaged_entry_only_costs_time(cache, tmp_path, damage):
    ferrule.load(saved(described(9.0), tmp_path / "other.pt"))
    (other,) = cache.iterdir()
    ferrule.load(path := saved(described(), tmp_path / "net.pt"))
    (entry,) = set(cache.iterdir()) - {other}
    good = entry.read_bytes()
    flipped = good[:900] + bytes([good[900] ^ 4]) + good[901:]
    forms = {"flipped": flipped, "cut": good[:700], "empty": b""}
    entry.write_bytes(forms.get(damage, other.read_bytes()))
    assert_close(ferrule.load(path)(X), in_torch(described(), X))
    assert entry.read_bytes() == good


def test_a_cache_that_cannot_be_written_only_costs_time(cache, tmp_path):
    cache.parent.write_text("not a folder")
    assert_close(ferrule.load(saved(described(), tmp_path / "net.pt"))(X), in_torch(described(), X))


def test_the_cache_drops_its_oldest_entries_to_keep_its_size(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_PLAN_CACHE", "1")
    for age, width in enumerate((300, 301, 302)):
        ferrule.load(path := saved(torch.jit.script(dense([width, 300])), tmp_path / "net.pt"))
        (entry,) = cache.glob(hashlib.sha256(path.read_bytes()).hexdigest() + "*")
        os.utime(entry, (age, age))
    assert sorted(entry.stat().st_mtime for entry in cache.iterdir()) == [1, 2]
    monkeypatch.setenv("FERRULE_PLAN_CACHE", "1GB")
    with pytest.raises(ferrule.Error, match=r"FERRULE_PLAN_CACHE.*megabytes"):
        ferrule.load(path)


def test_a_changed_model_is_not_cached(cache, tmp_path):
    module = described()
    module.define("def double_it(self):\n    self.scale *= 2.0\n    return torch.zeros(1)\n")
    net = ferrule.load(path := saved(module, tmp_path / "net.pt"))
    net.call("double_it")
    assert_close(net(X), 2 * in_torch(module, X))
    assert_close(ferrule.load(path)(X), in_torch(module, X))


@pytest.mark.slow
def test_many_processes_may_fill_it_at_once(steps, cache, tmp_path):
    path = saved(described(), tmp_path / "net.pt")
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: steps(path, "call"), range(12)))
    assert len({tuple(run.lines) for run in runs}) == 1 and len(list(cache.iterdir())) == 1


def test_a_large_bundle_holds_its_weights_once_or_shares_them(steps, tmp_path):
    module, weight_bytes = dense([2500, 2500, 2500]), 2 * 2500 * 2500 * 4
    saved(torch.jit.script(module), tmp_path / "net.pt")
    path = tmp_path / "net.fpef"
    assert main(["compile", str(tmp_path / "net.pt"), "-o", str(path)]) == 0
    own = steps(path, "call", width=2500)
    shared = steps(path, "call", width=2500, FERRULE_SHARE_WEIGHTS=1)
    assert own.lines == shared.lines and not own.has_python
    assert own.peak_bytes < 1.2 * weight_bytes and shared.private_bytes < 0.1 * weight_bytes

    shutil.copy(path, copy := tmp_path / "copy.fpef")
    kept, overwritten = ferrule.load(path), ferrule.load(copy)
    path.unlink()
    with copy.open("r+b") as file:
        file.truncate(1000)
    assert_close(kept.attribute("0.bias"), module[0].bias.detach().numpy())
    with pytest.raises(ferrule.Error, match="written over"):
        overwritten.attribute("0.bias")
