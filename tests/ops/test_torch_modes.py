"""Under torch's hooks, modes and tracers, the layers give their usual result."""

import gc
import itertools
from contextlib import suppress
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.nn import GroupAddRev
from torch_geometric.utils import to_torch_coo_tensor

from pyg_magna import backend, nn, ops
from pyg_magna.kernels.cpu.runtime import memory
from pyg_magna.ops import linear
from tests.layers import OurAPPNP
from tests.support import assert_close, awkward_graph, features, randomise

LAYERS = {
    "gat": lambda: nn.GATConv(4, 5, 3, edge_dim=2, residual=True),
    "gatv2": lambda: nn.GATv2Conv(4, 5, 3, edge_dim=2),
    "agnn": nn.AGNNConv,
    "transformer": lambda: nn.TransformerConv(4, 5, 3, edge_dim=2, beta=True),
    "appnp": OurAPPNP,
    "magna": lambda: nn.MAGNAConv(4, 5, 3, K=3, edge_dim=2, theta="gate"),
    "rmagna": lambda: nn.RMAGNAConv(4, 5, 3, heads=3, K=3),
}


class Case:
    """A layer as a function of ``x`` and the edges."""

    def __init__(self, name):
        self.name, self.conv = name, randomise(LAYERS[name]()).double()
        self.x, self.edges, self.attr = features(12, 4), awkward_graph(), features(46, 2).detach()

    def __call__(self, x, edges):
        extra = {"agnn": [], "rmagna": [edges[0] % 3]}.get(self.name, [self.attr])
        return self.conv(x, edges, *extra)

    def gradients(self, out=None, **options):
        out = self(self.x, self.edges) if out is None else out
        found = torch.autograd.grad(out.sin().sum(), [self.x, *self.conv.parameters()], **options)
        return torch.cat([grad.flatten() for grad in found])


@pytest.fixture(params=LAYERS)
def case(request):
    return Case(request.param)


def transposed(x):
    return x.mT.contiguous().mT if x.dim() > 1 else torch.stack([x, x], -1)[..., 0]


@pytest.mark.parametrize(
    "unpack", [transposed, lambda x: torch._neg_view(-x) if x.is_floating_point() else x]
)
def test_saved_tensors_may_come_back_in_another_form(case, unpack):
    with saved_tensors_hooks(torch.Tensor.detach, unpack):
        out = case(case.x, case.edges)
    assert_close(case.gradients(out), case.gradients())


def test_a_saved_tensor_of_another_shape_is_refused():
    x, weight = features(12, 3, 5), features(46, 3)
    with saved_tensors_hooks(
        torch.Tensor.detach, lambda saved: saved[:1] if saved.dim() == 3 else saved
    ):
        out = ops.diffuse(x, awkward_graph(), weight, K=3)
    with pytest.raises(ValueError, match="saved states"):
        out.sum().backward()


def test_nothing_that_autograd_saw_is_overwritten(case):
    seen = []
    with saved_tensors_hooks(
        lambda x: seen.append((x.detach(), x.detach().clone())) or x.detach(), lambda x: x
    ):
        out = case(case.x, case.edges)
    seen.append((seed := torch.randn_like(out), seed.clone()))
    out.backward(seed)
    assert all(torch.equal(*pair) for pair in seen)


def test_an_interrupted_backward_may_be_retried():
    def interrupt(*_):
        raise KeyboardInterrupt

    case, retried = Case("magna"), 0
    for depth in itertools.count():
        with saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
            out = case(case.x, case.edges)
        node = out.grad_fn
        for _ in range(depth):
            node = next((after for after, _ in node.next_functions if after), None)
        if node is None or node.name().endswith("AccumulateGrad"):
            break
        with node.register_hook(interrupt), pytest.raises(KeyboardInterrupt):
            case.gradients(out)
        found = None
        with suppress(RuntimeError):  # torch refuses once it has freed a node's tensors.
            found = case.gradients(out)
        if found is not None:
            assert_close(found, case.gradients())
            retried += 1
    assert retried


