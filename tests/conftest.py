import os

import pytest
import torch

from pyg_magna.graph import prepared
from pyg_magna.kernels.protocol import kernels_for

# With TRITON_INTERPRET=1, CPU tensors go to the Triton kernels, through the GPU's own launchers.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:
    prepared.is_scheduled = lambda tensor: True

# Parallel test workers that each used every core would spend their time waiting on one another.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def filled_with_nan(allocate):
    return lambda *args: allocate(*args).fill_(torch.nan)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """A device whose fresh buffers hold NaN, so that an element left unwritten shows."""
    device = torch.empty(0, device=request.param).device
    kernels = kernels_for(torch.empty(0, device=device))
    for name in "empty", "scratch":
        monkeypatch.setattr(kernels, name, filled_with_nan(getattr(kernels, name)))
    return device


@pytest.fixture(params=["fused", "reference"])
def path(request):
    from pyg_magna import backend

    with backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
