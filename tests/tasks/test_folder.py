"""The folder of a run: what may resume there, its lock, and writes that fail."""

import errno
import os
import subprocess
import sys

import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.training import files, loop
from pyg_magna.tasks.training.folder import CURVES, LOCK
from tests.support import ROOT
from tests.tasks.samples import communities, full_disk, quiet


def test_a_run_is_never_overwritten_unasked(tmp_path):
    first = quiet(communities(), seeds=2, out=tmp_path)
    stored = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for reason, data, options in (
        ("different lr", communities(), {"seeds": 2, "settings": {"lr": 0.3}}),
        ("different data", communities(seed=1), {"seeds": 2}),
        ("more seeds", communities(), {}),
        ("options", communities(), {"overwrite": True, "settings": {"options.heads": 7}}),
    ):
        with pytest.raises(UsageError, match=reason):
            quiet(data, out=tmp_path, **options)
    assert quiet(communities(), seeds=2, out=tmp_path).result == first.result
    assert stored == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(quiet(communities(), seeds=3, out=tmp_path).result["seeds"]) == 3
    quiet(communities(seed=1), out=tmp_path, overwrite=True)
    names = {path.name for path in tmp_path.iterdir()} - {CURVES}
    assert sorted(names) == ["result.json", "run-data.pt", "seed-0.pt"]


@pytest.mark.parametrize(
    "content, message",
    [(b"junk", "not a readable"), ({"format": 99}, "format 99"), ({"format": 2}, "not a readable")],
)
def test_a_bad_checkpoint_is_named(content, message, tmp_path):
    path = tmp_path / "seed-0.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(UsageError, match=message):
        quiet(communities(), out=tmp_path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_is_refused_while_the_first_trains(overwrite, tmp_path, monkeypatch):
    step, refusals = loop.backward_step, []

    def intrude(*args):
        with monkeypatch.context() as patch, pytest.raises(UsageError, match="in use") as refusal:
            patch.setattr(loop, "backward_step", step)
            quiet(communities(), epochs=2, out=tmp_path, overwrite=overwrite)
        refusals.append(refusal)
        return step(*args)

    monkeypatch.setattr(loop, "backward_step", intrude)
    quiet(communities(), epochs=2, out=tmp_path)
    assert len(refusals) == 2 and not (tmp_path / LOCK).exists()


def test_a_killed_process_leaves_no_lock_and_its_partial_file_is_removed(tmp_path):
    code = "import sys, filelock\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (partial := tmp_path / ".seed-0.pt.123.partial").write_bytes(b"half")
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path / LOCK], cwd=ROOT, **pipes
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(UsageError, match="in use"):
            quiet(communities(), epochs=1, out=tmp_path)
        assert partial.exists()
        holder.kill()
    quiet(communities(), epochs=1, out=tmp_path)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["seed-0.pt", "result.json", CURVES])
def test_a_full_disk_names_the_file_and_keeps_what_was_there(name, tmp_path):
    if name == CURVES:
        pytest.importorskip("matplotlib")
    first = quiet(communities(), epochs=2, out=tmp_path / "run")
    folder = tmp_path / ("empty" if name == "seed-0.pt" else "run")
    before = {path: path.read_bytes() for path in folder.glob("*")}
    room = (tmp_path / "run" / name).stat().st_size // 2
    with full_disk(room), pytest.raises(OSError, match=name) as failure:
        quiet(communities(), epochs=2, out=folder)
    assert failure.value.errno == errno.EFBIG
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
    assert quiet(communities(), epochs=2, out=folder).result["test"] == first.result["test"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, RuntimeError])
def test_any_failed_write_leaves_the_old_file(error, tmp_path):
    def write(file):
        file.write(b"half")
        raise error

    (path := tmp_path / "file").write_bytes(b"whole")
    with pytest.raises(error):
        files.write_atomically(path, write)
    assert os.listdir(tmp_path) == ["file"] and path.read_bytes() == b"whole"


def test_an_option_that_cannot_be_stored_is_refused_before_training(tmp_path):
    settings = {"options.act": torch.nn.Tanh()}
    assert isinstance(
        quiet(communities(), epochs=1, settings=settings).models[0].act, torch.nn.Tanh
    )
    with pytest.raises(UsageError, match="only JSON values"):
        quiet(communities(), epochs=1, settings=settings, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
