"""What a process pays before its first step: imports, compilation and the compile cache."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks import harness

FIRST_STEP = """
import time, torch, torch_geometric.nn
x, edge_index = torch.randn(100, 64, requires_grad=True), torch.randint(100, (2, 400))
torch_geometric.nn.GATConv(64, 8, 8)(x, edge_index).sum().backward()
start = time.perf_counter()
from pyg_magna.nn import MAGNAConv
imported = time.perf_counter()
MAGNAConv(64, 8, 8, dropout=0.5)(x, edge_index).sum().backward()
print(imported - start, time.perf_counter() - imported)
"""

if __name__ == "__main__":
    args = harness.arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as cache:
        env, command = os.environ | {"NUMBA_CACHE_DIR": cache}, [sys.executable, "-c", FIRST_STEP]
        cold, warm = (
            list(map(float, subprocess.check_output(command, env=env).split())) for _ in "ab"
        )
    start = time.perf_counter()
    subprocess.check_output([sys.executable, "-m", "pyg_magna", "--help"])
    seconds = {
        "`pyg-magna --help`": time.perf_counter() - start,
        "`import pyg_magna.nn`, after PyG": warm[0],
        "First MAGNA step ever, with compilation": cold[1],
        "First step of a later process": warm[1],
    }
    print(
        harness.save(
            args.out, "startup_cpu", "cpu", seconds={k: round(v, 3) for k, v in seconds.items()}
        )
    )
