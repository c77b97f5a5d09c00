import shutil
import sys

import pytest
import torch

from pyg_magna.analysis import multi_hop_attention
from pyg_magna.analysis.labels import short_and_distinct
from pyg_magna.errors import UsageError
from pyg_magna.explain import explain
from pyg_magna.tasks import load, train
from tests.tasks.samples import SMALL_KG, communities, full_disk, separate_graphs, write_towns

pytest.importorskip("matplotlib")
DATA = communities(30)


def trained(folder, data=DATA, model="magna", seeds=1, **settings):
    settings = {"epochs": 2} | settings
    return train(data, model, settings=settings, seeds=seeds, out=folder, progress=False)


def texts(figure):
    return [text.get_text() for text in figure.axes[1].texts]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, trained(folder, seeds=3)


def test_restores_the_seed_that_validated_best(run):
    folder, result = run
    scores = result.result["val"][result.result["metric"]]["runs"]
    assert len(set(scores)) > 1
    state = torch.get_rng_state()
    expected = result.models[scores.index(max(scores))](DATA.x, DATA.edge_index)
    torch.testing.assert_close(
        load(folder).predict()[DATA.test_mask], expected.softmax(1)[DATA.test_mask]
    )
    assert torch.equal(state, torch.get_rng_state())


def test_only_the_picture_is_written(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    classes = ["a", r"$\b{$", "c"]
    figure = explain(folder, 4, folder / "4.png", class_names=classes)
    after = {path: path.read_bytes() for path in folder.iterdir()}
    assert after.pop(folder / "4.png").startswith(b"\x89PNG") and after == before
    assert figure.get_suptitle().startswith(r"Node 4 ($\b{$), predicted as")


def test_each_layer_is_shown_on_its_own_input(tmp_path):
    data = DATA.clone()
    data.x = 30 * torch.eye(30)
    model = train(data, "gat", settings={"epochs": 2}, out=tmp_path, directed=True).models[0]
    graph = model.prepare(data)
    hidden = torch.nn.functional.elu(model.hidden[0](graph.x, data.edge_index))
    for layer, conv, x in (0, model.hidden[0], graph.x), (-1, model.last, hidden):
        own = multi_hop_attention(conv, x, data.edge_index, [4])[0, 4, 0]
        figure = explain(tmp_path, 4, tmp_path / "a.svg", data=data, layer=layer, head=0)
        (shown,) = [text for text in texts(figure) if text.startswith("Itself")]
        assert float(shown[8:-1]) == pytest.approx(100 * float(own), abs=0.5)


def test_separate_graphs_with_several_labels(tmp_path):
    data = separate_graphs()
    trained(tmp_path, data)
    names = [f"n{k}" for k in range(data["test"][0].num_nodes)]
    figure = explain(tmp_path, 65, tmp_path / "a.png", data=data, names=names, max_nodes=1)
    assert texts(figure)[0].startswith("n65 (") and not figure.legends


@pytest.mark.parametrize(
    "change, message",
    [
        ({"node": 30}, "'node'"),
        ({"node": -1}, "'node'"),
        ({"node": 1.5}, "'node'"),
        ({"layer": 9}, "'layer'"),
        ({"head": 99}, "'head'"),
        ({"graph": 1}, "'graph'"),
        ({"names": ["a"]}, "'names'"),
        ({"class_names": ["a"]}, "'class_names'"),
        ({"out": "seed-0.pt"}, "ends in"),
        ({"out": "link.png"}, "ends in"),
        ({"out": "folder.png"}, "must be a file"),
        ({"out": "missing/a.png"}, "no folder"),
        ({"out": "a" * 300 + ".png"}, "cannot write"),
        ({"run": "folder.png"}, "no trained model"),
        ({"data": communities(30, seed=1)}, "other data"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_explained(run, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.png").mkdir()
    (tmp_path / "link.png").symlink_to("result.json")
    with pytest.raises(UsageError, match=message):
        explain(**{"run": run[0], "node": 0, "out": "a.png", "data": DATA} | change)
    assert {path.name for path in tmp_path.iterdir()} == {"folder.png", "link.png"}


def test_a_full_disk_keeps_the_old_picture(run, tmp_path):
    explain(run[0], 0, picture := tmp_path / "a.png", data=DATA)
    before = picture.read_bytes()
    with full_disk(1000), pytest.raises(UsageError, match="cannot write"):
        explain(run[0], 1, picture, data=DATA)
    assert list(tmp_path.iterdir()) == [picture] and picture.read_bytes() == before


def test_a_knowledge_graph_run_is_refused(tmp_path):
    trained(tmp_path / "run", write_towns(tmp_path / "kg"), "distmult", **SMALL_KG | {"epochs": 1})
    with pytest.raises(UsageError, match="not a node classifier"):
        explain(tmp_path / "run", 0, tmp_path / "a.png")


def test_without_matplotlib(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(UsageError, match=r"pyg_magna\[plots\]"):
        explain(run[0], 0, tmp_path / "a.png", data=DATA)


def test_the_weights_include_degree_scaling_and_edge_weights(tmp_path):
    data = DATA.clone()
    data.edge_weight = torch.rand(data.num_edges) ** 4
    options = {"layers": ["magna"], "degree_power": 0.5, "uniform": True, "heads": 1, "K": 2}
    model = trained(tmp_path, data, options=options).models[0]
    graph = model.prepare(load(tmp_path).answers.own.get().graphs[0])
    x, edges = graph.x.requires_grad_(), {k: graph[k] for k in ("edge_weight", "edge_attr")}
    (slope,) = torch.autograd.grad(model(x, graph.edge_index, prepared=True, **edges)[4, 0], x)
    expected = slope[:, 0] / model.layers[0].lin.weight[0, 0].detach()
    nodes = explain(tmp_path, "4").nodes
    assert len(nodes) > 3
    for node, _, attention in nodes:
        assert attention == pytest.approx(float(expected[int(node)]), abs=1e-5)
    (own,) = [t for t in texts(explain(tmp_path, 4, tmp_path / "a.svg")) if t.startswith("1 hop")]
    near = graph.edge_index[0, (graph.edge_index[1] == 4) & (graph.edge_index[0] != 4)].unique()
    assert float(own[7:-1]) == pytest.approx(100 * float(expected[near].sum()), abs=0.5)


def test_long_ids_stay_distinguishable():
    names = [f"https://example.org/{a}/people/{b}/profile.html" for a in (1, 2) for b in range(12)]
    labels = short_and_distinct(dict(enumerate(names)), 20).values()
    assert len(set(labels)) == len(names) and max(map(len, labels)) < min(map(len, names))
