"""Tables, as people save them, become the same graph, or an error that names the cause."""

import gzip
import re

import duckdb
import numpy as np
import pytest
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks import Reading
from pyg_magna.tasks.data.amounts import are_amounts
from pyg_magna.tasks.data.edges import contained, stable_order
from pyg_magna.tasks.data.tables import features, labels, reader
from pyg_magna.tasks.data.tables.graph import read_tables
from tests.tasks.samples import write_tables


def read(folder, *, nodes=str, edges=str, columns=None, **options):
    """Read the sample, after ``nodes`` and ``edges`` have changed each file's text."""
    path, reading = write_tables(folder, **columns or {})
    for file, change in (path, nodes), (reading["edges"], edges):
        content = change(file.read_text("utf-8"))
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_tables(path, Reading(**reading | options))


def assert_same(found, expected):
    assert found.ids == expected.ids and found.form.classes == expected.form.classes
    torch.testing.assert_close(found.graphs[0].to_dict(), expected.graphs[0].to_dict())


def each_line(change):
    return lambda text: "".join(f"{change(k, line)}\n" for k, line in enumerate(text.splitlines()))


def flipped(line):
    return ",".join(line.split(",")[::-1])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(tmp_path_factory.mktemp("clean"))


SAVED = {
    "tabs and UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed line ends": lambda text: text.replace("\n", "\r", 5).replace("\n", "\n  \r\n", 2),
    "decimal commas": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "padding and NFD": lambda text: text.replace(",", " , ").replace("ö", "o\u0308"),
    "a title and empty cells": lambda text: "Report\n\n" + text.replace("\n", ",\n"),
    "pandas' index": each_line(lambda k, line: f"{k - 1 if k else ''},{line}"),
    "R's table": each_line(
        lambda k, line: f'"{k}" ' * (k > 0) + " ".join(f'"{cell}"' for cell in line.split(","))
    ),
    "capitals": each_line(lambda k, line: line if k else line.upper()),
}


@pytest.mark.parametrize("how", SAVED)
def test_any_way_of_saving_gives_the_same_graph(how, clean, tmp_path):
    assert_same(read(tmp_path, nodes=SAVED[how], edges=SAVED[how]), clean)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "# A graph\n# From To\n" + text.split("\n", 1)[1].replace(",", "  "),
        lambda text: text + "\n".join(map(flipped, text.splitlines()[:0:-1])),
        each_line(lambda k, line: f"1,{flipped(line)}" if k else "n,Target,Source"),
    ],
    ids=["no header", "both directions", "usual names"],
)
def test_any_listing_of_the_edges_gives_the_same_graph(change, clean, tmp_path):
    assert_same(read(tmp_path, edges=change), clean)


def test_parquet_gzip_and_a_named_encoding(clean, tmp_path):
    path, reading = write_tables(tmp_path / "a [b]")
    duckdb.read_csv(path.open("rb")).write_parquet(str(parquet := path.with_suffix(".parquet")))
    (zipped := tmp_path / "edges.csv.gz").write_bytes(gzip.compress(reading["edges"].read_bytes()))
    assert_same(read_tables(parquet, Reading(edges=zipped, target="team")), clean)
    assert_same(read(tmp_path, nodes=lambda text: text.encode("cp1252"), encoding="cp1252"), clean)


def test_ids_are_text_and_an_edge_informs_both_ends_unless_directed(tmp_path):
    names = {"user": lambda k: {0: "007", 1: "7", 2: "NA"}.get(k, k + 10)}
    both, one = (read(tmp_path, columns=names, directed=directed) for directed in (False, True))
    assert both.ids[:4] == ["007", "7", "NA", "13"]
    pairs = set(map(tuple, one.graphs[0].edge_index.T.tolist()))
    assert {(3, 0), (4, 1), (5, 2)} < pairs and (0, 3) not in pairs
    assert set(map(tuple, both.graphs[0].edge_index.T.tolist())) == pairs | {p[::-1] for p in pairs}


def test_a_usual_header_is_no_edge_even_if_nodes_have_its_names(clean, tmp_path):
    names = {"user": lambda k: {0: "from", 1: "to"}.get(k, k)}
    found = read(tmp_path, columns=names, edges=swap("a,b", "from,to"))
    assert torch.equal(found.graphs[0].edge_index, clean.graphs[0].edge_index)


def test_each_kind_of_column_becomes_features_or_is_left_out(tmp_path):
    columns = {
        "score": lambda k: ["", "N/A"][k] if k < 2 else f"${1000 * k:,}",
        "paid": lambda k: ["no", "YES"][k % 2],
        "seen": lambda k: 1_700_000_000_000 + k,
        "joined": lambda k: f"{k % 28 + 1}/02/2024",
        "note": lambda k: f"text {k}",
        "account_id": lambda k: 100 + k,
        "same": lambda k: 1,
        "secret": lambda k: k,
    }
    data = read(tmp_path, columns=columns, ignore=["Secret"])
    score, blank, cologne, york, paid, seen, joined = data.graphs[0].x.T
    assert score[:4].tolist() == [0, 0, -28_000, -27_000] and blank[:3].tolist() == [1, 1, 0]
    assert torch.equal(york, paid) and torch.equal(cologne, 1 - paid)
    assert seen.diff().eq(1).all() and joined[:28].diff().eq(1).all()
    (left_out,) = [note for note in data.notes if note.startswith("left out")]
    assert set(re.findall(r"(\w+) \(", left_out)) == {"note", "account_id", "same", "secret"}


