"""Lines of torch code that between them use every rule outside the layers.

The lines of `ELEMENTWISE` take a vector `x`. The others take `x` and `y` of shape [rows, 6], and
`i`, [rows, 4] integers from 0 to 5. The last statement of a line is its result.
"""

import numpy as np
import torch

from native.calls import SPECIAL

_FUNCTIONS = """
    neg abs sqrt rsqrt reciprocal square floor ceil round trunc frac sign exp exp2 expm1 log log1p
    log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid logit erf erfc
    relu selu celu deg2rad rad2deg nan_to_num sinc special.ndtr
""".strip().splitlines()
_ACTIVATIONS = """
    silu mish elu relu6 hardtanh hardsigmoid logsigmoid softsign tanhshrink softshrink rrelu
    softplus hardswish hardshrink
""".strip().splitlines()

ELEMENTWISE = [
    *(", ".join(f"torch.{name}(x)" for name in line.split()) for line in _FUNCTIONS),
    *(", ".join(f"F.{name}(x)" for name in line.split()) for line in _ACTIVATIONS),
    "F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.celu(x, 2.0), F.softplus(x, 2.0, 3.0)",
    "F.threshold(x, 0.5, -2.0), F.gelu(x.clamp_max(1e3)), F.gelu(x, approximate='tanh')",
    "F.dropout(x, 0.5, False) + 1, torch.logit(x, 0.1), torch.round(x, decimals=1)",
    "x.clamp(-0.5, 1.0), x.clamp_min(0.5), x.clamp(max=2), x.clamp(1, -1), x.clamp(-x, x * x)",
    "x ** 0, x ** 1, x ** 2, x ** 3, x ** 4, x ** 7.0, x ** -1, x ** -2, x ** -3",
    "x ** 0.5, x ** -0.5, x.abs() ** 1.7, 2.0 ** x, x.abs() ** x, torch.float_power(x, 3)",
    "(3 - x) / 7, 2 / x, torch.add(x, x * x, alpha=3), torch.rsub(x, 2, alpha=3)",
    "torch.fmod(x, 0.75), torch.remainder(x, -0.5), torch.div(x, 0.25, rounding_mode='trunc')",
    "x // 0.3, torch.div(1.0 - x, x, rounding_mode='floor'), 1 / (x // 4), (x + 1) // x",
    "torch.fmax(x, x.log()), torch.fmin(x.sqrt(), 1 - x)",
    "torch.heaviside(x, x + 0.5), torch.logaddexp(x, 2 * x), torch.copysign(x + 1, x.nan_to_num())",
    "torch.atan2(x, x - 1), torch.hypot(x, x + 1), torch.xlogy(x, x), torch.special.xlog1py(x, x)",
    "torch.maximum(x, 1 - x), torch.min(x * x, x), torch.isclose(x, x + 1e-6, equal_nan=True)",
    "torch.addcmul(x, x, x, value=0.5), torch.addcdiv(x, x, x + 9, value=2)",
    "torch.where(x > 0, torch.log(x), torch.zeros_like(x))",
    "torch.where((x >= -1) & (x < 1) | ~(x != 2), x, -3.0), torch.where(x > 0, 1, 2.5)",
    "x.isnan(), x.isinf() * x.new_ones([1]), x.isfinite(), x.isposinf(), x.isneginf(), x.signbit()",
    "x.masked_fill(torch.logical_xor(x <= 0, x == 0), 4.0), x.logical_not(), x.logical_and(x - 1)",
    "x * (x > 0) + (x < 0).to(x.dtype), x.to(torch.bool), x.nan_to_num(1.0, 2.0, 3.0)",
    "y = x.clone(); y[y < 0] = 0.5; y",
    "y = x * 2; y.sub_(1).tanh_().clamp_(min=-0.5); y",
    "F.huber_loss(x, 1 - x, reduction='none'), F.smooth_l1_loss(x, -x, reduction='none', beta=0.5)",
]

