"""The multiply-adds of a network's layers. Importing this imports torch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def _of_layer(layer: nn.Module, x: Tensor, y: Any) -> int:
    if isinstance(layer, nn.ConvTranspose2d):
        return x.numel() * layer.weight[0].numel()
    if isinstance(layer, (nn.Linear, nn.Conv2d, nn.Conv3d)):
        return y.numel() * layer.weight[0].numel()
    if isinstance(layer, (nn.RNNBase, nn.MultiheadAttention)):
        weights = sum(weight.numel() for weight in layer.parameters() if weight.ndim == 2)
        attention = 2 * x.numel() * x.shape[1] if isinstance(layer, nn.MultiheadAttention) else 0
        return x.shape[0] * x.shape[1] * weights + attention
    return 0


def multiply_adds(network: nn.Module, x: np.ndarray) -> int:
    counts: list[int] = []
    for layer in network.modules():
        layer.register_forward_hook(lambda own, args, y: counts.append(_of_layer(own, args[0], y)))
    with torch.no_grad():
        network(torch.from_numpy(x))
    return sum(counts)
