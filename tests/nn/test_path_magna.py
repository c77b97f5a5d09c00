import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pyg_magna
from pyg_magna.graph.relational import prepare_relational
from pyg_magna.nn import PathMAGNA
from pyg_magna.ops.normed_update import normed_update
from pyg_magna.ops.path_hop import Reached, new_targets, path_hop, paths_from
from tests import oracle
from tests.support import (
    assert_close,
    assert_same_function,
    awkward_graph,
    features,
    hub_graph,
    leaves,
    randomise,
)

NODES, RELATIONS = 12, 3


def facts(device="cpu", edges=14):
    edge_index = awkward_graph(edges=edges, device=device)
    return edge_index, torch.randint(RELATIONS, (edge_index.size(1),), device=device)


def queries(device="cpu"):
    """The last head has no facts, and one query comes twice."""
    return torch.tensor([[0, 1, 1, 4, 11], [0, 4, 4, 2, 5]], device=device)


def model(device="cpu", channels=5, **options):
    return randomise(PathMAGNA(RELATIONS, channels, num_hops=3, **options)).double().to(device)


@pytest.mark.parametrize("frontier", [None, 2])
def test_matches_the_oracle(device, path, frontier):
    net, (edge_index, edge_type) = model(device, frontier=frontier), facts(device)
    mask = torch.tensor([0, 0.5, 1, 1], device=device).double().repeat(5)
    given = edge_index, edge_type, *queries(device), NODES
    assert_same_function(
        net(*given, edge_mask=mask), oracle.path_magna(net, *given, mask), leaves(net)
    )


@pytest.mark.parametrize(
    ("dtype", "channels"), [(torch.float32, 32), (torch.float32, 70), (torch.bfloat16, 32)]
)
def test_the_operator_matches_the_oracle_on_hubs(device, dtype, channels):
    edge_index = hub_graph(device=device)
    edge_type = torch.randint(RELATIONS, (1800,), device=device)
    graph = prepare_relational(edge_index, edge_type, num_nodes=NODES, num_relations=RELATIONS)
    weight = (torch.rand(1800, device=device) - 0.2).relu()
    senders = torch.tensor([0, 5, 2 * NODES + 2], device=device)  # The middle query has none.
    reached = Reached.of(senders, num_queries=3, num_nodes=NODES)
    paths = paths_from(torch.arange(3, device=device), reached, graph, weight[graph.fact])
    cells = reached.extended(new_targets(paths)).cells
    assert sorted(cells.tolist()) == [*range(11), *range(24, 35)]

    inputs = {
        "state": features(3, channels, device=device, dtype=dtype),
        "relation": features(3, 2 * RELATIONS, channels, device=device, dtype=dtype),
    }
    exact = {name: x.detach().double().requires_grad_() for name, x in inputs.items()}
    matrices = oracle.relation_matrices(edge_index, edge_type, weight.double(), NODES, RELATIONS)
    state = matrices.new_zeros(3 * NODES, channels).index_put((senders,), exact["state"])
    expected = torch.einsum(
        "rij,qjc,qrc->qic", matrices, state.view(3, NODES, -1), exact["relation"]
    )
    actual = path_hop(*inputs.values(), paths, cells)
    assert_same_function(actual, expected.flatten(0, 1)[cells], inputs, exact)


@pytest.mark.parametrize(("rows", "channels"), [(1, 32), (3100, 32), (50, 5)])
def test_the_fused_update_matches_its_formula(rows, channels):
    shapes = {"message": (rows, channels), "x": (rows, channels)}
    shapes |= {"weight": (2, channels, channels), "norm": (2, channels)}
    inputs = {name: features(*shape, dtype=torch.float32) for name, shape in shapes.items()}
    exact = {name: x.detach().double().requires_grad_() for name, x in inputs.items()}
    actual = normed_update(**inputs)
    assert actual.grad_fn.name() == "_UpdateBackward"
    assert_same_function(actual, oracle.normed_update(**exact), inputs, exact)


def test_a_hidden_fact_is_as_good_as_absent(path):
    net, (edge_index, edge_type) = model(frontier=3), facts()
    mask = torch.rand(len(edge_type)) < 0.6
    hidden = net(edge_index, edge_type, *queries(), NODES, edge_mask=mask)
    assert_close(hidden, net(edge_index[:, mask], edge_type[mask], *queries(), NODES))
    assert not torch.allclose(hidden, net(edge_index, edge_type, *queries(), NODES))


