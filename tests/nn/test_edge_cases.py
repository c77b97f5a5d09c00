"""Behaviour at the edges, on both paths."""

import pytest
import torch

from pyg_magna import backend, ops
from pyg_magna.nn import MAGNA, GATConv, GATv2Conv, MAGNABlock, MAGNAConv, RMAGNAConv
from tests.support import assert_close, awkward_graph, features, hub_graph, leaves, randomise

LAYERS = [GATConv, GATv2Conv, MAGNAConv]


def star(spokes, device):
    return torch.stack([torch.arange(1, spokes + 1), torch.zeros(spokes).long()]).to(device)


def test_a_constant_signal_stays_constant(device, path):
    conv = MAGNAConv(4, 5, 3, add_self_loops=False, bias=False).to(device).double()
    x = features(1, 4, device=device).expand(12, 4)
    assert_close(conv(x, star(11, device)), conv.lin(x))


def test_gat_gives_an_isolated_node_the_bias(device, path):
    conv = randomise(GATConv(4, 5, 3, add_self_loops=False).to(device).double())
    assert_close(conv(features(12, 4, device=device), star(11, device))[5], conv.bias)


@pytest.mark.parametrize("option", ["dropout", "hop_dropout"])
def test_dropout_keeps_the_mean_over_hops(option, device, path):
    # Each node has only its loop, where one mask shared by all hops would inflate the mean most.
    conv = MAGNAConv(1, 1, 8, K=3, bias=False, **{option: 0.5}).to(device)
    torch.nn.init.ones_(conv.lin.weight)
    out = conv(torch.ones(20_000, 1, device=device), star(0, device))
    assert out.mean().item() == pytest.approx(1, abs=0.03)
    assert out.std() > 0.5
    assert torch.corrcoef(out.detach().T).fill_diagonal_(0).abs().max() < 0.05
    assert_close(conv.eval()(out[:5, :1] * 0 + 1, star(0, device)), torch.ones(5, 8))


@pytest.mark.parametrize("layer", LAYERS)
def test_dropout_of_one_drops_everything(layer, device, path):
    conv = layer(4, 5, 3, dropout=1.0, bias=False).to(device).double()
    x = features(12, 4, device=device)
    expected = conv.alpha * conv.lin(x) if layer is MAGNAConv else torch.zeros(12, 15)
    assert_close(conv(x, awkward_graph(device=device)), expected)


@pytest.mark.parametrize("score", ["magna", "gatv2", None])
def test_the_seed_fixes_every_bit(score, device):
    conv = GATv2Conv(4, 5, 3, dropout=0.3, edge_dim=2)
    if score:
        conv = MAGNAConv(4, 5, 3, dropout=0.3, hop_dropout=0.1, edge_dim=2, top_k=200, score=score)
    conv.to(device).double()
    x, attr = features(12, 4, device=device), features(1800, 2, device=device)
    edge_index = hub_graph(device=device)

    def run(seed):
        torch.manual_seed(seed)
        out = conv(x, edge_index.clone(), attr)
        return out, *torch.autograd.grad(
            out.square().sum(), list(leaves(conv, x=x, e=attr).values())
        )

    with backend("fused"):
        assert all(map(torch.equal, run(1), run(1)))
        assert not torch.equal(run(1)[0], run(2)[0])


def test_top_k_keeps_ties(device, path):
    conv = MAGNAConv(4, 5, 3, top_k=2).to(device)
    x = torch.ones(7, 4, device=device)
    _, (edges, weights) = conv(x, star(6, device), return_attention_weights=True)
    assert_close(weights[edges[1] == 0], torch.full((7, 3), 1 / 7))


def test_masked_edges_get_exactly_nothing(device, path):
    conv = RMAGNAConv(4, 5, 1, heads=3, add_self_loops=False).to(device).double()
    x, edge_index = features(7, 4, device=device), star(6, device)
    out, (_, weights) = conv(x, edge_index, edge_index[1], None, True, edge_index[0] < 0)
    assert (weights[:6] == 0).all()
    assert_close(out, conv.lin(x))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_hub_sums_to_one_in_every_precision(layer, dtype, device, path):
    conv = layer(1, 2, bias=False).to(device, dtype)
    torch.nn.init.ones_((conv.lin_l if layer is GATv2Conv else conv.lin).weight)
    x = torch.ones(70_001, 1, device=device, dtype=dtype, requires_grad=True)
    out = conv(x, star(70_000, device))
    assert out.dtype == dtype
    assert_close(
        out, torch.ones(70_001, 2), 1e-5 if (path, dtype) == ("fused", torch.float) else 2e-2
    )
    (64 * out[0, 0]).backward()
    assert x.grad.float().sum().item() == pytest.approx(64, rel=0.05)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_million_edges_into_one_node(layer, device):
    conv = layer(4, 4, 2).to(device)
    x, edge_index = torch.randn(1_000_001, 4, device=device), star(1_000_000, device)
    results = []
    for name, dtype in ("fused", torch.float), ("reference", torch.double):
        with backend(name):
            out = conv.to(dtype)(x.to(dtype), edge_index)[0]
        results.append([out, *torch.autograd.grad(out.sum(), conv.parameters())])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize(
    "options", [{}, {"top_k": 1}, {"dropout": 0.9}, {"score": "cosine"}, None], ids=str
)
def test_non_finite_input_reaches_the_output(bad, options, device, path):
    conv = (GATConv(4, 5, 3) if options is None else MAGNAConv(4, 5, 3, **options)).to(device)
    x = torch.randn(7, 4, device=device)
    x[3, 1] = bad
    finite = conv(x, star(6, device)).isfinite()
    assert not finite[[0, 3]].any() and finite[[1, 2, 4, 5, 6]].all()


