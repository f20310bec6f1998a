import itertools

import pytest

import ferrule
from support.training import save


@pytest.fixture
def load(tmp_path):
    """Script a module, save it and load it."""
    numbers = itertools.count()
    return lambda module, **options: ferrule.load(
        save(module, tmp_path / f"model{next(numbers)}.pt"), **options
    )
