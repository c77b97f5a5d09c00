"""Asking a stored run: predict, embed and evaluate, on its own facts and on new ones."""

import argparse
import csv

import pytest
import torch

from pyg_magna.cli import triples as command
from pyg_magna.errors import UsageError
from pyg_magna.tasks import predict, read_triples, train
from pyg_magna.tasks.kg.evaluate import evaluate
from pyg_magna.tasks.kg.models import MODELS
from pyg_magna.tasks.kg.predict import embed, predict_file
from pyg_magna.tasks.settings.options import Model
from pyg_magna.tasks.training.restore import best_checkpoint
from tests.support import ROOT
from tests.tasks.samples import write_towns

SETTINGS = {"options.channels": 8, "epochs": 3, "lr": 0.05}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folders of the facts and of the run, and the run's result."""
    folder = tmp_path_factory.mktemp("towns")
    towns, out = write_towns(folder / "towns"), folder / "run"
    run = train(towns, "distmult", settings=SETTINGS, seeds=2, out=out, progress=False)
    return towns, out, run.result


def facts_in(folder, *splits):
    lines = (line for name in splits for line in (folder / f"{name}.txt").read_text().splitlines())
    return [tuple(line.split("\t")) for line in lines]


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, facts in files.items():
        (folder / f"{name}.txt").write_text("".join("\t".join(fact) + "\n" for fact in facts))
    return folder


def stored_with(out, **extras):
    stored = best_checkpoint(out, kind="triples")
    stored.extras = {**stored.extras, **extras}
    return stored


def test_new_leaves_out_every_known_fact(trained):
    towns, out, _ = trained
    known = set(facts_in(towns, "train", "valid", "test"))
    for head, relation, tail in facts_in(towns, "valid")[0], facts_in(towns, "test")[0]:
        every = predict(out, head=head, relation=relation, top=99)
        assert [a.known for a in every] == [(head, relation, a.name) in known for a in every]
        new = predict(out, head=head, relation=relation, top=99, new=True)
        assert new == [answer for answer in every if not answer.known]
        heads = predict(out, tail=tail, relation=relation, top=99, new=True)
        assert heads and not any((a.name, relation, tail) in known for a in heads)
    assert not any(a.known for a in predict(out, head="town 0", relation="knows", top=99))


def test_evaluating_repeats_the_result_however_the_facts_are_numbered(trained, tmp_path):
    towns, out, result = trained
    assert evaluate(out) == result["test"]
    turned = write(tmp_path, **{n: facts_in(towns, n)[::-1] for n in ("train", "valid", "test")})
    assert read_triples(turned).entities != read_triples(towns).entities
    for data in turned, read_triples(turned):
        assert evaluate(out, data=data)["mr"]["runs"] == pytest.approx(result["test"]["mr"]["runs"])
    (turned / "valid.txt").unlink()  # Its facts become rivals.
    assert evaluate(out, data=turned)["mr"]["mean"] > result["test"]["mr"]["mean"]
    (turned / "test.txt").unlink()
    with pytest.raises(UsageError, match="test.txt is missing"):
        evaluate(out, data=turned)


@pytest.mark.parametrize(
    "fact, message",
    [
        (("person 1", "knws", "person 5"), "unknown relation 'knws'.*'knows'"),
        (("person 1", "knows", "Ada"), "unknown entity 'Ada'.*--model path-magna"),
    ],
)
def test_a_new_name_is_refused_with_its_line(fact, message, trained, tmp_path):
    towns, out, _ = trained
    write(tmp_path, train=facts_in(towns, "train"), test=[*facts_in(towns, "test")[:2], fact])
    with pytest.raises(UsageError, match=f"test.txt, line 3: {message}"):
        evaluate(out, data=tmp_path)


def test_facts_of_the_run_and_of_the_new_data_are_both_known(trained, tmp_path):
    write(tmp_path, more=[("person 0", "lives in", "town 3")])
    query = {"head": "person 0", "relation": "lives in", "top": 99}
    found = predict(trained[1], **query, data=tmp_path / "more.txt")
    assert {answer.name for answer in found if answer.known} == {"town 0", "town 3"}


class TwoSteps(torch.nn.Module):
    """Counts the paths of two facts of the asked relation."""

    inductive = True

    def __init__(self, num_entities, num_relations):
        super().__init__()
        self.num_relations = num_relations

    def scorer(self, triples, num_entities):
        links = torch.zeros(self.num_relations, num_entities, num_entities)
        links[triples[:, 1], triples[:, 0], triples[:, 2]] = 1
        return lambda queries: {
            "whole": (links @ links + 0.5 * links)[queries[:, 1], queries[:, 0]]
        }

    def queries_at_once(self, triples, num_entities):
        return 1


