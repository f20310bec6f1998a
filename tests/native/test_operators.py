"""Work within narrow rows, whose widths the layers imply, gives what torch gives."""

import pytest
import torch
from torch import nn

from native.calls import assert_native, assert_same_bits, formula, random, traced

WITHIN_A_ROW = [
    "h[:, 1:4] * h[:, -3:] + h[:, ::2]",
    "h[:, 2] + h[..., -1]",
    "h.narrow(1, 1, 3)",
    "h[:, [4, 0, 0]] + h.index_select(1, self.picks) + h[:, self.picks] + h[:, self.mask]",
    "a, b = h.chunk(2, 1); c, d = h.split([2, 4], -1); a * b, c, d, h.split(4, 1)[1]",
    "torch.stack(h.unbind(1)[::2], 1), torch.tensor_split(h, 4, 1)[0]",
    "torch.cat([h, x, torch.ones(x.size(0), 2, dtype=x.dtype)], 1)",
    "torch.hstack([h, x]), torch.column_stack([h[:, 0], x]), torch.vstack([h[:, 0], h[:, 1]]).T",
    "torch.stack([h, h * 2], 0)",
    "h.view(-1, 2, 3).transpose(1, 2).reshape(x.shape[0], -1)",
    "h.unflatten(1, [3, 2]).permute(2, 0, 1).movedim(0, -1).flatten(1)",
    "h.t().contiguous(), h.ravel(), h.index_fill(1, self.picks, 2.0)",
    "torch.linalg.cross(h[:, :3], h[:, 3:]), torch.cross(h[:, :3], x[:, 1:], 1)",
    "self.small(h.view(-1, 3)).view(x.size(0), -1)",
    "h.reshape(-1), h.view(x.size(0) * 2, 3)",
    "h.unsqueeze(1).expand(-1, 2, -1) + h[:, None, :1].repeat(1, 2, 6)",
    "h[:, :1].expand_as(h) + self.scale.expand(x.size(0), 6) + self.scale.repeat(len(x), 1)",
    "h.tile([2]), h.repeat_interleave(2, 1), h.flip(1), h.roll(2, 1), h.unfold(1, 3, 2)",
    "h[:, :1].squeeze(1), h[:, :1].squeeze(-1).unsqueeze(0)",
    "F.pad(h, [1, 2], value=0.5), F.pad(h, [-1, 1]), torch.diff(h, 2), F.glu(h)",
    "g = h.view(-1, 1, 6); F.pad(g, [2, 1], 'reflect'), F.pad(g, [1, 1], 'circular')",
    "h.sum(1), h.mean(-1, True), h.prod(1), h.amax(1), h.min(1)[0], h.view(-1, 2, 3).sum([1, 2])",
    "h.var(1), h.std(1, False, True), torch.var_mean(h, 1)[1], h.logsumexp(1)",
    "h.norm(2, 1), torch.linalg.norm(h, 1.0, [1]), torch.linalg.vector_norm(h, 3, [1])",
    "F.normalize(h), h.cumsum(1), h.cumprod(1)",
    "torch.where((h > 0).any(1, True) & ~(h > 0).all(1, True), h, 0.0)",
    "F.softmax(h, 1), F.log_softmax(h, -1), F.softmin(h.view(-1, 2, 3), 1)",
    "torch.lerp(h, h * h, 0.3), torch.lerp(h, self.scale, h.sigmoid())",
    "h @ self.matrix, torch.addmm(self.scale, h, self.matrix), (self.matrix @ h.t()).t()",
    "h @ self.scale, torch.mm(h, self.matrix.inverse().t()) * self.scale.sum().item()",
    "g = h.view(-1, 2, 3); torch.softmax(g @ g.transpose(1, 2), -1).bmm(g)",
    "torch.baddbmm(self.scale[:4], torch.matmul(h, self.stack), self.stack[:, :4]).mean(0)",
    "torch.einsum('...gk,gkj->g...j', h.view(-1, 3, 2), self.stack[:, :2]), self.bilinear(x, h)",
    "torch.einsum('bi,bj->bij', x, h), self.stack[:, :, :3] @ h.view(-1, 1, 3, 2)[:, [0, 0, 0]]",
    "{'head_{}'.format(1): h, 'head_' + str(2): h * 2}",
    "y = torch.zeros_like(h); y[:, :2] = h[:, 4:]; y[:, 3] += h[:, 0]; y[:, 5].fill_(2); y",
    "y = h.new_empty([h.size(0), 3]); y[:, self.picks % 3] = h[:, :3]; y[:, 0].zero_(); y",
    "v = h[:, :3]; h.mul_(2); v.add_(1); h, v",
    "for i in range(h.size(1) // 2):\n    h = h + torch.tanh(h[:, i : i + 1])\nh",
    "assert x.dim() == 2 and x.size(1) == 4, 'got {}'.format(x.shape); h",
    "if x.shape[1:] != [4] or x.size(0) != h.size(0):\n    raise ValueError('shape')\nh",
    "with torch.no_grad():\n    h = h.detach() * 2\nh",
    "parts = [h]; parts += [x]; parts.append(h * 2); torch.cat(parts[1:] + parts[:1], 1)",
]


