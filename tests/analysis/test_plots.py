import io
import itertools
import re

import pytest
import torch

from pyg_magna import analysis
from pyg_magna.nn import GATConv, MAGNAConv
from tests.analysis.cases import N, case, dense, star

pytest.importorskip("matplotlib")
NOT_TEX = r"_$\nope{$ 5%"  # As mathtext, this fails to draw.


def drawn(figure):
    """The texts of each panel, once the figure has been drawn."""
    figure.savefig(io.BytesIO(), format="raw")
    return [[text.get_text() for text in axes.texts] for axes in figure.axes]


@pytest.mark.parametrize("head", [None, 1])
def test_the_labels_give_the_dense_weights(head):
    inputs = case()
    panels = drawn(analysis.plot_neighbourhood(*inputs, 5, head=head))
    for texts, matrix in zip(panels, dense(*inputs), strict=True):
        row = matrix[:, 5].mean(0) if head is None else matrix[head, 5]
        found = {int(k): float(w) / 100 for k, w in re.findall(r"(\d+) \((.*?)%\)", str(texts))}
        assert found == pytest.approx({k: float(w) for k, w in enumerate(row) if w}, rel=0.05)


def test_a_hub_shows_far_nodes_and_no_labels_overlap():
    tails = torch.stack([torch.arange(301, 601), torch.arange(1, 301)])
    edge_index = torch.cat([star(300), tails], 1)
    names = [f"a rather long name, number {k}"[::-1] for k in range(601)]
    figure = analysis.plot_neighbourhood(
        MAGNAConv(5, 3), torch.randn(601, 5), edge_index, 0, names=names, max_nodes=12
    )
    texts = drawn(figure)[1]
    assert sum("…" in text for text in texts) == 12
    hidden = [int(text.split()[0]) for text in texts if " more: " in text]
    assert len(hidden) == 2 and max(hidden) < 300 and sum(hidden) == 601 - 12
    boxes = [text.get_window_extent() for axes in figure.axes for text in axes.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("layer, text", [(MAGNAConv, "Itself: 100%"), (GATConv, "Itself: 0%")])
def test_an_isolated_node(layer, text):
    conv = layer(5, 3, heads=2, add_self_loops=False).double()
    panels = drawn(analysis.plot_neighbourhood(conv, *case()[1:], N - 1))
    assert [texts[1:] for texts in panels] == [[text], [text]]


def test_names_are_literal_text():
    labels = [NOT_TEX] * N
    figure = analysis.plot_neighbourhood(*case(), 5, names=labels, groups=labels, title=NOT_TEX)
    assert drawn(figure)[0][0].startswith(NOT_TEX)
    assert figure.legends[0].get_texts()[0].get_text() == NOT_TEX
    with pytest.raises(ValueError, match="'names'"):
        analysis.plot_neighbourhood(*case(), 5, names=labels[1:])


def test_discrepancy_plot():
    values = {NOT_TEX: torch.tensor([[0.0, 0.1, 0.1, 0.4]]), "flat": torch.zeros(3, 2)}
    figure = analysis.plot_discrepancy(values, bins=2)
    drawn(figure)
    axes = figure.axes[0]
    assert [patch.get_data().values.tolist() for patch in axes.patches] == [[0.75, 0.25], [1, 0]]
    assert axes.get_legend().get_texts()[0].get_text() == f"{NOT_TEX}, mean 0.15"
    with pytest.raises(ValueError, match="'discrepancies'"):
        analysis.plot_discrepancy({})


def test_spectrum_plot():
    spectrum = analysis.attention_spectrum(*case())
    figure = analysis.plot_spectrum(spectrum)
    drawn(figure)
    for dots, values in zip(figure.axes[0].collections, spectrum, strict=True):
        assert dots.get_offsets().tolist() == torch.view_as_real(values).tolist()