INTEGERS = [
    "i + 2, i * i - 3, -i, (i - 3).abs(), i / 2, i * 0.5, i + x[:, :4], i.sqrt(), (i - 3).sign()",
    "k = i - 3; k // 2, k % -4, k.fmod(2), k.div(-2, rounding_mode='trunc'), 17 // (i + 1)",
    "i ** 2, i ** 0, 2 ** i, (i - 2) ** i, i ** 0.5, (i - 2) ** (i - 3), i.square()",
    "i & 6, i | 9, i ^ 3, ~i, i << 3, (i - 3) >> 1, i.bitwise_left_shift(i)",
    "i.clamp(1, 3), i.clamp(max=2.5), (i - 2).relu()",
    "i.floor(), i.round(), torch.maximum(i, 5 - i)",
    "m = x > 0; n = y > 0; m + n, m * n, m ^ n, m == n, m + 1, m * 2.5, torch.where(m, n, ~n)",
    "(x * 3).long(), (x * 3).int() + 1, i.double(), i.float().type_as(x), (x > 0).long()",
    "k = i.to(torch.uint8); k - 3, k * 100, k + i, k.sum(1), k.to(torch.int8) * k, k.max(1)[0]",
    "s = x[0, 0].double(); s * x, s * i, s * s, i[0, 0] * (x > 0), s > x",
    "i.sum(1), i.prod(1), (x > 0).sum(1), i.cumsum(1), (x > 0).cumsum(1), i.amax(0), i.argmax(1)",
    "i @ i.t(), torch.diff(x > 0), torch.cat([i, x > 0], 1), torch.stack([i, x[:, :4]])",
]

SHAPES = [
    "x[:, 1:4] * x[:, -3:] + x[:, ::2], x[:, 2] + x[..., -1], x.narrow(1, -4, 3), x[:, 4:2]",
    "x[1:] - x[:-1], x[::2], x[-2:], x[0], x[-1], x[:, 1:100], x[:, -100:2], x[1::3]",
    "a, b = x.chunk(2, 1); c, d = x.split([2, 4], -1); a * b, c, d, x.split(4, 1)[1]",
    "x.chunk(2)[1], x.chunk(4, 1)[2], torch.tensor_split(x, 2)[1], x.hsplit([1, 3])[1]",
    "torch.stack(x.unbind(1)[::2], 1), torch.tensor_split(x, 4, 1)[0], torch.stack([x, y], 0)",
    "torch.cat([x, y, torch.ones(x.size(0), 2, dtype=x.dtype)], 1), torch.cat([x, y, x[:1]])",
    "torch.hstack([x, y]), torch.column_stack([x[:, 0], y]), torch.vstack([x[:, 0], x[:, 1]]).T",
    "torch.dstack([x, y]), torch.atleast_3d(x[:, 0]), torch.atleast_2d(x[0, 0]), x.rot90(3)",
    "x.view(-1, 2, 3).transpose(1, 2).reshape(x.shape[0], -1), x.view(x.size(0) * 2, 3)",
    "x.unflatten(1, [3, -1]).permute(2, 0, 1).movedim(0, -1).flatten(1), x.mT, x.swapaxes(0, 1)",
    "x.t().contiguous(), x.ravel(), x.t().reshape(-1), x.view(6, -1), x.view_as(y)",
    "x.unsqueeze(1).expand(-1, 2, -1) + x[:, None, :1].repeat(1, 2, 6), x.repeat(2, 2, 1)",
    "x[:, :1].expand_as(x) + self.scale.expand(x.size(0), 6) + self.scale.repeat(x.size(0), 1)",
    "x.tile([2]), x.repeat_interleave(2, 1), x.repeat_interleave(3), x.flip(1), x.flip([0, 1])",
    "x.roll(2, 1), x.roll([-1, 8], [0, 1]), x.roll(4), x.unfold(1, 3, 2), x.unfold(0, 2, 2)",
    "x[:, :1].squeeze(1), x[:, :1].squeeze(-1).unsqueeze(0), x[:, None].squeeze(), x.squeeze(1)",
    "a, b = torch.broadcast_tensors(x[:, :1], y[0]); a + b",
    "torch.meshgrid(x[0], y[:, 0], indexing='xy')[1], torch.meshgrid(x[0], y[0], indexing='ij')[0]",
    "g = x.view(-1, 2, 3); g.diagonal(0, 1, 2), g.diagonal(1, -2, -1), g.diagonal(-1, 1, 2)",
    "s = x @ y.t(); s.diagonal(), s.diag(1), s.trace(), s.tril(), s.triu(1), x.tril(-1)",
    "torch.diag_embed(x), torch.diag_embed(x, -1, 0, 2), x[:, 0].diag(), x.diagonal(0, 0, 1)",
]

