import json

import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks import train, tune
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.targets import Classes
from pyg_magna.tasks.tuning import trials
from tests.tasks.samples import (
    SMALL_KG,
    communities,
    full_disk,
    molecules,
    separate_graphs,
    write_towns,
)

pytest.importorskip("optuna")
SPACE = {"lr": {"low": 1e-3, "high": 0.1, "log": True}, "options.K": {"low": 1, "high": 4}}


def quiet(out, data=None, **options):
    options = {"space": SPACE, "trials": 4, "seeds": 2} | options
    options["settings"] = {"recipes": None} | options.get("settings", {"epochs": 12})
    return tune(communities() if data is None else data, out=out, progress=False, **options)


def test_the_search_improves_a_poor_preset_without_the_test_split(tmp_path, monkeypatch):
    (poor := tmp_path / "poor.json").write_text('{"lr": 1e-9}')
    evaluate = MaskedNodes.evaluate
    with monkeypatch.context() as patch:
        patch.setattr(MaskedNodes, "evaluate", lambda *args: {"val": evaluate}[args[2]](*args))
        start, tuned = (quiet(tmp_path / "s", preset=poor, trials=count) for count in (1, 5))
    assert start.score < 0.6 and tuned.score > 0.8 and tuned.trials == 5
    run = train(communities(), preset=tuned.preset, seeds=2, progress=False)
    assert run.result["val"]["accuracy"]["mean"] >= tuned.score
    assert run.result["settings"]["epochs"] == 12


def test_the_brier_objective_ignores_the_scale_of_the_logits(tmp_path):
    logits, y = torch.tensor([[1.0, 0]] * 4), torch.tensor([0, 0, 0, 1])
    for scale in 0.1, 1.0, 4.0:  # The best probabilities are 3/4 and 1/4.
        assert Classes(2).brier(scale * logits, y) == pytest.approx(1 - 2 * 0.75 * 0.25, abs=2e-3)
    scores = [
        quiet(tmp_path / name, objective=name, trials=1).score for name in ("brier", "accuracy")
    ]
    assert 0.5 < scores[0] != scores[1]
    with pytest.raises(UsageError, match="objective 'brier'"):
        quiet(tmp_path, separate_graphs(), objective="brier")


def test_an_interrupted_search_resumes_and_keeps_its_best(tmp_path, monkeypatch):
    rates = []

    def score(task, seed):
        rates.append(task.settings.lr)
        if len(rates) == 3:
            raise KeyboardInterrupt
        return task.settings.lr

    monkeypatch.setattr(trials, "validation_score", score)
    with pytest.raises(KeyboardInterrupt):
        quiet(tmp_path, seeds=1)
    assert json.loads((tmp_path / "preset.json").read_text())["lr"] == max(rates[:2])
    assert quiet(tmp_path, seeds=1).score == max(rates[:2] + rates[3:])
    assert len(set(rates)) == len(rates) == 5


def test_a_trial_that_diverges_loses_and_fixed_settings_stay(tmp_path, monkeypatch):
    def score(task, seed):
        assert task.settings.options["K"] == 7
        if task.settings.lr > 0.01:
            raise FloatingPointError
        return task.settings.lr

    monkeypatch.setattr(trials, "validation_score", score)
    assert 0 < quiet(tmp_path, trials=20, settings={"options.K": 7}).score <= 0.01


def test_another_search_or_preset_is_never_replaced(tmp_path):
    stored = quiet(tmp_path, trials=1).preset.read_bytes()
    for name, value in ("data", communities(seed=1)), ("space", {"lr": [0.1]}), ("seeds", 1):
        with pytest.raises(UsageError, match=f"different {name}"):
            quiet(tmp_path, **{name: value})
    (tmp_path / "trials.log").unlink()
    with pytest.raises(UsageError, match="without its search"):
        quiet(tmp_path)
    assert (tmp_path / "preset.json").read_bytes() == stored


