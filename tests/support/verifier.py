"""Import this fixture to have every program verified, from the front end to the last pass."""

import pytest


@pytest.fixture(autouse=True)
def verified_programs(monkeypatch):
    monkeypatch.setattr("ferrule._native.ir.verify.is_on", True)
