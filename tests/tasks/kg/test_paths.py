import pytest
import torch

from pyg_magna.cli import main
from pyg_magna.errors import UsageError
from pyg_magna.tasks import KnowledgeGraph, predict, train
from pyg_magna.tasks.kg import path_training
from pyg_magna.tasks.kg.evaluate import evaluate
from pyg_magna.tasks.kg.predict import embed
from pyg_magna.tasks.setup import Origin, set_up
from tests.support import assert_same_function, features
from tests.tasks.samples import make_task

RELATIONS = ["works at", "based in", "lives in", "knows"]
SMALL = {"options": {"num_hops": 2, "embedding_channels": 8}, "epochs": 6, "eval_every": 3}


def workers(prefix, seed, people=90):
    """People live where their firm is based. Whom they know is noise."""
    generator = torch.Generator().manual_seed(seed)
    firms, towns = people // 3, people // 6

    def draw(count, size):
        return torch.randint(count, (size,), generator=generator)

    def facts(head, relation, tail):
        return torch.stack([head, torch.full_like(head, relation), tail], 1)

    person, firm, town = torch.arange(people), draw(firms, people), draw(towns, firms)
    lives = facts(person, 2, people + firms + town[firm])
    others = [
        facts(person, 0, people + firm),
        facts(people + torch.arange(firms), 1, people + firms + town),
        facts(person, 3, (person + 1 + draw(people - 1, people)) % people),
    ]
    counts = {"person": people, "firm": firms, "town": towns}
    names = [f"{prefix}{kind} {k}" for kind, count in counts.items() for k in range(count)]
    return KnowledgeGraph(names, RELATIONS, torch.cat([lives[24:], *others]), *lives[:24].chunk(2))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("paths")
    return train(workers("", seed=0), settings=SMALL, out=out, progress=False), out


def test_it_is_the_default_and_reports_each_part(trained):
    run, out = trained
    test = run.result["test"]
    assert run.result["settings"]["model"] == "path-magna"
    assert test["mrr"]["mean"] > 0.9 and test["path_mrr"]["mean"] > 0.9
    assert test["embedding_mrr"]["mean"] < 0.9
    assert evaluate(out) == test
    assert embed(out)[1].shape == (135, 8)


def test_its_own_graph_is_recognised_in_any_numbering(trained):
    run, out = trained
    own = workers("", seed=0)
    splits = (rows * torch.tensor([-1, 1, -1]) + torch.tensor([134, 0, 134]) for rows in own[2:])
    found = evaluate(out, data=KnowledgeGraph(own.entities[::-1], RELATIONS, *splits))
    assert found == run.result["test"]


@pytest.mark.parametrize("prefix", ["new ", ""], ids=["new names", "the same names"])
def test_another_graph_is_answered_by_paths_alone(trained, prefix):
    other = workers(prefix, seed=1)
    found = evaluate(trained[1], data=other)
    assert found["mrr"]["mean"] > 0.9 and "embedding_mrr" not in found
    with pytest.raises(UsageError, match="no vector per entity"):
        embed(trained[1], data=other)


def test_why_recovers_the_planted_rule_and_its_chain_matters_most(trained):
    graph, drops = workers("new ", seed=1), {"top": 0.0, "random": 0.0}
    named = [(graph.entities[h], RELATIONS[r], graph.entities[t]) for h, r, t in graph.train]
    for head, _, tail in graph.test[:4].tolist():
        person, town = graph.entities[head], graph.entities[tail]
        query = {"head": person, "relation": "lives in"}
        [answer] = predict(trained[1], **query, top=1, why=2, data=graph)
        works, based = answer.chains[0].facts
        assert answer.name == town
        assert (works, based) == ((person, "works at", works[2]), (works[2], "based in", town))

        # Another chain of two facts from the same person.
        knows = next(fact for fact in named if fact[:2] == (person, "knows"))
        onward = [fact for fact in named if fact[0] == knows[2]]
        chains = {"top": [works, based], "random": [knows, onward[torch.randint(2, ())]]}
        for name, chain in chains.items():
            less = graph._replace(train=graph.train[[fact not in chain for fact in named]])
            scores = {k.name: k.score for k in predict(trained[1], **query, top=135, data=less)}
            drops[name] += answer.score - scores[town]
    assert drops["top"] > 4 and drops["top"] > 4 * abs(drops["random"])


