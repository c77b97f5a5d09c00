"""``pyg-magna train``"""

import argparse
from functools import partial

from pyg_magna.cli.arguments import add_training_arguments, changed_settings, positive, reading
from pyg_magna.cli.heap import keep_freed_memory

HELP = "train and evaluate a model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_arguments(parser)
    add = parser.add_argument
    add("--seeds", type=positive, default=1, help="train with seeds 0 to N - 1 (default: 1)")
    add("--out", help="folder for result.json and checkpoints; the same command resumes there")
    add("--overwrite", action="store_true", help="replace the run that --out holds")
    add(
        "--timeout",
        type=positive,
        default=600,
        help="under torchrun, seconds to wait for a process that is silent (default: 600)",
    )


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks import train
    from pyg_magna.tasks.training import distributed
    from pyg_magna.tasks.training.result import summarize

    keep_freed_memory()
    with distributed.joined(args.device, timeout=args.timeout) as device:
        trained = train(
            args.dataset,
            model=args.model,
            preset=args.preset,
            settings=changed_settings(args),
            root=args.root,
            seeds=args.seeds,
            device=device,
            out=args.out,
            overwrite=args.overwrite,
            progress=not args.quiet,
            announce=partial(print, flush=True),
            **reading(args),
        )
        if distributed.rank() == 0:
            print(summarize(trained.result))
