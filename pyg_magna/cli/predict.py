"""``pyg-magna predict``"""

import argparse
import csv
import sys
from typing import TYPE_CHECKING

from pyg_magna.cli import triples
from pyg_magna.cli.arguments import add_run_arguments, reading
from pyg_magna.cli.output import output_path
from pyg_magna.errors import UsageError

if TYPE_CHECKING:
    from pyg_magna.tasks import Run
    from pyg_magna.tasks.answers.table import Table

HELP = "predict nodes or graphs, or complete triples, with a trained run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--out", metavar="FILE.csv", help="where to write (default: print)")
    parser.add_argument("--embed", action="store_true", help="give a vector for each instead")
    triples.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import Reading, load
    from pyg_magna.tasks.data.text import inert, printable, write_csv

    trained = load(args.folder, device=args.device, root=args.root)
    out = args.out = args.out and output_path(args, trained, suffix=".csv")
    if trained.answers.best.kind == "triples":
        Reading(**reading(args)).allow_only(data="triples")
        if not args.embed:
            return triples.predict(args)
    for option in triples.given(args):
        raise UsageError(f"{option} applies only to completing the triples of a knowledge graph")
    header, rows = _table(trained, args)
    if out:
        write_csv(out, header, rows)
        print(f"wrote {printable(out)}")
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for part in [header], rows:
        writer.writerows([printable(inert(cell)) for cell in row] for row in part)


def _table(trained: "Run", args: argparse.Namespace) -> "Table":
    from pyg_magna.tasks.answers import table
    from pyg_magna.tasks.answers.graph_data import GraphDataAnswers
    from pyg_magna.tasks.kg.predict import embed

    answers = trained.answers
    if not isinstance(answers, GraphDataAnswers):
        names, vectors = embed(answers.best, data=args.data)
        return table.embedding_table(table.Keys(["entity"], list(zip(names))), vectors)
    data = answers.read(args.data, **reading(args))
    if args.embed:
        return table.embedding_table(table.keys_of(data), answers.embed(data))
    found, several = answers.predict(data), data.form.several
    return table.prediction_table(
        table.keys_of(data), found, classes=trained.classes, several=several
    )
