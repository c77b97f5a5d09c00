"""Two ranks on loopback."""

import json
import os
import socket

import pytest
from torch_geometric.typing import WITH_TORCH_SPARSE

from tests.support import ROOT, run_python
from tests.tasks.samples import SMALL_KG, write_towns

pytestmark = pytest.mark.slow


def torchrun(*args):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return run_python("from torch.distributed.run import main; main()", *launch, *args, env=env)


def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    printed = torchrun("-m", "tests.tasks.compare_ranks", write_towns(tmp_path))
    assert printed.count("agree") == (8 if WITH_TORCH_SPARSE else 6)


def test_the_command_runs_and_resumes_under_torchrun(tmp_path):
    settings = [f"--set={name}={value}" for name, value in SMALL_KG.items()]
    args = "-m", "pyg_magna", "train", write_towns(tmp_path / "towns"), *settings, "--out", tmp_path
    printed = torchrun(*args)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["ranks"] == 2 and result["test"]["mrr"]["mean"] > 0.5
    assert printed.count("test  mrr") == 1
    # Only the summary is compared: the ranks' own log lines come in any order.
    assert torchrun(*args).splitlines()[-4:] == printed.splitlines()[-4:]


def test_all_ranks_share_a_refusal_or_a_failure_and_resume_within_an_epoch(tmp_path):
    assert torchrun("-m", "tests.tasks.interrupt_ranks", tmp_path).count("resumed") == 2