FACTORIES = [
    "n = x.size(0); torch.arange(n), torch.arange(1, n + 3, 2), torch.arange(n, 0, -1) * 0.5",
    "x + torch.arange(0.0, 0.55, 0.1)",
    "x + torch.arange(6, dtype=x.dtype), torch.arange(0, 1.5, 0.5)",
    "x + torch.linspace(-1, 2, 6), torch.linspace(0.1, 7, x.size(0)), x + torch.logspace(0, 2, 6)",
    "torch.eye(x.size(0)), x[:, :3, None] * torch.eye(3, 4), torch.full([x.size(0)], 2)",
    "torch.zeros_like(i), torch.ones_like(x)",
    "torch.full_like(i, 2.5), x.new_full([x.size(0), 2], 3)",
    "i.new_zeros([x.size(0)]), x.new_ones([2], dtype=torch.bool), x + torch.scalar_tensor(2)",
    "t = torch.triu_indices(2, 3, 1); x.view(-1, 2, 3)[:, t[0], t[1]]",
]

REDUCTIONS = [
    "x.sum(1), x.mean(-1, True), x.prod(1), x.amax(1)",
    "x.amin([0, 1]), x.view(-1, 2, 3).sum([1, 2])",
    "x.sum(), x.mean(0), x.max(), x.min(), x.sum(0, dtype=torch.float64), x[0, 0].sum(0), x.prod()",
    "x.var(1), x.std(1, False, True), x.var(), x.std(0, correction=2), torch.var_mean(x, 1)[1]",
    "torch.std_mean(x, 0)[0], x.logsumexp(1), x.logsumexp([0, 1]), x.sum_to_size([1, 6])",
    "x.norm(2, 1), x.norm(), torch.linalg.norm(x, 1.0, [1]), torch.linalg.vector_norm(x, 3, [1])",
    "v = torch.linalg.vector_norm(x, 0.5, [1]); v, torch.linalg.vector_norm(x, -1, [0])",
    "v = torch.linalg.vector_norm(x, 0.5, [1]); x.norm(0, 1)",
    "torch.linalg.norm(x, 1), torch.linalg.matrix_norm(x), torch.linalg.norm(x, float('inf'))",
    "F.normalize(x), torch.cdist(x, y), torch.dist(x, y), F.pairwise_distance(x, y)",
    "F.cosine_similarity(x, y), F.mse_loss(x, y), F.l1_loss(x, y, reduction='sum')",
    "(x > 0).any(1, True), (x > -1).all(1), x.any(), (x > 0).all(), x.relu().count_nonzero(1)",
    "z = x.masked_fill(y > 0.5, float('nan')); z.nansum(1), z.nanmean(0), z.argmax(1), z.min(1)[1]",
    "a, b = x.max(1); c, d = x.min(0, True); a, b, c, d, x.argmin(), x.argmax(1, True)",
    "a, b = x.round().max(1); c, d = torch.aminmax(x, dim=1); a, b, c, d, x.round().amax(1)",
    "x.cumsum(1), x.cumsum(0), x.cumprod(1), x.logcumsumexp(1), x.flip(1).cumsum(-1).flip(1)",
    "a, b = x.round().cummax(1); c, d = x.cummin(0); a, b, c, d",
    "torch.diff(x, 2), torch.diff(x, dim=0), torch.diff(x, 0, prepend=y), x.diff(1, 1, y, y)",
    "torch.trapezoid(x), torch.trapezoid(x, y), torch.cumulative_trapezoid(x, self.scale, dim=1)",
    "torch.gradient(x, dim=1)[0], torch.gradient(x, spacing=0.5, edge_order=2)[0]",
]

