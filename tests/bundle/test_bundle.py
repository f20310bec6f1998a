import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from ferrule._formats import bundle as bundle_format
from native.calls import formula
from support.programs import ROOT, run

HERE = Path(__file__).parent
X, Y = np.array([[1.0, 2, 3], [5, 1, 0]]), [[15, 0], [8, 4]]


def compiled(model, output, *options):
    assert main(["compile", str(model), "-o", str(output), *map(str, options)]) == 0
    return output


@pytest.fixture(scope="module")
def bundle(small_models, tmp_path_factory):
    return compiled(small_models / "dense.pt", tmp_path_factory.mktemp("bundle") / "dense.fpef")


@pytest.fixture(scope="module")
def program(build):
    return build(HERE / "standalone.f90")


def test_a_bundle_opens_a_handful_of_files_and_no_python(program, bundle, small_models, tmp_path):
    trace = tmp_path / "trace"
    done = run(["strace", "-f", "-z", "-e", "trace=open,openat", "-o", trace, program.path, bundle])
    results, provenance = done.stdout.splitlines()
    assert results == "15 0 8 4 K/s"
    assert hashlib.sha256((small_models / "dense.pt").read_bytes()).hexdigest() in provenance
    assert "engine=native" in provenance
    opened = {Path(path).name for path in re.findall(r'"(.*)"', trace.read_text())}
    assert bundle.name in opened and len(opened) <= 10
    assert not [name for name in opened if "python" in name or name.endswith((".py", ".pyc"))]


def test_it_runs_where_only_the_library_was_copied(program, bundle, tmp_path):
    shutil.copy(Path(ferrule.__file__).with_name("lib") / "libferrule.so", tmp_path)
    done = program.run(bundle, "wrong shape", env={"LD_LIBRARY_PATH": tmp_path}, clean_env=True)
    results, _, message = done.stdout.splitlines()
    assert results == "15 0 8 4 K/s"
    assert "(3, batch)" in message and "outside its Python package" in message


def test_it_runs_on_a_cpu_with_other_kernels(program, bundle):
    lines = program.run(bundle, env={"FERRULE_KERNELS": "portable"}).stdout.splitlines()
    assert lines[0] == "15 0 8 4 K/s" and "kernels=portable" in lines[1]


def test_the_original_model_serves_other_calls_even_after_the_file_is_gone(small_models, tmp_path):
    path = compiled(small_models / "described.pt", tmp_path / "net.fpef")
    net, on_torch = ferrule.load(path), ferrule.load(path, engine="torch")
    path.unlink()
    assert net.call("cube", np.array([2])) == 8 and net.engine == "torch"
    assert (net(X) / 4.5).tolist() == (on_torch(X) / 4.5).tolist() == Y
    assert net.engine == "native" and net.metadata("binary") == on_torch.metadata("binary")
    with pytest.raises(ferrule.Error, match='"units"'):
        net.metadata("author")


def test_a_missing_device_is_still_an_error(bundle):
    with pytest.raises(ferrule.Error, match="cuda:99"):
        ferrule.load(bundle, device="cuda:99")


def test_inspect_shows_the_model_inside(bundle, capsys):
    assert main(["inspect", "--json", str(bundle)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["format"], report["compiled_from"]) == ("bundle", "torchscript")
    assert report["signatures"] == ["forward(input: Tensor) -> Tensor"]
    assert report["metadata"]["units"] == "K/s"


def test_a_model_that_does_not_lower_is_refused_with_the_reason(tmp_path, capsys):
    formula("torch.i0(self.layer(x))", layer=nn.Linear(3, 4)).save(tmp_path / "net.pt")
    assert main(["compile", str(tmp_path / "net.pt"), "-o", str(tmp_path / "x")]) == 1
    assert "i0" in capsys.readouterr().err and not (tmp_path / "x").exists()


def test_example_inputs_fix_shapes_that_the_model_leaves_open(tmp_path):
    torch.manual_seed(0)
    network, x = nn.Conv1d(2, 3, 3).eval(), torch.randn(4, 2, 9)
    torch.jit.script(network).save(tmp_path / "net.pt")
    np.save(tmp_path / "x.npy", x.numpy())
    path = compiled(tmp_path / "net.pt", tmp_path / "net.fpef", "--inputs", tmp_path / "x.npy")
    found = ferrule.load(path, engine="native")(x[:3].numpy())
    np.testing.assert_allclose(found, network(x[:3]).detach(), atol=1e-5)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_damage_and_newer_versions_are_refused(bundle, small_models, tmp_path, monkeypatch, engine):
    content, path = bundle.read_bytes(), tmp_path / "bad.fpef"
    flipped = content[:-200] + bytes([content[-200] ^ 1]) + content[-199:]
    for damaged in (content[: len(content) // 2], flipped):
        path.write_bytes(damaged)
        with pytest.raises(ferrule.Error, match=r"bad.fpef: .*(corrupt|truncated)"):
            ferrule.load(path, engine=engine)
    with monkeypatch.context() as patch:
        patch.setattr(bundle_format, "_VERSION", 3)
        compiled(small_models / "dense.pt", path)
    with pytest.raises(ferrule.Error, match=r"version is 3.*Upgrade"):
        ferrule.load(path, engine=engine)


def test_the_reader_stays_in_bounds_under_address_sanitizer(bundle, tmp_path):
    capi = ROOT / "capi"
    sources = [
        HERE / "fuzz.c",
        capi / "model" / "bundle.c",
        *(capi / "base" / f"{stem}.c" for stem in ("bytes", "error")),
    ]
    flags = ["-O1", "-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run(["cc", *flags, f"-I{capi}/include", f"-I{capi}", *sources, "-o", tmp_path / "fuzz"])
    accepted, refused = map(int, run([tmp_path / "fuzz", bundle]).stdout.split())
    assert accepted > 100 and refused > 100


def test_a_bundle_from_the_first_release_still_opens():
    """`support.models.dense`, compiled with version 1 of the container, bundle and plan."""
    for engine in ("native", "torch"):
        net = ferrule.load(HERE / "version1.fpef", engine=engine)
        assert net(X).tolist() == Y and net.metadata("units") == b"K/s"
