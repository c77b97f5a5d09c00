"""Rewrite the tables in docs/ from the stored results. Each stands between two comments."""

import json
import re
from functools import partial
from statistics import geometric_mean

from benchmarks.harness import RESULTS

OURS = "pyg_magna"


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def table(header, rows, result=None):
    lines = [header, ["---"] * len(header), *rows]
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    if result is None:
        return text
    versions = ", ".join(
        f"{name} {number}" for name, number in result["versions"].items() if number
    )
    return f"{text}\n\n{result['hardware']}; {versions}."


def number(value):
    return "out of memory" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def medians(row):
    return {name: quartiles and quartiles[1] for name, quartiles in row["ms"].items()}


def best_peer(values):
    return min(value for name, value in values.items() if value and name not in (OURS, "products"))


def case(row):
    return row["layer"], row["graph"], row["shape"]


def speed(device, folder):
    result, rows, gains = read(folder, f"speed_{device}"), [], {}
    for row in result["rows"]:
        ms = medians(row)
        gain, bound = (
            best_peer(ms) / ms[OURS],
            device == "cpu" and ms["products"] > best_peer(ms) / 3,
        )
        note = f" ({ms[OURS] / ms['products']:.2f}x products)" if bound else ""
        rows.append([*case(row), *map(number, ms.values()), f"{gain:.1f}x{note}"])
        if not bound:
            gains[row["layer"], row["graph"]] = gain

    def mean(*left_out):
        kept = {key: gain for key, gain in gains.items() if not key[1].endswith(left_out)}
        by_layer = [
            f"{layer} {geometric_mean(gain for key, gain in kept.items() if key[0] == layer):.1f}x"
            for layer in dict.fromkeys(layer for layer, _ in kept)
        ]
        return f"**{geometric_mean(kept.values()):.1f}x** ({', '.join(by_layer)})"

    summary = f"Geometric mean of the cases that products do not bound: {mean()}."
    if device == "cuda":
        summary = (
            f"Geometric mean without Cora: {mean('Cora', '20 graphs')} with one PPI graph, and "
            f"{mean('Cora', 'PPI')} with the 20 as one batch."
        )
    header = [
        "Layer",
        "Graph",
        "Heads x channels",
        *result["rows"][0]["ms"],
        "Gain on fastest peer",
    ]
    return f"{table(header, rows, result)}\n\n{summary}"


def memory(name, folder):
    result, rows = read(folder, name), []
    measured = [row for row in result["rows"] if row["layer"] == "MAGNA" or "cuda" in name]
    peers = [peer for peer in measured[0]["peak_mb"] if peer != "products"]
    for row in measured:
        peak = row["peak_mb"]
        share = f"1/{peak['PyG'] / peak[OURS]:.1f}" if peak.get("PyG") else ""
        degree = f"{row['edges'] / row['nodes']:.0f}"
        rows.append([*case(row), degree, *(number(peak.get(peer)) for peer in peers), share])
    return table(
        ["Layer", "Graph", "Heads x channels", "Mean degree", *peers, "Share of PyG's"], rows
    )


def bandwidth(device, folder):
    result = read(folder, f"bandwidth_{device}")
    rows = [
        [*case(row)[1:]]
        + [
            f"{number(row[way]['ms'])} ms, {row[way]['gb_per_s']:,} GB/s"
            for way in ("forward", "backward")
        ]
        for row in result["rows"]
    ]
    text = table(["Graph", "Heads x channels", "Forward hop", "Backward hop"], rows)
    return f"{text}\n\nA copy of 1 GiB moves {result['copy_gb_per_s']:,} GB/s, read plus written."


def relations(folder):
    result = read(folder, "relations_cpu")
    rows = [
        [row["graph"], name, number(ms), f"{ms / medians(row)['RMAGNAConv']:.2f}"]
        for row in result["rows"]
        for name, ms in medians(row).items()
    ]
    return table(["Graph", "Implementation", "ms", "Relative to `RMAGNAConv`"], rows)


def options(folder):
    rows = read(folder, "options_cpu")["rows"]
    names = [name for name in rows[-1]["ms"] if name != "plain"]
    return table(
        ["Layer", "Graph", "Heads x channels", *names],
        [
            [*case(row), *(f"{ms[name] / ms['plain']:.2f}" if name in ms else "" for name in names)]
            for row, ms in zip(rows, map(medians, rows), strict=True)
        ],
    )


def startup(folder):
    rows = read(folder, "startup_cpu")["seconds"].items()
    return table(["What", "Seconds"], [[name, f"{seconds:.2f}"] for name, seconds in rows])


def accuracy(group, metrics, folder):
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


TABLES = {
    "speed_cpu": partial(speed, "cpu"),
    "speed_cuda": partial(speed, "cuda"),
    "memory_cpu": partial(memory, "memory_cpu"),
    "memory_cuda": partial(memory, "speed_cuda"),
    "bandwidth_cpu": partial(bandwidth, "cpu"),
    "bandwidth_cuda": partial(bandwidth, "cuda"),
    "relations": relations,
    "options": options,
    "startup": startup,
    "nodes": partial(accuracy, "nodes", ["accuracy"]),
    "sampling": partial(accuracy, "sampling", ["accuracy"]),
    "triples": partial(accuracy, "triples", ["mrr", "hits@1", "hits@3", "hits@10", "mr"]),
}


def with_current_tables(text):
    def replace(match):
        return f"<!-- {match[1]} -->\n{TABLES[match[1]](RESULTS)}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", replace, text, flags=re.S)


if __name__ == "__main__":
    for page in (RESULTS.parent.parent / "docs").glob("*.md"):
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
