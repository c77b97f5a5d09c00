"""The layers inside PyG's and torch's containers, on the fused path."""

import copy
import io
import pickle
import shutil

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint

from pyg_magna import accelerate, backend, nn
from tests.layers import OurAPPNP, each_attention_pair, each_gat_like_pair, each_pair, twins
from tests.support import (
    TOLERANCES,
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    leaves,
)

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="Inductor needs a C++ compiler")
EDGE_TYPES = [("a", "to", "a"), ("a", "to", "b"), ("b", "to", "a")]


@pytest.fixture(autouse=True)
def fused():
    with backend("fused"):
        yield


def assert_twins_agree(ours, theirs, *args):
    assert_same_function(ours(*args), theirs(*args), leaves(ours), leaves(theirs))


def two_layers(layer, width=4, **options):
    steps = [(layer(width, 2, 3, **options), "x, e -> x"), torch.nn.Tanh()]
    return pyg.Sequential(
        "x, e", [*steps, (layer(6 if width == 4 else width, 5, **options), "x, e -> x")]
    )


@each_pair
def test_sequential(pair, device):
    args = features(12, 4, device=device), awkward_graph(device=device)
    assert_twins_agree(*twins(pair, two_layers, device), *args)


@each_attention_pair
@pytest.mark.parametrize("container", ["to_hetero", "HeteroConv"])
def test_lazy_heterogeneous_models(pair, container):
    x = {"a": features(12, 4), "b": features(7, 3)}
    edges = {kind: awkward_graph(len(x[kind[0]]), len(x[kind[2]])) for kind in EDGE_TYPES}

    class Net(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.first = layer((-1, -1), 2, 3, add_self_loops=False)
            self.second = layer((-1, -1), 5, add_self_loops=False, residual=True)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index).tanh(), edge_index)

    def build(layer):
        if container == "to_hetero":
            model = pyg.to_hetero(Net(layer), (list(x), EDGE_TYPES))
        else:
            model = pyg.HeteroConv({kind: Net(layer).first for kind in EDGE_TYPES})
        model.double()(x, edges)
        return model

    outs = [torch.cat(list(model(x, edges).values())) for model in twins(pair, build)]
    assert_same_function(*outs, x)


@each_pair
def test_lazy_sizes(pair):
    args = features(12, 4), awkward_graph(), features(46, 2)
    ours, theirs = (layer(-1, 5, 3, edge_dim=-1).double() for layer in pair)
    ours(*args)
    theirs.load_state_dict(ours.state_dict())
    assert_twins_agree(ours, theirs, *args)


@each_attention_pair
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(pair, dtype, device):
    ours, theirs = (
        conv.float()
        for conv in twins(pair, lambda layer: layer(4, 5, 3, negative_slope=1.0), device)
    )
    args = features(12, 4, device=device, dtype=torch.float), awkward_graph(device=device)
    with torch.autocast(device.type, dtype):
        out, expected = ours(*args), theirs(*args)
    assert out.dtype == expected.dtype
    expected = theirs.double()(args[0].double(), args[1])
    assert_same_function(out, expected, leaves(ours), leaves(theirs), TOLERANCES[dtype])


COMPILED = {
    "gat": lambda: nn.GATConv(4, 5, 3, edge_dim=2),
    "magna": lambda: nn.MAGNAConv(4, 5, 3, edge_dim=2, top_k=3, theta="learn"),
    "gatv2": lambda: nn.GATv2Conv(4, 5, 3, edge_dim=2),
    "cosine": lambda: nn.MAGNAConv(4, 5, 3, edge_dim=2, score="cosine"),
    "no loops": lambda: nn.MAGNAConv(4, 5, 3, edge_dim=2, add_self_loops=False, concat=False),
    "transformer": lambda: nn.TransformerConv(4, 5, 3, edge_dim=2, beta=True),
    "appnp": lambda: OurAPPNP(),
    "relations": lambda: nn.RMAGNAConv(4, 5, 3, heads=3),
    "model": lambda: nn.MAGNA(4, 15, 2, 3, heads=3, edge_dim=2),
    "accelerated": lambda: accelerate(pyg.GAT(4, 15, 2, heads=3, edge_dim=2)),
}


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.parametrize(
    "compiler",
    [
        "aot_eager",
        pytest.param("inductor", marks=[pytest.mark.slow, pytest.mark.extended, needs_compiler]),
    ],
)
def test_compile_once_without_breaks(name, compiler, device):
    torch.compiler.reset()
    model = COMPILED[name]().to(device).double()
    compiled = torch.compile(model, backend=compiler, fullgraph=True, dynamic=True)
    for nodes, count in (12, 40), (31, 700), (9, 11), (100, 33):
        x, edges = features(nodes, 4, device=device), awkward_graph(nodes, nodes, count, device)
        extra = {"edge_attr": features(count + 6, 2, device=device)}
        if name == "relations":
            extra = {"edge_type": edges[0] % 3}
        with torch.compiler.set_stance("default" if nodes == 12 else "fail_on_recompile"):
            out = compiled(x, edges, **extra)
        assert_same_function(out, model(x, edges, **extra), leaves(model, x=x))