INDEXING = [
    "x[:, [4, 0, 0]], x.index_select(1, self.picks), x[:, self.picks], x[:, self.mask], x[:, [-1]]",
    "x[:, [1, 3, 5]], x[:, [2, 1]], x[[0, -1]], x[:, self.picks.view(3, 1)], x[:, self.picks[0]]",
    "self.scale[i], self.matrix[i], self.matrix[:, i]",
    "self.matrix[i, i.flip(1)], self.scale[i - 6]",
    "F.embedding(i, self.matrix), F.embedding(i % 2, x, 1), F.one_hot(i, 6), F.one_hot(i[:, 0], 7)",
    "k, z = torch.tensor([2, 0, -1]), x.t() @ y; z[i[..., None], k], z[k[:, None, None], -i]",
    "k, z = torch.arange(8) % 6, x.t() @ y; z[i[:, :1], k], z[None][:, k[:, None], i[:, 0]]",
    "r = torch.arange(x.size(0)); x[r, i[:, 0]], x[r[:, None], i], x.t()[i, r[:, None]], x[r]",
    "k = i[:1].expand(x.size(0), -1); F.embedding(k, self.matrix), self.matrix[k.t(), k.t() % 2]",
    "F.embedding_bag(i, self.matrix), F.embedding_bag(i, self.matrix, mode='max', padding_idx=1)",
    "torch.block_diag(x[:2], y[0]), torch.pdist(x.t()), torch.nonzero_static(x > 1, size=9)",
    "x[i % 2], x[i[:, 0] % 2, i[:, 1]], x.index_select(0, i[:, 0] % 2), x.take(i), x[:, i]",
    "g = x.view(-1, 2, 3, 1); g[i % 2, :, i % 3], g[:, i % 2, :, i * 0], g[:, i[0] % 2, i[1] % 3]",
    "x.gather(1, i), x.gather(0, i % 2), x.gather(1, i[:1]), torch.take_along_dim(x, i[:1], 1)",
    "x.gather(1, i[:, :1].expand(-1, 3)), x.gather(0, (i[:, :1] % 2).expand(-1, 6))",
    "x.scatter(1, i, 2.0), x.scatter(1, y.argsort(1)[:, :3], y), x.scatter_add(1, i, y)",
    "torch.zeros_like(x).scatter_add(0, (i[:, :1] % 2).expand(-1, 6), y)",
    "x.scatter_add(0, i % 2, y)",
    *(
        f"x.scatter_reduce(1, i, y, '{how}', include_self={own})"
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    ),
    "i.scatter_reduce(1, i % 4, i - 3, 'mean'), (x > 0).scatter_add(1, i, y > 0)",
    "x.index_add(0, i[:, 0] % 2, y, alpha=2), x.index_add(1, self.picks, y[:, :3])",
    "x.index_copy(1, self.picks, y[:, :3])",
    "x.index_fill(1, self.picks, 2.0), x.index_fill(1, i[0] - 6, 1)",
    "x.index_reduce(0, i[:, 0] % 2, y, 'amax', include_self=False), x.put(i, y[:, :4], True)",
    "z = x.clone(); z[:, self.picks] = y[:, :3]; z[:, [0, 2]] += 1; z[:, self.mask] = 0; z",
    "z = x.clone(); z[torch.arange(x.size(0))[:, None], y.argsort(1)[:, :2]] = y[:, :2]; z",
    "x.index_put([i[:, 0] % 2, i[:, 1]], y[:, 0], True), x.index_put([i % 2], y[0], True)",
    "k = i[0, :1] % 2; z = x.view(-1, 2, 3, 1).clone(); z[:, k, :, k * 0] = y[:, :3]; z",
    "x.select_scatter(y[:, 0], 1, -2)",
    "x.slice_scatter(y[:, :2], 1, 1, 5, 2), x.slice_scatter(y[1:], 0, 1)",
    "x.view(-1, 2, 3).diagonal_scatter(y[:, :2], 1, 1, 2), (x @ y.t()).fill_diagonal_(1.5)",
    "z = torch.zeros_like(x); z[:, :2] = x[:, 4:]; z[:, 3] += x[:, 0]; z[:, 5].fill_(2); z",
    "z = x.new_empty([x.size(0), 3]); z[:, self.picks % 3] = x[:, :3]; z[:, 0].zero_(); z",
]

