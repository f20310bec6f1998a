"""Options and paths as people type them."""

import numpy as np
import pytest

import ferrule
import ferrule.poptorch as poptorch
from support.programs import ROOT

X = np.array([[1.0, 2, 3]])


@pytest.mark.parametrize("device", ["CPU", "cpu:0", " Cpu\t", "CPU:0\r", "Auto", " "])
def test_a_device_ignores_case_and_blanks(small_models, monkeypatch, device):
    assert ferrule.load(small_models / "dense.pt", device=device).device == "cpu"
    monkeypatch.setenv("FERRULE_DEVICE", device)
    assert ferrule.load(small_models / "dense.pt").engine == "native"


def test_other_options_do_too(small_models, monkeypatch, command, tmp_path):
    monkeypatch.setenv("FERRULE_ENGINE", "Native ")
    net = ferrule.load(small_models / "dense.pt", engine=" TORCH")
    assert net.engine == "torch"
    trainer = ferrule.Trainer(net, Optimizer=" SGD\r", loss="MSE ", Learning_Rate=0.5)
    assert trainer.get(" LEARNING_RATE") == 0.5
    np.save(tmp_path / "x.npy", X)
    options = "--target", " Portable", "--rows", "EXACT", "--output-mode", "All "
    command("export", small_models / "dense.pt", tmp_path / "x.npy", "-o", tmp_path / "a", *options)


def test_a_bundle_reads_its_variables_so_without_python(build, small_models, command, tmp_path):
    command("compile", small_models / "dense.pt", "-o", tmp_path / "net.pt2")
    spelt = dict(ENGINE="Native ", THREADS="2 ", DEVICE=" CPU:0", KERNELS="Portable\r")
    env = {f"FERRULE_{name}": value for name, value in spelt.items()}
    env.update(FERRULE_PROFILE=" Summary", FERRULE_PYTHON="/absent")
    done = build(ROOT / "examples/c/forward.c").run(cwd=tmp_path, env=env)
    assert float(done.stdout.split()[0]) == 15 and "Ferrule profile" in done.stderr


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("~/absent.pt", "Only a shell expands ~"),
        ("$PATH/absent.pt", "Only a shell expands variables"),
        ('"absent.pt"', "quotes around it"),
        ("absent.pt\r", "blanks"),
    ],
)
def test_a_path_that_needed_a_shell_says_so(path, cause):
    with pytest.raises(ferrule.Error, match=cause):
        ferrule.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_options_file_is_read_as_editors_save_it(tmp_path, encoding):
    text = 'deviceIterations(4)\r\n\r\n# für später\r\n modelName("Föhn") \r\n'
    (tmp_path / "options.conf").write_bytes(text.encode(encoding))
    options = poptorch.Options()
    options.loadFromFile(tmp_path / "options.conf")
    assert (options.device_iterations, options.model_name) == (4, "Föhn")


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 1)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_an_axis_of_one_element_may_run_backwards(small_models, shape, dtype):
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    backwards = x[tuple(slice(None, None, -1 if extent == 1 else 1) for extent in shape)]
    assert ferrule.load(small_models / "flip.pt")(backwards).tolist() == x[::-1].tolist()
