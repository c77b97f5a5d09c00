"""The tables of docs/accuracy.md."""

import json
import statistics

from benchmarks.accuracy import PAPER_SIZE_OPTIONS
from benchmarks.baselines import ABLATIONS
from benchmarks.node_data import PLANETOID
from benchmarks.tables.cells import number, read, table

DATASETS = {
    "cora": "Cora",
    "citeseer": "CiteSeer",
    "pubmed": "PubMed",
    "ppi": "PPI (98.7% of the nodes)",
}
MODELS = {
    "magna": "MAGNA, our preset",
    "magna-paper": "MAGNA, small blocks of the paper's kind",
    "gat": "GAT, the paper's recipe",
    "gat-uniform": "GAT with uniform attention",
    "agnn": "AGNN",
    "gcn": "GCN",
    "appnp": "APPNP",
    "gat-two-hop": "GAT on the two-hop graph",
    "gat-gdc": "GAT on a diffused (GDC) graph",
}
PUBLISHED = {
    "magna": {"cora": 85.4, "citeseer": 73.7, "pubmed": 81.4},
    "gat": {"cora": 83.0, "citeseer": 72.5, "pubmed": 79.0, "ppi": 97.3},
    "gat-uniform": {"ppi": 93.4},
    "agnn": {"cora": 83.1, "citeseer": 71.7, "pubmed": 79.9},
}
PUBLISHED["magna-paper"] = PUBLISHED["magna"]
ABLATION_TITLES = "One hop", "Uniform attention", "GAT's layer"  # In the order of ABLATIONS.
PAPER_ABLATIONS = {
    "": ("Nothing changed", 85.4),
    "no-diffusion": ("No diffusion", 83.0),
    "no-layernorm": ("No LayerNorm", 83.8),
    "no-feed-forward": ("No feed-forward", 84.9),
    "uniform-attention": ("Uniform attention", ""),
}


def score(run, split="test"):
    """The mean and deviation, in percent, of a run's first metric."""
    values = next(iter(run[split].values()))
    return 100 * values["mean"], 100 * values["std"]


def _percent(run, split="test"):
    mean, deviation = score(run, split)
    return f"{mean:.1f}" + f" ± {deviation:.1f}" * (len(run["seeds"]) > 1)


def spread(scores):
    """The mean and deviation of several scores, in percent."""
    return f"{100 * statistics.fmean(scores):.1f} ± {100 * statistics.stdev(scores):.1f}"


def _minutes(run):
    seconds = run.get("cpu_seconds", run["seconds"]["mean"])
    return f"{seconds / 60:.2f}" + " (GPU)" * (run["device"] != "cpu")


def _stored(folder, name):
    return read(folder, name) if (folder / f"{name}.json").exists() else None


def nodes(folder):
    rows = []
    for name, title in DATASETS.items():
        runs = {
            model: run for model in MODELS if (run := _stored(folder / "nodes", f"{name}-{model}"))
        }
        best = max(map(score, runs.values()))
        for model, run in runs.items():
            test = f"**{_percent(run)}**" if score(run) == best else _percent(run)
            published = PUBLISHED.get(model, {}).get(name, "")
            cells = len(run["seeds"]), _percent(run, "val"), test, published, _minutes(run)
            rows.append([title * (model == "magna"), f"{MODELS[model]} (`{model}`)", *cells])
    header = ["Data", "Model", "Seeds", "Validation", "Test", "Published test", "Minutes a seed"]
    return table(header, rows)


def ablations(folder):
    rows = []
    for name in PLANETOID:
        runs = [read(folder / "ablations", f"{name}-magna-{variant}") for variant in ABLATIONS]
        whole = read(folder / "nodes", f"{name}-magna")["test"]["accuracy"]["runs"]
        same_seeds = whole[: len(runs[0]["seeds"])]
        rows.append([DATASETS[name], spread(same_seeds), *map(_percent, runs)])
    return table(["Test accuracy", "Preset", *ABLATION_TITLES], rows)


def paper_size(folder):
    rows = []
    for path in sorted((folder / "paper").glob("*.json")):
        run = read(path.parent, path.stem)
        settings = run["settings"]
        values = [settings["options"][name] for name in PAPER_SIZE_OPTIONS]
        values += [f"{settings[name]:g}" for name in ("lr", "weight_decay")]
        rows.append([*values, *run["best_epochs"], _percent(run, "val"), _percent(run)])
    names = [f"`{name}`" for name in (*PAPER_SIZE_OPTIONS, "lr", "weight_decay")]
    return table([*names, "Best epoch", "Validation", "Test"], rows)


def paper_ablations(folder):
    rows = []
    for variant, (title, published) in PAPER_ABLATIONS.items():
        group, suffix = ("ablations", f"-{variant}") if variant else ("nodes", "")
        rows.append([title, _percent(read(folder / group, f"cora-magna-paper{suffix}")), published])
    return table(["Cora, test accuracy", "`cora-magna-paper`", "Published, at full size"], rows)


def graphs(folder):
    rows = []
    for path in sorted((folder / "graphs").glob("*.json"), key=lambda path: path.stem):
        run = read(path.parent, path.stem)
        rows.append([f"`{path.stem}`", _percent(run, "val"), _percent(run), _minutes(run)])
    return table(["Run", "Validation", "Test", "Minutes a fold"], rows)


def runs(group, metrics, folder):
    rows = []
    for path in sorted((folder / group).glob("*.json")):
        run = json.loads(path.read_text())

        def cell(values, seeds=len(run["seeds"])):  # noqa: B008
            digits = 3 if values["mean"] <= 1 else 2 if values["mean"] < 100 else 0
            return f"{values['mean']:,.{digits}f}" + f" ± {values['std']:.{digits}f}" * (seeds > 1)

        cells = [cell(run["val"][metrics[0]]), *(cell(run["test"][name]) for name in metrics)]
        timing = [number(run["seconds"]["mean"])] if run["device"] == "cpu" else [""]
        rows.append([f"`{path.stem}`", len(run["seeds"]), *cells, run["device"], *timing])
    names = [f"Validation {metrics[0]}", *(f"Test {name}" for name in metrics)]
    return table(["Run", "Seeds", *names, "Device", "CPU seconds a seed"], rows)
