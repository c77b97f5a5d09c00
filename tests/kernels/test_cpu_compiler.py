"""Compiling the CPU kernels, and their cache on disk."""

import os
import signal

import numba
import pytest
import torch
from llvmlite.binding import ExecutionEngine

from pyg_magna.kernels.cpu import elementwise
from pyg_magna.kernels.cpu.runtime import compiler
from pyg_magna.kernels.cpu.simd import target


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a kernel as a new process would, and says whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def run():
        monkeypatch.setattr(elementwise._move_rows, "variants", {})
        x, out = torch.randn(5, 3), torch.empty(5, 3)
        elementwise.move_rows(x=x, x_row=torch.arange(5).flip(0), out=out)
        assert torch.equal(out, x.flip(0))
        ((compiled, _),) = elementwise._move_rows.variants.values()
        return compiled.cache_hits > 0

    return run


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:600] + bytes(8 * [255]) + content[608:],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "sum"])
def test_a_damaged_cache_is_compiled_again(suffix, run, tmp_path):
    assert [run(), run()] == [False, True]
    for damage in DAMAGE.values():
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(damage(file.read_bytes()))
        assert [run(), run()] == [False, True]


def test_two_processors_share_no_file(run, tmp_path, monkeypatch):
    run()
    monkeypatch.setattr(target, "DESCRIPTION", target.DESCRIPTION.replace(target.NAME, "other"))
    assert not run() and len(list(tmp_path.rglob("*.nbi"))) == 2


def test_the_cache_is_keyed_by_the_sources_of_subfolders(monkeypatch):
    read = []
    monkeypatch.setattr(compiler, "_checksum", lambda files: read.extend(files) or b"")
    compiler._source_digest.__wrapped__()
    assert {"lanes.py", "launch.py", "hop.py", "masks.py"} <= {file.name for file in read}


def test_ctrl_c_inside_llvm_is_not_swallowed(run, monkeypatch):
    find_module = ExecutionEngine._find_module_ptr  # LLVM calls it through ctypes.

    def interrupted(*args):
        os.kill(os.getpid(), signal.SIGINT)
        return find_module(*args)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExecutionEngine, "_find_module_ptr", interrupted)
        run()
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert run()
