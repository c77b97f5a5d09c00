import json
import shutil

import numpy as np
import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.registry import TASKS, task_of_kind
from pyg_magna.tasks.settings.presets import load_settings
from tests.tasks.samples import communities, quiet

PRESETS = {name: task for task in TASKS for name in task.presets()}


def load(kind="nodes", **options):
    return load_settings(task_of_kind(kind), **options)


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "mine.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_stands_alone_and_builds_its_model(name, tmp_path):
    task = PRESETS[name]
    values = json.loads(task.presets()[name].read_text())
    values = {key: value for key, value in values.items() if key not in ("note", "complete")}
    for preset in name, shutil.copy(task.presets()[name], tmp_path):
        assert load_settings(task, preset=preset) == task.settings_type(**values)
    names = ("num_entities", "num_relations")
    names = names if task.kind == "triples" else ("in_channels", "out_channels")
    model = task.create_model(task.settings_type(**values), dict.fromkeys(names, 4))
    assert f"-{values['model']}" in name and list(model.parameters())


@pytest.mark.parametrize(
    "kind, model, name",
    [
        ("nodes", "magna", "ask"),
        ("nodes", "magna", "max_degree"),
        ("graphs", "magna", "input_dropout"),
        ("graphs", "magna", "num_neighbors"),
        ("triples", "magna", "normalize_features"),
        ("triples", "distmult", "attention_decay"),
        ("triples", "distmult", "options.K"),
        ("nodes", "gat", "options.K"),
        ("nodes", "magna", "options.degree_power"),
        ("nodes", "magna", "options.edge_dim"),
        ("nodes", "magna", "options.fill_value"),
        ("nodes", "magna", "options.in_channels"),
        ("nodes", "magna", "options.rel_channels"),
        ("graphs", "magna", "options.out_channels"),
        ("graphs", "gam", "options.heads"),
    ],
)
def test_what_does_nothing_is_refused_by_name(kind, model, name, file):
    for given in {"changes": {name: 1}}, {"preset": file({name: 1})}:
        with pytest.raises(UsageError, match=f"'{name.removeprefix('options.')}'"):
            load(kind, model=model, **given)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("options.feed_forward", "False", "must be of type bool"),
        ("options.share_weights", "no", "must be of type bool"),
        ("options.uniform", None, "must be of type bool"),
        ("options.heads", True, "must be of type int"),
        ("options.K", 2.5, "must be of type int"),
        ("options.theta", ["a"], "must be of type"),
        ("options.alpha", float("nan"), "must be finite"),
        ("options.dropout", 2, r"must lie in \[0, 1\]"),
        ("options.hidden_channels", -8, r"must lie in \[1, "),
        ("options", 3, "must be of type"),
        ("cosine", "no", "must be of type bool"),
        ("lr", 10**400, "must be finite"),
        ("temperature", 0, "must be above 0"),
        ("num_neighbors", [1.5], "must be of type"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_value_of_the_wrong_type_is_refused(name, value, message):
    with pytest.raises(UsageError, match=f"'{name.removeprefix('options.')}' {message}"):
        load(changes={name: value})


@pytest.mark.parametrize(
    "kind, model, names",
    [
        ("nodes", "magna", "epochs max_steps patience batch_size passes ramp_epochs options.K"),
        ("nodes", "magna", "options.hidden_channels options.num_layers options.ff_channels"),
        ("nodes", "gat", "options.channels options.heads options.out_heads"),
        ("graphs", "gam", "max_degree options.num_steps options.num_agents options.num_types"),
        ("triples", "magna", "options.channels options.rel_channels options.embedding_channels"),
    ],
)
def test_an_absurd_size_is_refused_against_its_limit(kind, model, names):
    for name in names.split():
        with pytest.raises(UsageError, match=r"must lie in \[\d, [\d,]+\]"):
            load(kind, model=model, changes={name: 10**12})


def test_absurd_lists_seeds_and_products_of_sizes_are_refused(tmp_path):
    with pytest.raises(UsageError, match="may list 1,001"):
        load(changes={"options.layers": ["magna"] * 10**4})
    with pytest.raises(UsageError, match="at most 10,000"):
        load(changes={"options.num_layers": 1000, "options.K": 1000})
    with pytest.raises(UsageError, match=r"'seeds' must lie in \[1, 1,000\]"):
        quiet(communities(), seeds=10**6)
    wide = {"options.channels": 65_536, "options.heads": 1024, "options.num_layers": 3}
    with pytest.raises(MemoryError, match="limit"):
        quiet(communities(), "gat", settings=wide, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", ["magna", "gat"])
def test_a_partial_preset_changes_the_default(model, file):
    preset = file({"model": model, "lr": 0.3, "options": {"dropout": 0.1}})
    changed = load(dataset="cora", model=model, changes={"lr": 0.3, "options.dropout": 0.1})
    assert load(dataset="cora", preset=preset) == changed and changed.normalize_features


def test_a_complete_preset_takes_nothing_from_the_default(file, tmp_path):
    preset = file({"complete": True, "epochs": 1, "options": {"heads": 2}})
    expected = TASKS[0].settings_type(epochs=1, options={"heads": 2})
    run = quiet(communities(), epochs=1, preset=preset, out=tmp_path / "run")
    assert load(preset=preset) == load(dataset="cora", preset=tmp_path / "run") == expected
    assert load(preset=file(run.result["settings"])) == expected


def test_a_variant_drops_inherited_options_but_refuses_given_ones():
    stack = {"options.layers": ["magna"]}
    options = load(changes=stack).options
    assert "num_layers" not in options
    assert options["K"] == load(preset="nodes-magna-paper").options["K"]
    assert "degree_power" not in load(dataset="cora", changes={"options.layers": None}).options
    with pytest.raises(UsageError, match="unknown option 'num_layers'"):
        load(changes=stack | {"options.num_layers": 2})


def test_numpys_numbers_are_stored_as_pythons(tmp_path):
    settings = {"lr": np.float64(0.02), "options.K": np.int64(2)}
    quiet(communities(), epochs=1, settings=settings, out=tmp_path)
    assert torch.load(tmp_path / "seed-0.pt")["identity"]["settings"]["options"]["K"] == 2


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"lr": 0.1, "lr": 0.2}', "gives 'lr' 2 times"),
        ('{"lr": 0.1,}', "not UTF-8 JSON"),
        ('{"complete": "no"}', "'complete' in"),
    ],
)
def test_an_unclear_preset_is_refused(text, message, file):
    with pytest.raises(UsageError, match=message):
        load(preset=file(text))
