"""Racing several recipes on validation data."""

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from pyg_magna.errors import UsageError
from pyg_magna.tasks import load, train, tune
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training import checkpoint, folder, loop
from tests.support import assert_close
from tests.tasks.samples import communities, quiet, separate_graphs

STACK = {"options": {"layers": ["magna", "linear"]}, "normalize_features": "l2"}
RECIPES = {"stuck": {"lr": 0.0}, "stack": STACK, "also stuck": {"lr": 0.0}}


def steps_of(**settings):
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        train(communities(), settings=settings)
    return len(steps)


def test_the_winner_is_the_model_that_its_recipe_trains_alone(tmp_path):
    data = communities()
    run = quiet(data, settings={"recipes": RECIPES}, out=tmp_path)
    alone = quiet(data, settings={"recipes": {"stack": STACK}})
    (race,) = run.result["recipes"]
    assert race["chosen"] == "stack" and list(race["val"]) == list(RECIPES)
    assert run.result["val"]["brier"]["mean"] == max(race["val"].values())
    assert run.result["test"] == alone.result["test"] and "stack (1)" in run.summary()
    assert_close(load(tmp_path).predict(), run.models[0](data.x, data.edge_index).softmax(1))


@pytest.mark.parametrize("make", [communities, separate_graphs])
def test_the_default_races_on_any_form_of_node_data(make):
    result = train(make(), settings={"epochs": 16}).result
    assert list(result["recipes"][0]["val"]) == list(result["settings"]["recipes"])
    name = next(iter(result["test"]))
    assert result["test"][name]["mean"] > result["majority"][name] + 0.3


@pytest.mark.skipif(not (WITH_PYG_LIB or WITH_TORCH_SPARSE), reason="needs a sampler")
def test_the_default_races_on_sampled_neighbourhoods():
    settings = {"epochs": 8, "num_neighbors": [3, 3], "batch_size": 16}
    for labels in False, True:
        result = train(communities(), settings=settings | {"options.use_labels": labels}).result
        assert result["test"]["accuracy"]["mean"] > 0.8


def test_a_race_that_is_stopped_at_every_checkpoint_ends_with_the_same_bits(tmp_path, monkeypatch):
    def save(path, content):
        checkpoint.save_checkpoint(path, content)
        raise KeyboardInterrupt

    data, recipes = communities(), {"stuck": {"lr": 0.0}, "labels": {"options.use_labels": True}}
    options = {"epochs": 3, "settings": {"recipes": recipes, "eval_every": 1}}
    whole, resumed, stops = quiet(data, **options), None, 0
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(folder, "save_checkpoint", save)
    while resumed is None:
        try:
            resumed = quiet(data, **options, out=tmp_path)
        except KeyboardInterrupt:
            stops += 1
            load(tmp_path)  # The best model so far can always be opened.
    assert stops > 6 and resumed.result["recipes"] == whole.result["recipes"]
    a, b = (run.models[0].state_dict().values() for run in (whole, resumed))
    assert all(map(torch.equal, a, b))


def test_a_hopeless_recipe_gives_up_and_max_steps_allows_no_race():
    settings = {"epochs": 30, "patience": 28, "eval_every": 1, "options.norm": None}
    alone = steps_of(**settings, recipes={"good": {}})
    assert steps_of(**settings, recipes={"good": {}, "stuck": {"lr": 0.0}}) == alone + 15
    assert steps_of(max_steps=2) == 2


def test_a_users_change_holds_in_every_recipe_that_takes_it():
    changes = {"lr": 0.123, "options.K": 7, "options.num_layers": 5}
    recipes = [each.settings for each in set_up(communities(), changes=changes).recipes().values()]
    assert {(each.lr, each.options["K"]) for each in recipes} == {(0.123, 7)}
    assert {each.options.get("num_layers") for each in recipes} == {5, None}


@pytest.mark.parametrize(
    "options", [{"feed_forward": True}, {"layers": ["magna"]}, {"block": None}]
)
def test_an_option_of_another_architecture_selects_it(options):
    run = train(communities(), settings={"epochs": 1, "options": options})
    assert not run.result["recipes"] and "Gated" not in repr(run.models[0])


@pytest.mark.parametrize(
    "recipe, message",
    [
        (3, "recipe 'mine' must be"),
        ({"rate": 1}, "unknown setting 'rate'"),
        ({"metric": "accuracy"}, "its own 'metric'"),
        ({"options.heads": 7}, "'heads' must divide"),
    ],
)
def test_a_bad_recipe_is_refused_before_training(recipe, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        quiet(communities(), settings={"recipes": {"fine": {}, "mine": recipe}}, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_search_keeps_the_race_unless_one_model_beats_it(tmp_path):
    pytest.importorskip("optuna")
    for rate, lr, races in (0.02, 0.0, True), (0.0, 0.02, False):
        settings = {"epochs": 12, "recipes": {"only": {"lr": rate}}}
        options = {"space": {"lr": [lr]}, "trials": 2, "seeds": 1, "settings": settings}
        tuned = tune(communities(), out=tmp_path / str(races), **options)
        assert bool(set_up(communities(), preset=tuned.preset).recipes()) == races
