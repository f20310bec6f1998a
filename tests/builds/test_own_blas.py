"""The host and torch each keep their own BLAS, though the routines have the same names."""

from pathlib import Path

import pytest

from builds import algebra
from support.programs import ferrule_command, run


def run_host(folder, *libraries, env=None):
    expected = algebra.prepare(folder)
    ferrule_command("fc", algebra.SOURCE, *libraries, "-o", "host", cwd=folder)
    done = run([folder / "host"], cwd=folder, env=env)
    algebra.assert_right(done.stdout, expected)
    return done


@pytest.mark.parametrize("library", algebra.HOST_LIBRARIES)
def test_a_host_that_links_a_blas_library(tmp_path, library):
    assert run_host(tmp_path, *algebra.HOST_LIBRARIES[library]).stderr == ""


def test_a_host_that_exports_routines_of_its_own(tmp_path):
    run(["cc", "-c", Path(__file__).with_name("bundled_blas.c")], cwd=tmp_path)
    eager = tmp_path / "computes_at_import.py"
    eager.write_text("import torch\ntorch.ones(64, 64) @ torch.ones(64, 64)")
    flags = ["-DBLAS_INTEGER=int32", "bundled_blas.o", "-rdynamic"]
    done = run_host(tmp_path, *flags, env={"FERRULE_PRELOAD": eager})
    assert done.stderr == "our dgemm\n"
