import pytest
import torch
from torch_geometric.data import Batch

from pyg_magna.errors import UsageError
from pyg_magna.tasks import train, tune
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.tuning import trials
from tests.tasks.samples import make_task, molecules


def test_folds_are_stratified_disjoint_and_test_every_graph_once():
    task, tested = make_task(molecules()), []
    for task.fold in range(5):
        parts = [task.split(split) for split in ("train", "val", "test")]
        assert sorted(torch.cat(parts).tolist()) == list(range(60))
        assert task.y[parts[2]].bincount().tolist() == [6, 6]
        tested += parts[2].tolist()
    assert sorted(tested) == list(range(60))


def test_joined_graphs_equal_pygs_batch(device):
    graphs, chosen = molecules(), [7, 2, 30, 3]
    found = make_task(graphs, device).batches.join(torch.tensor(chosen))
    batch = Batch.from_data_list([graphs[k] for k in chosen]).to(device)
    assert all(torch.equal(found[name], batch[name]) for name in ("x", "edge_index", "batch"))


@pytest.mark.parametrize("model", ["magna", "gam", "gam-memory"])
def test_cross_validation_learns_and_resumes(model, tmp_path, device):
    settings = {"epochs": 8, "batch_size": 16, "options.hidden_channels": 16, "lr": 0.03}
    options = {"settings": settings, "out": tmp_path, "device": device, "progress": False}
    run = train(molecules(), model, **options)
    accuracy = run.result["test"]["accuracy"]
    assert len(accuracy["runs"]) == 5 and accuracy["mean"] > 0.85 and "5-fold" in run.summary()
    assert train(molecules(), model, **options).result == run.result


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("y", torch.tensor([0, 1]), "graph 4"),
        ("x", torch.ones(9, 2), "graph 4"),
        ("y", torch.tensor([-1]), "graph 4"),
        ("y", torch.tensor([10**9]), "limit is 100,000"),
        ("edge_index", torch.tensor([[0], [9]]), "'edge_index'"),
    ],
)
def test_bad_graphs_are_named(name, value, message):
    graphs = molecules()
    graphs[4][name] = value
    with pytest.raises(UsageError, match=message):
        train(graphs)


def test_no_fold_tests_what_a_search_has_validated_on(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    seen = set()
    monkeypatch.setattr(
        trials, "validation_score", lambda task, seed: seen.update(task.split("val").tolist()) or 0
    )
    tuned = tune(molecules(), out=tmp_path, trials=2, seeds=2)
    task, tested = set_up(molecules(), preset=tuned.preset).task(torch.device("cpu")), set()
    for task.fold in range(5):
        tested.update(task.split("test").tolist())
    assert seen and tested == set(range(60)) - seen
