from types import SimpleNamespace

import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks import KnowledgeGraph, predict, read_triples, train
from pyg_magna.tasks.kg import embedding_training, loss
from pyg_magna.tasks.kg.answers import filtered_ranks, rank_metrics
from pyg_magna.tasks.kg.embeddings import loopless_relations, score_entities
from tests.support import assert_same_function, features
from tests.tasks.samples import SMALL_KG, make_task, write_towns


@pytest.fixture
def towns(tmp_path):
    return read_triples(write_towns(tmp_path / "towns"))


def task_for(data, **settings):
    return make_task(data, options={"channels": 16}, **settings)


def evaluate_table(task, table):
    """Test metrics when ``table[head, relation]`` holds the scores."""
    model = SimpleNamespace(
        scorer=lambda *_: lambda queries: {"whole": table[queries[:, 0], queries[:, 1]]},
        queries_at_once=lambda *_: 7,
    )
    return task.evaluate(model, "test")


def test_ranks_are_filtered_and_average_ties(device):
    scores = torch.tensor([[5.0, 3, 3, 3, 1], [1, 2, 3, 4, 5]], device=device)
    known = torch.tensor([[0, 1, 1], [3, 0, 4]], device=device)
    ranks = filtered_ranks(scores, torch.tensor([1, 0], device=device), tuple(known))
    assert ranks.tolist() == [2.5, 4]
    expected = {"mrr": 0.325, "mr": 3.25, "hits@1": 0, "hits@3": 0.5, "hits@10": 1}
    assert rank_metrics(ranks) == pytest.approx(expected)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_scores_must_be_finite(bad):
    with pytest.raises(FloatingPointError, match="not finite"):
        filtered_ranks(
            torch.tensor([[1.0, bad]]), torch.tensor([0]), tuple(torch.zeros(2, 1).long())
        )


def test_a_constant_scorer_is_at_chance(towns):
    true = {tuple(row) for rows in towns[2:] for row in rows.tolist()}
    rivals = [
        sum(other not in true for other in others)
        for h, r, t in towns.test.tolist()
        for others in ([(h, r, e) for e in range(36)], [(e, r, t) for e in range(36)])
    ]
    found = evaluate_table(task_for(towns), torch.zeros(36, 4, 36))
    assert found["mr"] == pytest.approx(1 + sum(rivals) / len(rivals) / 2) and found["hits@1"] == 0


def test_the_evaluator_agrees_with_pykeen(towns, monkeypatch, tmp_path):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    pytest.importorskip("pykeen")
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models.baseline.models import EvaluationOnlyModel
    from pykeen.triples import CoreTriplesFactory

    table = torch.randint(8, (36, 4, 36)).float()  # Few distinct scores, so many ties.

    class Table(EvaluationOnlyModel):
        def score_t(self, hr_batch, **kwargs):
            return table[hr_batch[:, 0], hr_batch[:, 1]]

        def score_h(self, rt_batch, **kwargs):
            return table[rt_batch[:, 1], rt_batch[:, 0] + 2]

    model = Table(CoreTriplesFactory.create(towns.train, 36, 2))
    model.register_buffer("table", table)
    theirs = RankBasedEvaluator().evaluate(
        model, towns.test, 8, additional_filter_triples=[towns.train, towns.val], use_tqdm=False
    )
    for name, value in evaluate_table(task_for(towns), table).items():
        assert value == pytest.approx(theirs.get_metric(f"both.realistic.{name}"), rel=1e-5), name


@pytest.mark.parametrize("ask", [1.0, 0.3])
def test_the_encoder_sees_no_answer_that_it_is_asked_for(ask, towns, monkeypatch):
    repeated = towns._replace(train=towns.train.repeat(2, 1))
    task, seen = task_for(repeated, ask=ask), {}
    model = task.build_model()
    model.register_forward_pre_hook(lambda _, args: seen.update(args=args))
    monkeypatch.setattr(embedding_training, "smoothed_loss", lambda *_, **named: seen.update(named))
    task.loss(model, torch.arange(0, task.num_items, 9), slice(None))

    queries, (tail, head), relation, mask = seen["args"]
    edges = torch.stack([head, relation, tail], 1)

    def with_inverses(rows):
        return {x for h, r, t in rows.tolist() for x in ((h, r, t), (t, (r + 2) % 4, h))}

    asked = with_inverses(torch.cat([queries[seen["asked"][0]], seen["asked"][1:].T], 1))
    assert {tuple(row) for row in edges[mask].tolist()} == with_inverses(towns.train) - asked
    assert set(seen["asked"][0].tolist()) == set(range(len(queries)))
    answerable = (edges[mask][:, None, :2] == queries).all(2).any()
    assert answerable == (ask < 1)


