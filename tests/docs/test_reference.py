"""The manual's reference tables name all that the product has."""

import re
import shutil
import sys

import pytest

from ferrule._cli import main
from support.programs import ROOT, run


def read(*pages):
    return "".join((ROOT / "docs" / page).read_text() for page in pages)


def missing(names, text):
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", text))


def help_of(capsys, *command):
    with pytest.raises(SystemExit):
        main([*command, "--help"])
    return capsys.readouterr().out


def test_the_tables_of_operators_are_current(tmp_path):
    page = shutil.copy(ROOT / "docs" / "operators.md", tmp_path / "operators.md")
    run([sys.executable, ROOT / "tools" / "list-operators", page])
    assert page.read_text() == read("operators.md"), "Run tools/list-operators."
    assert missing(["conv2d", "fft.rfft", "linalg.eigh", "TreeEnsemble"], page.read_text()) == []


def test_every_command_and_its_options_are_described(capsys):
    commands = set(re.findall(r"^    (\w[\w-]*)", help_of(capsys), re.MULTILINE))
    assert len(commands) > 10
    assert missing({f"ferrule {name}" for name in commands}, read("commands.md")) == []
    # `fc` and `cc` hand their options to the compiler.
    helps = "".join(help_of(capsys, name) for name in commands - {"fc", "cc"})
    options = set(re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE))
    assert missing(options, read("commands.md", "bundles.md", "ipu.md")) == []


def test_every_public_name_of_the_fortran_module_is_described():
    module = (ROOT / "fortran" / "ferrule" / "ferrule.f90").read_text()
    names = re.findall(r"\w+", " ".join(re.findall(r"public :: (.*)", module)))
    assert len(names) > 10
    assert missing(names, read("fortran.md", "graphs.md")) == []