#: Each of these needs no size that depends on values.
MASKED_ASSIGNMENTS = [
    "z = x.clone(); z[y > 0] = 0.5; z[y[:, 0] < 0] = self.scale; z[:, y[0] > 1] = 2; z",
    "z = x.clone(); m = x > 0; z[m] = torch.log(x[m]) * y[m] + 1; z",
    "z = x.clone(); z[x < 0] *= 2; z",
    "z = x.clone(); m = y[:, 0] > 0; z[m] = (x[m] @ self.matrix).tanh() - y[m].mean(1, True); z",
    "z = x.clone(); m = y[:, 0] > 0; z[m] = torch.cat([x[m][:, 3:], y[m][:, :3]], 1); z",
]

MEASURED = [
    "x[x > 0], x[y[:, 0] > 0], x[:, y[0] > 0], x.masked_select(y[0] > 0), x[x > 9], x[x > 0].sum()",
    "(x > 0).nonzero(), torch.where(x > 0)[1], torch.argwhere(i[:, 0]), x[y[:, 0] > 0, 2]",
    "z = x.clone(); m = x > 0; z[m] = x[m] - x[m].mean(); z[~m] = x[~m].cumsum(0); z",
    "z = x.clone(); m = x > 0; z[m] = x[m].flip(0) * y.sum(); z, x.masked_scatter(m, y)",
    "x[y[:, 0] > 0][1:], x[x > 0][:3], x.view(-1, 2, 3)[y[:, :2] > 0], x.t()[:, y[:, 0] > 0]",
    "m = y[:, 0] > 0; z = x.clone(); z[m, i[m, 0]] = 7.0; z, x[m, i[m, 1]]",
    "x.repeat_interleave(i[:, 0], 0), torch.repeat_interleave(i[0])",
    "x.repeat_interleave(self.picks[1:2], 1)",
    "x[:, :3].repeat_interleave(self.picks, 1)",
    "torch.bincount(i[:, 0]), i[:, 0].bincount(x[:, 0], 8)",
    "F.one_hot(i)",
]

SORTING = [
    "a, b = x.sort(1); c, d = x.sort(0, True); a, b, c, d, x.argsort(), x.msort()",
    "a, b = x.topk(3); c, d = x.topk(2, 0, False); a, b, c, d, x.topk(1)[1]",
    "x.round().sort(stable=True, dim=1, descending=True)[1], i.sort(1)[0], (x > 0).sort(1)[0]",
    "a, b = x.median(1); a, b, x.median(0)[0], x.median(), x.kthvalue(2, 1)[0], i.median()",
    "s = self.scale.sort()[0]; torch.bucketize(x, s), torch.bucketize(s + x * 0, s, right=True)",
    "s = y.sort(1)[0]; torch.searchsorted(s, x)",
    "s = y.sort(1)[0]; torch.searchsorted(s, y, side='right', out_int32=True)",
    "torch.bucketize(x.log(), y[:, 0].sort()[0]), torch.bucketize(x, torch.linspace(-2, 2, 100))",
    "torch.searchsorted(y, x, sorter=y.argsort(1))",
    "torch.isin(i, self.picks), torch.isin(i, 2, invert=True)",
]

