"""The ``pyg-magna`` command. torch is imported only once the arguments are known to be good."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pyg_magna import __version__
from pyg_magna.errors import UsageError

_ROOT = "folder of data sets (default: $PYG_MAGNA_DATA, or ./data)"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    for parse in json.loads, float:
        with suppress(ValueError):
            return name, parse(value)
    return name, value


def _add_training_arguments(parser: argparse.ArgumentParser) -> Callable:
    add = parser.add_argument
    add(
        "dataset",
        help="cora, citeseer, pubmed, ppi, nci1, wn18rr, fb15k-237, umls, kinship, a .pt file of "
        "PyG graphs, or a folder with train.txt, valid.txt and test.txt",
    )
    add("--model", help="magna (default); gat or agnn for nodes; gam or gam-memory for whole "
        "graphs; distmult for knowledge graphs")  # fmt: skip
    add("--preset", help="a preset's name, a JSON file of settings, or the folder of a run")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE",
        help="fix one setting, such as lr=0.01 or options.K=4")  # fmt: skip
    add("--epochs", type=_positive, help="short for --set epochs=N")
    add("--root", help=_ROOT)
    add("--device", default="cpu", help="such as cpu (default) or cuda")
    add("--quiet", action="store_true", help="show no progress bar")
    return add


def _training_keywords(args: argparse.Namespace) -> dict[str, Any]:
    settings = dict(args.set) | ({"epochs": args.epochs} if args.epochs else {})
    named = {name: getattr(args, name) for name in ("model", "preset", "root", "seeds", "out")}
    return named | {"data": args.dataset, "settings": settings, "progress": not args.quiet}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyg-magna", description="Train graph attention models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="train GAT and MAGNA on a generated task, offline")
    demo.set_defaults(run=_demo)

    train = commands.add_parser("train", help="train and evaluate a model")
    train.set_defaults(run=_train)
    add = _add_training_arguments(train)
    add("--seeds", type=_positive, default=1, help="train with seeds 0 to N - 1 (default: 1)")
    add("--out", help="folder for result.json and checkpoints; the same command resumes there")
    add("--overwrite", action="store_true", help="replace the run that --out holds")

    tune = commands.add_parser("tune", help="search for a preset, on validation data only")
    tune.set_defaults(run=_tune)
    add = _add_training_arguments(tune)
    add("--out", required=True, help="folder for preset.json; the same command resumes there")
    add("--space", help="a JSON file of choices and ranges (default: built in for the model)")
    add("--objective", help="the task's metric (default), or brier for a class per node")
    add("--trials", type=_positive, default=50, help="stop at this many in all (default: 50)")
    add("--minutes", type=float, help="start no trial after this long")
    add("--seeds", type=_positive, default=3, help="seeds for a promising trial (default: 3)")

    predict = commands.add_parser("predict", help="complete a triple with a trained run")
    predict.set_defaults(run=_predict)
    predict.add_argument("folder", metavar="RUN", help="the --out folder of a knowledge-graph run")
    given = predict.add_mutually_exclusive_group(required=True)
    given.add_argument("--head", help="list the best tails for this entity")
    given.add_argument("--tail", help="list the best heads for this entity")
    predict.add_argument("--relation", required=True)
    predict.add_argument("--top", type=_positive, default=10, help="how many (default: 10)")
    predict.add_argument("--new", action="store_true", help="leave out training triples")

    explain = commands.add_parser("explain", help="draw a node's one-hop and multi-hop attention")
    explain.set_defaults(run=_explain)
    add = explain.add_argument
    add("folder", metavar="RUN", help="the --out folder of a node classifier")
    add("--node", type=int, required=True, help="its number, from 0")
    add("--out", required=True, metavar="FILE.png", help="the picture to write")
    add("--layer", type=int, default=-1, help="which attention layer (default: the last)")
    add("--head", type=int, help="which head (default: their mean)")
    add("--graph", type=int, default=0, help="which test graph, if there are several (default: 0)")
    add("--max-nodes", type=_positive, default=24, help="how many nodes to draw (default: 24)")
    add("--root", help=_ROOT)
    add("--data", help="the .pt file that the run was trained on, if any")
    return parser


def _demo(args: argparse.Namespace) -> None:
    from pyg_magna.tasks.demo import demo

    demo()


def _train(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import distributed, heap, train

    heap.keep_freed_memory()
    with distributed.joined(args.device) as device:
        run = train(**_training_keywords(args), device=device, overwrite=args.overwrite)
        if distributed.rank() == 0:
            print(run.summary())


def _tune(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import heap, tune

    heap.keep_freed_memory()
    search = {name: getattr(args, name) for name in ("space", "objective", "trials", "minutes")}
    print(tune(**_training_keywords(args), **search, device=args.device).summary())


def _predict(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import predict

    found = predict(
        args.folder,
        head=args.head,
        relation=args.relation,
        tail=args.tail,
        top=args.top,
        new=args.new,
    )
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for rank, (name, score, known) in enumerate(found, 1):
        print(f"{rank}\t{name}\t{score:.3f}\t{'known' if known else 'new'}")


def _explain(args: argparse.Namespace) -> None:
    from pyg_magna.explain import explain

    options = {name: getattr(args, name) for name in ("layer", "head", "graph", "max_nodes")}
    explain(args.folder, args.node, args.out, root=args.root, data=args.data, **options)


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"pyg-magna: error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        resumes = args.command in ("train", "tune") and args.out
        hint = " The same command resumes it." if resumes else ""
        print(f"pyg-magna: interrupted.{hint}", file=sys.stderr)
        sys.exit(130)
