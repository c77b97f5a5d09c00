"""The default for node data, its ablations, and the README's swap. Run it again to resume."""

import json
import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks import baselines, harness, node_data
from benchmarks.node_data import HETEROPHILOUS, PLANETOID
from pyg_magna.tasks import train
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.settings.changes import merged
from pyg_magna.tasks.settings.presets import load_settings

MAIN = *HETEROPHILOUS, *PLANETOID
FURTHER = "cora-60", "citeseer-60", "pubmed-60", "twitch-mature", "twitch-partner"
WITH_LABELS = "minesweeper", "chameleon"  # Where a recipe that takes labels wins.


class Row(NamedTuple):
    graph: str
    variant: str

    @property
    def name(self):
        return f"{self.graph}-{self.variant}"

    @property
    def runs(self):
        """Splits with seed 0, or on Planetoid's one split, seeds."""
        if self.graph in FURTHER or self.name == "minesweeper-no-labels":
            return 3
        if self.variant.startswith("example-") and self.graph in ("cora", "citeseer"):
            return 20  # The two layers are close there.
        return 10 if self.graph == "chameleon" or self.name == "actor-default" else 5

    def arguments(self, results):
        """What `train` gets besides the data."""
        if self.variant == "default":
            return {}
        if self.variant == "no-labels":
            return {"settings": {"options.use_labels": False}}
        if self.variant.startswith("example-"):
            settings = {"options.conv": self.variant.removeprefix("example-")}
            settings |= {"metric": "roc_auc"} if self.graph == "minesweeper" else {}
            return {"preset": baselines.PRESETS / "example.json", "settings": settings}
        # An ablation changes the recipe that the default chose most often, and runs no race.
        recipes = load_settings(MaskedNodes).recipes
        name = usual_recipe(json.loads((results / f"{self.graph}-default.json").read_text()))
        changed = merged(recipes[name], baselines.ABLATIONS[self.variant])
        return {"settings": {"recipes": {name: changed}}}


def usual_recipe(stored):
    return Counter(run["recipe"] for run in stored["runs"]).most_common(1)[0][0]


def rows():
    yield from (Row(graph, "default") for graph in (*MAIN, *FURTHER))
    yield from (Row(graph, "no-labels") for graph in WITH_LABELS)
    for variant in "example-gat", "example-magna", *baselines.ABLATIONS:
        yield from (Row(graph, variant) for graph in MAIN)


def measure(row, *, root, results, work):
    """Add the missing runs to the row's file, one at a time."""
    path = results / f"{row.name}.json"
    runs = json.loads(path.read_text())["runs"] if path.exists() else []
    for number in range(len(runs), row.runs):
        split, seeds = (0, number + 1) if row.graph in PLANETOID else (number, 1)
        data, out = node_data.load(row.graph, root=root, split=split), work / f"{row.name}-{split}"
        started = time.process_time()
        with baselines.available(gat=row.variant == "gat"):
            run = train(data, **row.arguments(results), seeds=seeds, out=out, progress=False)
        seconds, result = round(time.process_time() - started, 1), run.result
        scores = {
            part: {name: values["runs"][-1] for name, values in result[part].items()}
            for part in ("val", "test")
        }
        recipe = result["recipes"][-1]["chosen"] if result["recipes"] else None
        runs.append(
            scores | {"majority": result["majority"], "recipe": recipe, "cpu_seconds": seconds}
        )
        harness.save(results, row.name, "cpu", settings=result["settings"], runs=runs)
        print(f"{row.name} {number}: {json.dumps(runs[-1])}", flush=True)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, default="runs", help="folder for the checkpoints")
    args = parser.parse_args()
    for row in rows():
        if re.search(args.only, row.name):
            measure(row, root=args.root, results=args.out / "unseen", work=args.work)