def test_further_edge_columns_give_weights_types_and_features(tmp_path):
    change = each_line(lambda k, line: line + (f",{k},{'xy'[k % 2]}" if k else ",Weight,kind"))
    graph = read(tmp_path, edges=change).graphs[0]
    first = (graph.edge_index.sort(0).values == torch.tensor([[0], [3]])).all(0)
    assert graph.edge_weight[first].tolist() == [1, 1]
    assert graph.edge_attr[first].tolist() == [[0, 1], [0, 1]]
    signed = read(tmp_path, edges=lambda text: change(text).replace(",1,", ",-1,")).graphs[0]
    assert "edge_weight" not in signed and signed.edge_attr.size(1) == 3


def test_blank_targets_are_in_no_split_and_classes_are_spread_evenly(clean):
    graph = clean.graphs[0]
    masks = torch.stack([graph.train_mask, graph.val_mask, graph.test_mask])
    assert torch.equal(masks.sum(0), (torch.arange(60) % 10 != 9).long())
    for mask, count in zip(masks, (10.8, 3.6, 3.6), strict=True):
        assert (graph.y[mask].bincount() - count).abs().max() < 1


def test_a_split_column_is_followed_and_completed(tmp_path):
    columns = {"part": lambda k: "Test" if k < 9 else "training"}
    graph = read(tmp_path, columns=columns, split="part").graphs[0]
    assert torch.equal(graph.test_mask, torch.arange(60) < 9) and graph.val_mask.sum() == 9
    assert graph.x.size(1) == 3


@pytest.mark.parametrize(
    "cell, options, classes",
    [
        (lambda k: ["1", "1.0", "10", "2", "NaN"][k % 5], {}, ["1", "2", "10"]),
        (lambda k: ["cat", "dog", "NA"][k % 3], {}, ["cat", "dog"]),
        (lambda k: ["EU", "ASIA", "NA"][k % 3], {}, ["ASIA", "EU", "NA"]),
        (lambda k: ["1", "2", "3+"][k % 3], {}, ["1", "2", "3+"]),
        (lambda k: k * k, {}, None),
        (lambda k: k % 3, {"task": "regression"}, None),
        (lambda k: k % 3 / 2, {"task": "classification"}, ["0.0", "0.5", "1.0"]),
    ],
)
def test_the_target_decides_the_task(cell, options, classes, tmp_path):
    form = read(tmp_path, columns={"team": cell}, **options).form
    assert form.classes == classes and form.regression == (classes is None)


def test_whole_amounts_are_told_from_many_classes():
    draw = np.random.default_rng(0)
    for amounts in (
        draw.poisson(6, 3000),
        draw.integers(18, 80, 3000),
        draw.integers(101, size=3000),
    ):
        assert are_amounts(amounts)
    for sizes in np.ones(40), draw.lognormal(size=42):
        assert not are_amounts(draw.choice(len(sizes), 3000, p=sizes / sizes.sum()))


def swap(old, new):
    return lambda text: text.replace(old, new, 1)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"edges": swap("u5,", "U55x,")}, "edges.csv, row 4: unknown id 'U55x'.*is 'u55'"),
        ({"nodes": swap("u7,", "u2,")}, "nodes.csv, row 9: duplicate id 'u2', which row 4"),
        ({"target": "teem"}, "nodes.csv, row 1: unknown column 'teem'.*'team'"),
        ({"ignore": ["citty"]}, "unknown column 'citty'.*'city'"),
        ({"nodes": swap("u1,2.75", "u1,2.7x")}, "row 3: '2.7x' in column 'score' is not a number"),
        ({"nodes": swap("u1,", "u1,,")}, "nodes.csv: row 3.*Columns: 4 Found: 5"),
        ({"nodes": swap("city", "score")}, "2 columns named 'score'"),
        ({"nodes": lambda text: text + "Total,9,,\n"}, "row 62.*totals"),
        ({"nodes": lambda text: text.encode("cp1252")}, "not Unicode.*--encoding"),
        ({"edges": lambda text: ""}, "edges.csv is empty"),
        ({"columns": {"day": lambda k: f"1/{k % 9 + 2}/2024"}}, "row 2: '1/2/2024'.*ambiguous"),
        ({"columns": {"part": lambda k: "trian"}, "split": "part"}, "row 2.*unknown split 'trian'"),
        ({"columns": {"team": lambda k: "a"}}, "only one value"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_row(arguments, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, **arguments)


@pytest.mark.parametrize(
    "module, limit",
    [
        *((reader, name) for name in ("MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_LINE")),
        (features, "MAX_VALUES"),
        (labels, "MAX_CLASSES"),
    ],
)
def test_each_limit_is_enforced(module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(UsageError, match="limit (of|is) 2 "):
        read(tmp_path)


@pytest.mark.parametrize("distinct", [50, 5000])
def test_the_quick_sort_and_search_equal_numpys(distinct):
    keys, among = np.random.default_rng(0).integers(distinct, size=(2, 1000))
    assert np.array_equal(stable_order(keys), keys.argsort(kind="stable"))
    assert np.array_equal(contained(keys, among[:100]), np.isin(keys, among[:100]))
