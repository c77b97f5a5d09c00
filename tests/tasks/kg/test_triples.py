import pytest

from pyg_magna.errors import UsageError
from pyg_magna.tasks import read_triples

NAMES = [
    "New York",
    '"quoted',
    "it's",
    "Zoë",
    "NA",
    "null",
    "007",
    "7",
    " padded ",
    "a\u2028b",
    "#1",
]
TEXT = "".join(f"{a}\tnear by\t{b}\n" for a, b in zip(NAMES, NAMES[1:], strict=False))


def folder_with(path, train):
    for name in "valid", "test":
        (path / f"{name}.txt").write_text("NA\tnear by\t007\n")
    (path / "train.txt").write_bytes(train)
    return path


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", "\n \n\t\t\n")).encode(),
        TEXT.rstrip("\n").encode(),
    ],
)
def test_names_are_read_as_written(content, tmp_path):
    graph = read_triples(folder_with(tmp_path, content))
    assert (graph.entities, graph.relations) == (NAMES, ["near by"])
    assert graph.train.tolist() == [[k, 0, k + 1] for k in range(len(NAMES) - 1)]
    assert graph.test.tolist() == [[4, 0, 6]]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"a\tb\tc\n\na b c\n", "line 3: expected three"),
        (b"a\tb\tc\td\n", "line 1: expected three"),
        (b"a\t\tc\n", "line 1: expected three"),
        (b"Head\tRelation\tTail\na\tb\tc\n", "header"),
        ("Zoë\tb\tc\n".encode("latin-1"), "not UTF-8"),
        ("a\tb\tc\n".encode("utf-16"), "not UTF-8"),
        ("a\tb\tc\n".encode("utf-16-le"), "not UTF-8"),
        (b"\n", "no triples"),
    ],
)
def test_bad_files_are_named_with_the_cause(content, message, tmp_path):
    with pytest.raises(UsageError, match=f"train.txt.*{message}"):
        read_triples(folder_with(tmp_path, content))


def test_a_missing_file_is_named(tmp_path):
    (folder_with(tmp_path, b"a\tb\tc\n") / "valid.txt").unlink()
    with pytest.raises(UsageError, match="valid.txt is missing"):
        read_triples(tmp_path)
