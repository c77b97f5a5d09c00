"""Run by torchrun: two ranks stop together, and resume within an epoch to the same bits."""

import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.training import checkpoint, distributed, files, folder, loop
from tests.tasks.samples import communities, quiet

out = Path(sys.argv[1])
options = {"epochs": 2, "settings": {"batch_size": 14}}


def save_until_the_disk_is_full(path, content):
    if (content.state.epoch, content.state.step) == (1, 2):
        raise OSError("disk full")
    checkpoint.save_checkpoint(path, content)


with distributed.joined("cpu"):
    whole = quiet(communities(), **options)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(loop, "SAVE_WITHIN_EPOCH_SECONDS", 0)
        patch.setattr(folder, "save_checkpoint", save_until_the_disk_is_full)
        quiet(communities(), out=out, **options)

    with ExitStack() as stack:
        distributed.on_first_rank(
            lambda: stack.enter_context(files.locked(out / folder.LOCK, wait=True))
        )
        with pytest.raises(UsageError, match="in use"):
            quiet(communities(), out=out, **options)

    assert checkpoint.load_checkpoint(out / "seed-0.pt").state.step == 1
    resumed = quiet(communities(), out=out, **options)
    assert all(map(torch.equal, whole.models[0].parameters(), resumed.models[0].parameters()))
    print("resumed")
