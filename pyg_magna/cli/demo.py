"""``pyg-magna demo``"""

import argparse

HELP = "train GAT and MAGNA on a generated task, offline"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes none."""


def run(args: argparse.Namespace) -> None:
    from pyg_magna.tasks.demo import demo

    demo()