@each_attention_pair
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)  # The default after torch 2.8.
def test_compiled_two_node_sets_with_dropout_and_attention(pair, device):
    torch.compiler.reset()
    conv = pair[0](4, 5, 3, dropout=0.5).to(device).double()
    x = features(12, 4, device=device), features(7, 4, device=device)
    results = []
    for run in conv, torch.compile(conv, backend="aot_eager", fullgraph=True, dynamic=True):
        torch.manual_seed(1)
        out, (_, weights) = run(
            x, awkward_graph(12, 7, device=device), return_attention_weights=True
        )
        results.append(torch.cat([out.flatten(), weights.flatten()]))
    assert_same_function(*results, leaves(conv))


@pytest.mark.slow
@needs_compiler
def test_compiled_code_may_reuse_an_edge_buffer(device):
    torch.compiler.reset()
    conv = nn.GATConv(4, 4).to(device).double()

    def twice(x, edges):
        return conv(conv(x, (edges + 1) % 12), (edges * 5) % 12)

    args = features(12, 4, device=device), awkward_graph(device=device)
    with torch.no_grad():
        assert_close(torch.compile(twice, fullgraph=True)(*args), twice(*args))


@each_pair
@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing_replays_dropout(pair, reentrant, device):
    conv = pair[0](4, 5, 3, dropout=0.5).to(device).double()
    x, edges = features(12, 4, device=device), awkward_graph(device=device)
    grads = []
    for run in conv, lambda *args: checkpoint(conv, *args, use_reentrant=reentrant):
        torch.manual_seed(1)
        run(x, edges).square().sum().backward()
        grads.append([tensor.grad for tensor in leaves(conv, x=x).values()])
        x.grad = conv.zero_grad()
    assert all(map(torch.equal, *grads))


def through_torch_save(module):
    torch.save(module, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@each_pair
@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module)), through_torch_save]
)
def test_copies(pair, clone):
    ours, theirs = twins(pair)
    args = features(12, 4), awkward_graph()
    ours(*args)
    assert_twins_agree(clone(ours), theirs, *args)


@each_gat_like_pair
def test_large_products_take_the_other_route_to_the_same_result(pair):
    ours, theirs = (
        conv.float() for conv in twins(pair, lambda layer: layer(64, 8, 8, negative_slope=1.0))
    )
    x, edges = features(20_000, 64, dtype=torch.float), awkward_graph(20_000, 20_000, 5000)
    assert_same_function(
        ours(x, edges), theirs(x, edges), leaves(ours, x=x), leaves(theirs, x=x), 1e-4
    )
    (getattr(ours, "lin", None) or ours.lin_l).register_forward_hook(
        lambda module, args, out: out * 0
    )
    assert_close(ours(x, edges), ours.bias.expand(20_000, -1))


def test_accelerate_keeps_everything_valid():
    theirs = pyg.GAT(4, 6, 3, heads=3, edge_dim=2).double()
    theirs.convs[2].lin = theirs.convs[1].lin
    model, calls = copy.deepcopy(theirs), []
    model.convs[0].register_forward_hook(lambda *args: calls.append(args))
    parameters, keys = list(model.parameters()), list(model.state_dict())
    optimizers = [torch.optim.Adam(net.parameters(), 0.1) for net in (model, theirs)]

    assert accelerate(model) is model and accelerate(model) is model
    assert all(type(conv) is nn.GATConv for conv in model.convs)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == keys and model.convs[2].lin is model.convs[1].lin
    args = features(12, 4), awkward_graph(), None, features(46, 2)
    for _ in range(3):
        for net, optimizer in zip((model, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            net(*args).square().sum().backward()
            optimizer.step()
    assert len(calls) == 3
    assert_close(model(*args), theirs(*args), 1e-6)
    with backend("reference"):
        assert_close(model(*args), theirs(*args), 1e-6)


def test_accelerate_leaves_subclasses_alone():
    class Mine(pyg.GATConv):
        pass

    assert type(accelerate(Mine(4, 5))) is Mine
    assert type(accelerate(pyg.GATConv(4, 5))) is nn.GATConv


@each_pair
def test_state_dicts_move_both_ways(pair):
    options = {"heads": 3, "edge_dim": 2, "residual": True}
    for giver, taker in pair, pair[::-1]:
        source, target = (layer((4, 4), 5, **options).double() for layer in (giver, taker))
        target.load_state_dict(source.state_dict())
        assert_twins_agree(source, target, features(12, 4), awkward_graph(), features(46, 2))
