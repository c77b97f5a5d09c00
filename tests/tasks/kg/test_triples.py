import csv
import io
import itertools
import random

import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks import read_triples
from pyg_magna.tasks.data import triples_text

NAMES = ["New York", '"quoted', "it's", "Zoë", "NA", "null", "007", "7", "a\u2028b", "#1", "# of"]
NAMES += ["Paris, TX", "a;b", '"Weird Al" Yankovic', "head"]
FACTS = [(a, "near by", b) for a, b in itertools.pairwise(NAMES)]
PLAIN = [(f"p{k}", f"r{k % 3}", f"p{(7 * k + 1) % 30}") for k in range(30)]
HEADER = ("head", "relation", "tail")


def joined(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def ordered(rows, *columns):
    return [[row[column] for column in columns] for row in rows]


def folder_with(path, train, held_out="x\tnear by\ty\n"):
    for name, content in ("train", train), ("valid", held_out), ("test", held_out):
        (path / f"{name}.txt").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
    return path


def named(graph, *splits):
    rows = torch.cat([getattr(graph, split) for split in splits or ["train"]]).tolist()
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in rows]


TEXT = joined(FACTS)
FORMS = {
    "tabs": TEXT,
    "byte-order mark": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n" + TEXT.replace("\n", "\n \n\t\t\n").rstrip("\n"),
    "padded": joined(FACTS, " \t\u00a0"),
    "decomposed": TEXT.replace("ë", "e\u0308"),
    "no-break spaces": TEXT.replace("New York", "New\u00a0York"),
    "trailing tabs": TEXT.replace("\n", "\t\n", 3),
    "comments": "# My graph\n#exported\n" + TEXT,
    "quoted tabs": as_csv(FACTS, delimiter="\t"),
    "commas": as_csv(FACTS),
    "all quoted": as_csv(FACTS, quoting=csv.QUOTE_ALL),
    "semicolons": as_csv([(*fact, "0,5") for fact in FACTS], delimiter=";"),
    "bars": as_csv(FACTS, delimiter="|"),
    "spaces": as_csv(FACTS, delimiter=" "),
    "single quotes": as_csv(FACTS, quotechar="'", quoting=csv.QUOTE_ALL),
    "header": joined([("Subject", "Predicate", "Object"), *FACTS]),
    "commented header": joined([("# head", "relation", "tail"), *FACTS]),
    "repeated header": joined([HEADER, *FACTS[:3], HEADER, *FACTS[3:]]),
    "titles": "My graph,,\n\n" + as_csv([HEADER, *FACTS]),
    "own words": as_csv([("place", "relation", "neighbour"), *FACTS]),
    "edge list": as_csv([("source_id", "target_id", "Edge Type"), *ordered(FACTS, 0, 2, 1)]),
    "index": as_csv([("", *HEADER), *((k, *fact) for k, fact in enumerate(FACTS))]),
    "further columns": joined((*fact, 0.5, "2020-01-01") for fact in FACTS),
    "named further columns": as_csv([("source", *HEADER, "note"), *(("x", *f) for f in FACTS)]),
    "head tail relation": joined(ordered(FACTS, 0, 2, 1)),
    "relation head tail": joined(ordered(FACTS, 1, 0, 2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_facts(form, tmp_path):
    graph = read_triples(folder_with(tmp_path, FORMS[form], held_out=FORMS[form]))
    assert (graph.entities, graph.relations) == (NAMES, ["near by"])
    assert named(graph) == named(graph, "test") == FACTS


@pytest.mark.parametrize(
    "text",
    [
        joined(PLAIN, "   "),
        joined(PLAIN, " , "),
        "# three word comment\n" + joined(((*fact, ".") for fact in PLAIN), " "),
        joined(((*fact, 0.25) for fact in PLAIN), " "),
        joined([("drug", "acts", "gene"), *PLAIN]),
        joined([(0, 1, 2), *PLAIN], ","),
    ],
)
def test_forms_of_plain_names(text, tmp_path):
    assert named(read_triples(folder_with(tmp_path, text, held_out=text))) == PLAIN


@pytest.mark.parametrize(
    "facts",
    [
        [("h", "r", "t"), ("t", "r", "u")],
        [("relation", "isa", "concept"), ("head", "isa", "concept")],
        [("source", "type", "noun"), ("river", "type", "noun")],
    ],
)
def test_a_fact_in_the_words_of_a_header_is_kept(facts, tmp_path):
    assert named(read_triples(folder_with(tmp_path, joined(facts)))) == facts


@pytest.mark.parametrize(
    "content, message",
    [
        ("a\tb\tc\n\na b c\n", "line 3: expected three"),
        ("a\t\tc\n", "line 1: .* no relation"),
        ("a,r,b\nParis, TX,r,b\nc,r,d\n", "line 2: .* quote a name"),
        ("head,relation,tail\nParis, TX,r,b\n", "line 2: expected the header's 3"),
        ("a r b\nNew York r b\nc r d\n", "line 2: .* quote a name"),
        ("a lives_in town 1\nb lives_in town 2\n", "line 1: expected three"),
        ("Ada Lovelace,Charles Babbage\n", "line 1: expected three"),
        ('a,r,b\n"c,r,d\ne,r,f\n', "line 2: unexpected end"),
        ('a,r,b\n"c,r,d\ne",r,f\n', "line 2: .* spans lines"),
        ("source,target,weight\na,b,1\n", "line 1: .* names no relation"),
        ("source,target,type,label\na,b,Directed,r\n", "line 1: .* names no relation"),
        ("head,relation,tail,tail\na,r,b,c\n", "two columns for the tail"),
        (joined([("drug", "acts", "gene"), *PLAIN]), "line 1: .* looks like a header"),
        ("a\tr\tb\t1\na\tr\tc\t-1\n", "line 2: column 4 seems to mark"),
        ("a\tr\tb\n# a\tr\tc\n", "line 2: .* comment or a fact"),
        ('["a", "r", "b"]\n', "JSON"),
        (joined((k, *fact) for k, fact in enumerate(PLAIN)), "relation in column 3"),
        ("a\tb\tc\nZoë\tb\tc\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("a\tb\tc\n".encode("utf-16"), "not UTF-8"),
        ("a\tb\tc\n".encode("utf-16-le"), "not UTF-8"),
        pytest.param("a,r,b" + ",x" * 1000, "line 1: more columns than the limit", id="wide"),
        ("\n", "no triples"),
        ("head,relation,tail\n", "no triples"),
    ],
)
def test_bad_files_are_named_with_the_cause(content, message, tmp_path):
    with pytest.raises(UsageError, match=f"train.txt.*{message}"):
        read_triples(folder_with(tmp_path, content))


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(triples_text, "MAX_BYTES", 100)
    with pytest.raises(UsageError, match="train.txt is larger than the limit"):
        read_triples(folder_with(tmp_path, TEXT))


def drawn(heads, relations, tails):
    choice = random.Random(0).choice
    return [tuple(str(choice(names)) for names in (heads, relations, tails)) for _ in range(300)]


def names(prefix, count):
    return [f"{prefix}{k}" for k in range(count)]


GRAPHS = {
    "sparse": drawn(names("e", 2000), names("r", 9), names("e", 2000)),
    "few entities": drawn(names("e", 8), names("r", 60), names("e", 8)),
    "bipartite": drawn(names("user", 90), names("r", 3), names("film", 12)),
    "numbers": drawn(range(100), range(7), range(100)),
    "numbers, few entities": drawn(range(10), range(50), range(10)),
    "numbers, bipartite": drawn(range(100), range(4), range(100, 150)),
}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 0, 2)])
def test_another_order_is_read_rightly_or_refused_by_name(graph, order, tmp_path):
    facts, words = GRAPHS[graph], ordered([HEADER], *order)
    text = joined(ordered(facts, *order))
    try:
        assert named(read_triples(folder_with(tmp_path, text, text)), "test") == facts
    except UsageError as error:
        assert order != (0, 1, 2) and f"look like '{' '.join(words[0])}'" in str(error)
    assert named(read_triples(folder_with(tmp_path, joined(words) + text, text)), "test") == facts


def test_the_files_of_a_folder_must_agree_on_the_order(tmp_path):
    with pytest.raises(UsageError, match="valid.txt: the columns look like 'head tail relation'"):
        read_triples(folder_with(tmp_path, joined(PLAIN), joined(ordered(PLAIN[:2], 0, 2, 1))))


def test_files_are_found_under_their_usual_names(tmp_path):
    (tmp_path / "Train.CSV").write_text(joined(PLAIN[:20], ","))
    (tmp_path / "test.txt").write_text(joined(PLAIN[25:], " "))
    with pytest.raises(UsageError, match="valid.txt is missing"):
        read_triples(tmp_path)
    (tmp_path / "dev.tsv").write_text(joined(PLAIN[20:25]))
    assert named(read_triples(tmp_path), "train", "val", "test") == PLAIN
    (tmp_path / "valid.csv").touch()
    with pytest.raises(UsageError, match="both dev.tsv and valid.csv"):
        read_triples(tmp_path)


def test_a_single_file_is_split_and_training_keeps_every_name(tmp_path):
    facts = [*GRAPHS["few entities"], *((f"rare{k}", f"once{k}", "e0") for k in range(40))]
    (tmp_path / "all.csv").write_text(joined(facts + facts[:50], ","))
    graph = read_triples(tmp_path / "all.csv")
    assert sorted(named(graph, "train", "val", "test")) == sorted(set(facts))
    assert len(graph.val) == len(graph.test) == len(set(facts)) // 10
    assert len(graph.train[:, ::2].unique()) == len(graph.entities)
    assert len(graph.train[:, 1].unique()) == len(graph.relations)
    torch.manual_seed(1)
    assert torch.equal(read_triples(tmp_path).test, graph.test)


def test_a_single_file_needs_three_facts(tmp_path):
    (file := tmp_path / "all.txt").write_text("a r b\nc r d\ne r f\n")
    assert [len(rows) for rows in read_triples(file)[2:]] == [1, 1, 1]
    file.write_text("a r b\nc r d\nc r d\n")
    with pytest.raises(UsageError, match="too few to split"):
        read_triples(file)


def test_a_split_column_is_obeyed(tmp_path):
    marks = ["train"] * 27 + ["Test", "dev", "test"]
    rows = [(*HEADER, "split"), *((*fact, mark) for fact, mark in zip(PLAIN, marks, strict=True))]
    (file := tmp_path / "all.csv").write_text(joined(rows, ","))
    assert named(read_triples(file), "val", "test") == [PLAIN[28], PLAIN[27], PLAIN[29]]
    file.write_text(joined([*rows, ("a", "r", "b", "tset")], ","))
    with pytest.raises(UsageError, match="line 32: the split must be"):
        read_triples(file)
