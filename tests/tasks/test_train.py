import json

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pyg_magna.tasks.training import checkpoint, loop
from tests.tasks.samples import communities, quiet


@pytest.mark.parametrize("model", ["magna", "gat", "agnn"])
def test_a_run_learns_and_writes_its_result(model, tmp_path, device):
    data, before = communities(), torch.get_rng_state()
    run = quiet(data, model, 80, seeds=2, out=tmp_path, device=device)
    result = json.loads((tmp_path / "result.json").read_text())
    accuracy = result["test"]["accuracy"]
    assert accuracy["mean"] == pytest.approx(sum(accuracy["runs"]) / 2) and accuracy["mean"] > 0.85
    assert result["val"] == run.result["val"] and result["sizes"]["nodes"] == 120
    assert torch.equal(before, torch.get_rng_state()) and data.x.is_cpu
    data = data.to(device)
    right = run.models[1](data.x, data.edge_index).argmax(1) == data.y
    assert right[data.test_mask].double().mean().item() == pytest.approx(accuracy["runs"][1])


def test_early_stopping_returns_the_best_epoch(tmp_path):
    settings = {"patience": 5, "eval_every": 1, "metric": "accuracy"}
    run = quiet(communities(), epochs=2000, settings=settings, out=tmp_path)
    history = torch.load(tmp_path / "seed-0.pt", weights_only=True)["state"]["history"]
    assert len(history) == run.result["epochs"][0] < 2000
    assert run.result["val"]["accuracy"]["mean"] == max(entry["accuracy"] for entry in history)


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_best(tmp_path, monkeypatch):
    step, calls = loop.backward_step, []

    def diverge(*args):
        calls.append(step(*args))
        return calls[-1] * (torch.nan if len(calls) > 5 else 1)

    monkeypatch.setattr(loop, "backward_step", diverge)
    with pytest.raises(FloatingPointError, match="epoch 6"):
        quiet(communities(), out=tmp_path)
    state = checkpoint.load_checkpoint(tmp_path / "seed-0.pt").state
    assert state.epoch == 5 and state.best_model and not (tmp_path / "result.json").exists()
    with pytest.raises(FloatingPointError, match="epoch 6"):
        quiet(communities(), out=tmp_path)


@pytest.mark.parametrize("max_steps, epochs", [(2, 1), (5, 1), (7, 2), (99, 3)])
def test_max_steps_stops_at_that_step_and_ends_the_schedule(max_steps, epochs):
    settings, rates = {"max_steps": max_steps, "batch_size": 9, "cosine": True, "lr": 0.01}, []
    with register_optimizer_step_post_hook(lambda it, *_: rates.append(it.param_groups[0]["lr"])):
        run = quiet(communities(), epochs=3, settings=settings | {"eval_every": 10})
    assert len(rates) == min(max_steps, 15)  # An epoch has five steps.
    assert rates[-1] < 0.003 < rates[0]
    assert run.result["epochs"] == run.result["best_epochs"] == [epochs]
