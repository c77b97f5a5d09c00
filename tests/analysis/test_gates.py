"""With ``theta="gate"`` each channel has its own multi-hop attention."""

import pytest
import torch

from pyg_magna import analysis
from tests import oracle
from tests.analysis.cases import N, case
from tests.support import assert_close


@pytest.fixture
def gated():
    """A layer's arguments, and its matrix per head and channel ``[targets, sources, H, C]``."""
    conv, x, edge_index = args = case(theta="gate")
    with torch.no_grad():
        matrix = oracle.magna(conv, x, edge_index)[1]
        powers = torch.stack([matrix.matrix_power(k) for k in range(4)])
        return args, torch.einsum("khts,khc->tshc", powers, conv.theta_gate.view(4, 2, 3))


def test_the_weights_reproduce_the_output(gated):
    (conv, x, edge_index), expected = gated
    weights = analysis.multi_hop_attention(conv, x, edge_index, range(N))
    assert_close(weights, expected)
    out = torch.einsum("tnhc,nhc->thc", weights, conv.lin(x).view(N, 2, 3)).flatten(1)
    assert_close(out + conv.bias, conv(x, edge_index))
    by_distance = analysis.attention_by_distance(conv, x, edge_index, range(N))
    assert_close(by_distance.sum(1), expected.sum(1))


def test_paths_and_spectrum_are_those_of_one_channel(gated):
    args, expected = gated
    source, target = args[2][:, 0].tolist()
    paths = analysis.heaviest_paths(*args, source, target, top=10_000, head=1, channel=2)
    assert sum(path.weight for path in paths) == pytest.approx(
        expected[target, source, 1, 2].item()
    )
    after = analysis.attention_spectrum(*args, head=1, channel=2).after
    assert_close(after.sum().real, expected[:, :, 1, 2].trace(), 1e-8)
    with pytest.raises(ValueError, match="'channel'"):
        analysis.attention_spectrum(*args, channel=3)


def test_the_picture_shows_the_mean_and_says_so(gated):
    pytest.importorskip("matplotlib")
    args, expected = gated
    axes = analysis.plot_neighbourhood(*args, 3).axes[1]
    (own,) = [text.get_text() for text in axes.texts if text.get_text().startswith("Itself")]
    assert float(own[8:-1]) / 100 == pytest.approx(expected[3, 3].mean().item(), abs=0.005)
    assert "mean over channels" in axes.get_title()
