"""The arguments that several commands share."""

import argparse
import json
from contextlib import suppress
from typing import Any

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def setting(text: str) -> tuple[str, object]:
    """``NAME=VALUE``, with the value as JSON, as one of Python's constants, or else as text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    for parse in json.loads, float:
        with suppress(ValueError):
            return name, parse(value)
    return name, _CONSTANTS.get(value.strip().lower(), value)


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", help="folder of data sets (default: $PYG_MAGNA_DATA, or ./data)")


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA [options]"  # Listing them all would bury an error.
    add = parser.add_argument
    add(
        "dataset",
        metavar="DATA",
        help="a node table (with --edges and --target), a .pt file of PyG graphs, a file or folder "
        "of triples, or cora, citeseer, pubmed, ppi, nci1, wn18rr, fb15k-237, umls or kinship",
    )
    add(
        "--model",
        help="for nodes, magna (default), gat or agnn; for whole graphs, magna (default), gam or "
        "gam-memory; for knowledge graphs, path-magna (default), magna or distmult",
    )
    add("--preset", help="a preset's name, a JSON file of settings, or the folder of a run")
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fix one setting, such as lr=0.01 or options.K=4",
    )
    add("--epochs", type=positive, help="short for --set epochs=N")
    add_root(parser)
    add("--device", default="cpu", help="such as cpu (default) or cuda")
    add("--quiet", action="store_true", help="show no progress bar")

    add = _add_reading_arguments(parser).add_argument
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--target", metavar="COLUMN", help="what to predict; it is blank where unknown")
    add("--ignore", **names, help="columns, or attributes such as edge_attr, to leave out")
    add("--categorical", **names, help="columns of categories that look like numbers")
    add("--weight", metavar="COLUMN", help="the edges' weights (default: a column named weight)")
    add("--directed", action="store_true", help="let an edge inform only its destination")
    add("--task", choices=["classification", "regression"], help="(default: guessed)")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """A stored run, and the new data to ask it about."""
    parser.usage = "%(prog)s RUN [options]"
    parser.add_argument("folder", metavar="RUN", help="the --out folder of a run")
    parser.add_argument("--data", help="new data of the run's form (default: the run's own)")
    add_root(parser)
    parser.add_argument("--device", default="cpu", help="such as cpu (default) or cuda")
    _add_reading_arguments(parser)


def _add_reading_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("for tables and PyG objects")
    add = group.add_argument
    add("--edges", metavar="FILE", help="the edge table: CSV, TSV or Parquet")
    add("--id", metavar="COLUMN", help="the nodes' ids (default: the first column)")
    add("--ends", nargs=2, metavar=("FROM", "TO"), help="(default: the first two columns)")
    add("--split", metavar="COLUMN", help="train, val or test for each node (default: 60/20/20)")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, where a table leaves it open",
    )
    add("--encoding", help="of tables that are not Unicode, such as cp1252")
    return group


def reading(args: argparse.Namespace) -> dict[str, Any]:
    """Those of the arguments on how to read data that the user gave."""
    from pyg_magna.tasks import Reading

    given = {name: getattr(args, name, None) for name in vars(Reading())}
    return {name: value for name, value in given.items() if value not in (None, False)}


def changed_settings(args: argparse.Namespace) -> dict[str, object]:
    return dict(args.set) | ({"epochs": args.epochs} if args.epochs else {})
