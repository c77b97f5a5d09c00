"""What a node run returns and stores reads the user's data, and sees only training labels."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

from pyg_magna.errors import UsageError
from pyg_magna.tasks import load
from pyg_magna.tasks.scaling import ColumnScaler
from tests.support import assert_close
from tests.tasks.samples import communities, make_task, quiet, separate_graphs

LABELS = {"options.use_labels": True}


def accuracy(run):
    return run.result["test"]["accuracy"]["mean"]


@pytest.mark.parametrize(
    "settings", [{"normalize_features": True}, {"normalize_features": "l2"}, LABELS], ids=str
)
def test_the_returned_and_the_stored_model_take_the_data_as_it_was_given(settings, tmp_path):
    data = communities()
    data.x *= torch.linspace(1, 1000, 120).unsqueeze(1)
    run = quiet(data, settings=settings, out=tmp_path)
    logits = run.models[0](data.x, data.edge_index)
    right = (logits.argmax(1) == data.y)[data.test_mask]
    assert right.double().mean().item() == pytest.approx(accuracy(run))
    stored = load(tmp_path)
    assert_close(stored.models[0](data.x.to_sparse(), data.edge_index.flip(1)), logits)
    assert_close(stored.predict()[data.test_mask], logits.softmax(1)[data.test_mask])
    with pytest.raises(ValueError, match="must have 6 columns"):
        stored.models[0](data.x[:, :1], data.edge_index)


@pytest.mark.parametrize("model", ["magna", "gat"])
def test_a_column_in_other_units_does_not_drown_the_rest(model):
    data = communities()
    views = torch.randn(120, 1, generator=torch.Generator().manual_seed(1)).mul(2).exp() * 1e4
    data.x = torch.cat([data.x, views], dim=1)
    assert accuracy(quiet(data, model, epochs=80)) > 0.85


def test_scaling_ignores_units_and_keeps_a_sparse_columns_zeros():
    x = torch.cat([torch.randn(50, 70), torch.eye(50, 2), torch.ones(50, 1)], dim=1).double()
    scaled = []
    for given in x, x * 1e6 - 3e6:
        scaler = ColumnScaler(73).double()
        scaler.fit(given)
        scaled.append(scaler(given))
    assert_close(*scaled)
    assert scaled[0][:, 70:].count_nonzero(dim=0).tolist() == [1, 1, 0]


def test_separate_graphs_are_scaled_by_the_training_graphs_alone():
    data = separate_graphs()
    expected = make_task(data, scale_features=True).scaler.scale
    data["test"][0].x *= 100
    assert torch.equal(make_task(data, scale_features=True).scaler.scale, expected)


@pytest.mark.parametrize("multi_label", [False, True])
def test_validation_and_test_labels_are_never_an_input(multi_label):
    data, changed = communities(multi_label=multi_label), communities(multi_label=multi_label)
    changed.y[~data.train_mask] = changed.y[~data.train_mask].roll(1, dims=0)
    settings = LABELS | {"eval_every": 20, "consistency": 0.5}  # Only the last epoch validates.
    a, b = (quiet(each, settings=settings).models[0] for each in (data, changed))
    assert torch.equal(a(data.x, data.edge_index), b(data.x, data.edge_index))
    assert torch.equal(a.known_labels.any(dim=1), data.train_mask)


def test_a_label_that_is_shown_is_not_asked_for():
    task = make_task(communities(), options={"block": "gated", "use_labels": True})
    logits, shown = torch.zeros(120, 3, requires_grad=True), []

    def model(x, edge_index, *, labels, prepared):
        shown.append(labels.any(dim=1))
        return logits

    for _ in range(10):
        model.training = True
        loss, _ = task.loss(model, torch.arange(task.num_items), slice(None))
        asked = torch.autograd.grad(loss, logits)[0].any(dim=1)
        assert not (asked & shown[-1]).any()
        assert torch.equal((asked | shown[-1]).nonzero().flatten(), task.nodes["train"])
    assert torch.stack(shown).any()


def test_the_training_labels_are_used_only_on_the_training_graph():
    data, other = communities(), communities(seed=1)
    model, none = quiet(data, settings=LABELS).models[0], torch.zeros(120, 3)
    for x, edge_index, used in (
        (data.x, data.edge_index, True),
        (other.x, data.edge_index, False),
        (data.x, other.edge_index, False),
    ):
        assert torch.equal(model(x, edge_index), model(x, edge_index, labels=none)) != used


def test_two_classes_report_roc_auc_beside_the_majority_class():
    data = communities()
    data.y = (data.y == 0).long()
    run = quiet(data)
    chance = run.models[0](data.x, data.edge_index).detach().double().softmax(1)[:, 1]
    expected = roc_auc_score(data.y[data.test_mask], chance[data.test_mask])
    assert run.result["test"]["roc_auc"]["mean"] == pytest.approx(expected)
    assert run.result["majority"] == pytest.approx({"accuracy": 2 / 3, "roc_auc": 0.5})
    assert "accuracy 0.6667  roc_auc 0.5000  for the majority class (baseline)" in run.summary()


@pytest.mark.parametrize(
    "classes, metric",
    [([0, 1, 2], "brier"), ([0, 0, 0, 0, 0, 1, 2], "macro_f1"), ([0, 1], "roc_auc")],
)
def test_the_class_balance_decides_what_picks_the_epoch(classes, metric):
    data = communities()
    data.y = torch.tensor(classes)[torch.arange(120) % len(classes)]
    result = quiet(data, epochs=1).result
    assert result["metric"] == metric and metric in result["val"]
    assert ("macro_f1" in result["test"]) == (metric != "roc_auc")


def test_roc_auc_is_left_out_where_a_split_has_one_class():
    data = communities()
    data.y = ((data.y == 0) & ~data.val_mask).long()
    result = quiet(data, epochs=1).result
    assert list(result["val"]) == ["accuracy"] and "roc_auc" in result["test"]
    with pytest.raises(UsageError, match="unknown metric 'roc_auc'"):
        quiet(data, settings={"metric": "roc_auc"})
