"""A picture of one node's attention, before and after diffusion."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.analysis.attention import read_attention
from pyg_magna.analysis.checks import count_nodes, whole_number
from pyg_magna.analysis.excerpt import Excerpt, choose
from pyg_magna.analysis.figures import LITERAL, Colour, literal_legend, new_figure, palette
from pyg_magna.analysis.labels import short, short_and_distinct
from pyg_magna.analysis.multi_hop import distances, node_weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_AREA = 520  # Of the heaviest node, in square points.
_ROW = 0.36  # Inches, a little more than that node's diameter.
_LETTER = 0.08  # Inches that a label takes per letter.


def plot_neighbourhood(
    conv: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    node: int,
    *,
    head: int | None = None,
    names: Sequence[object] | None = None,
    groups: Sequence[object] | None = None,
    max_nodes: int = 24,
    title: str | None = None,
    scale: Tensor | None = None,
    **inputs: Any,
) -> "Figure":
    """Draw the one-hop and multi-hop attention of ``node`` side by side.

    Nodes stand in columns by their distance, and their area shows their weight. With
    ``theta="gate"``, the multi-hop weight is the mean over the channels, and may be negative.

    Args:
        conv: As for :func:`multi_hop_attention`.
        x: The layer's input.
        edge_index: The graph.
        node: The target.
        head: The head to show. The default is the mean over all.
        names: A label per node, in place of its number.
        groups: A group per node, such as its class, which gives its colour.
        max_nodes: How many nodes to draw. The others' weight is stated under each column.
        title: The heading.
        scale: A factor per node, if the model divides the layer's input by it and multiplies the
            output, as GCN does with the root of the degree. The weights then include it.
        **inputs: The layer's other inputs.
    """
    size, room = count_nodes(x), whole_number("max_nodes", max_nodes, 1)
    node = whole_number("node", node, 0, size)
    for name, labels in ("names", names), ("groups", groups), ("scale", scale):
        if labels is not None and len(labels) != size:
            raise ValueError(f"'{name}' must hold one entry per node, {size} (got {len(labels)})")
    attention = read_attention(conv, x, edge_index, **inputs)
    attention = attention if head is None else attention.of_head(head)
    matrix, hops = attention.matrix(), len(attention.theta) - 1
    target = torch.tensor([node], device=x.device)
    weights = node_weights(attention, node, scale=scale).numpy()
    distance = distances(attention, target, max(hops, 1))[0].numpy()
    excerpt = choose(matrix, node, weights, distance, room)

    shown = sorted(excerpt.height)
    label = short_and_distinct({k: k if names is None else names[k] for k in shown}, 20)
    group = short_and_distinct({k: "" if groups is None else groups[k] for k in shown}, 30)
    colours = palette(sorted(set(group.values())))
    looks = {k: (label[k], colours[group[k]]) for k in shown}
    columns, rows = distance[shown].max() + 1, max(excerpt.height.values()) + 1
    width = 2 * max(4.5, columns * (1.15 + _LETTER * max(map(len, label.values()))))
    figure = new_figure(width, 2.3 + _ROW * rows)
    title = short(title or f"Attention of node {label[node]}", 300)
    figure.suptitle(textwrap.fill(title, int(9 * width)), fontsize=13, **LITERAL)

    area = _AREA / (abs(weights[:, shown]).max() or 1)
    channels = ", mean over channels" if attention.gated else ""
    headings = "One-hop attention", f"Multi-hop attention, K = {hops}{channels}"
    for axes, weight, heading in zip(figure.subplots(1, 2), weights, headings, strict=True):
        axes.set_title(heading, fontsize=11, fontweight="bold")
        axes.set(xlim=(-0.25, columns - 0.2), ylim=(rows + 1, -2), xticks=[], yticks=[])
        axes.spines[:].set_color("0.85")
        _draw_edges(axes, matrix, excerpt, distance, weight)
        for k in shown:
            _draw_node(axes, (distance[k], excerpt.height[k]), weight[k], area, *looks[k])
        _write_totals(axes, weight, distance, shown, rows)
    if groups is not None:
        dots = [figure.axes[0].scatter([], [], 50, color=colour) for colour in colours.values()]
        across = int(width / (0.8 + _LETTER * max(map(len, colours))))
        literal_legend(
            figure, dots, [*colours], loc="outside lower center", ncols=across, fontsize=9
        )
    return figure


def _percent(weight: float) -> str:
    """Two significant digits."""
    return f"{weight:.0%}" if abs(weight) >= 0.0995 else f"{100 * weight:.2g}%"


def _draw_edges(
    axes: "Axes", matrix: csr_matrix, excerpt: Excerpt, distance: np.ndarray, weight: np.ndarray
) -> None:
    """Every edge that leads one hop nearer; those of the tree stand out if weight uses them."""
    nodes = np.array(sorted(excerpt.height))
    entries = matrix[nodes][:, nodes].tocoo()
    for near, far in zip(nodes[entries.row], nodes[entries.col], strict=True):
        if distance[near] < distance[far]:
            strong = excerpt.parent[far] == near and weight[far] != 0
            axes.plot(
                distance[[near, far]],
                [excerpt.height[near], excerpt.height[far]],
                color="0.55" if strong else "0.88",
                linewidth=0.9,
                zorder=1 + strong,
            )


def _draw_node(
    axes: "Axes",
    place: tuple[float, float],
    weight: float,
    scale: float,
    label: str,
    colour: Colour,
) -> None:
    area = max(scale * abs(weight), 9)
    axes.scatter(*place, area, facecolor=colour if weight else "white", edgecolor=colour, zorder=4)
    axes.annotate(
        f"{label} ({_percent(weight)})" if weight else label,
        place,
        (area**0.5 / 2 + 4, 0),
        textcoords="offset points",
        va="center",
        fontsize=8.5,
        color="0.1" if weight else "0.55",
        bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1},
        **LITERAL,
    )


def _write_totals(
    axes: "Axes", weight: np.ndarray, distance: np.ndarray, shown: list[int], rows: float
) -> None:
    """Above each column its whole weight, and below it the part that is not drawn."""
    last = distance[shown].max()
    column, hidden = distance.clip(max=last), weight != 0
    hidden[shown] = False
    for k in range(last + 1):
        name = {0: "Itself", 1: "1 hop"}.get(k, f"{k} hops")
        name = f"{k}+ hops" if k == last and weight[distance > last].any() else name
        total = _percent(weight[column == k].sum())
        axes.text(k - 0.1, -1.3, f"{name}: {total}", va="center", fontsize=9.5, **LITERAL)
        if len(rest := weight[hidden & (column == k)]) > 0:
            text = f"{len(rest):,} more: {_percent(rest.sum())}"
            axes.text(
                k - 0.1, rows + 0.3, text, va="center", fontsize=8.5, style="italic", **LITERAL
            )
