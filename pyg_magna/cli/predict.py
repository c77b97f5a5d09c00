"""``pyg-magna predict``"""

import argparse
import io
import sys

from pyg_magna.cli.arguments import positive

HELP = "complete a triple with a trained run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the --out folder of a knowledge-graph run")
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--head", help="list the best tails for this entity")
    given.add_argument("--tail", help="list the best heads for this entity")
    add("--relation", required=True)
    add("--top", type=positive, default=10, help="how many (default: 10)")
    add("--new", action="store_true", help="leave out training triples")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import predict

    found = predict(
        args.folder,
        head=args.head,
        relation=args.relation,
        tail=args.tail,
        top=args.top,
        new=args.new,
    )
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    for rank, (name, score, known) in enumerate(found, 1):
        print(f"{rank}\t{name}\t{score:.3f}\t{'known' if known else 'new'}")
