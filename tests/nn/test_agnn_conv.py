"""AGNNConv against PyG's own, and the cosine at zero."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import gradgradcheck
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.utils import coalesce

from pyg_magna import accelerate, backend, nn
from tests.layers import twins
from tests.nn.test_pyg_inputs import each_form
from tests.support import (
    TOLERANCES,
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    hub_graph,
    leaves,
)

PAIR = nn.AGNNConv, pyg.AGNNConv


@pytest.mark.parametrize(
    "options", [{}, {"requires_grad": False, "add_self_loops": False}], ids=str
)
@pytest.mark.parametrize("make_graph", [awkward_graph, hub_graph])
def test_options(options, make_graph, device, path):
    ours, theirs = twins(PAIR, lambda layer: layer(**options), device)
    x, edges = features(12, 5, device=device), make_graph(device=device)
    assert_same_function(ours(x, edges), theirs(x, edges), leaves(ours, x=x), leaves(theirs, x=x))


@each_form
def test_graph_forms(form, device, path):
    ours, theirs = twins(PAIR, lambda layer: layer(), device)
    x, edges = features(12, 5, device=device), coalesce(awkward_graph(device=device))
    assert_close(ours(x, form(edges, (12, 12))), theirs(x, edges))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("build", [nn.AGNNConv, lambda: nn.MAGNAConv(5, 5, score="cosine")])
def test_a_zero_row_has_a_cosine_of_zero(build, dtype, device, path):
    conv, edges = build().to(device, dtype), awkward_graph(device=device)
    x = features(12, 5, device=device, dtype=dtype)
    x.data[1] = 0
    out = conv(x, edges)
    assert out.dtype == dtype
    out.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in leaves(conv, x=x).values())
    with backend("reference"):
        assert_close(out, copy.deepcopy(conv).double()(x.double(), edges))


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_autocast_gives_pygs_dtype(stored, device, path):
    x, edges = features(12, 5, device=device, dtype=stored), awkward_graph(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        out, expected = (layer().to(device)(x, edges) for layer in PAIR)
    assert out.dtype == expected.dtype
    assert_close(
        out, pyg.AGNNConv().to(device).double()(x.double(), edges), TOLERANCES[torch.bfloat16]
    )


CHANGES = {
    "hook": lambda conv: conv.register_message_forward_hook(lambda module, args, out: 2 * out),
    "explained": lambda conv: set_masks(conv, torch.linspace(-2, 2, 46), EDGES),
}
EDGES = torch.stack([torch.arange(46) % 12, torch.arange(46) * 5 % 11])


@pytest.mark.parametrize("reason", CHANGES)
@pytest.mark.parametrize("swapped", [False, True])
def test_fallbacks(reason, swapped):
    theirs, x = pyg.AGNNConv(), torch.randn(12, 5)
    ours = accelerate(pyg.AGNNConv()) if swapped else nn.AGNNConv()
    before = ours(x, EDGES)
    for conv in ours, theirs:
        CHANGES[reason](conv)
    assert_close(ours(x, EDGES), theirs(x, EDGES))
    assert not torch.allclose(ours(x, EDGES), before)
    with backend("fused"), pytest.raises(RuntimeError, match=reason):
        ours(x, EDGES)


def test_accelerate_swaps_the_whole_family():
    convs = pyg.GATv2Conv(5, 5), pyg.AGNNConv(), pyg.GATConv(5, 5)
    model = pyg.Sequential("x, e", [(conv, "x, e -> x") for conv in convs])
    args = torch.randn(12, 5), awkward_graph()
    expected = model(*args)
    with backend("fused"):
        assert_close(accelerate(model)(*args), expected)
    assert [type(conv) for conv in convs] == [nn.GATv2Conv, nn.AGNNConv, nn.GATConv]


def test_compiles_whole_and_differentiates_twice(device):
    torch.compiler.reset()
    conv, x = nn.AGNNConv().to(device).double(), features(12, 5, device=device)
    edges = awkward_graph(device=device)
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True, dynamic=True)
    with backend("fused"):
        assert_same_function(compiled(x, edges), conv(x, edges), leaves(conv, x=x))
        assert gradgradcheck(lambda x: conv(x, edges), x, fast_mode=True, nondet_tol=1e-12)


def test_bad_input_is_named(path):
    with pytest.raises(IndexError, match="'edge_index'"):
        nn.AGNNConv()(torch.randn(5, 3), awkward_graph())
    with pytest.raises(ValueError, match="'x'"):
        nn.AGNNConv()(torch.randn(12), awkward_graph())