@pytest.mark.parametrize(
    "options", [{}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}], ids=str
)
def test_a_traced_layer_follows_its_edges(case, options):
    case(case.x, case.edges)  # A cached graph must not become a constant.
    loopless = torch.stack([case.edges[0], (case.edges[0] + 1) % 12])
    case(case.x, loopless)
    traced = make_fx(lambda x, edges: case(x, edges), _allow_non_fake_inputs=True, **options)(
        case.x, loopless
    )
    assert_close(traced(case.x, case.edges), case(case.x, case.edges))


def test_a_traced_backward_follows_its_edges(case):
    def gradient(x, edges):
        return torch.autograd.grad(case(x, edges).sin().sum(), x)[0]

    expected, other = gradient(case.x, case.edges), awkward_graph()
    gradient(case.x, other)
    assert_close(make_fx(gradient)(case.x, other)(case.x, case.edges), expected)


def test_fake_tensors(case):
    shape = case(case.x, case.edges).shape
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, backend("fused"):
        x = mode.from_tensor(case.x)
        for edges in case.edges, mode.from_tensor(case.edges):
            out = case(x, edges)
            assert out.shape == shape and torch.autograd.grad(out.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("policy", [CheckpointPolicy.MUST_SAVE, CheckpointPolicy.MUST_RECOMPUTE])
def test_selective_checkpointing(case, policy):
    def choose(ctx, op, *args, **kwargs):
        costly = op.namespace == "pyg_magna" or op in (
            torch.ops.aten.mm.default,
            torch.ops.aten.addmm.default,
        )
        return policy if costly else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, choose)
    out = checkpoint(case, case.x, case.edges, use_reentrant=False, context_fn=contexts)
    assert_close(case.gradients(out), case.gradients())


def test_a_dispatch_mode_with_a_sparse_matrix():
    x, weight = features(12, 3, 5), features(12, 3)
    adj = to_torch_coo_tensor(torch.stack([torch.arange(12), torch.randperm(12)]))
    with FlopCounterMode(display=False):
        found = ops.diffuse(x, adj, weight)
    assert_close(found, ops.diffuse(x, adj, weight))


def test_hooks_for_all_modules_are_run(case):
    with register_module_forward_hook(lambda module, args, out: 2 * out):
        found = case(case.x, case.edges)
        with backend("reference"):
            assert_close(found, case(case.x, case.edges))


def test_a_function_mode_sees_the_projection(monkeypatch):
    class Doubled(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            out = function(*args, **kwargs or {})
            return 2 * out if function is torch.nn.functional.linear else out

    monkeypatch.setattr(linear, "_pays", lambda *args: True)
    conv, x, edges = nn.GATConv(4, 5, 3), torch.randn(12, 4), awkward_graph()
    with Doubled():
        found = conv(x, edges)
    assert_close(found, conv(2 * x, edges))


def test_results_are_freed_and_resized_like_any_tensor(case, monkeypatch):
    monkeypatch.setattr(memory, "_LEAST_POOLED", 0)
    out, results = case(case.x, case.edges), []
    results += out, *torch.autograd.grad(out.sum(), [case.x, *case.conv.parameters()])
    storages = [StorageWeakRef(x.untyped_storage()) for x in results]
    assert all(x.untyped_storage().resizable() for x in results)
    del out, results
    gc.collect()
    assert all(storage.expired() for storage in storages)


def test_a_reversible_block_frees_our_output():
    x, edges, grads = torch.randn(9000, 4), torch.randint(9000, (2, 9000)), []
    first, block = nn.GATConv(4, 10, 3), GroupAddRev(nn.GATConv(15, 5, 3), num_groups=2)
    for name in "fused", "reference":
        with backend(name):
            first.zero_grad()
            block(first(x, edges), edges).square().mean().backward()
        grads.append(first.lin.weight.grad)
    assert_close(*grads, 1e-4)


def test_a_trace_for_another_number_of_edges_is_refused():
    conv, x, edges = nn.GATConv(4, 5, 3).double(), features(12, 4), awkward_graph()
    traced = make_fx(lambda x, edges: conv(x, edges))(x, edges)
    with pytest.raises(RuntimeError, match="another number of edges"):
        traced(x, edges[:, 1:])  # Both graphs pad to the same size.
