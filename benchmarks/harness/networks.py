"""The networks for fields and sequences. Importing this imports torch."""

from __future__ import annotations

from typing import Callable, Sequence

import torch
from torch import Tensor, nn

LEVELS = 60


def _closure(channels: Sequence[int], taps: Sequence[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, size in zip(channels, channels[1:], taps):
        layers += [nn.Conv2d(inputs, outputs, size), nn.ReLU(), nn.BatchNorm2d(outputs)]
    return nn.Sequential(*layers[:-2])


def _level(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.GELU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1, self.down2, self.bottom = _level(4, 16), _level(16, 32), _level(32, 64)
        self.widen2, self.up2 = nn.ConvTranspose2d(64, 32, 2, 2), _level(64, 32)
        self.widen1, self.up1 = nn.ConvTranspose2d(32, 16, 2, 2), _level(32, 16)
        self.pool, self.head = nn.MaxPool2d(2), nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down1(x)
        middle = self.down2(self.pool(fine))
        x = self.up2(torch.cat([self.widen2(self.bottom(self.pool(middle))), middle], 1))
        return self.head(self.up1(torch.cat([self.widen1(x), fine], 1)))


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.layer = kind(inputs, width, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(x)[0])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(9, 64), nn.Linear(64, 5)
        self.positions = nn.Parameter(0.1 * torch.randn(LEVELS, 64))
        self.first, self.second = (
            nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.second(self.first(self.embed(x) + self.positions)))


_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "ocean": lambda: _closure((2, 128, 64, 32, 32, 32, 32, 32, 4), (5, 5, 3, 3, 3, 3, 3, 3)),
    "stencil": lambda: _closure((2, 16, 16, 8, 2), (3, 3, 3, 3)),
    "unet": UNet,
    "les": lambda: nn.Sequential(
        nn.Conv3d(3, 16, 3), nn.SiLU(), nn.Conv3d(16, 16, 3), nn.SiLU(), nn.Conv3d(16, 6, 1)
    ),
    "gru": lambda: Recurrent(nn.GRU, 14, 32, 2),
    "lstm": lambda: Recurrent(nn.LSTM, 9, 128, 5),
    "transformer": Transformer,
}


def build(name: str) -> nn.Module:
    """With seeded random weights, and statistics that a compiler cannot drop as trivial."""
    torch.manual_seed(0)
    network = _NETWORKS[name]().eval()
    for layer in network.modules():
        if isinstance(layer, (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)):
            for tensor in layer.state_dict().values():
                if tensor.is_floating_point():
                    tensor += 0.1 * torch.rand_like(tensor)
    return network