def test_why_on_the_command_line_follows_a_chain_backwards(trained, capsys):
    graph = workers("", seed=0)
    town = graph.entities[graph.test[0, 2]]
    main(["predict", str(trained[1]), "--tail", town, "--relation", "lives in", "--why"])
    first, chain = capsys.readouterr().out.splitlines()[:2]
    assert f"{town} <-[based in]- firm" in chain
    assert chain.endswith(f" <-[works at]- {first.split(chr(9))[1]}")


@pytest.mark.parametrize("ask", [0.0, 0.5])
def test_a_query_sees_neither_its_fact_nor_the_inverse(ask, monkeypatch):
    graph = workers("", seed=0)
    repeated = graph._replace(train=graph.train.repeat(2, 1))
    task, seen = make_task(repeated, model="path-magna", ask=ask), {}
    model = task.build_model()
    model.register_forward_pre_hook(lambda _, args: seen.update(args=args))
    monkeypatch.setattr(
        path_training, "_ranking_loss", lambda scores, **named: seen.update(named) or scores.sum()
    )
    task.loss(model, torch.arange(0, task.num_items, 9), slice(None))

    queries, (head, tail), relation, _, mask = seen["args"]
    asked = torch.cat([queries[seen["asked"][0]], seen["asked"][1:].T], 1).tolist()
    asked = {(h, r, t) if r < 4 else (t, r - 4, h) for h, r, t in asked}
    visible = {tuple(row) for row in torch.stack([head, relation, tail], 1)[mask].tolist()}
    assert visible == {tuple(row) for row in graph.train.tolist()} - asked
    assert set(seen["asked"][0].tolist()) == set(range(len(queries)))


def test_linked_pairs_are_hidden_whole_only_if_validation_has_none():
    train = torch.tensor([[0, 0, 1], [1, 1, 0], [2, 0, 3], [2, 1, 3]])
    for held_out, groups in ([0, 0, 2], 2), ([1, 0, 0], 4):
        graph = KnowledgeGraph(list("abcd"), ["r", "s"], train, *[torch.tensor([held_out])] * 2)
        assert len(make_task(graph, model="path-magna").training.hidden_with.unique()) == groups


def test_random_triples_score_no_better_than_chance():
    rows = (torch.rand(900, 3) * torch.tensor([100, 3, 100])).long().unique(dim=0)
    rows = rows[torch.randperm(len(rows))]
    names = list(map(str, range(100)))
    graph = KnowledgeGraph(names, names[:3], rows[300:], rows[:100], rows[100:300])
    run = train(graph, settings=SMALL | {"epochs": 2}, progress=False)
    assert run.result["test"]["mrr"]["mean"] < 0.08  # Chance is 0.053, give or take 0.006.
    assert run.result["test"]["mr"]["mean"] > 44


def test_the_loss_is_a_cross_entropy_without_the_other_answers():
    scores = features(2, 5)
    known = torch.tensor([[0, 0, 0, 1], [0, 1, 2, 4]])
    found = path_training._ranking_loss(scores, asked=known[:, 1:], known=known)
    first = [scores[0, [k, 3, 4]].log_softmax(0)[0] for k in (1, 2)]
    expected = -sum(first) / 2 - scores[1].log_softmax(0)[4]
    assert_same_function(found, expected, {"scores": scores})


def test_only_the_complex_decoder_tells_a_fact_from_its_reverse():
    queries, graph = torch.tensor([[0, 1], [5, 1]]), workers("", seed=0)
    for decoder in "distmult", "complex":
        task = make_task(graph, options={"channels": 8, "decoder": decoder})
        scores = task.build_model().eval().scorer(task.facts.triples, 135)(queries)["whole"]
        assert torch.allclose(scores[0, 5], scores[1, 0]) == (decoder == "distmult")


def test_a_run_that_began_with_the_former_default_goes_on_with_it():
    graph, former = workers("", seed=0), Origin(format=2, settings={})
    today = set_up(graph, model="magna").settings
    assert today.options.pop("decoder") == "complex"
    assert set_up(graph, origin=former).settings == today
    assert set_up(graph, preset="triples-magna", origin=former).settings == today
