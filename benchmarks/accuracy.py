"""Train the rows of the accuracy tables and curves. Run it again to resume."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from benchmarks import baselines, harness
from pyg_magna.tasks import train
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.graphs.task import Graphs
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.settings.presets import load_settings

PRESETS = Path(__file__).parent / "presets"
PLANETOID = "cora", "citeseer", "pubmed"
ABLATIONS = {
    "no-diffusion": {"options.K": 1, "options.alpha": 0.0},
    "no-layernorm": {"options.norm": False},
    "no-feed-forward": {"options.feed_forward": False},
    "uniform-attention": {"options.uniform": True},
    "no-consistency": {"consistency": 0.0},
}
INAPPLICABLE = {"magna-paper": ["no-consistency"], "magna": ["no-layernorm", "no-feed-forward"]}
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
        if self.model in baselines.MODELS:
            return PRESETS / f"{self.model}.json"
        model = "gat" if self.model in baselines.GRAPHS else self.model
        return f"{'graphs' if self.dataset == 'nci1' else self.dataset}-{model}"

    @property
    def task(self):
        return Graphs if self.dataset == "nci1" else MaskedNodes

    def resolved(self):
        """The settings that this row trains with."""
        with _with_baselines():
            return load_settings(self.task, preset=self.preset, changes=self.settings)


def _with_baselines():
    return patch.dict(MaskedNodes.models, baselines.MODELS)


def rows():
    for name in PLANETOID:
        yield from (Row("nodes", name, model, 10) for model in ("magna", "gat"))
        others = "magna-paper", "gat-extras", "agnn", *baselines.MODELS, *baselines.GRAPHS
        yield from (Row("nodes", name, model) for model in others)
    yield from (Row("nodes", "ppi", model) for model in ("magna", "gat"))
    yield Row("nodes", "ppi", "gat-uniform", 1)
    for model, left_out in INAPPLICABLE.items():
        for variant in [name for name in ABLATIONS if name not in left_out]:
            yield Row("ablations", "cora", model, 3, variant, ABLATIONS[variant])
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
    with _with_baselines():
        return train(data, **options, root=root, out=work / row.name, progress=False)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, default="runs", help="folder for the checkpoints")
    args = parser.parse_args()
    for row in rows():
        if re.search(args.only, f"{row.group}/{row.name}"):
            print(f"{row.name}: {run(row, args.root, args.work).summary()}", flush=True)
            (args.out / row.group).mkdir(parents=True, exist_ok=True)
            stored = args.work / row.name / "result.json"
            shutil.copy(stored, args.out / row.group / f"{row.name}.json")
