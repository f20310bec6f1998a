import functools

import pytest

from native import calls
from support.verifier import verified_programs  # noqa: F401


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """`load(module, engine="native")` saves a TorchScript module and loads it in this process."""
    return functools.partial(calls.load, tmp_path_factory.mktemp("native"))


@pytest.fixture(autouse=True)
def seeded_and_on_one_thread():
    import torch

    torch.manual_seed(0)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
