"""The host's side of a Triton launch, with a stand-in for the GPU."""

from types import SimpleNamespace

import pytest
import torch

from pyg_magna import _compat

triton = pytest.importorskip("triton")


@pytest.mark.parametrize("version, direct", [("3.9.0", True), ("3.10.0", False), ("4.0.0", False)])
def test_only_a_known_triton_is_launched_directly(version, direct, monkeypatch):
    from pyg_magna.kernels.cuda import elementwise, launch

    public, private = [], []

    class Function:
        def __getitem__(self, grid):
            compiled = SimpleNamespace(
                run=lambda *args: private.append(args), function="f", packed_metadata="m"
            )
            return lambda *args, **options: public.append((grid, args)) or compiled

    monkeypatch.setattr(launch, "INTERPRETED", False)
    monkeypatch.setattr(triton, "__version__", version)
    monkeypatch.setattr(_compat, "current_cuda_device", lambda: -1)
    monkeypatch.setattr(_compat, "current_cuda_stream", lambda device: "stream")
    monkeypatch.setattr(elementwise._move_rows, "function", Function())
    monkeypatch.setattr(elementwise._move_rows, "variants", launch.defaultdict(dict))
    x, rows, out = torch.ones(5, 3), torch.arange(5), torch.ones(5, 3)
    for _ in range(2):
        elementwise.move_rows(x=x, x_row=rows, out=out)
    assert public[0] == ((1, 1, 1), (x, rows, out, None, 5, 3, 256, 4))
    addresses = x.data_ptr(), rows.data_ptr(), out.data_ptr()
    expected = 1, 1, 1, "stream", "f", "m", None, None, None, *addresses, None, 5, 3, 256, 4
    assert (len(public), private) == ((1, [expected]) if direct else (2, []))

    elementwise.move_rows(x=x.double(), x_row=rows, out=out)  # Each is another variant.
    elementwise.move_rows(x=x, x_row=rows, out=out, out_row=rows)
    elementwise.move_rows(x=torch.ones(6, 3)[1:], x_row=rows, out=out)
    elementwise.move_rows(x=x, x_row=rows, out=torch.ones(5, 2))
    assert len(private) == direct