@pytest.mark.parametrize(
    "space, message",
    [
        ({}, "no setting"),
        ({"lr": 0.1}, "'lr' must be a list"),
        ({"lr": []}, "'lr' must be a list"),
        ({"lr": {"low": 0.0, "high": 1.0, "log": True}}, "'lr' must be a list"),
        ({"options.heads": [8, 7]}, "'heads' must divide"),
        ({"ask": [0.5]}, "unknown setting 'ask'"),
        ({"options.degree": [True, "no"]}, "'degree' must be of type"),
        ({"options.num_layers": {"low": 1, "high": 10**6}}, "1,000"),
        ({"rate": [0.1]}, "unknown setting 'rate'"),
        ({"input_dropout": {"low": 0.0, "high": 2.0}}, "'input_dropout' must lie"),
    ],
)
def test_a_bad_space_is_named_before_any_training(space, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        quiet(tmp_path, space=space)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "kind, model",
    [("one", "magna"), ("one", "gat"), ("one", "agnn"), ("labels", "magna"), ("graphs", "magna")]
    + [("graphs", "gam"), ("triples", "magna"), ("triples", "distmult")],
)
def test_the_built_in_spaces_suit_their_models(kind, model, tmp_path):
    data = {"one": communities, "labels": separate_graphs, "graphs": molecules}.get(
        kind, lambda: write_towns(tmp_path / "towns")
    )()
    settings = (SMALL_KG if kind == "triples" else {}) | {"epochs": 1}
    options = {"model": model, "space": None, "trials": 2, "seeds": 1, "settings": settings}
    assert quiet(tmp_path / "search", data, **options).trials == 2


@pytest.mark.parametrize("name", ["ppi", "mine"])
def test_the_built_in_spaces_leave_a_fixed_decay_alone(name):
    from pyg_magna.tasks.tuning.space import default_space

    task = set_up(separate_graphs(), preset="ppi-magna").task(torch.device("cpu"))
    space = default_space(task, label=name)
    assert "options.K" not in space and ("options.score" in space) == (name == "ppi")


def test_a_full_disk_or_a_kill_leaves_a_journal_that_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "validation_score", lambda task, seed: task.settings.lr)
    best, journal = quiet(tmp_path, trials=2).score, tmp_path / "trials.log"
    with full_disk(journal.stat().st_size + 500), pytest.raises(OSError, match="trials.log"):
        quiet(tmp_path)
    assert journal.read_bytes().endswith(b"}\n") and not list(tmp_path.glob(".*"))
    journal.write_bytes(journal.read_bytes() + b'{"op_code":4,"wor')
    resumed = quiet(tmp_path)
    assert resumed.trials == 4 and resumed.score >= best


def during_first_trial(monkeypatch, action):
    pending = [action]

    def score(task, seed):
        if pending:
            pending.pop()()
        return task.settings.lr

    monkeypatch.setattr(trials, "validation_score", score)


def test_two_different_searches_that_start_together_do_not_mix(tmp_path, monkeypatch):
    other = {"data": communities(seed=1), "trials": 1}
    during_first_trial(monkeypatch, lambda: quiet(tmp_path, **other))
    with pytest.raises(UsageError, match="different data"):
        quiet(tmp_path)
    assert quiet(tmp_path, **other).trials == 1


def test_copies_of_a_search_and_a_run_share_a_folder(tmp_path, monkeypatch):
    def others():
        assert quiet(tmp_path, trials=2).trials == 2
        train(communities(), settings={"epochs": 1}, out=tmp_path, overwrite=True)

    during_first_trial(monkeypatch, others)
    assert quiet(tmp_path, trials=3).trials == 3
    assert {"preset.json", "result.json", "seed-0.pt"} < {path.name for path in tmp_path.iterdir()}


def test_the_bar_for_another_seed_is_set_by_the_completed_trials(tmp_path, monkeypatch):
    # 0.4 is the second best of nine, but below the one trial that has completed.
    first_seeds, seeds = iter([0.5, *[0.1] * 7, 0.4, 0.6]), []

    def score(task, seed):
        seeds.append(seed)
        return next(first_seeds) if seed == 0 else 0.5

    monkeypatch.setattr(trials, "validation_score", score)
    assert quiet(tmp_path, trials=10).score == pytest.approx(0.55)
    assert seeds == [0, 1, *[0] * 8, 0, 1]


def test_the_best_preset_takes_nothing_from_the_default(tmp_path):
    tuned = quiet(tmp_path, trials=1, settings={"epochs": 1, "input_dropout": 0.0})
    assert set_up(communities(), preset=tuned.preset).settings.input_dropout == 0