def test_scores_ignore_the_numbering_the_order_of_facts_and_the_batch():
    net, (edge_index, edge_type), (head, relation) = model(frontier=2), facts(), queries()
    scores = net(edge_index, edge_type, head, relation, NODES)
    number, order = torch.randperm(NODES), torch.randperm(len(edge_type))
    renumbered = number[edge_index[:, order]], edge_type[order], number[head], relation
    assert_close(net(*renumbered, NODES)[:, number], scores)
    assert_close(net(edge_index, edge_type, head[3:4], relation[3:4], NODES), scores[3:4])


def test_edits_to_the_facts_are_seen():
    net, (edge_index, edge_type) = model(), facts()
    before = net(edge_index, edge_type, *queries(), NODES)
    edge_type.numpy()[:] = (edge_type.numpy() + 1) % RELATIONS
    after = net(edge_index, edge_type, *queries(), NODES)
    assert_close(after, net(edge_index.clone(), edge_type.clone(), *queries(), NODES))
    assert not torch.allclose(before, after)


def test_no_facts_and_no_queries(path):
    net, (edge_index, edge_type), (head, relation) = model(), facts(), queries()
    assert net(edge_index, edge_type, head[:0], relation[:0], NODES).shape == (0, NODES)
    scores = net(edge_index[:, :0], edge_type[:0], head, relation, NODES)
    scores.sum().backward()
    assert scores.isfinite().all()


def test_the_mask_has_a_gradient_and_gradients_have_theirs():
    net, given = model(frontier=None), (*facts(), *queries(), NODES)
    mask = (0.2 + 0.6 * torch.rand(20)).double().requires_grad_()
    expected = oracle.path_magna(net, *given, mask)
    assert_same_function(net(*given, edge_mask=mask), expected, {"mask": mask})

    def slope(scores):
        return torch.autograd.grad(scores.square().sum(), net.start, create_graph=True)[0]

    fused, exact = net(*given), oracle.path_magna(net, *given, torch.ones_like(mask))
    assert_same_function(slope(fused), slope(exact), leaves(net))


def test_torch_features_keep_the_result():
    net, given = model(channels=32, frontier=None).float(), (*facts(), *queries(), NODES)
    expected = net(*given)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    with Watching():
        assert_close(net(*given), expected)
    with torch.inference_mode():
        assert_close(net(*[x.clone() for x in given[:4]], NODES), expected)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = net(*given)
    rounded.sum().backward()
    assert_close(rounded, expected, tolerance=0.1)
    assert_close(pickle.loads(pickle.dumps(net))(*given), expected)
    assert {row.status for row in pyg_magna.report(net, *given)} == {"fused"}


def test_no_saved_tensor_grows_with_the_edges_of_all_queries():
    net, sizes = PathMAGNA(RELATIONS, num_hops=2, frontier=None), []
    edge_index, edge_type = hub_graph(), torch.randint(RELATIONS, (1800,))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: sizes.append(x.numel()), lambda _: None
    ):
        net(edge_index, edge_type, *queries(), NODES)
    assert 0 < max(sizes) < 3600 * 2  # The messages of one query would be 3600 x 32.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"head": torch.tensor([0, 1, 2, 3, 12])}, "'head' holds the node 12"),
        ({"relation": torch.tensor([0, 1, 2, 3, 6])}, "'relation' holds the relation 6"),
        ({"relation": torch.tensor([0])}, "'relation' must be"),
        ({"head": 3}, "'head' must be a tensor"),
        ({"edge_type": torch.full((20,), 3)}, "'edge_type' holds the relation 3"),
        ({"edge_index": torch.full((2, 20), -1)}, "'edge_index' holds"),
        ({"edge_mask": torch.full((20,), torch.nan)}, "'edge_mask' must lie"),
        ({"edge_mask": torch.ones(40, dtype=torch.bool)}, "'edge_mask' must be"),
        ({"num_nodes": 2**30}, "at most"),
    ],
)
def test_bad_input_is_named(change, message):
    names = "edge_index", "edge_type", "head", "relation", "num_nodes"
    given = dict(zip(names, (*facts(), *queries(), NODES), strict=True))
    with pytest.raises((ValueError, IndexError), match=message):
        model()(**given | change)
