"""A Fourier operator, boosted trees and an eigensolver, with seeded weights."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto, helper

from harness.products import product

CHANNELS, MODES, LAYERS = 32, 16, 4
TREES, DEPTH, FEATURES = 200, 8, 20


class FourierLayer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        weights = torch.randn(2, CHANNELS, CHANNELS, MODES, MODES, dtype=torch.cfloat) / CHANNELS
        self.low, self.high = (torch.nn.Parameter(each.clone()) for each in weights)
        self.local, self.modes = torch.nn.Conv2d(CHANNELS, CHANNELS, 1), MODES

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        spectrum, m = torch.fft.rfft2(x), self.modes
        mixed = torch.zeros(spectrum.shape, dtype=spectrum.dtype)
        mixed[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.low)
        mixed[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.high)
        smooth = torch.fft.irfft2(mixed, s=(x.size(-2), x.size(-1)))
        return torch.nn.functional.gelu(smooth + self.local(x))


class SquareRoot(torch.nn.Module):
    """The diagonal of the root of a matrix, in which the signs of its eigenvectors cancel."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        values, vectors = torch.linalg.eigh(input)
        return (vectors * vectors * values.sqrt().unsqueeze(-2)).sum(-1)


def _scripted(name: str, module: torch.nn.Module) -> Path:
    def save(path: Path) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.script(module.eval()).save(str(path))

    return product(f"{name}.pt", [Path(__file__)], save)


def fourier_operator() -> Path:
    torch.manual_seed(0)
    layers = [FourierLayer() for _ in range(LAYERS)]
    lift, project = torch.nn.Conv2d(3, CHANNELS, 1), torch.nn.Conv2d(CHANNELS, 1, 1)
    return _scripted("fourier", torch.nn.Sequential(lift, *layers, project))


def eigensolver() -> Path:
    return _scripted("eigh", SquareRoot())


def boosted_trees() -> Path:
    def save(path: Path) -> None:
        draw, count = np.random.default_rng(0), 2 ** (DEPTH + 1) - 1
        trees, nodes = np.divmod(np.arange(TREES * count), count)
        is_leaf = nodes >= count // 2
        columns = {
            "nodes_treeids": trees,
            "nodes_nodeids": nodes,
            "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
            "nodes_featureids": draw.integers(FEATURES, size=len(nodes)),
            "nodes_values": draw.normal(size=len(nodes)),
            "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
            "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
            "target_treeids": trees[is_leaf],
            "target_nodeids": nodes[is_leaf],
            "target_ids": 0 * nodes[is_leaf],
            "target_weights": draw.normal(size=is_leaf.sum()),
        }
        lists = {name: column.tolist() for name, column in columns.items()}
        node = helper.make_node(
            "TreeEnsembleRegressor",
            ["input"],
            ["output"],
            domain="ai.onnx.ml",
            n_targets=1,
            **lists,
        )
        x = helper.make_tensor_value_info("input", TensorProto.FLOAT, ["rows", FEATURES])
        y = helper.make_tensor_value_info("output", TensorProto.FLOAT, ["rows", 1])
        imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
        graph = helper.make_graph([node], "trees", [x], [y])
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        path.write_bytes(model.SerializeToString())

    return product("trees.onnx", [Path(__file__)], save)
