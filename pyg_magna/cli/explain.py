"""``pyg-magna explain``"""

import argparse

from pyg_magna.cli.arguments import add_root, positive

HELP = "draw a node's one-hop and multi-hop attention"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the --out folder of a node classifier")
    add("--node", type=int, required=True, help="its number, from 0")
    add("--out", required=True, metavar="FILE.png", help="the picture to write")
    add("--layer", type=int, default=-1, help="which attention layer (default: the last)")
    add("--head", type=int, help="which head (default: their mean)")
    add("--graph", type=int, default=0, help="which test graph, if there are several (default: 0)")
    add("--max-nodes", type=positive, default=24, help="how many nodes to draw (default: 24)")
    add_root(parser)
    add("--data", help="the .pt file that the run was trained on, if any")


def run(args: argparse.Namespace) -> None:
    from pyg_magna.explain import explain

    explain(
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
