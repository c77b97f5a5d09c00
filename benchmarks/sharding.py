"""One graph on several ranks with one thread each, over gloo: memory, bytes sent and speed.

Memory is the peak resident set that one step adds to a fresh process, with its inputs, after a step
on another graph has loaded all code. Bytes are all that the process writes in a step. Linux only.
"""

import json
import os
import re
import statistics
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
import torch.distributed as dist

from benchmarks import graphs, harness
from benchmarks.memory import reset_peak, status_mb
from pyg_magna import nn
from pyg_magna.distributed import shard

FEATURES, CLASSES, BLOCKS = 64, 16, 2
ROUNDS = 7


class Case(NamedTuple):
    model: str
    width: int
    heads: int
    K: int
    nodes: int = 50_000
    edges: int = 500_000

    def build(self):
        torch.manual_seed(0)
        options = {"heads": self.heads, "K": self.K, "dropout": 0.1}
        return getattr(nn, self.model)(FEATURES, self.width, BLOCKS, CLASSES, **options)


CASES = [Case("MAGNA", 64, 8, 6), Case("MAGNA", 128, 8, 3), Case("GatedMAGNA", 64, 4, 2)]


def make_step(model, edge_index, nodes, ranks):
    x = torch.randn(nodes // ranks, FEATURES)
    y = torch.randint(CLASSES, (len(x),))

    def step():
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edge_index), y, reduction="sum").backward()

    return step


def written_mb():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1]) / 2**20


def measure_sizes(case, edge_index):
    ranks, model = dist.get_world_size(), case.build()
    model = shard(model) if ranks > 1 else model
    make_step(model, graphs.power_law(20_000, 20_000), 20_000, ranks)()
    reset_peak()
    resident = status_mb("VmRSS")
    step = make_step(model, edge_index.clone(), case.nodes, ranks)
    step()
    written = written_mb()
    step()  # The second finds the buffers that the first has left.
    return {
        "peak_mb": round(status_mb("VmHWM") - resident, 1),
        "sent_mb": round(written_mb() - written, 1),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
    }


def measure_time(case, edge_index):
    """Rounds alternate between the first rank alone and all ranks, so both share the noise."""
    alone = make_step(case.build(), edge_index, case.nodes, 1)
    steps = {
        "alone": alone if dist.get_rank() == 0 else lambda: None,
        "sharded": make_step(shard(case.build()), edge_index, case.nodes, dist.get_world_size()),
    }
    times = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            step()  # The other one left the caches and the heap to suit itself.
            dist.barrier()
            times[name].append(harness.milliseconds(step))
    return {
        name: [round(q, 1) for q in statistics.quantiles(samples, method="inclusive")]
        for name, samples in times.items()
    }


def _run_rank(measure, cases, store, rank, ranks):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    results = [measure(case, graphs.power_law(case.nodes, case.edges)) for case in cases]
    dist.destroy_process_group()
    return results


def on_ranks(measure, cases, ranks):
    """For each rank, the result of each case."""
    context = get_context("forkserver")
    context.set_forkserver_preload(["pyg_magna.distributed"])
    with TemporaryDirectory() as folder, context.Pool(ranks) as workers:
        jobs = [(measure, cases, Path(folder, "store"), rank, ranks) for rank in range(ranks)]
        return workers.starmap(_run_rank, jobs, chunksize=1)


def sizes(cases):
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # Freed tensors then leave the resident set.
    for case in cases:
        for ranks in 1, 2, 4:
            found = [result for (result,) in on_ranks(measure_sizes, [case], ranks)]
            most = {name: max(result[name] for result in found) for name in found[0]}
            yield case._asdict() | {"ranks": ranks} | most


def speed(cases):
    for case, times in zip(cases, on_ranks(measure_time, cases, ranks=2)[0], strict=True):
        yield case._asdict() | {"ms": times}


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("what", choices=["sizes", "speed"], help="speed needs two idle cores")
    args, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    chosen = [case for case in CASES if args.only in " ".join(map(str, case))]
    for row in {"sizes": sizes, "speed": speed}[args.what](chosen):
        rows.append(row)
        print(json.dumps(row), flush=True)
    shape = {"features": FEATURES, "blocks": BLOCKS}
    harness.save(args.out, f"sharding_{args.what}", "cpu", **shape, rows=rows)
