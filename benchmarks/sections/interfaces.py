"""What Python's interface and the fallbacks add to a call of a small model."""

from __future__ import annotations

import timeit
from typing import Any, Callable

import numpy as np
import torch
from harness import families, programs
from harness.callers import Caller, race, require_agreement
from harness.products import product
from harness.report import Report, Table, figure
from harness.settings import Settings
from harness.workloads import Perceptron

import ferrule

NETWORK = Perceptron("small", (27, 20, 3), "ReLU", (1,))
CALLS = 200


class TwoWays(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.jit.load(NETWORK.torchscript())

    def forward(self, x: torch.Tensor, scale: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        y = self.layers(x)
        return y, y * scale


def _two_ways() -> Any:
    return product("two_ways.pt", [NETWORK.torchscript()], torch.jit.script(TwoWays()).save)


def prepare(settings: Settings) -> None:
    programs.ferrule_program(), programs.onnxruntime_program()
    NETWORK.program(), NETWORK.onnx(), families.boosted_trees(), _two_ways()


def _seconds(call: Callable[[], object], rounds: int) -> float:
    return min(timeit.repeat(call, number=CALLS, repeat=rounds + 1)) / CALLS


def _row(label: str, ours: float, peer: str, theirs: float) -> list[str]:
    return [label, figure(1e6 * ours), peer, figure(1e6 * theirs)]


@torch.no_grad()
def _from_python(rounds: int) -> list[list[str]]:
    (x,), scale = NETWORK.arrays(1)[0].values(), np.ones((1, 3), "float32")
    cases = [
        ("one array", NETWORK.torchscript(), "native", (x,), {}),
        ("two arrays", _two_ways(), "native", (x, scale), {}),
        ("two arrays by key", _two_ways(), "native", (), {"x": x, "scale": scale}),
        ("one array, torch engine", NETWORK.torchscript(), "torch", (x,), {}),
    ]
    rows = []
    for label, path, engine, arrays, named in cases:
        net, plain = ferrule.load(path, engine=engine, threads=1), torch.jit.load(path)
        tensors = [torch.from_numpy(array) for array in (*arrays, *named.values())]
        ours = _seconds(lambda: net(*arrays, **named), rounds)  # noqa: B023
        theirs = _seconds(lambda: plain(*tensors), rounds)  # noqa: B023
        rows.append(_row(f"Python, {label}", ours, "TorchScript from Python", theirs))
    return rows


@torch.no_grad()
def _fallbacks(rounds: int) -> list[list[str]]:
    arrays = NETWORK.arrays(1)
    features = np.ones((1, families.FEATURES), "float32")
    of_trees = {"input": features}, {"output": np.full((1, 1), np.nan, "float32")}
    with Caller(programs.ferrule_program()) as own, Caller(programs.onnxruntime_program()) as other:
        program = own.open(NETWORK.program(), engine="torch").bind(*arrays)
        plain = torch.export.load(NETWORK.program()).module()
        (x,) = map(torch.from_numpy, arrays[0].values())
        ours, theirs = race({"": program}, rounds)[""], _seconds(lambda: plain(x), rounds)
        rows = [_row("Fortran, a `.pt2`, torch engine", ours, "The program from Python", theirs)]
        for label, model, given in (
            ("a network", NETWORK.onnx(), arrays),
            ("200 trees", families.boosted_trees(), of_trees),
        ):
            contenders = {"peer": other.open(model), "ours": own.open(model, engine="onnx")}
            best = race({key: each.bind(*given) for key, each in contenders.items()}, rounds)
            require_agreement(label, contenders)
            label = f"Fortran, {label}, onnx engine"
            rows.append(_row(label, best["ours"], "ONNX Runtime from C", best["peer"]))
    return rows


def measure(settings: Settings) -> Report:
    torch.set_num_threads(1)
    rows = _from_python(settings.rounds) + _fallbacks(settings.rounds)
    return Report([Table(["One row", "Ferrule, µs", "Peer", "The peer's time"], rows)])
