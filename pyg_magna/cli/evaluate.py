"""``pyg-magna evaluate``"""

import argparse

from pyg_magna.cli.arguments import add_run_arguments, reading
from pyg_magna.cli.output import output_path

HELP = "score a trained run on its own test split, or on new data"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--out", metavar="FILE.json", help="where to write the metrics too")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import load
    from pyg_magna.tasks.training.files import save_json
    from pyg_magna.tasks.training.result import show_metrics

    trained = load(args.folder, device=args.device, root=args.root)
    out = args.out and output_path(args, trained, suffix=".json")
    found = trained.evaluate(args.data, **reading(args))
    if out:
        save_json(out, found)
    print(f"scored {found['scored']}\ntest  {show_metrics(found['test'])}")
