"""The arguments that several commands share."""

import argparse
import json
from contextlib import suppress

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
    add = parser.add_argument
    add(
        "dataset",
        help="cora, citeseer, pubmed, ppi, nci1, wn18rr, fb15k-237, umls, kinship, a .pt file of "
        "PyG graphs, or a folder with train.txt, valid.txt and test.txt",
    )
    add(
        "--model",
        help="magna (default); gat or agnn for nodes; gam or gam-memory for whole graphs; "
        "distmult for knowledge graphs",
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


def changed_settings(args: argparse.Namespace) -> dict[str, object]:
    return dict(args.set) | ({"epochs": args.epochs} if args.epochs else {})
