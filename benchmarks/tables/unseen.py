"""The tables of docs/accuracy.md about the default for node data and the README's swap."""

import statistics
from collections import Counter

from benchmarks.baselines import ABLATIONS
from benchmarks.tables.accuracy import ABLATION_TITLES, spread
from benchmarks.tables.cells import read, table
from benchmarks.unseen import FURTHER, MAIN, WITH_LABELS, usual_recipe

TITLES = {
    "minesweeper": "Minesweeper (AUC)",
    "chameleon": "Chameleon, filtered",
    "actor": "Actor",
    "cora": "Cora",
    "citeseer": "CiteSeer",
    "pubmed": "PubMed",
    "cora-60": "Cora",
    "citeseer-60": "CiteSeer",
    "pubmed-60": "PubMed",
    "twitch-mature": "Twitch, `mature` (AUC)",
    "twitch-partner": "Twitch, `partner` (AUC)",
}
PUBLISHED_GAT = {
    "minesweeper": 97.7,
    "chameleon": 44.1,
    "cora": 83.0,
    "citeseer": 72.5,
    "pubmed": 79.0,
}


def _runs(folder, graph, variant):
    return read(folder / "unseen", f"{graph}-{variant}")["runs"]


def _scores(runs, part="test"):
    return [run[part].get("roc_auc", run[part]["accuracy"]) for run in runs]


def _summary(runs):
    """The majority class's score, the winning recipes and the time."""
    chosen = Counter(run["recipe"] for run in runs).most_common()
    return [
        f"{100 * statistics.fmean(_scores(runs, 'majority')):.1f}",
        ", ".join(f"`{name}` ({count})" for name, count in chosen),
        f"{statistics.fmean(run['cpu_seconds'] for run in runs):.0f}",
    ]


def default(folder):
    rows = []
    for graph in MAIN:
        runs = _runs(folder, graph, "default")
        test = spread(_scores(runs))
        unlabelled = "The same"
        if graph in WITH_LABELS:
            unlabelled = spread(_scores(_runs(folder, graph, "no-labels")))
        published = PUBLISHED_GAT.get(graph, "")
        rows.append([TITLES[graph], len(runs), test, unlabelled, published, *_summary(runs)])
    header = ["Graph", "Runs", "Default", "No labels as input", "Published GAT"]
    return table([*header, "Majority class", "Recipe chosen", "CPU seconds a run"], rows)


def further(folder):
    rows = []
    for graph in FURTHER:
        runs = _runs(folder, graph, "default")
        rows.append([TITLES[graph], len(runs), spread(_scores(runs)), *_summary(runs)])
    header = ["Split 60/20/20", "Runs", "Default", "Majority class", "Recipe chosen"]
    return table([*header, "CPU seconds a run"], rows)


def default_ablations(folder):
    rows = []
    for graph in MAIN:
        changed = [_scores(_runs(folder, graph, variant)) for variant in ABLATIONS]
        whole = _scores(_runs(folder, graph, "default"))[: len(changed[0])]
        recipe = usual_recipe(read(folder / "unseen", f"{graph}-default"))
        rows.append([TITLES[graph], f"`{recipe}`", len(whole), *map(spread, [whole, *changed])])
    return table(["Graph", "Recipe", "Runs", "Default", *ABLATION_TITLES], rows)


def swap(folder):
    rows, gains = [], []
    for graph in MAIN:
        gat, magna = (_scores(_runs(folder, graph, f"example-{conv}")) for conv in ("gat", "magna"))
        gains.append(100 * (statistics.fmean(magna) - statistics.fmean(gat)))
        rows.append([TITLES[graph], len(gat), spread(gat), spread(magna), f"{gains[-1]:+.1f}"])
    rows.append(["Mean", "", "", "", f"{statistics.fmean(gains):+.1f}"])
    return table(["Graph", "Runs", "`GATConv`", "`MAGNAConv`", "Difference"], rows)
