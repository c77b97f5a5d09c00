"""Asking a run, from Python and from the command line."""

import csv
import json
import pickle
import shutil

import pytest
import torch

from pyg_magna.cli import main
from pyg_magna.errors import UsageError
from pyg_magna.explain import explain
from pyg_magna.tasks import load
from tests.support import ROOT, assert_close
from tests.tasks.samples import (
    communities,
    molecules,
    quiet,
    separate_graphs,
    write_tables,
    write_towns,
)

LABELS = {"options.use_labels": True}


def command(*args):
    main(list(map(str, args)))


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run on tables that are gone, with labels as input."""
    folder = tmp_path_factory.mktemp("stored")
    path, reading = write_tables(folder / "tables")
    run = quiet(path, settings=LABELS, seeds=2, out=folder / "run", **reading)
    shutil.rmtree(folder / "tables")
    return folder / "run", run


def test_a_loaded_run_is_the_one_that_train_returned(stored):
    folder, run = stored
    result, models = loaded = load(folder)
    assert result == json.loads(json.dumps(run.result)) and len(models) == 2
    assert loaded.summary() == run.summary() and loaded.classes == ["a", "b", "c"]
    for other in loaded, pickle.loads(pickle.dumps(run)):
        assert torch.equal(other.predict(), run.predict()) and other.ids[7] == "u7"
    assert torch.equal(loaded.embed(), run.embed()) and run.embed().shape == (60, 64)
    assert loaded.evaluate()["test"] == run.result["test"]


def test_the_readmes_commands(tmp_path, capsys):
    command("example", tmp_path)
    nodes, run, out = tmp_path / "customers.csv", tmp_path / "run", tmp_path / "out.csv"
    options = "--edges", tmp_path / "friends.csv", "--target", "churned", "--set", "recipes=null"
    command("train", nodes, *options, "--epochs", 4, "--out", run)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("plan (3 categories)", "288 train", "baseline"))
    command("predict", run, "--out", out)
    rows = rows_of(out)
    assert list(rows[0]) == ["customer", "prediction", "p_no", "p_yes"]
    assert [row["customer"] for row in rows] == [row["customer"] for row in rows_of(nodes)]
    assert all((float(row["p_yes"]) > 0.5) == (row["prediction"] == "yes") for row in rows)
    command("evaluate", run, "--out", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["test"] == load(run).result["test"]

    (tmp_path / "link.csv").symlink_to(nodes)
    for name, target in ("predict", "link.csv"), ("evaluate", "run/result.json"):
        with pytest.raises(SystemExit):
            command(name, run, "--out", tmp_path / target)
        assert "would replace" in capsys.readouterr().err


def test_a_nodes_own_label_is_no_input_to_its_answer():
    data = communities()
    run = quiet(data, settings=LABELS)
    changed = data.clone()
    changed.y[0] = 1
    before, after = run.embed(data), run.embed(changed)
    assert (
        data.train_mask[0] and torch.equal(before[0], after[0]) and not torch.equal(before, after)
    )
    changed.y = data.y.where(data.train_mask, data.y.roll(1))
    assert torch.equal(run.embed(changed), before)


def test_reordered_and_unlabelled_tables_give_the_same_answers(stored, tmp_path):
    path, reading = write_tables(tmp_path, team=None, extra=lambda k: k)
    header, *lines = path.read_text("utf-8").splitlines()
    path.write_text("\n".join([header, *lines[::-1]]), "utf-8")
    run = stored[1]
    for edges in reading["edges"], None:
        assert_close(run.predict(path, edges=edges).flip(0).float(), run.predict())


def test_new_nodes_join_the_runs_graph(stored, tmp_path):
    path, reading = write_tables(
        tmp_path, 66, city=lambda k: ["Köln", "New York", "Oslo"][k % 2 + k // 65]
    )
    run, edges = stored[1], reading["edges"]
    whole = run.predict(path, edges=edges)
    assert run.evaluate(path, edges=edges)["scored"].startswith("17 labelled nodes outside")
    for file, count in (path, 6), (edges, 12):
        header, *lines = file.read_text("utf-8").splitlines()
        file.write_text("\n".join([header, *lines[-count:]]), "utf-8")
    assert_close(run.predict(path, edges=edges), whole[60:])
    with pytest.raises(UsageError, match="new nodes.*--edges"):
        run.predict(path)


def test_another_graph_with_the_same_ids_gets_none_of_the_runs_labels(stored, tmp_path):
    answers = []
    for prefix in "u", "v":
        path, reading = write_tables(
            tmp_path, user=lambda k, prefix=prefix: f"{prefix}{7 * k % 60}"
        )
        answers.append(stored[1].predict(path, edges=reading["edges"]))
    assert torch.equal(*answers)


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"score": None}, "unknown column 'score'"),
        ({"score": lambda k: "high"}, "row 2: 'high' in column 'score' is not a number"),
        ({"team": lambda k: "z"}, "not trained on the class 'z'"),
        ({"team": None}, "needs 'team'"),
    ],
)
def test_new_tables_that_do_not_fit_are_refused(columns, message, stored, tmp_path):
    path, reading = write_tables(tmp_path, **columns)
    with pytest.raises(UsageError, match=message):
        stored[1].evaluate(path, edges=reading["edges"])


def test_a_table_without_features_works_from_the_graph_and_the_labels(tmp_path):
    path, reading = write_tables(tmp_path, score=None, city=None)
    found = quiet(path, epochs=40, **reading).predict().argmax(1)
    assert torch.equal(found[9::10], torch.arange(60)[9::10] % 3)


def test_users_text_stays_text(tmp_path, capsys):
    columns = {"user": lambda k: f"=\x1b[2J{k}", "team": lambda k: ["@a", "\x1b]0;b\x07"][k % 2]}
    path, reading = write_tables(tmp_path, **columns)
    options = "--edges", reading["edges"], "--target", "team", "--set", "recipes=null"
    command("train", path, *options, "--epochs", 1, "--out", run := tmp_path / "run")
    command("predict", run)
    command("predict", run, "--out", tmp_path / "out.csv")
    command("explain", run, "--node", "=\x1b[2J4")
    printed = capsys.readouterr().out
    assert "Node =\\x1b[2J4 (@a)" in printed and printed.replace("\n", "").isprintable()
    cells = [cell for row in rows_of(tmp_path / "out.csv") for cell in row.values()]
    assert cells[0] == "'=\x1b[2J0" and not any(cell[0] in "=@" for cell in cells)


def test_explain_takes_ids_and_lists_only_nodes_within_reach(stored):
    nodes = explain(stored[0], "u4", max_nodes=60).nodes
    assert {int(each.node[1:]) % 3 for each in nodes} == {1} and len(nodes) > 5
    shares = [abs(each.share) for each in nodes]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
    with pytest.raises(UsageError, match="unknown node 'U44x'.*'u44'"):
        explain(stored[0], "U44x")


def test_separate_graphs_are_answered_in_order(tmp_path):
    data = separate_graphs()
    run = quiet(data, epochs=2, out=tmp_path)
    (last,), loaded = data["test"], load(tmp_path)
    expected = run.models[0](last.x, last.edge_index).sigmoid()
    assert_close(loaded.predict()[-last.num_nodes :], expected)
    assert_close(loaded.predict(last), expected)
    assert loaded.evaluate()["test"] == loaded.evaluate([last])["test"] == run.result["test"]


def test_whole_graphs_are_scored_by_their_own_folds_or_else_all(tmp_path):
    settings = {"options.hidden_channels": 16, "max_degree": 3}
    run, graphs = quiet(molecules(), epochs=1, settings=settings, out=tmp_path), molecules()
    loaded = load(tmp_path)
    assert loaded.evaluate()["test"] == loaded.evaluate(graphs)["test"] == run.result["test"]
    assert loaded.evaluate(graphs[:12])["scored"] == "12 graphs"
    assert_close(loaded.predict(graphs[5:8]), run.predict()[5:8])
    assert loaded.embed().shape == (60, 16)


def test_a_knowledge_graph_is_asked_in_the_same_way(tmp_path, capsys):
    facts, folder = write_towns(tmp_path / "towns") / "train.txt", tmp_path / "run"
    run = quiet(facts, "distmult", epochs=1, settings={"options.channels": 8}, out=folder)
    loaded, query = load(folder), {"head": "person 1", "relation": "knows", "top": 2}
    assert loaded.predict(**query) == run.predict(**query)
    assert len(loaded.predict()) == run.result["sizes"]["test"]
    assert loaded.embed().shape == (len(loaded.ids), 8)
    command("evaluate", folder, "--out", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["test"] == run.result["test"]
    with pytest.raises(SystemExit):
        command("predict", folder, "--head", "person 1", "--relation", "knows", "--out", facts)
    assert "would replace" in capsys.readouterr().err


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_earlier_format_answers_on_the_data_that_it_is_given(version):
    folder = ROOT / f"tests/tasks/format_{version}/nodes"
    data, run = torch.load(folder / "data.pt"), load(folder)
    assert run.evaluate(data)["test"]["accuracy"]["mean"] == pytest.approx(
        run.result["test"]["accuracy"]["mean"]
    )
    assert torch.equal(load(folder, data=data).predict(), run.predict(data))
    with pytest.raises(UsageError, match="trained on"):
        run.predict()
