"""The part of ``pyg-magna predict`` that only a run on a knowledge graph takes."""

import argparse
from collections.abc import Sequence

from pyg_magna.cli.arguments import positive
from pyg_magna.errors import UsageError

_TOP, _CHAINS = 10, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the queries. The command itself adds ``folder``, ``--data`` and ``--out``."""
    group = parser.add_argument_group("for a knowledge graph")
    given = group.add_mutually_exclusive_group()
    given.add_argument("--head", help="list the best tails for this entity")
    given.add_argument("--tail", help="list the best heads for this entity")
    given.add_argument(
        "--queries", metavar="FILE", help="triples with a blank or ? for head or tail; needs --out"
    )
    add = group.add_argument
    add("--relation", help="the relation to complete, with --head or --tail")
    add("--top", type=positive, help=f"how many answers a query gets (default: {_TOP})")
    add("--new", action="store_true", help="leave out training, validation and test facts")
    add("--why", action="store_true", help="print the heaviest chains of facts behind each answer")


def given(args: argparse.Namespace) -> list[str]:
    """Those of these options that the user gave, so that a run of another task can refuse them."""
    names = "head", "tail", "queries", "relation", "top", "new", "why"
    return [f"--{name}" for name in names if getattr(args, name) not in (None, False)]


def predict(args: argparse.Namespace) -> None:
    """Print the answers to one query, or write those to one or many into ``args.out``."""
    from pyg_magna.tasks.data.text import printable
    from pyg_magna.tasks.kg.predict import (
        ExplainedPrediction,
        Prediction,
        predict,
        predict_file,
        write_answers,
    )

    options = {"top": args.top or _TOP, "new": args.new, "data": args.data}
    if args.queries is not None:
        if args.relation is not None:
            raise UsageError("--relation goes with --head or --tail; each query names its own")
        if args.why:
            raise UsageError("--why explains one query; give --relation with --head or --tail")
        if args.out is None:
            raise UsageError("--queries needs --out, the CSV file for the answers")
        count = predict_file(args.folder, args.queries, out=args.out, **options)
        lines = [
            f"answered {count:,} {'query' if count == 1 else 'queries'}: {printable(args.out)}"
        ]
    elif args.relation is None or (args.head is None and args.tail is None):
        raise UsageError("give --relation with --head or --tail, or a file of --queries")
    else:
        options["why"] = _CHAINS if args.why else 0
        found = predict(
            args.folder, head=args.head, relation=args.relation, tail=args.tail, **options
        )
        if args.out is not None:
            write_answers(args.out, [[args.head or "", args.relation, args.tail or ""]], [found])
        lines = []
        answers: Sequence[Prediction | ExplainedPrediction] = found
        for rank, answer in enumerate(answers, 1):
            known = "known" if answer.known else "new"
            lines.append(f"{rank}\t{printable(answer.name)}\t{answer.score:.3f}\t{known}")
            for facts, weight in getattr(answer, "chains", ()):
                lines.append(f"\t{weight:.3f}\t{printable(_chain(facts, end=answer.name))}")
            if args.why and not getattr(answer, "chains", ()):
                lines.append("\t\tno chain of facts raises this score")
    for line in lines:
        print(line)


def _chain(facts: list[tuple[str, str, str]], *, end: str) -> str:
    """As ``a -[r]-> b <-[s]- c``, where each arrow points from a fact's head to its tail."""
    text = end
    for head, relation, tail in reversed(facts):
        end, arrow = (head, f"-[{relation}]->") if tail == end else (tail, f"<-[{relation}]-")
        text = f"{end} {arrow} {text}"
    return text
