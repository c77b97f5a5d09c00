"""Rewrite the tables and charts in docs/ from the stored results. A table stands between two
comments."""

import re
from functools import partial

from benchmarks.harness import RESULTS
from benchmarks.tables import accuracy, knowledge, own_data, sharding, speed, unseen

TABLES = {
    **{
        f"{name}_{device}": partial(getattr(speed, name), device)
        for name in ("speed", "family", "bandwidth")
        for device in ("cpu", "cuda")
    },
    "memory_cpu": partial(speed.memory, "memory_cpu"),
    "memory_cuda": partial(speed.memory, "speed_cuda"),
    **{
        name: getattr(speed, name)
        for name in ("relations", "options", "startup", "sweep", "scaling", "recipes", "commands")
    },
    **{name: getattr(speed, name) for name in ("drop_ins", "batches", "models")},
    **{
        name: getattr(accuracy, name)
        for name in ("nodes", "ablations", "paper_size", "paper_ablations", "graphs")
    },
    **{name: getattr(unseen, name) for name in ("default", "further", "default_ablations", "swap")},
    **{f"sharding_{name}": getattr(sharding, name) for name in ("sizes", "speed", "estimate")},
    **{name: getattr(own_data, name) for name in ("own_accuracy", "own_loading")},
    **{name: getattr(knowledge, name) for name in ("path_accuracy", "path_hops", "path_queries")},
    "sampling": partial(accuracy.runs, "sampling", ["accuracy"]),
    "triples": partial(accuracy.runs, "triples", ["mrr", "hits@1", "hits@3", "hits@10", "mr"]),
}


def with_current_tables(text):
    def replace(match):
        return f"<!-- {match[1]} -->\n{TABLES[match[1]](RESULTS)}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", replace, text, flags=re.S)


if __name__ == "__main__":
    from benchmarks import charts

    docs = RESULTS.parent.parent / "docs"
    for page in docs.glob("*.md"):
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
    for draw in charts.speed, charts.curves:
        draw(RESULTS).savefig(docs / "images" / f"{draw.__name__}.png", dpi=110)
