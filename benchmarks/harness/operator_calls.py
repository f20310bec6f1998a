"""Cases for the rules that neither a line of the tests nor plain arguments reach. They are in the
terms of `operator_cases`, where `x` and `y` are matrices and `i` holds indices."""

from __future__ import annotations

from typing import Iterator

#: `x` and `y` as series, images and volumes.
_X = {1: "x.view(-1, 1, 6)", 2: "x.view(-1, 1, 2, 3)", 3: "x.view(-1, 1, 1, 2, 3)"}
_Y = {rank: view.replace("x", "y") for rank, view in _X.items()}
_GRIDS = {1: [6], 2: [2, 3], 3: [1, 2, 3]}
_HEADS = "x[:, None, :, None], y[:, None, :, None], y[:, None, :, None]"
_VECTOR, _GATES = "self.matrix[0]", "self.matrix.repeat({0}, 1), self.matrix.repeat({0}, 1)"
_CHANNELS = f"{_VECTOR}, {_VECTOR}, {_VECTOR}, {_VECTOR}.abs()"

_FUNCTIONS = [
    *(f"torch.view_as_real(torch.fft.{name}(x))" for name in ("fft", "rfft")),
    *(
        "torch.fft.irfft(torch.complex(x, y))",
        "torch.fft.ifft(x).abs()",
        "torch.fft.fftshift(x, 1)",
    ),
    f"torch.fft.irfft2(torch.fft.rfft2({_X[2]}) * 2, (2, 3))",
    *(
        f"F.grid_sample({_X[2]}, y.view(-1, 1, 3, 2), '{mode}', '{outside}', False)"
        for mode, outside in (
            ("bilinear", "zeros"),
            ("nearest", "border"),
            ("bicubic", "reflection"),
        )
    ),
    f"F.grid_sample({_X[3]}, y.view(-1, 1, 1, 2, 3), align_corners=True)",
    "F.affine_grid(x.view(-1, 2, 3), [x.numel() // 6, 1, 2, 3], False)",
    "F.fold(x.view(-1, 2, 3), (2, 3), (2, 1))",
    *("x.lgamma()", "x.digamma()", "x.tanh().erfinv()", "x.quantile(0.3, 1)"),
    f"F.conv_transpose3d({_X[3]}, self.matrix.view(1, 3, 2, 2, 3))",
    f"F.max_unpool3d(*F.max_pool3d({_X[3]}, (1, 2, 1), return_indices=True), (1, 2, 1))",
]

#: Each runs along each axis of a field `x`.
ALONG_AN_AXIS = [
    *(f"x.{name}({{0}})" for name in ("sum", "prod", "amax", "argmin", "var", "logsumexp")),
    *(f"x.{name}({{0}})" for name in ("cumsum", "softmax", "flip")),
    *(f"x.{name}({{0}})[0]" for name in ("max", "cummax", "sort", "median")),
    *("x.norm(2, {0})", "x.topk(2, {0})[0]", "x.roll(1, {0})", "x.diff(1, {0})"),
    *("torch.cat([x, x], {0})", "x.gather({0}, (x > 0).long())"),
    "x.index_select({0}, torch.arange(x.size({0})) // 2)",
]

_OPERATORS = [
    f"_batch_norm_no_update(x, {_CHANNELS}, 0.1, 1e-5)[0]",
    f"_native_batch_norm_legit_no_training(x, {_CHANNELS}, 0.1, 1e-5)[0]",
    f"_fused_rms_norm(x, [6], {_VECTOR}, 1e-5)[0]",
    "_linalg_det(x[:, :4].reshape(-1, 2, 2))[0]",
    "_masked_softmax(x, (y > 1) & (y > y.min(1, True)[0]), 1, 2)",
    f"_scaled_dot_product_attention_math({_HEADS})[0]",
    f"_scaled_dot_product_flash_attention_for_cpu({_HEADS})[0]",
    "native_group_norm(x.view(-1, 2, 3), None, None, x.numel() // 6, 2, 3, 1, 1e-5)[0]",
    "native_layer_norm(x, [6], None, None, 1e-5)[0]",
    f"gru_cell(x, y, {_GATES.format(3)})",
    f"lstm_cell(x, [y, y], {_GATES.format(4)})[0]",
    *(f"rnn_{name}_cell(x, y, self.matrix, self.matrix)" for name in ("relu", "tanh")),
    *(f"_{name}_backward_data(y, x, 1, x.dtype)" for name in ("softmax", "log_softmax")),
    *(f"{name}_backward(y, x, 0.5)" for name in ("hardshrink", "softshrink", "threshold")),
    *(f"{name}_loss_backward(y, x, y, 0, 0.5)" for name in ("huber", "smooth_l1")),
    "mse_loss_backward(y, x, y, 0)",
    "elu_backward(y, 1, 1, 1, False, x)",
    "glu_backward(y[:, :3], x, 1)",
    "hardtanh_backward(y, x, -1, 1)",
    "leaky_relu_backward(y, x, 0.1, False)",
    "log_sigmoid_backward(y, x, (-x.abs()).exp())",
    "softplus_backward(y, x, 1, 20)",
    "native_dropout_backward(y, x > 0, 2.0)",
    f"_prelu_kernel_backward(y, x, {_VECTOR})[0]",
    "embedding_dense_backward(x, i[:, 0], 6, -1, False)",
    "select_backward(x[:, 0], x.shape, 1, 2)",
    "slice_backward(x[:, :2], x.shape, 1, 1, 3, 1)",
    "unfold_backward(x.view(-1, 3, 2), [x.numel() // 6, 4], 1, 2, 1)",
    "diagonal_backward(x, [*x.shape, 6], 0, 1, 2)",
    f"convolution_backward({_Y[1]}, {_X[1]}, self.matrix[:1, None, :3], None, [1], [1], [1], False,"
    " [0], 1, [True, False, False])[0]",
]


def _on_grids() -> Iterator[str]:
    """The backward operators that there is one of for each rank."""
    for rank, smooth in enumerate(("linear", "bilinear", "trilinear"), 1):
        x, y, grid = _X[rank], _Y[rank], _GRIDS[rank]
        narrower, pads = f"{x}[..., 1:].contiguous()", [1] + [0] * (2 * rank - 1)
        for mode in ("reflection", "replication"):
            yield f"{mode}_pad{rank}d_backward({y}, {narrower}, {pads})"
        resized = f"{y}, {grid}, {narrower}.shape"
        yield f"upsample_nearest{rank}d_backward({resized})"
        yield f"_upsample_nearest_exact{rank}d_backward({resized})"
        for mode in (smooth, "bicubic") if rank == 2 else (smooth,):
            yield f"upsample_{mode}{rank}d_backward({resized}, False)"
        if rank > 1:
            pooled, ones = f"{y}[..., 1:].contiguous(), {x}", [1] * rank
            window = f"{[*ones[1:], 2]}, {ones}, {[0] * rank}"
            yield f"_adaptive_avg_pool{rank}d_backward({pooled})"
            yield f"avg_pool{rank}d_backward({pooled}, {window}, False, True, None)"
            places = f"F.max_pool{rank}d({x}, {window}, return_indices=True)[1]"
            yield f"adaptive_max_pool{rank}d_backward({pooled}, {places})"
            options = f"{window}, {ones}, False"
            yield f"max_pool{rank}d_with_indices_backward({pooled}, {options}, {places})"


LINES = [*_FUNCTIONS, *(f"torch.ops.aten.{call}" for call in (*_OPERATORS, *_on_grids()))]
