"""Running checks on several ranks that meet through a file."""

import multiprocessing
import sys
import traceback
from datetime import timedelta
from importlib import import_module

import torch
import torch.distributed as dist

from tests.support import run_python


def run_checks(folder, *names, ranks):
    """Run each function ``tests.distributed.MODULE.NAME`` on all ranks, in one set of processes."""
    code = "from tests.distributed.launch import main; main()"
    printed = run_python(code, folder / "store", ranks, *names)
    assert set(names) <= set(printed.split())


def main():
    store, ranks, *names = sys.argv[1:]
    checks = {name: _find(name) for name in names}
    # Forking after the imports pays for them once.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    processes = [
        context.Process(target=_run_rank, args=(store, rank, int(ranks), checks))
        for rank in range(int(ranks))
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


def _find(name):
    module, function = name.split(".")
    return getattr(import_module(f"tests.distributed.{module}"), function)


def _run_rank(store, rank, ranks, checks):
    torch.set_num_threads(1)
    options = {"rank": rank, "world_size": ranks, "timeout": timedelta(seconds=300)}
    dist.init_process_group("gloo", init_method=f"file://{store}", **options)
    try:
        for name, check in checks.items():
            torch.manual_seed(0)
            check()
            dist.barrier()
            if rank == 0:
                print(name, flush=True)
    except BaseException as error:
        if "by peer" not in str(error):  # Only the first failure is of interest.
            traceback.print_exc()
        sys.exit(1)
    dist.destroy_process_group()