@pytest.mark.parametrize("code", WITHIN_A_ROW)
def test_an_operation_within_a_row_matches_torch(load, code):
    dtype = ("float32", "float64")[len(code) % 2]
    module = formula(
        f"h = self.layer(x)\n{code}",
        layer=nn.Linear(4, 6),
        small=nn.Linear(3, 2),
        bilinear=nn.Bilinear(4, 6, 2),
        stack=torch.randn(3, 6, 4),
        scale=torch.randn(6),
        matrix=torch.randn(6, 6) + 3 * torch.eye(6),
        picks=torch.tensor([5, 1, 3]),
        mask=torch.tensor([True, False, True, False, False, True]),
    ).to(getattr(torch, dtype))
    model = load(module)
    for batch in (1, 3, 50):
        assert_native(model, module, random(batch, 4, dtype=dtype))


def trained(layer):
    with torch.no_grad():
        for tensor in (*layer.parameters(), *layer.buffers()):
            tensor.uniform_(0.5, 1.5) if tensor.is_floating_point() else None
    return layer


OVER_LEVELS = {
    "plain": lambda: nn.Conv1d(4, 5, 3),
    "wide and padded": lambda: nn.Conv1d(4, 70, 5, padding=2),
    "strided": lambda: nn.Conv1d(4, 3, 4, stride=3, padding=1, bias=False),
    "dilated": lambda: nn.Conv1d(4, 17, 3, dilation=2, padding="same"),
    "grouped": lambda: nn.Conv1d(4, 6, 3, groups=2, padding=1, padding_mode="replicate"),
    "depthwise": lambda: nn.Conv1d(4, 4, 2, groups=4, padding=1, padding_mode="reflect"),
    "transposed": lambda: nn.ConvTranspose1d(4, 6, 3, 2, padding=1, output_padding=1, groups=2),
    "max pool": lambda: nn.MaxPool1d(2),
    "padded max pool": lambda: nn.MaxPool1d(3, 2, padding=1, dilation=2, ceil_mode=True),
    "mean pool": lambda: nn.AvgPool1d(4, 3, padding=1, ceil_mode=True),
    "mean pool of the inside": lambda: nn.AvgPool1d(3, 1, padding=1, count_include_pad=False),
    "adaptive mean pool": lambda: nn.AdaptiveAvgPool1d(5),
    "adaptive max pool": lambda: nn.AdaptiveMaxPool1d(4),
    "upsampling": lambda: nn.Upsample(scale_factor=2.0),
    "batch norm": lambda: trained(nn.BatchNorm1d(4)),
    "group norm": lambda: trained(nn.GroupNorm(2, 4)),
    "instance norm": lambda: trained(nn.InstanceNorm1d(4, affine=True)),
    "layer norm": lambda: trained(nn.LayerNorm([4, 13])),
    "bare layer norm": lambda: nn.LayerNorm(13, elementwise_affine=False),
    "prelu": lambda: trained(nn.PReLU(4)),
    "linear": lambda: nn.Linear(13, 7),
}


@pytest.mark.parametrize("name", OVER_LEVELS)
@pytest.mark.parametrize("how", ["scripted", "traced"])
def test_a_layer_over_the_levels_of_a_column_matches_torch(load, name, how):
    network = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.ReLU(), OVER_LEVELS[name]()).eval()
    dtype = "float32" if how == "traced" else "float64"
    network.to(getattr(torch, dtype))
    example = random(2, 2, 13, dtype=dtype)
    module = traced(network, example) if how == "traced" else torch.jit.script(network)
    model, x = load(module), random(37, 2, 13, dtype=dtype)
    assert_native(model, network, x)
    for rows in (1, 3):
        assert_same_bits(model(x[:rows]), model(x)[:rows])
