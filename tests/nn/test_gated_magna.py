import pytest
import torch
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from pyg_magna.nn import MAGNA, GatedMAGNA
from tests.support import assert_close

EDGES = to_undirected(torch.tensor([[0, 0, 0, 1, 4, 5], [1, 2, 3, 2, 5, 6]]))


def trained_once(**options):
    """A model whose norms have seen the graph, and its input."""
    torch.manual_seed(0)
    model, x = GatedMAGNA(5, 8, 2, 3, heads=2, K=2, **options), torch.randn(8, 5)
    model(x, EDGES)
    return model.eval(), x


@pytest.mark.parametrize("norm", ["batch_norm", True, None])
def test_it_computes_its_equation(norm):
    model, x = trained_once(norm=norm, degree=False)
    hidden = model.lin_in(x)
    for conv, normalise in zip(model.convs, model.norms, strict=True):
        assert conv.theta_gate is not None and conv.res is not None and not conv.add_self_loops
        hidden = hidden + normalise(conv(hidden, EDGES)).relu()
    assert_close(model(x, EDGES), model.lin_out(hidden))


def test_sparse_inputs_and_a_part_of_the_graph_give_the_same_rows():
    model, x = trained_once(feature_count=True)
    expected = model(x, EDGES)
    assert_close(model(x.to_sparse_csr(), to_torch_csr_tensor(EDGES, size=8)), expected)
    assert_close(model(x[:4], EDGES[:, EDGES[0] < 4]), expected[:4])


@pytest.mark.parametrize("degree", [False, True])
@pytest.mark.parametrize("kind", [GatedMAGNA, MAGNA])
def test_only_the_degree_tells_nodes_with_equal_features_apart(kind, degree):
    out = kind(5, 8, 2, 3, degree=degree).eval()(torch.ones(8, 5), EDGES)
    assert torch.allclose(out[0], out[3], atol=1e-5) != degree


def test_the_feature_count_is_the_l1_norm():
    model, x = trained_once(feature_count=True)
    model.lin_in.weight.data.zero_()
    assert_close(model(-x.roll(1, dims=1), EDGES), model(x, EDGES))
    assert not torch.allclose(model(2 * x, EDGES), model(x, EDGES))


def test_a_label_reaches_the_neighbours_and_no_other_component():
    model, x = trained_once(use_labels=True)
    labels = torch.zeros(8, 3, dtype=torch.bool)
    labels[0, 1] = True
    changed = (model(x, EDGES, labels=labels) != model(x, EDGES)).any(dim=1)
    assert changed.tolist() == [True] * 4 + [False] * 4


def test_every_parameter_trains_even_on_one_node_without_labels():
    model, x = trained_once(use_labels=True)
    model.train()(x[:1], EDGES[:, :0]).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("options", [{"norm": "no such"}, {"heads": 3}, {"embedding_dropout": 2}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=f"'{next(iter(options))}'"):
        GatedMAGNA(5, 8, 2, 3, **options)


@pytest.mark.parametrize("use_labels", [False, True])
def test_labels_that_do_not_fit_are_refused(use_labels):
    model, x = trained_once(use_labels=use_labels)
    with pytest.raises(ValueError, match="'labels'"):
        model(x, EDGES, labels=torch.zeros(8))
