"""The tables of docs/distributed.md, and its formulas."""

from benchmarks.tables.cells import number, read, table

MB = 2**20


def held(*, nodes, edges, features, width, heads, K, blocks, ranks, **_):
    weights = 4 * (edges + nodes) * heads / ranks * (blocks + 1)
    return 32 * edges + weights + 4 * nodes / ranks * (features + width * (blocks * (K + 8) + 6))


def sent(*, nodes, width, heads, blocks, parameters, ranks, **_):
    return (16 * blocks * nodes / ranks * (width + heads) + 8 * parameters) * (ranks - 1) / ranks


def _model(row):
    return f"`{row['model']}`, width {row['width']}, {row['heads']} heads, K = {row['K']}"


def sizes(folder):
    result, rows = read(folder, "sharding_sizes"), []
    alone = {_model(row): row["peak_mb"] for row in result["rows"] if row["ranks"] == 1}
    for row in result["rows"]:
        shape, peak = result | row, row["peak_mb"]
        formulas = number(held(**shape) / MB), f"{sent(**shape) / MB:.1f}"
        formulas = formulas if row["model"] == "MAGNA" else ("", "")
        memory = number(peak), formulas[0], f"{peak / alone[_model(row)]:.2f}"
        traffic = f"{row['sent_mb']:.1f}", formulas[1]
        rows.append([_model(row), row["ranks"], *memory, *traffic])
    header = "Held, MiB", "Formula", "Share of one process's", "Sent, MiB", "Formula"
    return table(["Model", "Ranks", *header], rows, result)


def speed(folder):
    result, rows = read(folder, "sharding_speed"), []
    for row in result["rows"]:
        alone, sharded = (row["ms"][name][1] for name in ("alone", "sharded"))
        rows.append([_model(row), number(alone), number(sharded), f"{alone / sharded:.2f}x"])
    return table(["Model", "One process, ms", "Two ranks, ms", "Speed-up"], rows, result)


def estimate(folder):
    def most_nodes(width, degree, ranks):
        shape = {"features": 128, "width": width, "heads": 8, "K": 6, "blocks": 2, "ranks": ranks}
        per_node = held(nodes=1, edges=degree, **shape) + 8 * degree + 40
        return min(0.9 * 80e9 / per_node, 2**31 / (degree + 1)) / 1e6

    rows = []
    for width in 64, 256:
        for degree in 10, 50:
            nodes, alone = most_nodes(width, degree, 8), most_nodes(width, degree, 1)
            rows.append([width, degree, f"{nodes:.0f}", f"{nodes * degree:,.0f}", f"{alone:.1f}"])
    header = "Nodes, millions", "Edges, millions", "Nodes on one GPU, millions"
    return table(["Width", "Mean degree", *header], rows)
