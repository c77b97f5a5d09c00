"""``pyg-magna explain``"""

import argparse

from pyg_magna.cli.arguments import add_root, positive

HELP = "list the nodes that most influence a prediction, or draw a node's attention"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the --out folder of a run on nodes")
    add("--node", required=True, help="its id in the node table, or else its number from 0")
    add("--out", metavar="FILE.png", help="the picture to write (default: print a list)")
    add("--layer", type=int, default=-1, help="which attention layer (default: the last)")
    add("--head", type=int, help="which head (default: their mean)")
    add("--graph", type=int, default=0, help="which test graph, if there are several (default: 0)")
    add("--max-nodes", type=positive, default=24, help="how many nodes to show (default: 24)")
    add_root(parser)
    add("--data", help="the .pt file that a run of release 0.4.0 or earlier was trained on")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.explain import explain

    explained = explain(
        args.folder,
        node=args.node,
        out=args.out,
        layer=args.layer,
        head=args.head,
        graph=args.graph,
        root=args.root,
        data=args.data,
        max_nodes=args.max_nodes,
    )
    if args.out is None:
        print(explained)
