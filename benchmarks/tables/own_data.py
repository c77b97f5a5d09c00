"""The tables of docs/own_data.md."""

import statistics

from benchmarks.tables.accuracy import spread
from benchmarks.tables.cells import read, table

CASES = {
    "twitch-partner": ("Twitch, `partner` (AUC)", "Boosted trees"),
    "twitch-mature": ("Twitch, `mature` (AUC)", "Boosted trees"),
    "cora": ("Cora's edges and labels (accuracy)", "Label propagation"),
}


def own_accuracy(folder):
    rows = []
    for name, (title, peer) in CASES.items():
        runs = read(folder / "own_data", name)["runs"]
        ours, theirs = (spread([run[side] for run in runs]) for side in ("ours", "peer"))
        ahead = f"{sum(run['ours'] > run['peer'] for run in runs)} of {len(runs)}"
        seconds = f"{statistics.fmean(run['cpu_seconds'] for run in runs):.0f}"
        rows.append([title, ours, peer, theirs, ahead, seconds])
    header = ["Data", "Default", "Peer", "Its score", "Splits ahead", "CPU seconds a run"]
    return table(header, rows)


def own_loading(folder):
    result, rows = read(folder / "own_data", "loading"), []
    for nodes in sorted({run["nodes"] for run in result["runs"]}):
        runs = [run for run in result["runs"] if run["nodes"] == nodes]
        seconds = [run["cpu_seconds"] for run in runs]
        time = f"{statistics.fmean(seconds):.1f}"
        time += f" ± {statistics.stdev(seconds):.1f}" if len(runs) > 1 else ""
        peak = f"{max(run['peak_bytes'] for run in runs) / 1e9:.1f}"
        rows.append([f"{nodes:,}", f"{10 * nodes:,}", len(runs), time, peak])
    return table(["Nodes", "Edge rows", "Runs", "CPU seconds", "Peak GB"], rows, result)
