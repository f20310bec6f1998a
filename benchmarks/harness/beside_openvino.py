"""Races ways of running the wide networks, which differ in their environment, with OpenVINO."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping, NamedTuple

from harness import programs
from harness.callers import Caller, Contender, race
from harness.peers import OPENVINO, peer_programs
from harness.settings import Settings

#: Times faster than OpenVINO, by workload and size.
Goals = Mapping[str, Mapping[int, float]]


class Result(NamedTuple):
    label: str
    goal: float
    contenders: dict[str, Contender]
    seconds: dict[str, float]


def _cases(settings: Settings, goals: Goals) -> Iterator[tuple[Any, int, Any]]:
    """Each workload with a size, and the ONNX file for that."""
    for workload in (*settings.dense, *settings.layered):
        for size in sorted(goals.get(workload.name, {}).keys() & settings.batches(workload)):
            yield workload, size, workload.onnx(*[size] if workload in settings.layered else [])


def prepare_races(settings: Settings, goals: Goals) -> None:
    for workload, _, _ in _cases(settings, goals):
        programs.ferrule_program(), peer_programs(), workload.torchscript()


def races(
    settings: Settings, goals: Goals, environments: Mapping[str, Mapping[str, str]]
) -> Iterator[Result]:
    """Each environment is one of Ferrule, but for that of OPENVINO, which may not be installed."""
    cases = list(_cases(settings, goals))
    with contextlib.ExitStack() as stack:
        callers = {}
        for name, env in environments.items() if cases else ():
            program = peer_programs().get(name) if name == OPENVINO else programs.ferrule_program()
            if program:
                callers[name] = stack.enter_context(Caller(program, env=env))
        for workload, size, onnx in cases:
            contenders = {
                name: caller.open(onnx if name == OPENVINO else workload.torchscript())
                for name, caller in callers.items()
            }
            for contender in contenders.values():
                contender.bind(*workload.arrays(size))
            goal = goals[workload.name][size]
            yield Result(
                f"{workload.name} {size}", goal, contenders, race(contenders, settings.rounds)
            )
