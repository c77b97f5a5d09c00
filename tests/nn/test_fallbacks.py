"""Whatever the kernels would skip selects the reference path, and gives PyG's result there."""

import threading

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad, gradgradcheck
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.utils import get_num_hops

from pyg_magna import backend, nn
from tests.layers import each_attention_pair, each_gat_like_pair, each_pair, twins
from tests.support import assert_close, assert_same_function, awkward_graph, features, run_python


def assert_falls_back(ours, theirs, reason, *args):
    args = args or (features(12, 4), awkward_graph())
    assert_close(ours(*args), theirs(*args))
    with backend("fused"), pytest.raises(RuntimeError, match=reason):
        ours(*args)


HOOKS = {
    "propagate_forward_pre": lambda module, args: (args[0].flip(0), *args[1:]),
    "propagate_forward": lambda module, args, out: 2 * out,
    "message_forward_pre": lambda module, args: (
        args[0] | {k: 2 * x for k, x in args[0].items() if k.endswith("_j")}
    ),
    "message_forward": lambda module, args, out: 2 * out,
    "aggregate_forward_pre": lambda module, args: args[0] | {"index": args[0]["index"] // 2},
    "aggregate_forward": lambda module, args, out: 2 * out,
    "edge_update_forward_pre": lambda module, args: (
        *args[:2],
        args[2] | {"index": args[2]["index"] // 2},
    ),
    "edge_update_forward": lambda module, args, out: 2 * out,
}


@each_pair
@pytest.mark.parametrize("name", HOOKS)
def test_hooks(pair, name):
    ours, theirs = twins(pair)
    args = features(12, 4), awkward_graph()
    before = ours(*args)
    handles = [getattr(conv, f"register_{name}_hook")(HOOKS[name]) for conv in (ours, theirs)]
    assert_falls_back(ours, theirs, "hook", *args)
    has_step = (
        "edge_update" not in name or type(ours).edge_update is not pyg.MessagePassing.edge_update
    )
    assert torch.allclose(ours(*args), before) != has_step
    handles[0].remove()
    with backend("fused"):
        assert torch.equal(ours(*args), before)


@each_attention_pair
def test_a_hook_on_the_edge_features_layer(pair):
    convs = twins(pair, lambda layer: layer(4, 5, 3, edge_dim=2))
    for conv in convs:
        lin = getattr(conv, "lin_edge", None) or conv.lin_rel
        lin.register_forward_hook(lambda module, args, out: out + 1)
    assert_falls_back(*convs, "edge features", features(12, 4), awkward_graph(), features(46, 2))


@each_pair
@pytest.mark.parametrize(
    "name, value", [("aggr", "mean"), ("aggr", "max"), ("flow", "target_to_source")]
)
def test_other_aggregation_or_flow(pair, name, value):
    assert_falls_back(*twins(pair, lambda layer: layer(4, 5, 3, **{name: value})), name)


@pytest.mark.parametrize("targets", [12, 7])
@pytest.mark.parametrize("loops", [True, False])
def test_reversed_flow_is_the_reversed_graph(targets, loops):
    options = {"edge_dim": 2, "top_k": 2, "add_self_loops": loops, "residual": True}
    conv = nn.MAGNAConv(4, 5, 3, **options).double()
    reverse = nn.MAGNAConv(4, 5, 3, flow="target_to_source", **options).double()
    reverse.load_state_dict(conv.state_dict())
    x, edges, attr = features(12, 4), awkward_graph(12, targets), features(46, 2)
    x = x if targets == 12 else (x, features(7, 4))
    assert_close(
        reverse(x if targets == 12 else x[::-1], edges.flip(0), attr), conv(x, edges, attr)
    )


def with_message(base):
    class Doubled(base):
        def message(self, x_j, alpha):
            return 2 * super().message(x_j, alpha)

    return Doubled


def with_edge_update(base):
    class Uniform(base):
        def edge_update(self, index):
            return torch.ones(len(index), 3)

    return Uniform


def with_update(base):
    class Squashed(base):
        def update(self, inputs):
            return inputs.tanh()

    return Squashed


def with_propagate(base):
    class Reversed(base):
        def propagate(self, edge_index, size=None, **kwargs):
            return pyg.MessagePassing.propagate(self, edge_index.flip(0), size, **kwargs)

    return Reversed


@each_pair
@pytest.mark.parametrize("derive", [with_message, with_edge_update, with_update, with_propagate])
def test_subclasses(pair, derive):
    classes = [derive(layer) for layer in pair]
    classes[1].__name__ += pair[0].__name__  # PyG finds its own layers' generated code by name.
    if derive is with_message and not hasattr(pair[0](4, 5), "res"):
        pytest.skip("its 'message' has other arguments; the next test replaces it")
    assert_falls_back(*twins(classes), "overridden")


@each_pair
def test_a_method_replaced_on_the_instance(pair):
    convs = twins(pair)
    for conv in convs:
        conv.message = lambda **inputs: inputs["x_j" if "x_j" in inputs else "value_j"]
    assert_falls_back(*convs, "'message' is overridden")


@each_pair
def test_a_subclass_that_only_wraps_forward_stays_fused(pair):
    class Wrapped(pair[0]):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index)

    ours, theirs = twins((Wrapped, pair[1]))
    args = features(12, 4), awkward_graph()
    with backend("fused"):
        assert_close(ours(*args), theirs(*args))


@each_gat_like_pair
def test_pyg_generates_its_code_for_our_classes(pair):
    conv = pair[0](4, 5)
    assert conv.propagate.__module__.startswith(pair[0].__module__)
    assert conv.edge_updater.__module__.startswith(pair[0].__module__)


@each_pair
@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_second_derivatives(pair, dropout, device, path):
    conv = pair[0](4, 5, 3, dropout=dropout, edge_dim=2).to(device).double()
    edges = awkward_graph(device=device)

    def function(x, attr):
        torch.manual_seed(1)
        return conv(x, edges, attr)

    inputs = features(12, 4, device=device), features(46, 2, device=device)
    assert gradgradcheck(function, inputs, fast_mode=True, nondet_tol=1e-12)
    first = [
        torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=c)
        for c in (True, False)
    ]
    for differentiable, fused in zip(*first, strict=True):
        assert_close(differentiable, fused)


