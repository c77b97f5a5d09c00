"""Attention-guided walks."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_magna.nn import GAM
from pyg_magna.nn.models.walker import Walker
from tests.support import assert_close, awkward_graph

RING, TYPES = 8, 4


def planted_paths(count):
    """Every node leads to one node of a ring of type 0, and to four decoys of type 1. The class is
    one bit on a single ring node, so only a walk that stays on the ring is sure to read it."""
    size, y = RING + 4, torch.randint(2, (count,))
    node = torch.arange(size)
    decoys = torch.cartesian_prod(node, node[RING:]).T
    edges = torch.cat(
        [torch.stack([node, torch.where(node < RING, (node + 1) % RING, 0)]), decoys], 1
    )
    x = F.one_hot((node >= RING).long(), TYPES).float().repeat(count, 1, 1)
    x[torch.arange(count), 3, 2 + y] = 0.5
    edge_index = (edges.unsqueeze(1) + size * torch.arange(count).view(1, -1, 1)).flatten(1)
    return (x.flatten(0, 1), edge_index, torch.arange(count).repeat_interleave(size)), y


def accuracy_after_training(**options):
    model = GAM(TYPES, 16, 2, num_steps=RING, num_agents=2, **options)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(250):
        inputs, y = planted_paths(64)
        optimizer.zero_grad()
        model.loss(model(*inputs, return_walks=True), y).backward()
        optimizer.step()
    inputs, y = planted_paths(2000)
    return (model(*inputs).argmax(1) == y).float().mean()


@pytest.mark.parametrize("memory", [False, True])
def test_the_learned_policy_beats_a_uniform_walk(memory):
    assert accuracy_after_training(memory=memory) > 0.95
    assert accuracy_after_training(memory=memory, uniform=True) < 0.7


def test_neighbours_are_drawn_in_proportion_to_their_rank(device):
    edges = torch.tensor([[0, 0, 0, 0, 0], [1, 2, 3, 4, 4]], device=device)
    walker = Walker(edges, torch.tensor([3, 0, 0, 2, 0], device=device), 4)
    rank = torch.tensor([1.0, 1e9, 4.0, 1e9], device=device).log().expand(40_000, -1)
    node, log_prob = walker.step(edges.new_zeros(40_000), rank)
    assert_close(node.bincount() / 40_000, torch.tensor([0, 1, 1, 4, 2]) / 8, 0.01)
    assert_close(log_prob.exp(), torch.where(node == 3, 0.5, 0.125))


def test_walks_follow_edges_stay_in_their_graph_and_rest_where_stuck(device):
    edges = awkward_graph(device=device)
    batch = torch.tensor([1] * 11 + [0], device=device)
    walks = GAM(3, 8, 2).to(device)(torch.randn(12, 3, device=device), edges, batch, None, True)
    assert walks.nodes.shape == (2, 20, 13) and (walks.nodes[0] == 11).all()
    assert (walks.log_probs[0] == 0).all()
    allowed = torch.zeros(12, 12, dtype=torch.bool, device=device).index_put(
        tuple(edges), torch.tensor(True, device=device)
    )
    allowed |= (~allowed.any(1)).diag()
    assert allowed[walks.nodes[..., :-1], walks.nodes[..., 1:]].all()
    assert_close(walks.out.exp().sum(1), torch.ones(2))


@pytest.mark.parametrize("options", [{}, {"memory": True}, {"uniform": True}], ids=str)
def test_every_parameter_learns(options, device):
    model = GAM(TYPES, 8, 2, **options).to(device)
    inputs, y = planted_paths(6)
    model.loss(model(*(x.to(device) for x in inputs), None, True), y.to(device)).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_the_number_of_operations_ignores_graphs_and_agents():
    class Counter(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.calls += 1
            return op(*args, **kwargs or {})

    def calls(graphs, agents):
        model, inputs = GAM(TYPES, 8, 2, num_agents=agents), planted_paths(graphs)[0]
        with Counter() as counter:
            model(*inputs)
        return counter.calls

    assert calls(2, 2) == calls(50, 30)


def test_nan_reaches_the_output():
    (x, edges, batch), _ = planted_paths(2)
    out = GAM(TYPES, 8, 2)(x.masked_fill(batch[:, None] == 0, torch.nan), edges, batch)
    assert out[0].isnan().all() and out[1].isfinite().all()


@pytest.mark.parametrize(
    "name, value",
    [
        ("x", torch.ones(12, 2)),
        ("edge_index", torch.tensor([[0], [12]])),
        ("batch", torch.ones(12).long()),
        ("batch", torch.zeros(5).long()),
        ("node_type", torch.full((12,), 3)),
    ],
)
def test_bad_input_is_named(name, value):
    with pytest.raises((ValueError, IndexError), match=f"'{name}'"):
        GAM(3, 8, 2)(**{"x": torch.ones(12, 3), "edge_index": awkward_graph(), name: value})
