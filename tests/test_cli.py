import errno
import json
import platform
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch_geometric.datasets import Planetoid

from pyg_magna.cli import heap, main
from pyg_magna.tasks import train
from pyg_magna.tasks.training import loop
from tests.tasks.samples import SMALL_KG, communities, full_disk, write_towns


def failure(capsys, *args):
    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    assert stop.value.code != 0
    return capsys.readouterr().err


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def download(self):
        raise ConnectionError

    monkeypatch.setattr(Planetoid, "download", download)
    monkeypatch.setenv("PYG_MAGNA_DATA", str(tmp_path))


@pytest.mark.parametrize(
    "args, message",
    [
        ("train korra", "unknown data set or folder 'korra'; choose from 'cora'"),
        (
            "train cora --model distmult",
            "unknown model 'distmult'; choose from 'agnn', 'gat', 'magna'",
        ),
        ("train cora --preset none", "unknown preset"),
        ("train cora --model gat --preset cora-magna", "is for 'magna'"),
        ("train cora --seeds 0", "1 or more"),
        ("train cora --set lr", "NAME=VALUE"),
        ("train cora --set lr=fast", "'lr' must be of type float"),
        ("train cora --set lr=-.5", "'lr' must be finite and at least 0"),
        ("train cora --set epoch=3", "unknown setting 'epoch'"),
        ("train cora --set ask=0.5", "unknown setting 'ask'"),
        ("train cora --set options.uniform=no", "'uniform' must be of type bool"),
        ("train cora --set options.uniform=None", "'uniform' must be of type bool"),
        ("train cora --set options.K=1000000", "'K' must lie in [0, 1,000]"),
        ("train cora --epochs 1000000000000", "'epochs' must lie in [1, 10,000,000]"),
        ("tune cora --out s --trials 1000000000", "'trials' must lie in"),
        ("train cora --device abacus", "cannot use the device 'abacus'"),
        ("train cora --device cuda:99", "cannot use the device"),
        ("train cora --fast", "unrecognized arguments"),
        ("predict nowhere --head a --relation b", "holds no trained model"),
        ("explain nowhere --node 0 --out a.png", "holds no trained model"),
        ("tune cora", "--out"),
        ("tune cora --out s --minutes 0", "'minutes'"),
    ],
)
def test_mistakes_get_a_short_error(args, message, capsys):
    printed = failure(capsys, *args.split())
    assert message in printed and len(printed.splitlines()) < 10


@pytest.mark.parametrize(
    "name, folder, file", [("Cora", "Cora", "ind.cora.graph"), ("umls", "UMLS", "test.txt")]
)
def test_missing_data_says_which_files_go_where(name, folder, file, capsys, tmp_path):
    printed = failure(capsys, "train", name)
    assert (
        str(tmp_path / folder / "raw") in printed and file in printed and printed.count("\n") == 1
    )


def test_train_and_predict_on_a_folder(capsys, tmp_path):
    preset = tmp_path / "mine.json"
    preset.write_text(json.dumps({"options": {"channels": 16}, "lr": SMALL_KG["lr"]}), "utf-8-sig")
    towns, out = write_towns(tmp_path / "towns"), tmp_path / "run"
    main(["train", str(towns), "--preset", str(preset), "--epochs", "15", "--out", str(out)])
    printed = capsys.readouterr()
    assert "0 test with unseen entity" in printed.out and printed.err == ""
    main(["predict", str(out), "--head", "person 6", "--relation", "lives in", "--top", "2"])
    assert capsys.readouterr().out.startswith("1\ttown 2\t")
    printed = failure(capsys, "predict", out, "--head", "Persn 16", "--relation", "knows")
    assert "close matches: 'person 16'" in printed


