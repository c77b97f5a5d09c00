"""What PyG produces is taken as it is, and nothing of it is dropped."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.utils import is_undirected, to_torch_csr_tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks import Reading
from pyg_magna.tasks.data.objects import read_objects
from pyg_magna.tasks.setup import set_up
from tests.support import assert_close
from tests.tasks.samples import communities, molecules, quiet

MASKS = "train_mask", "val_mask", "test_mask"


def graph_of(data, **reading):
    return set_up(data, reading=Reading(**reading)).data.graphs[0]


def test_other_types_and_files_give_the_same_graph(tmp_path):
    data = communities()
    expected = graph_of(data).to_dict()
    other = Data(**{name: value.numpy() for name, value in data.to_dict().items()})
    other.x, other.test_mask = data.x.double().numpy(), data.test_mask.nonzero().flatten()
    for name in MASKS[:2]:
        other[name] = torch.stack([~data[name], data[name]], 1).to(torch.uint8)
    torch.save(other, tmp_path / "other.pth")
    InMemoryDataset.save([data], str(tmp_path / "data.pt"))
    for found in graph_of(tmp_path / "other.pth", split=1), graph_of(tmp_path / "data.pt"):
        torch.testing.assert_close(found.to_dict(), expected)
    InMemoryDataset.save(molecules(), str(tmp_path / "data.pt"))
    assert len(set_up(tmp_path / "data.pt").data.graphs) == 60


def test_missing_masks_are_drawn_among_the_labelled_nodes():
    data = communities()
    data.y[:20] = -1
    graph = graph_of(Data(data.x, data.edge_index, y=data.y))
    assert [int(graph[name].sum()) for name in MASKS] == [60, 20, 20]
    assert not any(graph[name][:20].any() for name in MASKS)


def test_one_way_edges_get_their_reverses_and_keep_their_data():
    data = communities()
    data.edge_weight = torch.rand(data.num_edges)
    graph = graph_of(data)
    assert not is_undirected(data.edge_index) and is_undirected(graph.edge_index.unique(dim=1))
    source, target = graph.edge_index[:, -1]
    twins = (data.edge_index[0] == target) & (data.edge_index[1] == source)
    assert graph.edge_weight[-1] in data.edge_weight[twins]
    assert torch.equal(graph_of(data, directed=True).edge_index, data.edge_index)
    assert "edge_weight" not in graph_of(data, ignore=["edge_weight"])
    data.adj_t = to_torch_csr_tensor(data.pop("edge_index"), data.pop("edge_weight"))
    assert graph_of(data).edge_weight.std() > 0


def pointers(name):
    """A node's class is the feature of one of its four sources. Only ``name`` says which."""
    generator = torch.Generator().manual_seed(0)
    shown = torch.randint(2, (300,), generator=generator)
    source, real = torch.randint(300, (1200,), generator=generator), torch.arange(1200) < 300
    edge_index = torch.stack([source, torch.arange(300).repeat(4)])
    return Data(torch.eye(2)[shown], edge_index, y=shown[source[:300]], **{name: real.long()})


@pytest.mark.parametrize("name", ["edge_weight", "edge_attr", "edge_type"])
def test_edge_data_is_used_by_training_and_by_the_returned_model(name):
    data, settings = pointers(name), {"options.num_layers": 1, "input_dropout": 0.0, "lr": 0.05}
    run = quiet(data, epochs=40, settings=settings, directed=True)
    assert run.result["test"]["accuracy"]["mean"] > 0.9  # A majority vote gives 0.69.
    model, expected = run.models[0], run.predict()
    assert_close(model(data.x, data.edge_index, **{name: data[name]}).softmax(1), expected)
    assert_close(model(data.x, data.edge_index).softmax(1), expected)
    with pytest.raises(UsageError, match=f"reads '{name}'"):
        model(data.x, data.edge_index.flip(1))


def test_a_model_that_cannot_read_edge_data_says_so():
    assert "'agnn' cannot read" in quiet(pointers("edge_attr"), "agnn", epochs=1).summary()


@pytest.mark.parametrize("heavy", [False, True])
def test_whole_amounts_are_regression_in_the_users_unit(heavy):
    data = communities()
    data.y = (
        (data.x[:, 0] * 2).exp().mul(100).long() if heavy else (data.x[:, 0] * 100).long() + 999
    )
    run = quiet(data, epochs=60, settings={"options.use_labels": True, "input_dropout": 0.0})
    test, found = run.result["test"], run.predict()
    typical = (found - data.y).abs().median() / (data.y - data.y.median()).abs().median()
    assert typical < 0.5 and test["mae"]["mean"] < run.result["majority"]["mae"]
    error = (found - data.y)[data.test_mask].abs().mean()
    assert float(error) == pytest.approx(test["mae"]["mean"], rel=1e-4)
    assert run.result["metric"] == ("log_likelihood" if heavy else "r2")
    assert not read_objects(data, Reading(task="classification")).form.regression


def test_whole_graphs_with_edge_features_and_amounts():
    graphs = molecules()
    for number, graph in enumerate(graphs):
        graph.edge_attr = torch.full((graph.num_edges, 1), number / 60)
        graph.y = torch.tensor([100 + 7 * number])
    run = quiet(
        graphs, epochs=4, settings={"batch_size": 16, "options.hidden_channels": 16, "lr": 0.03}
    )
    assert run.result["test"]["r2"]["mean"] > 0.7
    last = graphs[-1]
    found = [
        model(last.x, last.edge_index, edge_attr=last.edge_attr).item() for model in run.models
    ]
    assert pytest.approx(run.predict(last).item(), rel=1e-4) in found


def test_a_heterogeneous_graph_is_read_through_its_relations(tmp_path):
    data, topic = HeteroData(), torch.arange(12) % 2
    data["author"].x = 1000 + topic.float().unsqueeze(1)
    author = torch.randint(12, (2, 100), generator=torch.Generator().manual_seed(0))
    data["paper"].num_nodes, data["paper"].y = 100, topic[author[0]]
    for relation, people in zip(("written by", "read by"), author, strict=True):
        data["paper", relation, "author"].edge_index = torch.stack([torch.arange(100), people])
    torch.save(data, tmp_path / "papers.pt")
    run = quiet(tmp_path / "papers.pt", epochs=60, settings={"input_dropout": 0.0, "lr": 0.03})
    assert run.result["test"]["accuracy"]["mean"] > 0.9
    assert run.predict().shape == (100, 2) and torch.equal(run.predict(data), run.predict())
