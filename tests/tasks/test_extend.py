"""More epochs extend a finished run."""

import json
import shutil

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch_geometric.data import Data

from pyg_magna.errors import UsageError
from pyg_magna.tasks import load
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training import checkpoint, folder, loop
from tests.support import ROOT
from tests.tasks.samples import communities, quiet

RECIPES = {"slow": {"lr": 0.001}, "quick": {}}


def counted(data, **options):
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        return quiet(data, **options), len(steps)


def same_weights(a, b):
    return all(map(torch.equal, *(run.models[0].state_dict().values() for run in (a, b))))


@pytest.mark.parametrize("recipes, steps", [(None, 4), (RECIPES, 8)])
def test_an_extended_run_equals_a_long_one(recipes, steps, tmp_path):
    data, options = communities(), {"settings": {"recipes": recipes}}
    quiet(data, epochs=4, out=tmp_path, **options)
    extended, taken = counted(data, epochs=8, out=tmp_path, **options)
    whole = quiet(data, epochs=8, **options)
    assert taken == steps and extended.result["epochs"] == [8] and same_weights(extended, whole)
    assert extended.result["recipes"] == whole.result["recipes"]
    with pytest.raises(UsageError, match="different epochs"):
        quiet(data, epochs=4, out=tmp_path, **options)


def test_an_interrupted_extension_keeps_its_winner_and_resumes(tmp_path, monkeypatch):
    def save(path, content):
        checkpoint.save_checkpoint(path, content)
        raise KeyboardInterrupt

    data, options = communities(), {"settings": {"recipes": RECIPES, "eval_every": 1}}
    whole, resumed = quiet(data, epochs=4, **options), None
    least = quiet(data, epochs=2, out=tmp_path, **options).result["val"]["brier"]["mean"]
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(folder, "save_checkpoint", save)
    while resumed is None:
        try:
            resumed = quiet(data, epochs=4, out=tmp_path, **options)
        except KeyboardInterrupt:
            assert load(tmp_path).answers.best.state.val["brier"] >= least
    assert same_weights(resumed, whole)


def test_a_run_that_stopped_early_stays_as_it_is(tmp_path):
    settings = {
        "lr": 0.0,
        "patience": 2,
        "eval_every": 1,
        "options.norm": None,
        "options.degree": False,
    }
    first = quiet(communities(), epochs=9, settings=settings, out=tmp_path)
    second, taken = counted(communities(), epochs=99, settings=settings, out=tmp_path)
    assert taken == 0 and second.result["test"] == first.result["test"]


def test_a_run_of_format_2_still_reads_its_data_as_it_did(tmp_path):
    """Release 0.4.0 raced `RECIPES` on these one-way edges, and ignored their weights."""
    run = shutil.copytree(ROOT / "tests/tasks/format_2/nodes", tmp_path / "run")
    data, before = Data(**torch.load(run / "data.pt")), load(run).result
    settings = {"recipes": RECIPES, "options.hidden_channels": 4, "options.num_layers": 1}
    same, taken = counted(data, epochs=4, settings=settings, out=run)
    assert taken == 0 and same.result["test"] == before["test"]
    assert load(run).evaluate()["test"] == before["test"]
    longer, taken = counted(data, epochs=8, settings=settings, out=run)
    assert taken == 4 and longer.result["sizes"] == before["sizes"]


def test_the_settings_of_a_format_2_result_still_stand_alone(tmp_path):
    stored = load(ROOT / "tests/tasks/format_2/nodes").result["settings"] | {"options": {}}
    (preset := tmp_path / "mine.json").write_text(json.dumps(stored))
    assert set_up(communities(), preset=preset).settings.options == {}
