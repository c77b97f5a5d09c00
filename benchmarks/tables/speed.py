"""The tables of docs/speed.md."""

from statistics import geometric_mean

from benchmarks.tables.cells import OURS, best_peer, case, medians, number, read, table


def _bound(ms):
    return ms["products"] > best_peer(ms) / 3


def speed(device, folder):
    result, rows, gains = read(folder, f"speed_{device}"), [], {}
    for row in result["rows"]:
        ms = medians(row)
        gain, bound = best_peer(ms) / ms[OURS], device == "cpu" and _bound(ms)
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
    measured = result["rows"]
    peers = [peer for peer in measured[0]["peak_mb"] if peer != "products"]
    for row in measured:
        peak = row["peak_mb"]
        share = f"1/{peak['PyG'] / peak[OURS]:.1f}" if peak.get("PyG") else ""
        degree = f"{row['edges'] / row['nodes']:.0f}"
        rows.append(
            [
                *case(row),
                degree,
                *(number(peak.get(peer)) if peer in row.get("ms", peak) else "" for peer in peers),
                share,
            ]
        )
    return table(
        ["Layer", "Graph", "Heads x channels", "Mean degree", *peers, "Share of PyG's"], rows
    )


def family(device, folder):
    rows = read(folder, f"family_{device}")["rows"]
    return table(
        ["Layer", "Graph", "Heads x channels", *rows[0]["ms"], "Gain on PyG", "On fastest peer"],
        [
            [*case(row), *map(number, ms.values())]
            + [f"{peer / ms[OURS]:.1f}x" for peer in (ms["PyG"], best_peer(ms))]
            for row, ms in zip(rows, map(medians, rows), strict=True)
        ],
    )


def drop_ins(folder):
    names, rows = [OURS, "PyG", "PyG compiled", "CSR", "DGL"], []
    for row in read(folder, "drop_ins_cpu")["rows"]:
        ms = medians(row)
        gains = [f"{peer / ms[OURS]:.1f}x" for peer in (ms["PyG"], best_peer(ms))]
        rows.append(
            [row["layer"], row["shape"], *(number(ms[k]) if k in ms else "" for k in names), *gains]
        )
    return table(["Layer", "Heads x channels", *names, "Gain on PyG", "On fastest peer"], rows)


def _before_and_after(rows, key, header, before):
    return table(
        [*header, "Gain"],
        [
            [row[key], number(ms[before]), number(ms[OURS]), f"{ms[before] / ms[OURS]:.1f}x"]
            for row, ms in zip(rows, map(medians, rows), strict=True)
        ],
    )


def batches(folder):
    rows = read(folder, "drop_ins_cpu")["batches"]
    return _before_and_after(
        rows, "layer", ["Layer", "A loop over the samples", "One call"], "loop"
    )


def models(folder):
    rows = read(folder, "models_cpu")["rows"]
    return _before_and_after(rows, "model", ["Model", "PyG", "After `accelerate`"], "PyG")


def sweep(folder):
    groups, rows = {}, []
    for row in read(folder, "sweep_cpu")["rows"]:
        groups.setdefault(row["group"], []).append((medians(row), row))
    for group, cases in groups.items():
        gains = [best_peer(ms) / ms[OURS] for ms, _ in cases]
        free = [gain for gain, (ms, _) in zip(gains, cases, strict=True) if not _bound(ms)]
        least, (_, row) = min(zip(gains, cases, strict=True), key=lambda pair: pair[0])
        worst = "{layer}, {graph}, {edges:,} edges, {shape}, K={K}".format(**row)
        rows.append(
            [group, len(cases), f"{geometric_mean(gains):.1f}x"]
            + [f"{geometric_mean(free):.1f}x in {len(free)}", sum(gain < 2 for gain in gains)]
            + [f"{least:.1f}x: {worst}"]
        )
    return table(["Group", "Cases", "Gain", "Not bound by products", "Under 2x", "Worst"], rows)


def scaling(folder):
    rows = [
        [f"{row['nodes']:,}", f"{row['edges']:,}", row["K"], number(row["ms"][1])]
        + [f"{1e6 * row['ms'][1] / row['edges'] / row['K']:.1f}"]
        + [f"{row[name]:,}" for name in ("added_mb", "process_mb")]
        for row in read(folder, "scaling_cpu")["rows"]
    ]
    return table(
        ["Nodes", "Edges", "K", "ms", "ns per edge and hop", "MB added", "Process MB"], rows
    )


def recipes(folder):
    rows = read(folder, "epochs_cpu")["recipes"]
    return table(
        ["Recipe", "ms an epoch", "On PyG's layer", "Gain"],
        [
            [f"`{row['run']}`", *map(number, ms.values()), f"{ms['PyG'] / ms[OURS]:.1f}x"]
            for row, ms in zip(rows, map(medians, rows), strict=True)
        ],
    )


def commands(folder):
    rows = []
    for row in read(folder, "epochs_cpu")["commands"]:
        total = sum(row["ms"].values())
        shares = [f"{ms / total:.0%}" for ms in row["ms"].values()]
        rows.append([f"`{row['run']}`", f"{row['load_ms']:,}", number(total), *shares])
    header = ["Run", "ms to load, once", "ms an epoch", "Gradients", "Optimiser", "Validation"]
    return table(header, rows)


def bandwidth(device, folder):
    result = read(folder, f"bandwidth_{device}")
    columns = result["rows"]
    rows = [
        [f"`{name}`", *(f"{row['kernels'][name]['gb_per_s']:,}" for row in columns)]
        for name in columns[0]["kernels"]
    ]
    limits = f"A copy of 1 GiB moves {result['copy_gb_per_s']:,} GB/s, read plus written."
    if "torch_gflops" in result:
        rows.append(["Projection, in GFLOP/s", *(f"{row['product_gflops']:,}" for row in columns)])
        limits += (
            f" The best matrix product ran at {result['best_gflops']:,} GFLOP/s, and "
            f"torch's on two large squares at {result['torch_gflops']:,}."
        )
    header = ["GB/s", *(" ".join(case(row)[1:]) for row in columns)]
    return f"{table(header, rows)}\n\n{limits}"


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
    names = [name for name in max((row["ms"] for row in rows), key=len) if name != "plain"]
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
