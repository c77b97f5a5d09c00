"""Train the rows of the knowledge-graph tables. Run it again to resume."""

import json
import re
import time
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import harness
from pyg_magna.cli.heap import keep_freed_memory
from pyg_magna.tasks import read_triples, train
from pyg_magna.tasks.kg.evaluate import evaluate

INDUCTIVE = "WN18RR_v1", "fb237_v1"  # In ROOT/Inductive/raw, each beside its NAME_ind.


class Row(NamedTuple):
    dataset: str
    variant: str
    seeds: int
    model: str | None = None

    @property
    def name(self):
        return f"{self.dataset.lower()}-{self.variant}"

    @property
    def group(self):
        """The folder of its result."""
        return "paths" if self.model is None else "triples"


ROWS = [
    Row("wn18rr", "path-magna", 1),
    Row("fb15k-237", "path-magna", 1),
    *[Row(name, "path-magna", 2) for name in ("kinship", "umls", *INDUCTIVE)],
    *[Row(name, "magna", 2, "magna") for name in ("kinship", "umls")],
]


def on_new_entities(folder, run):
    """As the published figures do, rank the validation and test facts together."""
    graph = read_triples(folder)
    return evaluate(run, data=graph._replace(test=torch.cat([graph.val, graph.test])))


def measure(row, *, root, work):
    data = Path(root, "Inductive/raw", row.dataset) if row.dataset in INDUCTIVE else row.dataset
    options = {"seeds": row.seeds, "root": root, "progress": False}
    started = time.process_time()
    run = train(data, row.model, out=work / row.name, **options)
    # Unlike the result's own seconds, these do not grow on a busy machine.
    result = run.result | {"cpu_seconds": round((time.process_time() - started) / row.seeds, 1)}
    if row.dataset in INDUCTIVE:
        result["new_entities"] = on_new_entities(f"{data}_ind", work / row.name)
    print(f"{row.name}: {run.summary()}", result.get("new_entities", ""), flush=True)
    return result


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, default="runs", help="folder for the checkpoints")
    args = parser.parse_args()
    keep_freed_memory()  # As the command line does.
    for row in ROWS:
        if re.search(args.only, row.name):
            text = json.dumps(measure(row, root=args.root, work=args.work), indent=2)
            (args.out / row.group).mkdir(parents=True, exist_ok=True)
            (args.out / row.group / f"{row.name}.json").write_text(f"{text}\n")
