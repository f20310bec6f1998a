import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Thousands of tiny operators would spend their time waiting for a busy machine's threads."""
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
