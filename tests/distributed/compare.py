"""A sharded model against the reference implementation in one process."""

import copy

import torch
import torch.distributed as dist

from pyg_magna import backend
from pyg_magna.distributed import shard
from tests.support import assert_close, awkward_graph, features, randomise

NODES = 13


def own(x, dim=0):
    return x.tensor_split(dist.get_world_size(), dim)[dist.get_rank()]


def graph():
    return awkward_graph(NODES, NODES)


class Net(torch.nn.Module):
    """A user's model, whose ``forward`` is ``function(self, x, edge_index, ...)``."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, edge_index, **inputs):
        return self.function(self, x, edge_index, **inputs)


def assert_exact(model, x=None, edges=None, *, rows=None, tolerance=None, **whole):
    """Equal outputs, gradients and buffers. ``rows`` and ``whole`` hold further inputs."""
    x, rows = features(NODES, 6) if x is None else x, rows or {}
    edges, dim = graph() if edges is None else edges, x.dim() - 2
    model = randomise(model.to(x.dtype))
    sharded = shard(copy.deepcopy(model))
    with backend("reference"):
        expected = model(x, edges, **rows, **whole)
    weight = torch.randn_like(expected)
    inputs = {name: value for name, value in whole.items() if value.requires_grad}
    learned = {name: value for name, value in model.named_parameters() if value.requires_grad}
    leaves = {"x": x, **inputs, **learned}
    grads = torch.autograd.grad(expected, list(leaves.values()), weight, materialize_grads=True)

    part = own(x, dim).detach().requires_grad_()
    out = sharded(part, edges, **{name: own(value) for name, value in rows.items()}, **whole)
    assert_close(out, own(expected, dim), tolerance, f"{model}")
    (out * own(weight, dim)).sum().backward()
    found = {"x": part, **inputs, **dict(sharded.named_parameters())}
    for name, grad in zip(leaves, grads, strict=True):
        grad = own(grad, dim) if name == "x" else grad
        actual = torch.zeros_like(grad) if found[name].grad is None else found[name].grad
        assert_close(actual, grad, tolerance, f"gradient of {name} in {model}")
        found[name].grad = None
    assert list(sharded.state_dict()) == list(model.state_dict())
    for name, buffer in model.named_buffers():
        assert_close(sharded.get_buffer(name).double(), buffer, tolerance, name)
    return model, sharded
