"""Rules for recurrent layers and attention."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable, NamedTuple, Sequence

from ferrule._native.builders import attention, norms, products, recurrent, reductions, shapes
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules import promotion
from ferrule._native.frontends.torch.rules.table import Context, rule
from ferrule._native.ir import Node, Size
from ferrule._native.ir import primitives as p

_CELLS: dict[str, Callable[..., recurrent.Cell]] = {
    "lstm": recurrent.Lstm,
    "gru": recurrent.Gru,
    "rnn_tanh": recurrent.Elman,
    "rnn_relu": functools.partial(recurrent.Elman, activation=recurrent.relu),
}


# ---- Recurrent layers ----


def _cell_of(kind: str, weights: Sequence[Node], has_biases: bool) -> recurrent.Cell:
    biases = weights[2:4] if has_biases else (None, None)
    return _CELLS[kind](*weights[:2], *biases, *weights[4 if has_biases else 2 :])


def _layers(kind: str) -> Callable[..., tuple[Node, ...]]:
    def layers(
        x: Node,
        hx: Any,
        params: Sequence[Node],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        context: Context,
        batch_first: bool = False,
    ) -> tuple[Node, ...]:
        shapes.require_rank(x, 3)
        directions, first = 1 + bidirectional, [hx] if isinstance(hx, Node) else hx
        for state in first:
            x.graph.conditions.require_equal(state.shape[0], num_layers * directions)
        each = len(params) // (num_layers * directions)
        x, last = shapes.transpose(x, 0, int(batch_first)), []
        for layer in range(num_layers):
            x, outputs = rule["dropout"](x, dropout, train and layer > 0, context), []
            for index in range(layer * directions, (layer + 1) * directions):
                cell = _cell_of(kind, params[index * each : (index + 1) * each], has_biases)
                own = [shapes.select(state, 0, index) for state in first]
                output, own = recurrent.run(cell, x, own, reverse=index % directions == 1)
                outputs.append(output)
                last.append(own)
            x = shapes.concat(outputs, -1)
        return (shapes.transpose(x, 0, int(batch_first)), *map(shapes.stack, zip(*last)))

    return layers


def _one_turn(kind: str) -> Callable[..., Any]:
    def turn(x: Node, hx: Any, w_ih: Node, w_hh: Node, b_ih: Any, b_hh: Any) -> Any:
        state, cell = [hx] if isinstance(hx, Node) else hx, _CELLS[kind](w_ih, w_hh, b_ih, b_hh)
        for each in state:
            shapes.require_rank(each, x.rank)
            x.graph.conditions.require_equal(each.shape[0], x.shape[0])
        following = cell.advance(cell.project(x), state)
        return following[0] if isinstance(hx, Node) else tuple(following)

    return turn


for _kind in _CELLS:
    rule[_kind], rule[f"{_kind}_cell"] = _layers(_kind), _one_turn(_kind)


@rule("mkldnn_rnn_layer")
def one_lstm_layer(
    x: Node, hx_: Node, cx_: Node, reverse: bool, has_biases: bool, **options: Any
) -> tuple[Node, ...]:
    """Its sequences come turn first, whatever `batch_first` says."""
    if options["batch_sizes"] or options["mode"] != 2:
        raise NotLowerable("it has a recurrent layer on packed sequences")
    weights = [options[f"weight{index}"] for index in range(4 if has_biases else 2)]
    first = [p.reshape(state, state.shape[-2:]) for state in (hx_, cx_)]
    outputs, last = recurrent.run(_cell_of("lstm", weights, has_biases), x, first, reverse)
    return (outputs, *(p.reshape(each, hx_.shape) for each in last), x.graph.constant([], "int64"))


# ---- Attention ----


def _scores(query: Node, key: Node, attn_mask: Node | None, is_causal: bool, scale: Any) -> Node:
    scale = None if scale is None else promotion.as_node(query.graph, scale, query.dtype)
    scores = attention.scores(query, key, scale)
    scores = attention.causal(scores) if is_causal else scores
    return scores if attn_mask is None else attention.masked(scores, attn_mask)


@rule("_scaled_dot_product_attention_math")
def attention_with_weights(
    query: Node,
    key: Node,
    value: Node,
    enable_gqa: bool,
    dropout_p: float,
    context: Context,
    dropout_mask: Node | None = None,
    **options: Any,
) -> tuple[Node, Node]:
    if dropout_mask is not None:
        raise NotLowerable("its attention is given a mask for its dropout")
    if enable_gqa:
        key, value = (attention.share_heads(each, query.shape[-3]) for each in (key, value))
    scores = _scores(query, key, **options)
    if not dropout_p:
        return attention.attend(scores, value)
    weights = rule["dropout"](norms.softmax(scores, -1, allows_none=True), dropout_p, True, context)
    return products.matmul(weights, value), weights


@rule("scaled_dot_product_attention")
def scaled_dot_product_attention(query: Node, context: Context, **options: Any) -> Node:
    return attention_with_weights(query, context=context, **options)[0]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(query: Node, key: Node, value: Node, **options: Any) -> tuple[Node, Node]:
    if options.pop("dropout_p"):
        raise NotLowerable("its flash attention has dropout, which torch refuses on the CPU")
    key, value = (attention.share_heads(each, query.shape[-3]) for each in (key, value))
    scores = _scores(query, key, **options)
    return attention.attend(scores, value)[0], shapes.squeeze(
        reductions.log_sum_exp(scores, [-1]), -1
    )


def _hide(scores: Node, mask: Node, mask_type: int | None) -> Node:
    """The fused layers hide wherever a mask is not zero. One of type 1 is [batch, keys]."""
    if mask_type == 1 and mask.rank == 2:
        mask = p.reshape(mask, (mask.shape[0], 1, 1, mask.shape[1]))
    return attention.hidden(scores, p.cast(mask, "bool"))


@rule("_masked_softmax")
def masked_softmax(x: Node, mask: Node, dim: int | None, mask_type: int | None) -> Node:
    return norms.softmax(_hide(x, mask, mask_type), -1 if dim is None else dim)


@rule("_native_multi_head_attention")
def multi_head_attention(
    query: Node,
    key: Node,
    value: Node,
    embed_dim: int,
    num_head: int,
    qkv_weight: Node,
    qkv_bias: Node,
    proj_weight: Node,
    proj_bias: Node,
    mask: Node | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> tuple[Node, Node | None]:
    shapes.require_rank(query, 3)
    thirds = [embed_dim] * 3
    if query is key is value:
        parts = shapes.split(products.linear(query, qkv_weight, qkv_bias), -1, thirds)
    else:
        layers = (shapes.split(each, 0, thirds) for each in (qkv_weight, qkv_bias))
        parts = list(map(products.linear, (query, key, value), *layers))
    query, key, value = (attention.split_heads(each, num_head) for each in parts)
    scores = attention.scores(query, key)
    scores = scores if mask is None else _hide(scores, mask, mask_type)
    attended, weights = attention.attend(scores, value, allows_none=False)
    if average_attn_weights:
        weights = shapes.squeeze(reductions.mean(weights, [1]), 1)
    result = products.linear(attention.join_heads(attended), proj_weight, proj_bias)
    return result, weights if need_weights else None


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Node, num_heads: int, use_gelu: bool, norm_first: bool, eps: float, **given: Any
) -> Node:
    nesting = _nesting_of(x)
    if nesting:
        given.update(mask=~nesting.is_present, mask_type=1)

    def attend(x: Node) -> Node:
        names = (
            "embed_dim",
            "qkv_weight",
            "qkv_bias",
            "proj_weight",
            "proj_bias",
            "mask",
            "mask_type",
        )
        return multi_head_attention(x, x, x, num_head=num_heads, **{n: given[n] for n in names})[0]

    def feed_forward(x: Node) -> Node:
        wide = products.linear(x, given["ffn_weight_1"], given["ffn_bias_1"])
        wide = p.apply("gelu" if use_gelu else "relu", wide)
        return products.linear(wide, given["ffn_weight_2"], given["ffn_bias_2"])

    def norm(x: Node, number: int) -> Node:
        weight, bias = given[f"norm_weight_{number}"], given[f"norm_bias_{number}"]
        return norms.standardise(x, [-1], weight, bias, eps).values

    for number, block in enumerate((attend, feed_forward), 1):
        x = x + block(norm(x, number)) if norm_first else norm(x + block(x), number)
    return _nested(x, nesting) if nesting else x


# ---- The nested tensors in which `TransformerEncoder` keeps padded sequences ----


class _Nesting(NamedTuple):
    #: [batch, positions].
    is_present: Node
    #: False if torch would not have nested them, since some padding is not at the end.
    is_nested: Node


#: The masks for which the model has asked whether it may nest.
_ASKED: weakref.WeakSet[Node] = weakref.WeakSet()


def _nested(x: Node, nesting: _Nesting) -> Node:
    return x.graph.node("variable", [x], x.dtype, x.shape, serial=x.graph.count, nesting=nesting)


def _nesting_of(x: Node) -> _Nesting | None:
    return x.attributes.get("nesting")


@rule("_nested_tensor_from_mask_left_aligned")
def may_nest(x: Node, mask: Node) -> bool:
    """Either way the layers do the same, so the true answer is only needed at the end."""
    _ASKED.add(mask)
    return True


@rule("_nested_tensor_from_mask")
def nest(x: Node, mask: Node, mask_check: bool) -> Node:
    places = shapes.positions(mask, 1)
    leading = places < p.reduce("min", p.apply("where", mask, mask.shape[1], places), [1])
    if mask in _ASKED:
        return _nested(x, _Nesting(mask, p.reduce("min", leading | ~mask, [0, 1])))
    return _nested(x, _Nesting(leading, x.graph.constant(True)))


@rule("to_padded_tensor")
def unnest(x: Node, padding: float, output_size: Sequence[Size] | None) -> Node:
    nesting = _nesting_of(x)
    if nesting is None or output_size is None:
        raise NotLowerable("it uses nested tensors outside a transformer's encoder")
    is_kept = shapes.unsqueeze(nesting.is_present | ~nesting.is_nested, 2)
    return p.expand(p.apply("where", is_kept, x, padding), output_size)