def test_tune_train_and_explain_a_saved_graph(capsys, tmp_path, monkeypatch):
    pytest.importorskip("optuna"), pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    torch.save(communities(), "mine.pt")
    main(["tune", "mine.pt", "--out", "search", "--trials", "2", "--seeds", "1", "--epochs", "5"])
    assert "of 2 trials" in capsys.readouterr().out
    main(["train", "mine.pt", "--preset", "search/preset.json", "--out", "run"])
    assert "mine.pt: 120 nodes" in capsys.readouterr().out
    main(["explain", "run", "--node", "3", "--data", "mine.pt", "--out", "node.png"])
    for picture in "node.png", "run/learning-curves.png":
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "content, message", [(Path(), "cannot read"), (torch.ones(3), "Tensor"), ([1] * 10, "Data")]
)
def test_a_saved_file_must_hold_graphs(content, message, capsys, tmp_path):
    torch.save(content, tmp_path / "other.pt")
    assert message in failure(capsys, "train", tmp_path / "other.pt")


def test_the_demo_shows_what_reach_buys(capsys):
    main(["demo"])
    printed = capsys.readouterr().out
    gat, magna = (int(share) for share in re.findall(r"(\d+)%$", printed, re.M))
    assert "Generated" in printed and gat < 70 and magna > 95


@pytest.fixture
def train_saved(tmp_path):
    """The arguments of a short run into ``tmp_path / "run"``."""
    torch.save(communities(), tmp_path / "mine.pt")
    return ["train", str(tmp_path / "mine.pt"), "--epochs", "2", "--out", str(tmp_path / "run")]


@pytest.mark.parametrize("text", ["False", "false", "FALSE"])
def test_false_means_false_in_any_spelling(text, train_saved, tmp_path):
    changes = f"options.bias={text}", f"cosine={text}", "options.act=None"
    main([*train_saved, *(f"--set={change}" for change in changes)])
    settings = json.loads((tmp_path / "run/result.json").read_text())["settings"]
    assert settings["options"]["bias"] is settings["cosine"] is False
    assert settings["options"]["act"] is None


@pytest.mark.parametrize("no", ["no", "off", "'False'"])
def test_a_word_for_no_never_turns_the_norm_on(no, train_saved, capsys):
    assert no in failure(capsys, *train_saved, f"--set=options.norm={no}")


def test_a_full_disk_takes_one_line(train_saved, capsys, tmp_path):
    main(train_saved)
    with full_disk(3000):
        printed = failure(capsys, *train_saved, "--overwrite")
    assert "seed-0.pt" in printed and printed.count("\n") == 1
    assert not list((tmp_path / "run").iterdir())


def test_a_full_disk_leaves_no_half_processed_data_set(capsys, tmp_path, monkeypatch):
    def process(self):
        Path(self.processed_paths[0]).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (raw := tmp_path / "Cora/raw").mkdir(parents=True)
    for name in "x", "tx", "allx", "y", "ty", "ally", "graph", "test.index":
        (raw / f"ind.cora.{name}").touch()
    monkeypatch.setattr(Planetoid, "process", process)
    assert "No space left" in failure(capsys, "train", "cora")
    assert len(list(raw.iterdir())) == 8 and not list(tmp_path.glob("Cora/processed/*"))


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
@pytest.mark.parametrize("owner, name", [(loop, "backward_step"), (torch, "load")])
def test_too_little_memory_takes_one_line(allocate, owner, name, train_saved, capsys, monkeypatch):
    monkeypatch.setattr(owner, name, lambda *_, **__: allocate(2**60))
    printed = failure(capsys, *train_saved)
    assert "not enough memory" in printed and printed.count("\n") == 1


@pytest.mark.parametrize("command", ["train", "tune"])
def test_progress_shows_only_on_a_terminal(command, train_saved, capsys, monkeypatch):
    arguments = [command, *train_saved[1:]]
    if command == "tune":
        pytest.importorskip("optuna")
        arguments += ["--trials", "1", "--seeds", "1"]
    else:
        arguments.append("--overwrite")
    for terminal, flags, shown in (False, [], False), (True, [], True), (True, ["--quiet"], False):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        main([*arguments, *flags])
        assert ("0%|" in capsys.readouterr().err) == shown


def test_only_the_command_line_tunes_the_allocator(train_saved, monkeypatch):
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("only glibc is tuned")
    libc = Mock()
    monkeypatch.setattr(heap, "ctypes", Mock(CDLL=lambda name: libc))
    train(communities(), settings={"epochs": 1})
    assert not libc.mallopt.called
    main(train_saved)
    assert libc.mallopt.called
