"""The pool of large CPU buffers."""

import random
import sys

import pytest
import torch

from pyg_magna.kernels.cpu.runtime import memory
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the pool")


def buffer(size):
    return memory.empty((size, 1), torch.int32, torch.empty(0))


def test_live_buffers_never_share_memory(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_LEASES", 12)
    generator, kept = random.Random(0), {}
    for mark in range(300):
        x = buffer(generator.randrange(1, 3 << 20)).fill_(mark)
        # Whatever holds on to the storage must keep it from being lent again.
        kept[mark] = generator.choice([x, x[-1], x.numpy(), x.detach()])
        if len(kept) > 15:
            gone = generator.choice(list(kept))
            assert (kept.pop(gone) == gone).all()


def test_a_freed_buffer_is_used_again(monkeypatch):
    monkeypatch.setattr(memory, "_pool", memory._Pool())  # Other tests' buffers come and go.
    address = buffer(1 << 24).fill_(7).data_ptr()
    again = buffer(1 << 24)
    assert again.data_ptr() == address and again[-1] == 7


def test_pages_in_memory_are_preferred_to_new_ones():
    pool = memory._Pool()
    kept = pool.lend(40 << 20)  # Leaves a part of its region untouched.
    pool.lend(50 << 20)[0] = 7
    assert pool.lend(20 << 20)[0] == 7 and kept[0] == 0


def test_free_pages_go_back_and_live_ones_stay():
    run_python(
        """
        import os, time, torch
        from pyg_magna.kernels.cpu.runtime import memory

        def resident_mb():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

        memory.IDLE_SECONDS = 0.05
        before = resident_mb()
        buffers = [memory.empty([1 << 22], torch.float, torch.empty(0)).fill_(1) for _ in range(20)]
        kept = buffers[::10]
        assert resident_mb() > before + 300
        del buffers
        deadline = time.monotonic() + 60
        while resident_mb() > before + 60:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert all((x == 1).all() for x in kept)
        """
    )


def test_an_impossible_size_is_refused_by_torch():
    with pytest.raises(RuntimeError, match="allocate"):
        buffer(1 << 50)
