"""``pyg-magna train`` on one graph, when a rank dies and when their number changes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from pyg_magna.tasks.training.checkpoint import load_checkpoint
from tests.support import ROOT
from tests.tasks.samples import communities

pytestmark = [pytest.mark.extended, pytest.mark.skipif(os.name != "posix", reason="uses signals")]

SETTINGS = {
    "recipes": "null",
    "patience": "null",
    "eval_every": 1,
    "options.hidden_channels": 6,
    "options.heads": 3,
}


def start(folder, *, ranks, epochs, timeout=600):
    """Ranks as ``torchrun`` starts them, but with no agent that would stop the survivors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "pyg_magna", "train", folder / "graph.pt"]
    command += [f"--set={name}={value}" for name, value in (SETTINGS | {"epochs": epochs}).items()]
    command += [f"--out={folder}", f"--timeout={timeout}"]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}
    return [
        subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | (group | {"RANK": str(k), "LOCAL_RANK": str(k)} if ranks > 1 else {}),
            stderr=subprocess.PIPE,
            text=True,
        )
        for k in range(ranks)
    ]


@pytest.mark.parametrize(
    ("fate", "victim", "ranks_after"),
    [("SIGKILL", 0, 3), ("SIGSTOP", 1, 1)],
    ids=["dead", "silent"],
)
def test_the_others_stop_and_the_run_resumes(fate, victim, ranks_after, tmp_path):
    torch.save(communities(), tmp_path / "graph.pt")
    checkpoint = tmp_path / "seed-0.pt"
    # The others notice a dead rank at once, so only a silent one gets a limit that ends in time.
    ranks = start(tmp_path, ranks=2, epochs=100, timeout=30 if fate == "SIGSTOP" else 6000)
    try:
        while not checkpoint.exists():
            assert all(rank.poll() is None for rank in ranks), ranks[0].stderr.read()
            time.sleep(0.01)
        ranks[victim].send_signal(getattr(signal, fate))
        survivor = ranks[1 - victim]
        assert "error: another process has stopped" in survivor.communicate(timeout=300)[1]
        assert survivor.returncode == 1
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()

    stopped = load_checkpoint(checkpoint).state
    assert 0 < stopped.epoch < 100
    for rank in start(tmp_path, ranks=ranks_after, epochs=100):
        errors = rank.communicate(timeout=600)[1]
        assert rank.returncode == 0, errors
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["ranks"] == ranks_after and result["test"]["accuracy"]["mean"] > 0.8
    # Another number of ranks draws other masks, so a fresh start would have had other losses.
    assert load_checkpoint(checkpoint).state.history[: stopped.epoch] == stopped.history
