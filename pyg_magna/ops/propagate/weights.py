"""Attention weights on any device's kernels: from the scores' operands to weights, and back."""

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.precision import cast_to, compute_dtype
from pyg_magna.kernels.protocol import Kernels, ScoreGradients, Scores
from pyg_magna.ops.propagate.arguments import Arguments
from pyg_magna.ops.propagate.pair_scores import score_pairs, score_pairs_backward


def slot_buffer(
    kernels: Kernels, arguments: Arguments, index: Index, padded: bool = True
) -> Tensor:
    """One number per slot and head. If ``padded``, it is zero in the slots that are not live."""
    settings, slots = arguments.settings, arguments.graph.num_slots
    out = kernels.scratch((slots, settings.heads), compute_dtype(settings.dtype), index.slot)
    if padded and index.num_live < slots:
        out[index.num_live :].zero_()
    return out


def to_caller_order(
    kernels: Kernels, index: Index, by_source: Tensor, dtype: torch.dtype
) -> Tensor:
    out = kernels.empty(by_source.shape, dtype, by_source)
    kernels.move_rows(x=by_source, x_row=index.slot, out=out, out_row=index.edge)
    return out


def _readers(arguments: Arguments) -> dict[str, list[str]]:
    """For each operand that attention vectors read, their names. One pass serves them all."""
    operands = arguments.operands
    readers: dict[str, list[str]] = {}
    if operands.att_src is not None and not arguments.settings.pair:
        readers["value" if operands.key is None else "key"] = ["att_src"]
    if operands.att_dst is not None:
        readers.setdefault("value" if operands.query is None else "query", []).append("att_dst")
    return readers


def attention_weights(
    kernels: Kernels, arguments: Arguments, index: Index
) -> tuple[Tensor, Tensor | None]:
    """The weights by target for the hops, and by source if backward or the caller needs them."""
    operands, settings = arguments.operands, arguments.settings
    by_target, by_source = slot_buffer(kernels, arguments, index, padded=False), None
    if arguments.needs_backward or settings.weights_only:
        by_source = slot_buffer(kernels, arguments, index)

    if not settings.softmax:
        given = operands.edge_score
        assert given is not None
        kernels.move_rows(x=given, x_row=index.edge, out=by_target)
        if by_source is not None:
            kernels.move_rows(x=given, x_row=index.edge, out=by_source, out_row=index.slot)
        return by_target, by_source

    node_scores: dict[str, Tensor] = {}
    for name, readers in _readers(arguments).items():
        x, atts = getattr(operands, name), [getattr(operands, att) for att in readers]
        outs = [kernels.scratch((x.size(0), settings.heads), by_target.dtype, x) for _ in atts]
        kernels.scores(x=x, atts=atts, use_tanh=settings.use_tanh, outs=outs)
        node_scores.update(zip(readers, outs, strict=True))
    pair_scores = None
    if settings.pair:
        pair_scores = slot_buffer(kernels, arguments, index, padded=False)
        score_pairs(kernels, arguments, index, out=pair_scores)

    scores = Scores(
        source=node_scores.get("att_src"),
        target=node_scores.get("att_dst"),
        pair=pair_scores,
        edge=operands.edge_score,
        log_weight=operands.log_weight,
        negative_slope=arguments.outer_slope,
    )
    kernels.softmax(
        index=index, scores=scores, top_k=settings.top_k, by_target=by_target, by_source=by_source
    )
    return by_target, by_source


def attention_weights_backward(
    kernels: Kernels,
    arguments: Arguments,
    index: Index,
    *,
    by_source: Tensor,
    grad_weights: Tensor,
    grad_value: Tensor,
    needs: frozenset[str],
) -> dict[str, Tensor]:
    """The gradients of the scores' operands, by name. The value's is added to ``grad_value``."""
    operands, settings = arguments.operands, arguments.settings
    grads: dict[str, Tensor] = {}
    if settings.softmax:
        heads, dtype = settings.heads, by_source.dtype
        scores = ScoreGradients(
            source=kernels.scratch((index.outgoing.size, heads), dtype, by_source),
            target=kernels.scratch((index.incoming.size, heads), dtype, by_source),
            log_weight=slot_buffer(kernels, arguments, index) if "log_weight" in needs else None,
            per_slot="edge_score" in needs or bool(settings.pair),
        )
        kernels.softmax_backward(
            index=index,
            by_source=by_source,
            grad=grad_weights,
            negative_slope=arguments.outer_slope,
            out=scores,
        )
        grads |= _node_scores_backward(kernels, arguments, scores, grad_value)
        if settings.pair:
            grads |= score_pairs_backward(kernels, arguments, index, grad_weights, grad_value)
        if scores.log_weight is not None and operands.log_weight is not None:
            per_head = to_caller_order(kernels, index, scores.log_weight, dtype)
            grads["log_weight"] = cast_to(per_head.sum(1), operands.log_weight.dtype)
    if "edge_score" in needs and operands.edge_score is not None:
        grads["edge_score"] = to_caller_order(
            kernels, index, grad_weights, operands.edge_score.dtype
        )
    return grads


def _node_scores_backward(
    kernels: Kernels, arguments: Arguments, scores: ScoreGradients, grad_value: Tensor
) -> dict[str, Tensor]:
    operands, grads = arguments.operands, {}
    for name, readers in _readers(arguments).items():
        x, atts = getattr(operands, name), [getattr(operands, att) for att in readers]
        if name != "value":
            grads[name] = (kernels.scratch if arguments.settings.projected else kernels.empty)(
                x.shape, x.dtype, x
            )
        grad_atts = kernels.scores_backward(
            x=x,
            atts=atts,
            use_tanh=arguments.settings.use_tanh,
            grads=[scores.source if att == "att_src" else scores.target for att in readers],
            grad_x=grads.get(name, grad_value),
            accumulate=name == "value",
        )
        for reader, att, grad in zip(readers, atts, grad_atts, strict=True):
            grads[reader] = cast_to(grad, att.dtype)
    return grads


def returned_weights(
    kernels: Kernels, arguments: Arguments, index: Index, by_source: Tensor
) -> Tensor:
    """The output of a call with ``weights_only``."""
    if arguments.settings.dropout > 0:
        signed, by_source = by_source, slot_buffer(kernels, arguments, index)
        kernels.drop(x=signed, out=by_source, mask=arguments.weight_mask(0))
    return to_caller_order(kernels, index, by_source, arguments.settings.dtype).abs_()


def returned_weights_backward(
    kernels: Kernels, arguments: Arguments, index: Index, grad: Tensor
) -> Tensor:
    """The gradient of the weights by source."""
    out = slot_buffer(kernels, arguments, index)
    kernels.move_rows(x=grad, x_row=index.edge, out=out, out_row=index.slot)
    out[index.num_live :].zero_()
    if arguments.settings.dropout > 0:
        kernels.drop(x=out, out=out, mask=arguments.weight_mask(0))
    return out
