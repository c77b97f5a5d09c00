import csv

import pytest

from pyg_magna.tasks.data.text import printable, write_csv


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[2J\x9b\n\tb\u202e") == r"a\x1b[2J\x9b\n\tb\u202e"
    assert printable("Zoë 東京 \\ 'x'") == "Zoë 東京 \\ 'x'"


def test_formulas_become_text_and_numbers_stay(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"]
    others = ["-5", "+1.5e3", "007", "a=b", 'say "é",\nthen', -0.5]
    write_csv(tmp_path / "out.csv", ["=id"], [[cell] for cell in formulas + others])
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=id", *(f"'{cell}" for cell in formulas), *map(str, others)]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ["x"], ([1 / x] for x in (1, 0)))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
