"""Scores of the form ``att . term(key, query)`` on any device's kernels.

Each end's gradient is one hop with the scores' gradient as its weights, so no tensor of edges x
channels is needed in either direction.
"""

from torch import Tensor

from pyg_magna.graph import Index, Rows
from pyg_magna.kernels.pair_terms import PAIR_TERMS, PRODUCT
from pyg_magna.kernels.precision import cast_to
from pyg_magna.kernels.protocol import Kernels, PairMessage
from pyg_magna.ops.propagate.arguments import Arguments, Operands


def _terms(operands: Operands) -> tuple[Tensor, Tensor, Tensor]:
    """The key, the query and the attention vector."""
    assert operands.att_src is not None
    key = operands.value if operands.key is None else operands.key
    return key, operands.value if operands.query is None else operands.query, operands.att_src


def score_pairs(kernels: Kernels, arguments: Arguments, index: Index, out: Tensor) -> None:
    (key, query, att), settings = _terms(arguments.operands), arguments.settings
    kernels.pair_scores(
        rows=index.incoming,
        key=key,
        query=query,
        att=att,
        kind=PAIR_TERMS[settings.pair].kind,
        negative_slope=settings.negative_slope,
        out=out,
    )


def score_pairs_backward(
    kernels: Kernels, arguments: Arguments, index: Index, by_source: Tensor, grad_value: Tensor
) -> dict[str, Tensor]:
    """Gradients of the key, the query and the vector, from the scores' in source order.

    Where the value served as key or query, that gradient is added to ``grad_value``.
    """
    (key, query, att), settings = _terms(arguments.operands), arguments.settings
    term = PAIR_TERMS[settings.pair]

    def sum_terms(
        rows: Rows, weights: Tensor, own: Tensor, other: Tensor, derivative: bool
    ) -> Tensor:
        out = (kernels.scratch if settings.projected else kernels.empty)(
            own.shape, weights.dtype, own
        )
        pair = PairMessage(own, term.kind, settings.negative_slope, derivative)
        kernels.hop(
            rows=rows,
            slot=index.slot,
            weights=weights,
            state=other,
            value=other,
            out=out,
            pair=pair,
        )
        return out

    by_target = kernels.scratch(by_source.shape, by_source.dtype, by_source)
    kernels.move_rows(x=by_source, x_row=index.slot, out=by_target)
    grads: dict[str, Tensor] = {}
    shares: list[Tensor] = []
    for name, rows, weights, own, other in (
        ("key", index.outgoing, by_source, key, query),
        ("query", index.incoming, by_target, query, key),
    ):
        sums = sum_terms(rows, weights, own, other, derivative=True)
        same = term.kind == PRODUCT and shares  # A product's two shares are equal.
        shares.append(shares[0] if same else kernels.column_dots(own, sums))
        if getattr(arguments.operands, name) is None:
            grad_value.addcmul_(sums, att.view(-1))
        else:
            grads[name] = cast_to(sums.mul_(att.view(-1)), own.dtype)
        del sums

    if term.degree is None:
        grad_att = sum_terms(index.incoming, by_target, query, key, derivative=False).sum(0)
    else:  # Euler: each end times the derivative in it adds up to the degree times the term.
        grad_att = (shares[0] + shares[1]) / term.degree
    return grads | {"att_src": cast_to(grad_att.view(att.shape), att.dtype)}
