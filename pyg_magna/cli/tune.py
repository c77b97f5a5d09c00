"""``pyg-magna tune``"""

import argparse

from pyg_magna.cli.arguments import add_training_arguments, changed_settings, positive, reading
from pyg_magna.cli.heap import keep_freed_memory

HELP = "search for a preset, on validation data only"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, help="folder for preset.json; the same command resumes there")
    add("--space", help="a JSON file of choices and ranges (default: built in for the model)")
    add("--objective", help="the task's metric (default), or brier for a class per node")
    add("--trials", type=positive, default=50, help="stop at this many in all (default: 50)")
    add("--minutes", type=float, help="start no trial after this long")
    add("--seeds", type=positive, default=3, help="seeds for a promising trial (default: 3)")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import tune

    keep_freed_memory()
    tuned = tune(
        args.dataset,
        model=args.model,
        out=args.out,
        space=args.space,
        trials=args.trials,
        minutes=args.minutes,
        seeds=args.seeds,
        objective=args.objective,
        preset=args.preset,
        settings=changed_settings(args),
        root=args.root,
        device=args.device,
        progress=not args.quiet,
        **reading(args),
    )
    print(tuned.summary())
