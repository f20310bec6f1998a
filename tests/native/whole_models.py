"""Models as their authors write them. Each entry of `MODELS` has the shapes of two calls."""

import math
from typing import List, Optional, Tuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def block(before, after):
    return nn.Sequential(
        nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(True)
    )


class GatedUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = block(2, 4), block(4, 8), block(8, 4)
        self.up = nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.gate, self.out = nn.Conv2d(4, 1, 1), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        skip = self.first(x)
        h = self.up(self.second(F.max_pool2d(skip, 2)))
        dy, dx = skip.size()[2] - h.size()[2], skip.size()[3] - h.size()[3]
        h = F.pad(h, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        return self.out(self.last(torch.cat([skip * self.gate(h + skip).sigmoid(), h], dim=1)))


class ResizingUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(2, 4), block(4, 4)])
        self.up = nn.ModuleList([block(8, 4), block(8, 2)])

    def forward(self, x):
        skips: List[Tensor] = []
        for layer in self.down:
            x = layer(x)
            skips.append(x)
            x = F.avg_pool2d(x, 2)
        for layer in self.up:
            skip = skips.pop()
            x = F.interpolate(x, scale_factor=2.0)
            if x.shape[2:] != skip.shape[2:]:
                x = F.interpolate(x, size=skip.shape[2:], mode="bilinear")
            x = layer(torch.cat((skip, x), 1))
        return x


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv1d(3, 8, 3, padding=1, padding_mode="circular")
        self.body = nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.GELU())
        self.squeeze = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 8))

    def forward(self, x):
        h = self.stem(x)
        out = self.body(h)
        b, c, _ = out.size()
        out = out * self.squeeze(out).sigmoid().view(b, c, 1).expand_as(out)
        out += h
        return out.relu_()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Conv2d(1, 2, 3), nn.Linear(18, 4)

    def forward(self, x):
        h = F.max_pool2d(self.features(x).relu(), 2)
        return F.log_softmax(self.head(h.view(h.size(0), -1)), dim=1)


class Stencil(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, u):
        dx = (torch.roll(u, -1, 1) - torch.roll(u, 1, 1)) / 2
        dy = torch.zeros_like(u)
        dy[:, :, 1:-1] = (u[:, :, 2:] - u[:, :, :-2]) / 2
        return self.net(torch.stack([dx, dy], -1)).squeeze(-1)


class HandWrittenLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates, self.cell, self.out = nn.Linear(9, 24), nn.GRUCell(6, 5), nn.Linear(5, 2)

    def forward(self, x, state: Optional[Tuple[Tensor, Tensor]] = None):
        h, c = (x.new_zeros(x.size(0), 6), x.new_zeros(x.size(0), 6)) if state is None else state
        g: Optional[Tensor] = None
        outputs = []
        for t in range(x.size(1)):
            i, f, o, u = self.gates(torch.cat([x[:, t], h], 1)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * u.tanh()
            h = o.sigmoid() * c.tanh()
            g = self.cell(h, g)
            outputs.append(self.out(g))
        return torch.stack(outputs, 1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(3, 8), nn.Linear(8, 2)
        self.register_buffer("places", torch.randn(1, 50, 8))
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        return self.out(self.encoder(self.embed(x) + self.places[:, : x.size(1)]))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(7, 8), nn.Linear(8, 24)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, tokens):
        b, t = tokens.shape
        q, k, v = self.qkv(self.embed(tokens)).view(b, t, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        scores = scores.masked_fill(torch.ones(t, t).tril() == 0, float("-inf"))
        h = (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(b, t, 8)
        return self.attention(h, h * 2, h, key_padding_mask=tokens > 5, need_weights=False)[0]


class MeshNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(7, 8), nn.SiLU(), nn.Linear(8, 4), nn.LayerNorm(4))
        self.node = nn.Linear(7, 3)

    def forward(self, x, edge_index):
        senders, receivers = edge_index[0], edge_index[1]
        for _ in range(2):
            distance = torch.linalg.norm(x[senders] - x[receivers], dim=1, keepdim=True)
            messages = self.edge(torch.cat([x[senders], x[receivers], distance], -1))
            total = x.new_zeros(x.size(0), 4).index_add_(0, receivers, messages)
            count = torch.zeros_like(x[:, 0]).scatter_add(
                0, receivers, torch.ones_like(distance[:, 0])
            )
            x = x + self.node(torch.cat([x, total / count.clamp(min=1).unsqueeze(-1)], -1))
        return x


class OlderAllegro(nn.Module):
    def __init__(self):
        super().__init__()
        self.radial = nn.Linear(3, 4)

    def forward(self, pos, edge_index):
        pos = pos / (9 * torch.eye(3, dtype=pos.dtype)).diagonal()
        centres = edge_index[0]
        features = self.radial(pos[edge_index[1]] - pos[centres]).tanh()
        size = 0 if centres.numel() == 0 else int(centres.max()) + 1
        total = features.new_zeros([size, 4])
        if total.numel() > 0:
            total.scatter_add_(0, centres.unsqueeze(-1).expand_as(features), features)
        return (total[centres] * features).sum(1)


class Hyperelastic(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 8), nn.Softplus(), nn.Linear(8, 1))

    def forward(self, strain):
        strain = strain.requires_grad_(True)
        f = strain.view(-1, 3, 3) * 0.1 + torch.eye(3, dtype=strain.dtype)
        c = f.transpose(1, 2) @ f
        first = c.diagonal(dim1=1, dim2=2).sum(1)
        second = 0.5 * (first**2 - torch.einsum("bij,bji->b", c, c))
        energy = self.energy(torch.stack([first, second, torch.det(f)], 1))
        stress = torch.autograd.grad([energy.sum()], [strain], create_graph=True)[0]
        assert stress is not None
        return stress


class Guarded(nn.Module):
    """No trial input passes its check."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)
        self.register_buffer("mean", torch.tensor([0.0, 0.0, 40.0]))

    def forward(self, x):
        x = x + self.mean * 0.99
        if ((x - self.mean).abs() > 20).any() or (x[:, 0] == x[:, 1] + 1).any():
            raise ValueError("outside the training range")
        return self.layer(x)


FIELD = [(2, 2, 8, 12)], [(1, 2, 13, 22)]
SEQUENCE = [(3, 5, 3)], [(2, 9, 3)]
#: A pair of a shape and a number stands for integers below that number.
GRAPH = [(6, 3), ((2, 11), 6)], [(9, 3), ((2, 30), 9)]
MODELS = {
    GatedUNet: FIELD,
    ResizingUNet: FIELD,
    ResNet: ([(2, 3, 9)], [(5, 3, 30)]),
    Classifier: ([(2, 1, 8, 8)], [(5, 1, 8, 8)]),
    Stencil: ([(2, 7, 9)], [(3, 12, 6)]),
    HandWrittenLSTM: SEQUENCE,
    Transformer: SEQUENCE,
    Tokens: ([((3, 5), 6)], [((2, 9), 6)]),
    MeshNet: GRAPH,
    OlderAllegro: GRAPH,
    Hyperelastic: ([(4, 9)], [(21, 9)]),
    Guarded: ([(4, 3)], [(9, 3)]),
}
