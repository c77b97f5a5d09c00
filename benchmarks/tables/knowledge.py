"""The tables of PathMAGNA's accuracy and speed."""

from benchmarks.knowledge import INDUCTIVE
from benchmarks.tables.cells import OURS, best_peer, medians, number, read, table

TITLES = {"wn18rr": "WN18RR", "fb15k-237": "FB15k-237", "kinship": "Kinship", "umls": "UMLS"}


def _cell(values):
    if values is None:
        return ""
    return f"{values['mean']:.3f}" + f" ± {values['std']:.3f}" * (len(values["runs"]) > 1)


def path_accuracy(folder):
    rows = []
    for name, title in (TITLES | {each.lower(): f"`{each}_ind`" for each in INDUCTIVE}).items():
        run = read(folder / "paths", f"{name}-path-magna")
        test = run.get("new_entities", run["test"])
        paths = test.get("path_mrr", test["mrr"])
        scores = run["val"]["mrr"], test["mrr"], test["hits@1"], test["hits@10"], paths
        cells = map(_cell, (*scores, test.get("embedding_mrr")))
        rows.append([title, len(run["seeds"]), *cells, f"{run['cpu_seconds'] / 60:.1f}"])
    header = ["Data", "Seeds", "Validation MRR", "Test MRR", "Hits@1", "Hits@10", "Paths alone"]
    return table([*header, "Embeddings alone", "Core-minutes a seed"], rows)


def path_hops(folder):
    result = read(folder, "paths_cpu")
    rows = [
        [
            TITLES[row["graph"]],
            row["queries"],
            *(number(ms / row["queries"]) for ms in medians(row).values()),
            f"{best_peer(medians(row)) / medians(row)[OURS]:.1f}x",
        ]
        for row in result["hops"]
    ]
    names = [f"{name} ms" for name in result["hops"][0]["ms"]]
    return table(["Graph", "Queries", *names, "Over the fastest peer"], rows)


def path_queries(folder):
    result = read(folder, "paths_cpu")
    rows = [
        [TITLES[row["graph"]], row["hops"], row["frontier"] or "All", number(row["ms"])]
        for row in result["steps"]
    ]
    return table(["Graph", "Hops", "Frontier", "ms a training query"], rows, result)