def dual_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).square().sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),))[1],
    "vmap": lambda f, x: torch.func.vmap(f)(torch.stack([x, x.cos()])),
    "dual": dual_tangent,
}


@each_pair
@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms(pair, name, device):
    ours, theirs = twins(pair, device=device)
    x, edges = features(12, 4, device=device).detach(), awkward_graph(device=device)

    def transformed(conv):
        return TRANSFORMS[name](lambda x: conv(x, edges), x)

    assert_close(transformed(ours), transformed(theirs))
    with backend("fused"), pytest.raises(RuntimeError, match="is active"):
        transformed(ours)


@each_pair
def test_a_batched_backward_pass(pair):
    x, edges = features(12, 4), awkward_graph()
    jacobian = torch.autograd.functional.jacobian
    assert_close(
        *(jacobian(lambda x, c=conv: c(x, edges), x, vectorize=True) for conv in twins(pair))
    )


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_loads_without_this_package(strict, tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gat, self.magna = nn.GATConv(4, 4), nn.MAGNA(4, 6, 1, heads=2, K=2, top_k=3)

        def forward(self, x, edge_index):
            return self.magna(self.gat(x, edge_index), edge_index)

    net, x = Net().eval(), torch.randn(12, 4)
    torch.export.save(
        torch.export.export(net, (x, awkward_graph()), strict=strict), tmp_path / "net.pt2"
    )
    other = torch.randint(12, (2, 46))
    torch.save((x, other, net(x, other)), tmp_path / "case.pt")
    run_python(
        """
        import sys, torch
        sys.modules["pyg_magna"] = None
        x, edges, expected = torch.load("case.pt")
        torch.testing.assert_close(torch.export.load("net.pt2").module()(x, edges), expected)
        """,
        cwd=tmp_path,
    )


@each_pair
@pytest.mark.parametrize("loops", [True, False])
def test_explainer_masks(pair, loops):
    ours, theirs = twins(pair, lambda layer: layer(4, 5, 3, add_self_loops=loops))
    x, edges, mask = features(12, 4), awkward_graph(), features(46)
    before = ours(x, edges)
    for conv in ours, theirs:
        set_masks(conv, mask, edges)
    assert_same_function(ours(x, edges), theirs(x, edges), {"mask": mask})
    assert not torch.allclose(ours(x, edges), before)
    clear_masks(ours)
    with backend("fused"):
        assert torch.equal(ours(x, edges), before)


@pytest.mark.parametrize("algorithm", [lambda: GNNExplainer(epochs=3), AttentionExplainer])
@pytest.mark.parametrize("layer, hops", [(nn.GATConv, 1), (lambda *a: nn.MAGNAConv(*a, K=4), 4)])
def test_explainers_cover_every_hop(algorithm, layer, hops):
    conv, chain = layer(4, 5, 3), torch.stack([torch.arange(1, 8), torch.arange(7)])
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(conv, algorithm(), "model", config, edge_mask_type="object")
    mask = explainer(torch.randn(8, 4), chain, index=0).edge_mask
    assert (mask > 0).tolist() == [True] * hops + [False] * (7 - hops)
    assert get_num_hops(conv) == hops


def test_other_devices_take_the_reference_path():
    conv = nn.MAGNAConv(4, 5, 3).to("meta")
    args = (torch.empty(12, 4, device="meta"),) * 2, awkward_graph().to("meta")
    with backend("fused"), pytest.raises(RuntimeError, match="meta"):
        conv(*args)


def test_the_backend_is_restored_and_private_to_its_thread():
    conv, args = nn.GATConv(4, 5, aggr="mean"), (torch.randn(12, 4), awkward_graph())
    results = []
    with pytest.raises(RuntimeError, match="aggr"), backend("fused"):
        thread = threading.Thread(target=lambda: results.append(conv(*args)))
        thread.start()
        thread.join()
        conv(*args)
    assert torch.equal(results[0], conv(*args))
    with pytest.raises(ValueError, match="'fast'"), backend("fast"):
        pass
