"""A checkpoint is recomputed as its forward pass ran. The two paths draw different masks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from pyg_magna import backend, nn
from pyg_magna.ops import linear
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import multiply
from tests.support import assert_close, awkward_graph, features

pytestmark = pytest.mark.parametrize("reentrant", [True, False])


@pytest.fixture
def conv():
    return nn.MAGNAConv(4, 5, 3, K=2, dropout=0.5).double()


def assert_recomputed(function, reentrant, forward=nullcontext, backward=torch.Tensor.backward):
    x, grads = features(12, 4), []
    for run in function, lambda x: checkpoint(function, x, use_reentrant=reentrant):
        torch.manual_seed(1)
        with forward():
            out = run(x)
        backward(out.square().sum())
        grads.append(x.grad)
        x.grad = None
    assert_close(*grads)


def under(name):
    def backward(loss):
        with backend(name):
            loss.backward()

    return backward


def on_a_thread(loss):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()


def twice(loss):
    loss.backward(retain_graph=True)
    loss.backward()


@pytest.mark.parametrize(
    "first, backward",
    [
        ("reference", under("auto")),
        ("reference", under("fused")),
        ("auto", under("reference")),
        ("reference", on_a_thread),
        ("reference", twice),
    ],
)
def test_the_backend_of_the_forward_pass_counts(first, backward, conv, reentrant):
    edges = awkward_graph()
    assert_recomputed(
        lambda x: conv(dropout(x, 0.5, True), edges), reentrant, lambda: backend(first), backward
    )


def test_one_layer_under_two_backends(conv, reentrant):
    edges = awkward_graph()

    def both(x):
        out = conv(x, edges)
        with backend("fused"):
            return out * conv(x, edges)

    assert_recomputed(both, reentrant, lambda: backend("reference"), twice)


@pytest.mark.parametrize("inner", [True, False])
def test_nested_checkpoints(inner, conv, reentrant):
    edges = awkward_graph()

    def nested(x):
        return checkpoint(conv, x, edges, use_reentrant=inner) * conv(x, edges)

    assert_recomputed(nested, reentrant, lambda: backend("reference"))


def test_a_hook_that_is_gone_by_then(conv, reentrant):
    edges = awkward_graph()
    assert_recomputed(
        lambda x: conv(x, edges),
        reentrant,
        lambda: conv.register_message_forward_hook(lambda *_: None),
    )


def test_a_mode_around_one_pass_only(reentrant, monkeypatch):
    # Our product saves the weight, and torch's its transpose, which here has the same shape.
    monkeypatch.setattr(linear, "_pays", lambda *args: True)
    weight = features(4, 4, dtype=torch.float)

    def product(x):
        return multiply(x.float(), weight).double()

    x = features(12, 4)
    with FlopCounterMode(display=False):
        out = checkpoint(product, x, use_reentrant=reentrant)
    out.sum().backward()
    assert_close(x.grad.float(), weight.sum(0).expand(12, 4))


def test_a_checkpoint_keeps_the_hooks_of_every_parameter(reentrant):
    conv, seen = nn.MAGNAConv(64, 8, heads=8, K=2), set()
    for name, parameter in conv.named_parameters():
        parameter.register_hook(lambda _, name=name: seen.add(name))
    x, edge_index = torch.randn(200, 64, requires_grad=True), torch.randint(200, (2, 600))
    checkpoint(conv, x, edge_index, use_reentrant=reentrant).sum().backward()
    assert seen == dict(conv.named_parameters()).keys()
