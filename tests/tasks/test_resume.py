"""A run that is stopped at any checkpoint ends with the same bits."""

import pytest
import torch

from pyg_magna.tasks.training import checkpoint, folder, loop
from tests.tasks.samples import communities, molecules, quiet, write_towns

GAM = {"model": "gam", "options.hidden_channels": 8, "options.num_steps": 2, "batch_size": 21}
CASES = {
    "nodes": (communities, {"batch_size": 14, "cosine": True, "max_steps": 5}),
    "graphs": (molecules, GAM),  # Its walks are random in evaluation too.
    "triples": (None, {"options.channels": 8, "ask": 0.5}),
}


def stop_at(patch, epoch, step):
    """Save after every step and epoch, and stop at this checkpoint."""

    def save(path, content):
        checkpoint.save_checkpoint(path, content)
        if (content.state.epoch, content.state.step) == (epoch, step):
            raise KeyboardInterrupt

    for name in "SAVE_SECONDS", "SAVE_WITHIN_EPOCH_SECONDS", "SAVE_RATIO":
        patch.setattr(loop, name, 0)
    patch.setattr(folder, "save_checkpoint", save)


@pytest.mark.parametrize("kind", CASES)
def test_a_run_resumes_to_the_same_bits_within_and_between_epochs(kind, tmp_path, monkeypatch):
    make, settings = CASES[kind]
    data = make() if make else write_towns(tmp_path / "towns")
    whole = quiet(data, epochs=2, settings=settings, out=tmp_path / "whole")

    for epoch, step in (0, 1), (1, 0), (1, 1), (1, 2), (2, 0):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stop_at(patch, epoch, step)
            quiet(data, epochs=2, settings=settings, out=tmp_path / "run")
    resumed = quiet(data, epochs=2, settings=settings, out=tmp_path / "run")

    for a, b in zip(whole.models, resumed.models, strict=True):
        assert all(map(torch.equal, a.parameters(), b.parameters()))
    a, b = (checkpoint.load_checkpoint(tmp_path / f"{run}/seed-0.pt") for run in ("whole", "run"))
    assert (a.state.history, a.state.test) == (b.state.history, b.state.test)


def test_resuming_within_an_epoch_repeats_no_step(tmp_path, monkeypatch):
    step, steps = loop.backward_step, []
    monkeypatch.setattr(loop, "backward_step", lambda *args: steps.append(1) or step(*args))
    options = {"epochs": 1, "settings": {"batch_size": 9}, "out": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 0, 3)
        quiet(communities(), **options)
    quiet(communities(), **options)
    assert len(steps) == 5