def test_an_inductive_model_answers_on_new_entities(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "two-steps", Model(TwoSteps))
    stored = stored_with(trained[1])
    stored.identity["settings"] |= {"model": "two-steps", "options": {}}
    stored.state.best_model = {}
    chain = [(a, "lives in", b) for a, b in ("ab", "bc", "cd")]
    asked = [("a", "lives in", "c")]
    write(tmp_path, train=chain + asked, test=asked)  # Had it seen `asked`, d would tie with c.
    assert evaluate([stored], data=tmp_path)["mrr"] == {"mean": 1, "std": 0, "runs": [1]}
    found = predict(stored, head="a", relation="lives in", data=tmp_path)
    assert found == [("c", 1, True), ("b", 0.5, True), ("a", 0, False), ("d", 0, False)]
    assert predict(stored, tail="d", relation="lives in", data=tmp_path, new=True)[0].name == "b"


def test_embed_gives_each_name_its_vector(trained):
    names, vectors = embed(trained[1])
    assert names == read_triples(trained[0]).entities
    assert torch.equal(vectors, stored_with(trained[1]).state.best_model["entity"])


def test_an_older_run_answers_from_its_training_facts(trained):
    older, towns = ROOT / "tests/tasks/format_1", trained[0]
    head, relation, tail = facts_in(towns, "test")[0]
    for data, known in (None, False), (towns, True):
        found = predict(older, head=head, relation=relation, top=99, data=data)
        assert {answer.name: answer.known for answer in found}[tail] == known
    with pytest.raises(UsageError, match="--data"):
        evaluate(older)
    stored = best_checkpoint(older, kind="triples").state.test
    assert evaluate(older, data=towns)["mrr"]["mean"] == pytest.approx(stored["mrr"])


def test_untrimmed_names_of_an_older_run_stay_as_stored(trained):
    names = [" a", "a", "Zoe\u0308 ", *read_triples(trained[0]).entities[3:]]
    stored = stored_with(trained[1], entities=names)
    answers = [predict(stored, head=name, relation="knows", top=99) for name in names[:3]]
    assert answers[0] != answers[1] and {answer.name for answer in answers[0]} == set(names)
    assert predict(stored, head="Zo\u00eb", relation=" knows", top=99) == answers[2]


@pytest.mark.parametrize(
    "text",
    [
        "person 1\tknows\n\tlives in\ttown 2\n",
        "person 1, knows, ?\n?, lives in, town 2\n",
        "sep=;\nid;Tail;Relation;Head\n1;;knows;person 1\n2;town 2;lives in;\n",
    ],
)
def test_a_file_of_queries_gets_the_answers_of_each(text, trained, tmp_path):
    out, queries, answers = trained[1], tmp_path / "queries.txt", tmp_path / "answers.csv"
    queries.write_text(text)
    assert predict_file(out, queries, out=answers, top=3, new=True) == 2
    rows = list(csv.DictReader(answers.read_text().splitlines()))
    expected = predict(out, head="person 1", relation="knows", top=3, new=True)
    expected += predict(out, tail="town 2", relation="lives in", top=3, new=True)
    assert [row["prediction"] for row in rows] == [answer.name for answer in expected]
    scores = [answer.score for answer in expected]
    assert [float(row["score"]) for row in rows] == pytest.approx(scores, abs=1e-5)
    assert list(rows[4].values())[:4] == ["", "lives in", "town 2", "2"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("head,relation\nperson 1,knows\npersn 2,knows\n", "line 3: unknown entity.*'person 2'"),
        ("person 1,knows,person 2\n", "line 1: a query needs"),
        ("?,knows,?\n", "line 1: a query needs"),
        ("head,relation,tail\n", "holds no queries"),
    ],
)
def test_bad_queries_are_named_and_write_nothing(text, message, trained, tmp_path):
    (queries := tmp_path / "queries.csv").write_text(text)
    with pytest.raises(UsageError, match=f"queries.csv.* {message}"):
        predict_file(trained[1], queries, out=tmp_path / "answers.csv")
    assert list(tmp_path.iterdir()) == [queries]


def test_answers_never_replace_their_queries(trained, tmp_path):
    (queries := tmp_path / "queries.csv").write_text("person 1,knows\n")
    with pytest.raises(UsageError, match="would replace"):
        predict_file(trained[1], queries, out=queries)


def run_command(run, *words, out=None):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.predict(parser.parse_args(words, argparse.Namespace(folder=run, data=None, out=out)))


def test_names_stay_text_on_the_terminal_and_in_the_file(trained, tmp_path, capsys):
    names = ["=1+1", "\x1b[2Jx", *read_triples(trained[0]).entities[2:]]
    stored, out = stored_with(trained[1], entities=names), tmp_path / "answers.csv"
    run_command(stored, "--head", "=1+1", "--relation", "knows", "--top", "99", out=out)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "\t\\x1b[2Jx\t" in printed
    cells = {cell for row in csv.reader(out.read_text().splitlines()) for cell in row}
    assert "'=1+1" in cells and "=1+1" not in cells


@pytest.mark.parametrize(
    "words, message",
    [("--head a", "give --relation"), ("--relation r", "--head"), ("--queries q", "needs --out")],
)
def test_the_command_asks_for_a_whole_query(words, message, trained):
    with pytest.raises(UsageError, match=message):
        run_command(trained[1], *words.split())
