"""The ``pyg-magna`` command. torch is imported only once the arguments are known to be good."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyg_magna import __version__
from pyg_magna.errors import UsageError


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyg-magna", description="Train graph attention models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="train GAT and MAGNA on a generated task, offline")
    demo.set_defaults(run=_demo)

    train = commands.add_parser("train", help="train and evaluate a model")
    train.set_defaults(run=_train)
    add = train.add_argument
    add(
        "dataset",
        help="cora, citeseer, pubmed, ppi, wn18rr, fb15k-237, umls, kinship, "
        "or a folder with train.txt, valid.txt and test.txt",
    )
    add("--model", help="magna (default); gat for node tasks; distmult for knowledge graphs")
    add("--preset", help="a preset's name, or a JSON file of settings")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE",
        help="change one setting, such as lr=0.01 or options.K=4")  # fmt: skip
    add("--epochs", type=_positive, help="short for --set epochs=N")
    add("--root", help="folder of data sets (default: $PYG_MAGNA_DATA, or ./data)")
    add("--seeds", type=_positive, default=1, help="train with seeds 0 to N - 1 (default: 1)")
    add("--device", default="cpu", help="such as cpu (default) or cuda")
    add("--out", help="folder for result.json and checkpoints; the same command resumes there")
    add("--overwrite", action="store_true", help="replace the run that --out holds")
    add("--quiet", action="store_true", help="show no progress bar")

    predict = commands.add_parser("predict", help="complete a triple with a trained run")
    predict.set_defaults(run=_predict)
    predict.add_argument("folder", metavar="RUN", help="the --out folder of a knowledge-graph run")
    given = predict.add_mutually_exclusive_group(required=True)
    given.add_argument("--head", help="list the best tails for this entity")
    given.add_argument("--tail", help="list the best heads for this entity")
    predict.add_argument("--relation", required=True)
    predict.add_argument("--top", type=_positive, default=10, help="how many (default: 10)")
    predict.add_argument("--new", action="store_true", help="leave out training triples")
    return parser


def _demo(args: argparse.Namespace) -> None:
    from pyg_magna.tasks.demo import demo

    demo()


def _train(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import distributed, train

    settings = dict(args.set) | ({"epochs": args.epochs} if args.epochs else {})
    with distributed.joined(args.device) as device:
        run = train(
            args.dataset,
            args.model,
            preset=args.preset,
            settings=settings,
            root=args.root,
            seeds=args.seeds,
            device=device,
            out=args.out,
            overwrite=args.overwrite,
            progress=not args.quiet,
        )
        if distributed.rank() == 0:
            print(run.summary())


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


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"pyg-magna: error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        hint = " The same command resumes it." if getattr(args, "out", None) else ""
        print(f"pyg-magna: interrupted.{hint}", file=sys.stderr)
        sys.exit(130)
