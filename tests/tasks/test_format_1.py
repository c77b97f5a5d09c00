"""What releases up to 0.3.0 stored still opens, resumes and extends.

Those releases wrote everything in `format_1/`. The `interrupted_*` runs were stopped after two
epochs, and `uninterrupted.json` holds the test metrics that they reached when left to finish.
"""

import json
import shutil
from functools import partial

import pytest
import torch
from torch_geometric.data import Data

from pyg_magna.errors import UsageError
from pyg_magna.tasks import predict, train, tune
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.settings.presets import FORMER_PRESETS, load_settings
from pyg_magna.tasks.setup import set_up
from tests.support import ROOT
from tests.tasks.samples import molecules, write_towns

STORED = ROOT / "tests/tasks/format_1"
NODES = Data(**torch.load(STORED / "nodes/data.pt"))
SMALL = {"hidden_channels": 4, "K": 2}
BARE = {"heads": 1, "num_layers": 1, "feed_forward": False, "norm": False}
COMMANDS = {
    # `label_smoothing` never did anything for nodes, and a new run refuses it.
    "nodes": ("magna", {"options": SMALL | {"heads": 2}, "label_smoothing": 0.2}),
    "graphs": ("magna", {"options": SMALL | BARE, "batch_size": 16}),
    "triples": ("distmult", {"options.channels": 4, "eval_every": 1, "max_steps": 64}),
}


def test_format_1_still_opens():
    """The stored run was trained on `write_towns` by the release that made format 1."""
    found = predict(STORED, head="person 0", relation="lives in", top=1)
    assert found[0].name == "town 0"


def test_a_node_run_of_format_1_still_opens_and_extends(tmp_path):
    folder = shutil.copytree(STORED / "nodes", tmp_path / "run")
    data, stored = (
        Data(**torch.load(folder / "data.pt")),
        json.loads((folder / "result.json").read_text()),
    )
    with pytest.raises(UsageError, match="different passes .--preset"):
        train(data, preset=folder, settings={"passes": 3}, out=folder)
    run = train(data, preset=folder, seeds=2, out=folder, progress=False)
    right = run.models[0](data.x, data.edge_index).argmax(1) == data.y
    expected = pytest.approx(stored["test"]["accuracy"]["mean"])
    assert right[data.test_mask].double().mean().item() == expected
    assert run.result["test"]["accuracy"]["runs"][0] == expected


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_same_command_resumes_and_extends_an_interrupted_run(kind, tmp_path):
    folder = shutil.copytree(STORED / f"interrupted_{kind}", tmp_path / "run")
    data = {"nodes": NODES, "graphs": molecules(), "triples": write_towns(tmp_path / "kg")}[kind]
    model, settings = COMMANDS[kind]
    expected = json.loads((STORED / "uninterrupted.json").read_text())[kind]
    for seeds in 1, 2:
        run = train(data, model, settings=settings | {"epochs": 4}, seeds=seeds, out=folder)
        assert len(run.models) == seeds * run.result["folds"]
        for name, values in expected.items():
            found = run.result["test"][name]["runs"][: len(values["runs"])]
            assert found == pytest.approx(values["runs"], rel=1e-3)


def test_a_preset_file_still_stands_alone_for_the_run_that_it_began(tmp_path):
    folder = shutil.copytree(STORED / "interrupted_triples", tmp_path / "run")
    stored = torch.load(folder / "seed-0.pt")["identity"]["settings"]
    names = "model", "options", "epochs", "max_steps", "patience", "batch_size", "lr", "cosine"
    preset = tmp_path / "mine.json"  # It omits `eval_every`, which the default preset sets to 5.
    preset.write_text(json.dumps({name: stored[name] for name in (*names, "count_power")}))
    towns = write_towns(tmp_path / "kg")
    assert set_up(towns, preset=preset).settings.eval_every == 5
    assert train(towns, preset=preset, out=folder).result["settings"]["eval_every"] == 1


def test_a_searchs_preset_and_a_results_settings_take_nothing_from_the_default(tmp_path):
    settings = set_up(NODES, preset=STORED / "search/preset.json").settings
    assert settings.input_dropout == 0 and set_up(NODES).settings.input_dropout > 0
    stored = json.loads((STORED / "nodes/result.json").read_text())["settings"]
    stored |= {"options": {"heads": 2}}
    (preset := tmp_path / "mine.json").write_text(json.dumps(stored))
    assert set_up(NODES, preset=preset).settings.options == {"heads": 2}


def test_a_search_resumes_and_extends(tmp_path):
    pytest.importorskip("optuna")
    folder = shutil.copytree(STORED / "search", tmp_path / "search")
    before = set_up(NODES, preset=folder / "preset.json").settings
    space = {"lr": {"low": 0.001, "high": 0.1, "log": True}, "options.K": [1, 2]}
    settings = {"epochs": 3, "input_dropout": 0.0, "options.hidden_channels": 8}
    options = {"out": folder, "space": space, "seeds": 1, "settings": settings}
    same = tune(NODES, trials=2, **options)
    assert set_up(NODES, preset=same.preset).settings == before
    more = tune(NODES, trials=3, **options)
    assert more.trials == 3 and more.score >= same.score
    with pytest.raises(UsageError, match="different settings"):
        tune(NODES, **options | {"settings": settings | {"epochs": 4}})


@pytest.mark.parametrize("preset", [None, "cora-gat-extras"])
def test_a_command_keeps_its_meaning_after_its_preset_changed_or_went(preset):
    former = json.loads(FORMER_PRESETS.read_text())[preset or "cora-magna"] | {"epochs": 7}
    command = partial(load_settings, MaskedNodes, dataset="cora", format_1_settings=former)
    assert command(preset=preset, changes={"epochs": 7}) == MaskedNodes.stored_settings(former)
    assert command(changes={"epochs": 8}).epochs == 8
