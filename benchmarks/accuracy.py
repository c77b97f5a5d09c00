"""Train the rows of the accuracy tables and curves. Run it again to resume."""

import json
import re
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import baselines, harness
from benchmarks.node_data import PLANETOID
from pyg_magna.tasks import train
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.graphs.task import Graphs
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.settings.presets import load_settings

PAPER_ABLATIONS = {
    "no-diffusion": {"options.K": 1, "options.alpha": 0.0},
    "no-layernorm": {"options.norm": False},
    "no-feed-forward": {"options.feed_forward": False},
    "uniform-attention": {"options.uniform": True},
}
# Spread over the ranges that the paper searched. They change benchmarks/presets/paper-size.json.
PAPER_SIZE_OPTIONS = "K", "alpha", "top_k", "dropout", "att_dropout", "hop_dropout"
PAPER_SIZE = [  # These options, then the learning rate and the weight decay.
    (3, 0.15, 5, 0.3, 0.3, 0.1, 2e-4, 1e-4),
    (6, 0.1, 10, 0.5, 0.3, 0.1, 3e-4, 1e-3),
    (10, 0.05, 10, 0.4, 0.1, 0.1, 1e-4, 1e-5),
    (4, 0.15, 3, 0.6, 0.5, 0.2, 1e-3, 1e-3),
    (2, 0.4, 5, 0.2, 0.2, 0.3, 5e-5, 1e-5),
    (8, 0.2, 7, 0.6, 0.2, 0.1, 5e-4, 1e-4),
]
CURVES = {
    "K": ([1, 2, 3, 6, 10, 16], ["magna-paper"]),
    "alpha": ([0.02, 0.05, 0.1, 0.2, 0.4, 0.7], ["magna-paper"]),
    "num_layers": ([2, 4, 8, 16, 24], ["gcn", "gat", "magna-paper"]),
}


class Row(NamedTuple):
    group: str  # The folder of its result.
    dataset: str
    model: str
    seeds: int = 3
    variant: str = ""
    settings: dict | None = None

    @property
    def name(self):
        return f"{self.dataset}-{self.model}" + f"-{self.variant}" * bool(self.variant)

    @property
    def preset(self):
        if self.model in baselines.MODELS or self.model == "paper-size":
            return baselines.PRESETS / f"{self.model}.json"
        model = "gat" if self.model in baselines.GRAPHS else self.model
        return f"{'graphs' if self.dataset == 'nci1' else self.dataset}-{model}"

    @property
    def task(self):
        return Graphs if self.dataset == "nci1" else MaskedNodes

    def resolved(self):
        """The settings that this row trains with."""
        with baselines.available():
            return load_settings(self.task, preset=self.preset, changes=self.settings)


def rows():
    for name in PLANETOID:
        yield from (Row("nodes", name, model, 10) for model in ("magna", "gat"))
        others = "magna-paper", "agnn", *baselines.MODELS, *baselines.GRAPHS
        yield from (Row("nodes", name, model) for model in others)
    yield from (Row("nodes", "ppi", model) for model in ("magna", "gat"))
    yield Row("nodes", "ppi", "gat-uniform", 1)
    for variant, changes in baselines.ABLATIONS.items():
        yield from (Row("ablations", name, "magna", 3, variant, changes) for name in PLANETOID)
    for variant, changes in PAPER_ABLATIONS.items():
        yield Row("ablations", "cora", "magna-paper", 3, variant, changes)
    for number, values in enumerate(PAPER_SIZE, 1):
        *options, lr, weight_decay = values
        changes = {"lr": lr, "weight_decay": weight_decay}
        changes["options"] = dict(zip(PAPER_SIZE_OPTIONS, options, strict=True))
        yield Row("paper", "cora", "paper-size", 1, str(number), changes)
    for option, (values, models) in CURVES.items():
        for model, value in [(model, value) for model in models for value in values]:
            yield Row("curves", "cora", model, 3, f"{option}-{value}", {f"options.{option}": value})
    yield from (Row("graphs", "nci1", model, 1) for model in ("gam", "gam-memory", "magna"))
    yield Row("graphs", "nci1", "gam", 1, "uniform", {"options.uniform": True})


def run(row, root, work):
    data = row.dataset
    if row.model in baselines.GRAPHS:
        data = baselines.GRAPHS[row.model](datasets.load(data, root))
    options = {"preset": row.preset, "settings": row.settings, "seeds": row.seeds}
    with baselines.available(gat=row.variant == "gat"):
        return train(data, **options, root=root, out=work / row.name, progress=False)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, default="runs", help="folder for the checkpoints")
    args = parser.parse_args()
    for row in rows():
        if re.search(args.only, f"{row.group}/{row.name}"):
            started = time.process_time()
            finished = run(row, args.root, args.work)
            print(f"{row.name}: {finished.summary()}", flush=True)
            # Unlike the result's own seconds, these do not grow on a busy machine.
            seconds = round((time.process_time() - started) / len(finished.models), 1)
            (args.out / row.group).mkdir(parents=True, exist_ok=True)
            text = json.dumps(finished.result | {"cpu_seconds": seconds}, indent=2)
            (args.out / row.group / f"{row.name}.json").write_text(f"{text}\n")
