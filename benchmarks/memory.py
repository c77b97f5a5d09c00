"""Peak resident memory of one step on the CPU, each implementation in a fresh process.

It counts the input, the prepared graph and the step, after a step on another graph has loaded all
code. Linux only.
"""

import json
import os
import re
from multiprocessing import get_context
from pathlib import Path

from benchmarks import graphs, harness, peers
from benchmarks.speed import CASES, FAMILY
from pyg_magna.kernels.cpu.runtime.memory import pool


def status_mb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak():
    pool.buffers.clear()  # Or the buffers that it still holds would be used uncounted.
    Path("/proc/self/clear_refs").write_text("5")


def in_fresh_process(function, *args):
    with get_context("spawn").Pool(1) as workers:
        return workers.apply(function, args)


def peak_mb(case, builder, edge_index, nodes):
    def step(edge_index, nodes):
        conv, x, grad = case.build(nodes, "cpu")
        harness.training_step(builder(conv, edge_index.clone(), nodes), conv, x, grad)()

    edge_index = edge_index.clone()  # Out of shared memory, which would count when first read.
    step(graphs.power_law(20_000, 20_000), 20_000)
    reset_peak()
    before = status_mb("VmRSS")
    step(edge_index, nodes)
    return round(status_mb("VmHWM") - before, 1)


if __name__ == "__main__":
    args, rows = harness.arguments(__doc__).parse_args(), []
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # Freed tensors then leave the resident set.
    for case in CASES["cpu"] + FAMILY:
        wanted = case.layer != "GAT" and case.graph not in ("Cora", "PubMed")
        if wanted and args.only in " ".join(map(str, case)):
            label, edge_index, nodes = graphs.load(case.graph, args.root)
            builders = {"pyg_magna": peers.ours, **peers.available("cpu", case.layer)}
            del builders["PyG compiled"]  # The compiler's own memory would count against it.
            builders |= {"recomputed": peers.recomputed} if case.layer == "MAGNA" else {}
            peaks = {
                name: in_fresh_process(peak_mb, case, builder, edge_index, nodes)
                for name, builder in builders.items()
            }
            rows.append(case.row(label, edge_index) | {"nodes": nodes, "peak_mb": peaks})
            print(json.dumps(rows[-1]), flush=True)
    harness.save(args.out, "memory_cpu", "cpu", rows=rows)
