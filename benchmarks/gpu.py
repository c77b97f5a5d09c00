"""The GPU tests, then the GPU benchmarks, then their tables."""

import contextlib
import os
import subprocess
import sys
import time
import warnings
from multiprocessing import get_context

import pytest
import torch
import torch._inductor.config

from benchmarks import bandwidth, drop_ins, graphs, harness, peers, report, speed


def fill_compile_cache(case, root):
    """Compiling the peer takes far longer than timing it, so it happens beside the tests."""
    warnings.simplefilter("ignore")
    torch._inductor.config.compile_threads = 1
    _, edge_index, nodes = graphs.load(case.graph, root, "cuda")
    conv, x, grad = case.build(nodes, "cuda")
    for builder in peers.ours, peers.pyg_compiled:
        harness.training_step(builder(conv, edge_index, nodes), conv, x, grad)()


def main():
    args, start = harness.arguments(__doc__).parse_args(), time.perf_counter()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    options = ["-W", "ignore", "-p", "no:cacheprovider"]
    workers = str(min(8, max(1, (os.cpu_count() or 1) // 2)))
    tests = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "pytest",
            *options,
            "-m",
            "",
            "-n",
            workers,
            "-k",
            "cuda and not 31",
        ],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    small = [case for case in speed.CASES["cuda"] + speed.FAMILY if "60M" not in case.graph]
    for name in {case.graph for case in small}:
        graphs.load(name, args.root)  # Processes each data set once, before the workers read it.
    with contextlib.closing(get_context("spawn").Pool(len(small))) as pool:
        pool.starmap(fill_compile_cache, [(case, args.root) for case in small])
    pool.join()
    # These two need most of the GPU's memory to themselves.
    if tests.wait() or pytest.main([*options, "tests/kernels/test_cuda.py", "-k", "31"]):
        sys.exit("The GPU tests failed.")

    torch.cuda.empty_cache()
    speed.run(args, "cuda")
    drop_ins.run(args, "cuda")
    bandwidth.run(args, "cuda")
    tables = "\n\n".join(report.TABLES[name](args.out) for name in report.TABLES if "cuda" in name)
    (args.out / "gpu.md").write_text(tables + "\n")
    print(f"{tables}\n\nFinished in {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
