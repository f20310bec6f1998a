import pytest
import torch

from ferrule._cli import main


@pytest.fixture
def command(capsys):
    """Runs `ferrule`, checks its status, and returns all that it printed."""

    def call(*arguments, status=0):
        found = main(list(map(str, arguments)))
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return call


@pytest.fixture
def scripted(tmp_path):
    def save(module, name="net.pt"):
        torch.jit.script(module).save(str(tmp_path / name))
        return tmp_path / name

    return save