def test_the_loss_is_a_smoothed_cross_entropy(monkeypatch, device):
    monkeypatch.setattr(loss, "_SCORES_AT_ONCE", 18)
    queries, entities = features(5, 4, device=device), features(9, 4, device=device)
    asked = torch.tensor([[0, 0, 1, 2, 3, 4], [1, 2, 0, 8, 3, 3]], device=device)
    skipped = torch.tensor([[4, 0, 2], [5, 7, 1]], device=device)
    weight, target = torch.rand(5).to(queries), queries.new_zeros(5, 9)
    allowed = torch.ones_like(target).index_put(tuple(skipped), target.new_zeros(()))
    target[tuple(asked)] = 1
    target = 0.8 * target / target.sum(1, True) + 0.2 * allowed / allowed.sum(1, True)
    logs = (queries @ entities.T + allowed.log()).log_softmax(1).masked_fill(allowed == 0, 0)
    found = loss.smoothed_loss(
        queries, entities, weight=weight, asked=asked, skipped=skipped, smoothing=0.2
    )
    assert_same_function(found, -(target * logs).sum(1) @ weight, {"q": queries, "e": entities})


def test_an_entity_is_its_own_last_answer_only_under_loopless_relations():
    loopless = loopless_relations(torch.tensor([[0, 0, 1], [1, 1, 1], [0, 1, 2]]), 2)
    scores = score_entities(
        torch.ones(2, 1), torch.tensor([[9.0], [1], [2]]), torch.tensor([[0, 0], [0, 1]]), loopless
    )
    assert scores.argsort(1, descending=True).tolist() == [[2, 1, 0], [0, 2, 1]]


def test_triples_with_unseen_entities_are_counted_and_kept():
    rows = [torch.tensor(x) for x in ([[0, 0, 1]], [[1, 0, 0], [2, 0, 0]], [[3, 0, 2], [0, 0, 3]])]
    task = task_for(KnowledgeGraph(list("abcd"), ["r"], *rows))
    assert (task.sizes["val_with_unseen_entity"], task.sizes["test_with_unseen_entity"]) == (1, 2)
    assert task.sizes["test"] == 2


def test_held_out_facts_are_counted_and_never_trained_on(towns):
    leaky = towns._replace(train=torch.cat([towns.test[:3], towns.train, towns.val[:2]]))
    task, clean = task_for(leaky), task_for(towns)
    assert torch.equal(task.facts.triples, clean.facts.triples)
    assert torch.equal(task.training.edge_index, clean.training.edge_index)
    assert task.fingerprint == clean.fingerprint
    assert task.sizes == clean.sizes | {"val_removed_from_train": 2, "test_removed_from_train": 3}
    with pytest.raises(UsageError, match="every training triple is also"):
        task_for(towns._replace(train=towns.test))


def test_relations_that_training_never_saw_are_counted(towns):
    test = torch.cat([towns.test, torch.tensor([[0, 2, 1], [1, 2, 2]])])
    wider = towns._replace(relations=[*towns.relations, "likes"], test=test)
    assert [task_for(each).sizes["unseen_relations"] for each in (towns, wider)] == [0, 1]


@pytest.mark.parametrize("model", ["magna", "distmult"])
def test_training_then_predicting_by_name(model, towns, tmp_path, device):
    run = train(
        towns, model, settings=SMALL_KG, out=tmp_path / "run", device=device, progress=False
    )
    assert run.result["test"]["mrr"]["mean"] > 0.7
    tails = predict(tmp_path / "run", head="person 5", relation="knows", top=7)
    assert {found.name for found in tails} == {f"person {k}" for k in range(1, 32, 4) if k != 5}
    heads = predict(tmp_path / "run", tail="town 2", relation="lives in", top=5)
    assert all(int(found.name.split()[1]) % 4 == 2 for found in heads)
    assert any(found.known for found in tails)
    assert not any(
        found.known
        for found in predict(tmp_path / "run", head="person 5", relation="knows", new=True)
    )
