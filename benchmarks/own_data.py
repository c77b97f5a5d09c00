"""Tables: accuracy beside boosted trees and label propagation, and the cost of loading."""

import json
import random
import re
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import LabelPropagation

from benchmarks import harness
from pyg_magna.tasks import train
from pyg_magna.tasks.data import datasets

SPLITS = {"twitch-partner": 4, "twitch-mature": 4, "cora": 5}
LOADED_NODES = 250_000, 500_000, 1_000_000, 1_000_000, 1_000_000
# Stops where training would begin, and counts from the start of the process.
LOAD = """
import resource, sys, time
from pyg_magna.tasks import train

def report(note):
    print([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024])
    sys.exit()

train(sys.argv[1], edges=sys.argv[2], target="label", announce=report)
"""


def tables(name, *, root, folder, split):
    """The node table's lines are shuffled for each split but the first, which changes the draw."""
    if name == "cora":
        data, edges, target = datasets.load(name, root), folder / "edges.csv", "topic"
        lines = ["paper,topic", *(f"{k},{y}" for k, y in enumerate(data.y.tolist()))]
        once = [f"{a},{b}" for a, b in data.edge_index.T.tolist() if a < b]
        edges.write_text("\n".join(["from,to", *once]))
    else:
        raw, target = Path(root or "data", "Twitch", "raw"), name.removeprefix("twitch-")
        lines, edges = (raw / "users.csv").read_text().splitlines(), raw / "edges.csv"
    header, *rows = lines
    if split > 0:
        random.Random(split).shuffle(rows)
    (folder / "nodes.csv").write_text("\n".join([header, *rows]))
    return folder / "nodes.csv", {"edges": edges, "target": target}


def boosted_trees(graph):
    """The validation and test AUC of each setting. The trees get the features and the degree."""
    x, y = np.c_[graph.x, graph.edge_index[1].bincount(minlength=len(graph.x))], graph.y.numpy()
    train, val, test = (graph[f"{split}_mask"].numpy() for split in ("train", "val", "test"))
    for depth, rate, trees in product([2, 3, None], [0.03, 0.1], [100, 300]):
        model = HistGradientBoostingClassifier(max_depth=depth, learning_rate=rate, max_iter=trees)
        found = model.fit(x[train], y[train]).predict_proba(x)[:, 1]
        yield [roc_auc_score(y[rows], found[rows]) for rows in (val, test)]


def label_propagation(graph):
    for hops, alpha in product([3, 10, 50], [0.5, 0.8, 0.9, 0.99]):
        found = LabelPropagation(hops, alpha)(graph.y, graph.edge_index, graph.train_mask)
        right = (found.argmax(1) == graph.y).double()
        yield [float(right[rows].mean()) for rows in (graph.val_mask, graph.test_mask)]


def accuracy(name, *, root, folder):
    metric, peer = ("accuracy", label_propagation) if name == "cora" else ("roc_auc", boosted_trees)
    for split in range(SPLITS[name]):
        nodes, reading = tables(name, root=root, folder=folder, split=split)
        started = time.process_time()
        run = train(nodes, **reading, progress=False)
        seconds, (graph,) = time.process_time() - started, run.answers.own.get().graphs
        yield {
            "ours": run.result["test"][metric]["mean"],
            "peer": max(peer(graph), key=lambda scores: scores[0])[1],
            "recipe": run.result["recipes"][0]["chosen"],
            "cpu_seconds": round(seconds, 1),
        }


def loading(folder):
    """Text ids, four numbers, a category, a boolean and five classes, with ten edges a node."""
    written, end = None, "'user' || floor(random() * {})::INTEGER"
    for nodes in LOADED_NODES:
        queries = {
            folder / "nodes.csv": "SELECT 'user' || k AS id, random() AS a, random() AS b, "
            "random() AS c, k % 1000 AS d, 'city' || k % 12 AS e, k % 3 = 0 AS f, "
            f"'class' || k % 5 AS label FROM range({nodes}) AS t(k)",
            folder / "edges.csv": f"SELECT {end} AS a, {end} AS b FROM range({10 * nodes})",
        }
        for path, query in queries.items() if nodes != written else ():
            duckdb.sql(query.format(nodes, nodes)).write_csv(str(path))
        written = nodes
        printed = subprocess.check_output([sys.executable, "-c", LOAD, *queries])
        seconds, peak = json.loads(printed)
        yield {"nodes": nodes, "cpu_seconds": round(seconds, 1), "peak_bytes": peak}


if __name__ == "__main__":
    args = harness.arguments(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        cases = {"loading": loading(Path(scratch))}
        cases |= {name: accuracy(name, root=args.root, folder=Path(scratch)) for name in SPLITS}
        for name, runs in cases.items():
            if re.search(args.only, name):
                print(
                    name, harness.save(args.out / "own_data", name, "cpu", runs=list(runs))["runs"]
                )
