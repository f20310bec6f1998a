"""Files that the commands read and write are what was asked for, or an error."""

import gzip
import io
import os
import zipfile

import numpy as np
import pytest
from torch import nn

import ferrule


def saved(save, *arrays, **named):
    content = io.BytesIO()
    save(content, *arrays, **named)
    return content.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.fixture
def run_dense(command, small_models, tmp_path):
    np.savez(tmp_path / "in.npz", np.array([[1.0, 2, 3]]))
    arguments = "run", small_models / "dense.pt", tmp_path / "in.npz", "-o"
    return lambda output, status=0: command(*arguments, output, status=status)


def test_unnamed_arrays_go_by_their_numbers(command, small_models, tmp_path):
    np.savez(tmp_path / "in.npz", np.zeros(1), arr_1=np.ones(1))
    command("run", small_models / "swap.pt", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert [y.item() for y in np.load(tmp_path / "out.npz").values()] == [1, 0]
    refusal = command("run", small_models / "swap.pt", tmp_path / "in.npz", "-o", "y.npy", status=1)
    assert "holds one array" in refusal


WHOLE = saved(np.savez_compressed, np.random.default_rng(0).random((20, 3)))
BAD_INPUTS = {
    "truncated or corrupt": WHOLE[:-30],
    "is truncated or corrupt": WHOLE[:70] + bytes(20) + WHOLE[90:],
    "corrupt (": saved(np.save, np.ones(3)).replace(b"'shape'", b"'shape("),
    "has no array's header": zipped("x.npy", "1 2 3"),
    "is text, such as CSV": b"a,b,c\r\n1,2,3\r\n",
    "gzip": gzip.compress(WHOLE),
    "is empty": b"",
    "holds Python objects": saved(np.savez, np.array([{}])),
    "without a gap": saved(np.savez, arr_1=np.ones(3)),
    "is no array": zipped("notes.txt", "1 2 3"),
}


@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_a_bad_input_file_gets_its_true_cause(command, small_models, tmp_path, cause):
    (tmp_path / "in.npz").write_bytes(BAD_INPUTS[cause])
    assert cause in command("run", small_models / "dense.pt", tmp_path / "in.npz", status=1)


def test_the_output_has_the_format_of_its_name(run_dense, tmp_path):
    run_dense(tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [[15, 0]]
    assert "stands for CSV" in run_dense(tmp_path / "y.csv", status=1)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_replaced_file_keeps_its_permissions(run_dense, tmp_path, mode):
    output = tmp_path / "y.npz"
    output.touch(), output.chmod(mode)
    run_dense(output)
    assert output.stat().st_mode & 0o777 == mode and output.stat().st_size


def test_a_pipe_stays_and_is_sent_the_bytes(run_dense, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe that nothing reads" in run_dense(tmp_path / "pipe", status=1)
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run_dense(tmp_path / "pipe")
        assert np.load(io.BytesIO(reader.read()))["output"].tolist() == [[15, 0]]
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("given", [{"input": np.ones((2, 4))}, {"a": np.ones(3), "b": np.ones(3)}])
def test_compile_refuses_inputs_that_the_model_cannot_take(command, small_models, tmp_path, given):
    np.savez(tmp_path / "in.npz", **given)
    arguments = "--inputs", tmp_path / "in.npz", "-o", tmp_path / "net.fpef"
    assert "cannot take the inputs" in command(
        "compile", small_models / "dense.pt", *arguments, status=1
    )
    assert not (tmp_path / "net.fpef").exists()


def test_no_model_is_written_under_another_formats_name(command, small_models, tmp_path):
    dense, path = small_models / "dense.pt", tmp_path / "t.ONNX"
    with pytest.raises(ferrule.Error, match="stands for ONNX"):
        ferrule.Trainer(ferrule.load(dense)).export(path)
    with pytest.raises(ferrule.Error, match="stands for ONNX"):
        ferrule.export(nn.Linear(3, 2), np.ones((1, 3), "float32"), path)
    assert "stands for ONNX" in command("compile", dense, "-o", path, status=1)
    assert not path.exists()
