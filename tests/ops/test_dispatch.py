from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import pytest
import torch

from pyg_magna import backend
from pyg_magna.ops import dispatch


@pytest.mark.parametrize(
    "installed, usable",
    [(None, False), ("3.4.0", False), ("3.6.0", True), ("3.10.0+git1234", True)],
)
def test_cuda_needs_a_supported_triton(installed, usable, monkeypatch):
    def version(name):
        if installed is None:
            raise PackageNotFoundError(name)
        return installed

    monkeypatch.setattr(dispatch, "version", version)
    monkeypatch.setattr(dispatch, "_HAS_TRITON", dispatch._has_triton())
    on_gpu = SimpleNamespace(dtype=torch.float, is_cuda=True)
    assert dispatch.use_fused(on_gpu) == usable
    if not usable:
        with backend("fused"), pytest.raises(RuntimeError, match="Triton"):
            dispatch.use_fused(on_gpu)