@pytest.mark.parametrize("layer", LAYERS)
def test_a_nan_edge_feature_reaches_the_output(layer, device, path):
    attr = torch.randn(600, 2, device=device)
    attr[400, 0] = torch.nan
    conv = layer(4, 5, 3, edge_dim=2, fill_value=0.0).to(device)
    out = conv(torch.randn(601, 4, device=device), star(600, device), attr)
    assert out[0].isnan().all() and out[1:].isfinite().all()


def test_huge_scores_do_not_overflow(device):
    conv = GATConv(4, 5, 3).to(device).double()
    x, edge_index = 1e4 * features(12, 4, device=device), hub_graph(device=device)
    out = conv(x, edge_index)
    with backend("reference"):
        assert_close(out, conv(x, edge_index))


@pytest.mark.parametrize("nodes", [0, 1, 5])
@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize(
    "options",
    [GATConv, GATv2Conv, {}, {"K": 0}, {"alpha": 1.0}, {"top_k": 2, "theta": "learn"}]
    + [{"score": "gatv2"}, {"score": "cosine"}],
    ids=str,
)
def test_empty_inputs_give_every_parameter_a_gradient(nodes, loops, options, device, path):
    shared = {"heads": 3, "add_self_loops": loops, "edge_dim": 2, "dropout": 0.1}
    conv = options(4, 5, **shared) if callable(options) else MAGNAConv(4, 5, **shared, **options)
    x, attr = torch.randn(nodes, 4, device=device), torch.randn(0, 2, device=device)
    out = conv.to(device)(x, star(0, device), attr)
    assert out.shape == (nodes, 15) and out.isfinite().all()
    out.sum().backward()
    for name, parameter in conv.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "name, change",
    [
        ("edge_index", lambda e: e + 2),
        ("edge_index", lambda e: e - 1),
        ("edge_index", lambda e: e + 2**32),
        ("edge_index", lambda e: e.float()),
        ("edge_index", lambda e: e.bool()),
        ("edge_index", lambda e: e.T),
        ("edge_index", lambda e: e[0]),
        ("edge_index", lambda e: e.tolist()),
        ("edge_index", lambda e: e.to("meta")),
        ("x", lambda x: x[:, :3]),
        ("x", lambda x: x[None, None]),
        ("x", lambda x: x.long()),
        ("x", lambda x: x.to("meta")),
        ("edge_attr", lambda a: a[1:]),
        ("edge_attr", lambda a: a[:, :1]),
        ("edge_attr", lambda a: a.to("meta")),
        ("size", lambda _: (12, 5)),
    ],
)
def test_bad_input_is_named(layer, name, change, device, path):
    args = {
        "x": torch.randn(12, 4, device=device),
        "edge_index": star(11, device),
        "edge_attr": torch.randn(11, 2, device=device),
    }
    if name == "size" and layer is GATv2Conv:
        pytest.skip("it has no such argument")
    with pytest.raises((ValueError, IndexError), match=f"'{name}'"):
        layer(4, 5, edge_dim=2).to(device)(**args | {name: change(args.get(name))})


@pytest.mark.parametrize(
    "name, change",
    [
        ("edge_type", lambda t: t + 3),
        ("edge_type", lambda t: t - 1),
        ("edge_type", lambda t: t.float()),
        ("edge_type", lambda t: t[1:]),
        ("edge_type", lambda t: None),
        ("edge_mask", lambda m: m.float()),
        ("rel_emb", lambda r: None),
        ("rel_emb", lambda r: r[:, :1]),
    ],
)
def test_bad_relations_are_named(name, change, device, path):
    edge_index = star(11, device)
    args = {
        "edge_type": edge_index[1],
        "rel_emb": torch.randn(3, 6, device=device),
        "edge_mask": edge_index[0] > 2,
    }
    conv = RMAGNAConv(4, 5, rel_channels=6).to(device)
    with pytest.raises((ValueError, IndexError), match=f"'{name}'"):
        conv(torch.randn(12, 4, device=device), edge_index, **args | {name: change(args[name])})


@pytest.mark.parametrize(
    "name, value",
    [
        *[("K", -1), ("K", 1.5), ("alpha", 1.1), ("alpha", -0.1), ("alpha", torch.nan)],
        *[("top_k", 0), ("heads", 0), ("dropout", 2), ("hop_dropout", -1), ("score", "none")],
        *[("theta", [1, 2]), ("theta", "warm")],
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"'{name}'"):
        MAGNAConv(4, 5, **{name: value})


@pytest.mark.parametrize(
    "name, value",
    [("K", -1), ("alpha", 2), ("x", torch.ones(12, 2)), ("weight", torch.ones(10, 2))]
    + [("edge_index", star(11, "cpu") + 1), ("weight", torch.ones(11, 2, device="meta"))],
)
def test_diffuse_names_bad_input(name, value, path):
    args = {"x": torch.ones(12, 2, 3), "edge_index": star(11, "cpu"), "weight": torch.ones(11, 2)}
    with pytest.raises((ValueError, IndexError), match=f"'{name}'"):
        ops.diffuse(**args | {name: value})


@pytest.mark.parametrize("module", [MAGNAConv(4, 4), MAGNABlock(4, 2), MAGNA(4, 8, 1)], ids=type)
def test_edge_features_need_edge_dim(module):
    with pytest.raises(ValueError, match="'edge_dim'"):
        module(torch.randn(12, 4), star(11, "cpu"), edge_attr=torch.randn(11, 2))
