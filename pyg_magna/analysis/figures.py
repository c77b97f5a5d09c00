"""What the plots share. The only importer of matplotlib, which is optional."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Colour = Any  # Whatever matplotlib takes for one.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # Names are never TeX.


def require_matplotlib() -> "type[Figure]":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install 'pyg_magna[plots]'") from error
    return Figure


def new_figure(width: float, height: float) -> "Figure":
    """A figure that pyplot does not know of, so that it needs no display and no closing."""
    return require_matplotlib()(figsize=(width, height), dpi=130, layout="constrained")


def palette(keys: Sequence[str]) -> dict[str, Colour]:
    """A colour per key: ten strong ones, then their pale forms, then twenty more."""
    require_matplotlib()
    from matplotlib import color_sequences

    pairs = color_sequences["tab20"]
    colours = [*pairs[::2], *pairs[1::2], *color_sequences["tab20b"]]
    return dict(zip(keys, cycle(colours)))


def literal_legend(
    owner: "Axes | Figure", handles: Sequence, labels: Sequence[str], **options: Any
) -> None:
    # The labels go in afterwards, since matplotlib may drop those that start with "_".
    legend = owner.legend(handles, [" "] * len(labels), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)
