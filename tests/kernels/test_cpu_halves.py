"""The conversions to and from 16-bit floats round as torch's do, with and without F16C."""

import pytest
import torch

from pyg_magna.kernels.cpu import elementwise
from pyg_magna.kernels.cpu.simd import halves, target


def converted(x, dtype):
    out = torch.empty(len(x) // 8, 8, dtype=dtype)
    elementwise.move_rows(x=x.view(-1, 8), x_row=torch.arange(len(out)), out=out)
    return out.flatten()


@pytest.mark.parametrize(
    "dtype, instructions", [(torch.half, True), (torch.half, False), (torch.bfloat16, False)]
)
def test_every_number_and_every_tie(dtype, instructions, monkeypatch):
    monkeypatch.setattr(halves, "CONVERTS_HALF", instructions and target.CONVERTS_HALF)
    monkeypatch.setattr(target, "DESCRIPTION", f"{target.DESCRIPTION} {instructions}")
    monkeypatch.setattr(elementwise._move_rows, "variants", {})
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    narrow = torch.arange(-(2**15), 2**15).short().view(dtype)
    wide = narrow.float()
    torch.testing.assert_close(converted(narrow, torch.float), wide, **exactly)
    ties = wide / 2 + wide.roll(1) / 2
    near = [ties.nextafter(ties * factor) for factor in (0, 2)]
    wide = torch.cat([wide, ties, *near, wide * 1.0003, wide * 1e6])
    for source in wide, wide.double():
        torch.testing.assert_close(converted(source, dtype), wide.to(dtype), **exactly)
