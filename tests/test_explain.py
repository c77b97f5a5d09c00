import json
import shutil
import sys

import pytest
import torch

from pyg_magna.analysis import multi_hop_attention
from pyg_magna.errors import UsageError
from pyg_magna.explain import explain
from pyg_magna.tasks import train
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.nodes.stored import restore_nodes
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
    stored = restore_nodes(folder, data=DATA)
    graph = stored.graphs[0]
    expected = result.models[scores.index(max(scores))](DATA.x, DATA.edge_index)
    torch.testing.assert_close(stored.logits(graph), expected)
    assert torch.equal(state, torch.get_rng_state())


def test_a_named_data_set_is_loaded_and_only_the_picture_is_written(run, tmp_path, monkeypatch):
    folder = shutil.copytree(run[0], tmp_path / "run")
    (folder / "result.json").write_text(json.dumps({"dataset": "cora"}))
    monkeypatch.setattr(datasets, "load", lambda *args: {("cora", "here"): DATA}[args])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    classes = ["a", r"$\b{$", "c"]
    figure = explain(folder, 4, folder / "4.png", root="here", class_names=classes)
    after = {path: path.read_bytes() for path in folder.iterdir()}
    assert after.pop(folder / "4.png").startswith(b"\x89PNG") and after == before
    assert figure.get_suptitle().startswith(r"Node 4 ($\b{$), predicted as")


def test_each_layer_is_shown_on_its_own_input_even_a_sparse_one(tmp_path):
    data = DATA.clone()
    data.x = 30 * torch.eye(30)
    model = trained(tmp_path, data, "gat").models[0]
    graph = restore_nodes(tmp_path, data=data).graphs[0]
    assert graph.x.layout == torch.sparse_csr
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
        ({"data": None}, "given in Python"),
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
