"""The models and batch sizes that are measured: sizes that simulations really call."""

from __future__ import annotations

import abc
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, ClassVar, Dict

import numpy as np

from ferrule._cli.compilers import LIBRARY
from harness.products import ROOT, ferrule_command, product

#: Published models, whose licences keep them out of this project.
PUBLISHED = ROOT.parent / "shared" / "models"

#: By key, in torch's axis order.
Arrays = Dict[str, np.ndarray]


class Workload(abc.ABC):
    name: str
    batches: tuple[int, ...]
    dtype: str

    @abc.abstractmethod
    def torchscript(self) -> Path:
        """The model's file."""

    @abc.abstractmethod
    def arrays(self, batch: int) -> tuple[Arrays, Arrays]:
        """The inputs, and outputs that hold NaN."""

    def is_available(self) -> bool:
        return True

    def program(self) -> Path:
        def export(path: Path) -> None:
            import torch

            from ferrule._export.programs import serialise_program, to_program

            module = torch.jit.load(self.torchscript())
            path.write_bytes(serialise_program(to_program(module, self.arrays(2)[0]), {}))

        return product(f"{self.name}.pt2", [self.torchscript()], export)

    def bundle(self) -> Path:
        return product(
            f"{self.name}.fpef",
            [self.torchscript(), *sorted(LIBRARY.glob("*.so"))],
            lambda path: ferrule_command("compile", self.torchscript(), "-o", path),
        )


class Dense(Workload):
    multiply_adds: int  # for one row
    #: How to export the operators that torch's exporter gets wrong in this model.
    onnx_rules: ClassVar[dict[str, Callable[..., Any]]] = {}

    def onnx(self) -> Path:
        def export(path: Path) -> None:
            import torch

            for operator, rule in self.onnx_rules.items():
                torch.onnx.register_custom_op_symbolic(operator, rule, 13)
            inputs, outputs = self.arrays(2)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                torch.onnx.export(
                    torch.jit.load(self.torchscript()).eval(),
                    tuple(map(torch.from_numpy, inputs.values())),
                    str(path),
                    input_names=list(inputs),
                    output_names=list(outputs),
                    dynamic_axes={key: {0: "batch"} for key in (*inputs, *outputs)},
                    dynamo=False,
                )

        return product(f"{self.name}.onnx", [self.torchscript()], export)


@dataclass
class Layers(Workload):
    """Seeded random weights: the time of a dense network does not depend on them."""

    name: str
    widths: tuple[int, ...]
    activation: str
    batches: tuple[int, ...]
    dtype: str = "float32"

    def torchscript(self) -> Path:
        def save(path: Path) -> None:
            import torch

            torch.manual_seed(0)
            layers = []
            for sizes in zip(self.widths, self.widths[1:]):
                layers += [torch.nn.Linear(*sizes), getattr(torch.nn, self.activation)()]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                network = torch.nn.Sequential(*layers[:-1]).to(getattr(torch, self.dtype))
                torch.jit.script(network.eval()).save(str(path))

        return product(f"{self.name}.pt", [self.widths, self.activation], save)

    def arrays(self, batch: int) -> tuple[Arrays, Arrays]:
        rows = np.random.default_rng(0).standard_normal((batch, self.widths[0]), self.dtype)
        return {"input": rows}, {"output": np.full((batch, self.widths[-1]), np.nan, self.dtype)}


class Perceptron(Layers, Dense):
    @property
    def multiply_adds(self) -> int:
        return sum(map(math.prod, zip(self.widths, self.widths[1:])))


@dataclass
class Layered(Workload):
    """A network of networks.py, for a field or for columns of 60 levels."""

    name: str
    #: The side of a field, or the number of columns.
    batches: tuple[int, ...]
    inputs: int
    outputs: int
    #: The axes of a field, which are 0 for columns, and the cells that it loses along each.
    axes: int = 0
    margin: int = 0
    dtype = "float32"

    def label(self, size: int) -> str:
        return f"{self.name} {'x'.join([str(size)] * max(self.axes, 1))}"

    def arrays(self, batch: int) -> tuple[Arrays, Arrays]:
        shapes = [
            (1, channels, *[side] * self.axes) if self.axes else (batch, 60, channels)
            for channels, side in ((self.inputs, batch), (self.outputs, batch - self.margin))
        ]
        values = np.random.default_rng(0).standard_normal(shapes[0], np.float32)
        return {"input": values}, {"output": np.full(shapes[1], np.nan, np.float32)}

    def multiply_adds(self, size: int) -> int:
        from harness import counting, networks

        return counting.multiply_adds(networks.build(self.name), self.arrays(size)[0]["input"])

    def _product(self, name: str, save: Callable[[Any, Any, str], object]) -> Path:
        def make(path: Path) -> None:
            import torch

            from harness import networks

            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                save(torch, networks.build(self.name), str(path))

        return product(name, [Path(__file__).with_name("networks.py")], make)

    def torchscript(self) -> Path:
        return self._product(
            f"{self.name}.pt", lambda torch, network, path: torch.jit.script(network).save(path)
        )

    def onnx(self, size: int | None = None) -> Path:
        """For that size alone, or else for any."""
        varying = {axis: f"size{axis}" for axis in range(2, 2 + self.axes) or [0]}
        results = {axis: f"new_{name}" if self.axes else name for axis, name in varying.items()}

        def export(torch: Any, network: Any, path: str) -> None:
            torch.onnx.export(
                network,
                (torch.from_numpy(self.arrays(size or self.batches[0])[0]["input"]),),
                path,
                input_names=["input"],
                output_names=["output"],
                dynamic_axes=None if size else {"input": varying, "output": results},
                dynamo=False,
            )

        return self._product(f"{self.name}{size or ''}.onnx", export)


