from pathlib import Path
from typing import NamedTuple

import pytest


class Run(NamedTuple):
    lines: list
    engine: str
    has_python: bool
    peak_bytes: int
    private_bytes: int

    @property
    def values(self):
        return [[float.fromhex(word) for word in line.split()] for line in self.lines]


@pytest.fixture(scope="session")
def steps(build):
    """Runs steps.c, which see, with these variables."""
    program = build(Path(__file__).with_name("steps.c"))

    def run(model, *commands, width=3, **variables):
        *lines, last = program.run(model, width, *commands, env=variables).stdout.splitlines()
        engine, python, peak, private = last.split()
        return Run(lines, engine, python == "1", int(peak) * 1024, int(private) * 1024)

    return run
