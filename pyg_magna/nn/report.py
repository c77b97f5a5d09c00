"""Finding out which of a model's layers run on the fused kernels."""

from typing import Literal, NamedTuple

import torch
from torch_geometric.nn import MessagePassing

from pyg_magna.nn.accelerate import REPLACEMENTS
from pyg_magna.nn.conv.fused import Fused
from pyg_magna.nn.reference._magna_utils import Hop
from pyg_magna.nn.trial_run import copied, random_state_kept
from pyg_magna.ops.dispatch import recorded_choices


class LayerReport(NamedTuple):
    """One row of a :class:`Report`."""

    name: str
    """Its name in the model."""
    layer: str
    """Its class."""
    status: Literal["fused", "not fused", "not supported", "not called"]
    """A layer that ran several times is ``"fused"`` only if it always was."""
    reason: str = ""
    """Why it is not fused."""


class Report(tuple[LayerReport, ...]):
    """A :class:`LayerReport` per message-passing layer. It prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "The model has no message-passing layer."
        rows = [("Name", "Layer", "Status", "Reason"), *self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def report(model: torch.nn.Module, /, *inputs: object, **keywords: object) -> Report:
    """Run ``model(*inputs, **keywords)`` once, and say of each layer whether it was fused.

    A copy of the model is run, so the model, its buffers and the random state stay as they were.
    """
    with (
        random_state_kept(),
        torch.compiler.set_stance("force_eager"),
        recorded_choices() as reasons,
    ):
        twin = copied(model)  # Copying a lazy layer draws random numbers too.
        twin(*inputs, **keywords)
    return Report(
        _describe(name or "(the model)", layer, reasons.get(layer))
        for name, layer in twin.named_modules()
        if isinstance(layer, MessagePassing) and not isinstance(layer, Hop)
    )


def _describe(name: str, layer: MessagePassing, reasons: list[str | None] | None) -> LayerReport:
    kind = type(layer).__name__
    if isinstance(layer, Fused):
        if reasons is None:
            return LayerReport(
                name, kind, "not called", "its 'forward' did not run on these inputs"
            )
        reason = "; ".join(dict.fromkeys(filter(None, reasons)))
        return LayerReport(name, kind, "not fused" if reason else "fused", reason)
    if type(layer) in REPLACEMENTS:
        return LayerReport(name, kind, "not fused", "it is PyG's; call pyg_magna.accelerate(model)")
    for theirs, ours in REPLACEMENTS.items():
        if isinstance(layer, theirs):
            reason = (
                f"accelerate leaves subclasses alone; derive it from pyg_magna.nn.{ours.__name__}"
            )
            return LayerReport(name, kind, "not fused", reason)
    return LayerReport(name, kind, "not supported")