PRODUCTS = [
    "x @ self.matrix, torch.addmm(self.scale, x, self.matrix)",
    "(self.matrix @ x.t()).t(), x @ y.t()",
    "x @ self.scale, x.t() @ y, x[0] @ y[0]",
    "x[0] @ self.stack, F.linear(x, y, y[:, 0]), x.mv(y[0])",
    "torch.addmm(x.log(), x, self.matrix, beta=0, alpha=2)",
    "torch.addmm(x, x, self.matrix, beta=0.5)",
    "torch.addmm(x, x.log(), self.matrix, alpha=0), torch.addmv(x[:, 0], x, self.scale, alpha=2)",
    "g = x.view(-1, 2, 3); (g @ g.transpose(1, 2)).bmm(g), torch.addbmm(x[0, :2], g, g.mT)",
    "torch.baddbmm(self.scale[:4], torch.matmul(x, self.stack), self.stack[:, :4]).mean(0)",
    "torch.einsum('...gk,gkj->g...j', x.view(-1, 3, 2), self.stack[:, :2])",
    "torch.einsum('bi,bj->bij', x, y), self.stack[:, :, :3] @ x.view(-1, 1, 3, 2)[:, [0, 0, 0]]",
    "torch.einsum('zi,ijk,zj,zk->z', x[:, :3], self.stack, y, x[:, :4])",
    "torch.einsum('ij,kj', x, y)",
    "s = x[:, :4].reshape(-1, 2, 2); torch.einsum('bii->b', s), torch.einsum('...ii->...i', s)",
    "torch.einsum('ij->j', x), torch.einsum('bi,bj->b', x, y)",
    "torch.einsum('bi,bi->b', x[:, :1], y)",
    "torch.tensordot(x, self.stack, [[1], [1]]), torch.tensordot(x, y, 2), torch.inner(x, y)",
    "torch.outer(x[:, 0], y[0]), torch.kron(x, self.matrix[:2, :2]), torch.linalg.vecdot(x, y)",
    "F.bilinear(x, y[:, :4], self.stack, self.scale[:3]), torch.addr(x, x[:, 0], y[0], alpha=2)",
    "torch.linalg.cross(x[:, :3], y[:, 3:]), torch.cross(x[:, :3], y[:1, :3], 1), F.glu(x)",
    "torch.lerp(x, y, 0.3), torch.lerp(x, self.scale, y.sigmoid()), F.prelu(x, self.scale)",
    "s = torch.cat([x, y[:, :3]], 1).view(-1, 3, 3); torch.linalg.det(s)",
    "s = torch.cat([x, y[:, :3]], 1).view(-1, 3, 3); s[:, :2, :2].det(), (s * 0).det()",
    "s = torch.diag_embed(x + 5).roll(1, 1) + y[:, None] / 4; s.inverse()",
    "s = torch.diag_embed(x + 5).roll(1, 1) + y[:, None] / 4; torch.linalg.solve(s, y), s.det()",
    "s = x[:, :4].reshape(-1, 2, 2) + 5 * torch.eye(2); s.matrix_power(5), s.matrix_power(-1)",
]

ON_ROWS = [
    *INTEGERS,
    *SHAPES,
    *FACTORIES,
    *REDUCTIONS,
    *INDEXING,
    *MASKED_ASSIGNMENTS,
    *MEASURED,
    *SORTING,
    *PRODUCTS,
]


def members(dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = {"scale": [6], "matrix": [6, 6], "stack": [3, 6, 4]}
    kind = getattr(torch, dtype)
    return {
        **{k: torch.randn(shape, generator=generator, dtype=kind) for k, shape in shapes.items()},
        "picks": torch.tensor([5, 1, 3]),
        "mask": torch.tensor([True, False, True, False, False, True]),
    }


def rows(count, dtype):
    generator = np.random.default_rng(count)
    x, y = generator.normal(size=(2, count, 6)).astype(dtype)
    return x, y, generator.integers(6, size=(count, 4))


def awkward_values(dtype):
    generator = np.random.default_rng(1)
    values = [*SPECIAL, 1, -1, 2, 0.5, -2.5, 1e-20, 3, -3, 6, *generator.normal(size=120) * 2]
    return np.array(values, dtype)
