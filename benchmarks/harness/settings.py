"""What a section is told."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from harness.workloads import Dense, Layered, Potential, Workload


@dataclass(frozen=True)
class Settings:
    workloads: tuple[Workload, ...]
    rounds: int
    #: The fewest calls and smallest sizes that show that all runs and agrees. Not for figures.
    quick: bool
    #: Where plots go.
    figures: Path
    #: The only batch sizes to measure, if there are any.
    only_batches: tuple[int, ...] = ()
    #: A regular expression for the names of the only operators to measure.
    only_operators: str = ""

    @property
    def dense(self) -> list[Dense]:
        return [workload for workload in self.workloads if isinstance(workload, Dense)]

    @property
    def layered(self) -> list[Layered]:
        return [workload for workload in self.workloads if isinstance(workload, Layered)]

    @property
    def potentials(self) -> list[Potential]:
        return [workload for workload in self.workloads if isinstance(workload, Potential)]

    def batches(self, workload: Workload) -> list[int]:
        return [n for n in workload.batches if n in (self.only_batches or workload.batches)]
