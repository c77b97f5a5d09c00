import json
import re
from pathlib import Path

import pytest
import torch
from torch_geometric.datasets import Planetoid

from pyg_magna.cli import main
from tests.tasks.samples import SMALL_KG, communities, write_towns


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