class Published(Workload):
    folder: Path
    dtype = "float64"

    def is_available(self) -> bool:
        return self.folder.is_dir()

    def torchscript(self) -> Path:
        return self.folder / "model.pt"

    def stored(self, name: str) -> Arrays:
        with np.load(self.folder / f"{name}.npz") as arrays:
            return dict(arrays)


def _stack_vectors(graph: Any, vectors: Any) -> Any:
    import torch

    first_axis = graph.op("Constant", value_t=torch.tensor([0]))
    rows = [graph.op("Unsqueeze", vector, first_axis) for vector in vectors.node().inputs()]
    return graph.op("Concat", *rows, axis_i=0)


class Mima(Published, Dense):
    name = "mima"
    folder = PUBLISHED / "mima_drag"
    batches = (128, 8192)
    # The exporter loses the rank at `squeeze`.
    onnx_rules: ClassVar = {
        "aten::vstack": _stack_vectors,
        "aten::numpy_T": lambda graph, matrix: graph.op("Transpose", matrix, perm_i=[1, 0]),
    }

    @property
    def multiply_adds(self) -> int:
        def count(path: Path) -> None:
            import torch

            weights = torch.jit.load(self.torchscript()).parameters()
            path.write_text(str(sum(weight.numel() for weight in weights if weight.ndim == 2)))

        return int(product("mima.count", [self.torchscript()], count).read_text())

    def arrays(self, batch: int) -> tuple[Arrays, Arrays]:
        stored = self.stored("inputs")
        inputs = {key: np.resize(rows, (batch, rows.shape[1])) for key, rows in stored.items()}
        return inputs, {"output": np.full((batch, 40), np.nan)}


class Potential(Published):
    batches = (96,)  # atoms

    def __init__(self, name: str, title: str, goal: float) -> None:
        self.name, self.title, self.folder = name, title, PUBLISHED / f"{name}_water"
        #: Times faster than libtorch at its best.
        self.goal = goal

    def arrays(self, batch: int) -> tuple[Arrays, Arrays]:
        """For a multiple of the stored atoms, copies of their box in a row."""
        inputs, stored = self.stored("inputs"), self.stored("outputs")
        copies = batch // len(inputs["pos"])
        inputs = _repeated_box(inputs, copies) if copies > 1 else inputs
        shapes = {"atomic_energy": (batch, 1), "forces": (batch, 3), "virial": (1, 3, 3)}
        return inputs, {
            key: np.full(shape, np.nan) for key, shape in shapes.items() if key in stored
        }


def _repeated_box(box: Arrays, copies: int) -> Arrays:
    atoms, (centres, neighbours) = len(box["pos"]), box["edge_index"]
    own = np.arange(copies)[:, None]
    shifts = np.tile(box["edge_cell_shift"], (copies, 1))
    wraps, other = np.divmod(own + box["edge_cell_shift"][:, 0].astype(np.int64), copies)
    shifts[:, 0] = wraps.ravel()
    return {
        "pos": (box["pos"] + own[:, None] * box["cell"][0]).reshape(-1, 3),
        "edge_index": np.reshape([centres + atoms * own, neighbours + atoms * other], (2, -1)),
        "edge_cell_shift": shifts,
        "cell": box["cell"] * [[copies], [1], [1]],
        "atom_types": np.tile(box["atom_types"], copies),
    }


WORKLOADS: tuple[Workload, ...] = (
    Perceptron("eddy", (27, 20, 3), "ReLU", (1, 4736)),
    Perceptron("convection", (61, 128, 128, 128, 128, 148), "ReLU", (1, 16, 384)),
    Perceptron("climsim", (124, 768, 640, 512, 640, 640, 128), "LeakyReLU", (16, 384)),
    Layers("material", (6, 32, 32, 6), "Tanh", (1, 512), "float64"),
    Mima(),
    Potential("allegro", "Allegro", 6),
    Potential("nequip", "NequIP", 6),
    Potential("mace", "MACE", 8),
    Layered("ocean", (84,), 2, 4, axes=2, margin=20),
    Layered("stencil", (40, 264), 2, 2, axes=2, margin=8),
    Layered("unet", (128,), 4, 2, axes=2),
    Layered("les", (36,), 3, 6, axes=3, margin=4),
    Layered("gru", (1, 384), 14, 2),
    Layered("lstm", (1, 384), 9, 5),
    Layered("transformer", (1, 384), 9, 5),
)
