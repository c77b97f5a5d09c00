"""The pool of CPU buffers that never reach the user."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from pyg_magna.kernels.cpu.runtime import memory
from pyg_magna.nn import GATConv

MB = 1 << 20


@pytest.fixture
def pool():
    return memory.Pool()


def take(pool, size):
    return pool.take((size // 4, 1), torch.int32, torch.empty(0))


def held(pool):
    return sum(buffer.size for buffer in pool.buffers.values())


def test_live_buffers_never_share_memory(pool):
    def use(first):
        generator, kept = random.Random(first), {}
        for mark in range(first, first + 200):
            x = take(pool, generator.randrange(MB // 4, MB // 2)).fill_(mark)
            # Whatever holds on to the storage must keep it from being lent again.
            kept[mark] = generator.choice([x, x[-1], x.numpy(), x.detach()])
            if len(kept) > 8:
                gone = generator.choice(list(kept))
                assert (kept.pop(gone) == gone).all()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(use, [0, 1000, 2000]))


def test_a_freed_buffer_is_used_again(pool):
    storage = StorageWeakRef(take(pool, MB).untyped_storage())
    again = take(pool, MB - 64)
    assert StorageWeakRef(again.untyped_storage()) == storage and again.is_contiguous()


@pytest.mark.parametrize(
    "change", [lambda storage: storage.resize_(0), lambda storage: storage.share_memory_()]
)
def test_a_buffer_that_was_moved_is_not_used_again(change, pool):
    change(take(pool, MB).untyped_storage())
    again = take(pool, MB)
    assert again.untyped_storage().nbytes() == MB and not again.is_shared()


def test_small_requests_let_an_idle_buffer_go(pool, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(memory.time, "monotonic", lambda: clock[0])
    storage = StorageWeakRef(take(pool, 8 * MB).untyped_storage())
    take(pool, 16)
    assert not storage.expired()
    for _ in range(4):
        clock[0] += memory.IDLE_SECONDS / 2
        take(pool, MB), take(pool, 16)
    assert storage.expired() and held(pool) == MB


def test_growing_requests_do_not_pile_up(pool):
    for size in range(1, 30):
        take(pool, size * MB)
    assert held(pool) == 29 * MB


def test_the_pool_is_bounded(pool, monkeypatch):
    monkeypatch.setattr(memory, "POOL_BYTES", 3 * MB)
    assert len([take(pool, MB) for _ in range(5)]) == 5 and held(pool) == 3 * MB


def test_an_impossible_size_is_refused_by_torch(pool):
    with pytest.raises(RuntimeError, match="allocate"):
        take(pool, 1 << 50)


def test_a_layer_starts_no_thread(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    GATConv(4, 5, 3)(torch.randn(30_000, 4), torch.randint(30_000, (2, 30_000))).sum().backward()
