"""Without any one private name of another library, the layers still give their result."""

import re
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from pyg_magna import _compat, backend, nn
from pyg_magna.kernels.cpu import elementwise
from pyg_magna.kernels.cpu.runtime import memory, threads
from pyg_magna.ops.projection import multiply
from tests.support import ROOT, assert_close, assert_same_function, awkward_graph, features, leaves

SOURCE = (ROOT / "pyg_magna/_compat.py").read_text("utf-8")
NAMES = re.findall(r"^(_\w+) = (?:_find|_owner|all)\(", SOURCE, re.M)


@pytest.mark.parametrize("name", NAMES)
def test_the_installed_release_has_the_name(name):
    assert getattr(_compat, name) is not None or "cuda" in name


def test_a_missing_name_is_none():
    assert _compat._find("torch:_C._gone") is _compat._owner("torch.gone:_flag") is None


@pytest.mark.parametrize("name", NAMES)
def test_a_layer_without_the_name(name, monkeypatch):
    conv, x, edges = nn.MAGNAConv(4, 5, 3, K=2).double(), features(12, 4), awkward_graph()
    with backend("reference"):
        expected, tangent = conv(x, edges), torch.func.jvp(lambda x: conv(x, edges), (x,), (x,))[1]
    monkeypatch.setattr(_compat, name, None)
    monkeypatch.setattr(memory, "_LEAST_POOLED", 0)

    assert_same_function(
        checkpoint(conv, x, edges, use_reentrant=False), expected, leaves(conv, x=x)
    )
    assert_close(torch.func.vmap(lambda x: conv(x, edges))(x[None])[0], expected)
    with forward_ad.dual_level():
        assert_close(
            forward_ad.unpack_dual(conv(forward_ad.make_dual(x, x), edges)).tangent, tangent
        )
    conv.lin.register_forward_hook(lambda module, args, out: 2 * out)
    assert not torch.allclose(conv(x, edges), expected)


@pytest.mark.parametrize("name", ["_count_modes", "_key_included", "_PRE_DISPATCH"])
def test_tracing_without_the_name(name, monkeypatch):
    monkeypatch.setattr(_compat, name, None)
    conv, x, edges = nn.GATConv(4, 5, 3).double(), features(12, 4), awkward_graph()
    expected, other = conv(x, edges), awkward_graph()
    conv(x, other)
    assert_close(make_fx(lambda x, edges: conv(x, edges))(x, other)(x, edges), expected)


def test_coalesced_matrices_without_the_private_accessors(monkeypatch):
    monkeypatch.setattr(_compat, "_uncoalesced_indices", None)
    monkeypatch.setattr(_compat, "_uncoalesced_values", None)
    x, weight = torch.randn(12, 4).double().relu(), features(15, 4)
    assert_close(multiply(x.to_sparse(), weight), x @ weight.T)


def test_the_public_apply(monkeypatch):
    monkeypatch.setattr(_compat, "_FunctionBase", None)
    assert _compat.direct_apply(_compat._Probe) == _compat._Probe.apply


@pytest.mark.parametrize("private", [True, False])
def test_an_assertion_on_the_device(private, monkeypatch):
    if not private:
        monkeypatch.setattr(_compat, "_assert_async", None)
    _compat.assert_on_device(torch.tensor(True), "wrong")
    with pytest.raises((RuntimeError, IndexError)):
        _compat.assert_on_device(torch.tensor(False), "wrong")


def test_the_public_cuda_device_and_stream(monkeypatch):
    monkeypatch.setattr(_compat, "_cuda_device", None)
    monkeypatch.setattr(_compat, "_cuda_stream", None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda k: SimpleNamespace(cuda_stream=10 * k))
    assert _compat.current_cuda_stream(_compat.current_cuda_device()) == 30


def test_threads_without_torchs_library(monkeypatch):
    monkeypatch.setattr(_compat, "_extension_file", None)
    assert threads._openmp.__wrapped__() is None


def test_a_kernel_without_numbas_private_names(monkeypatch):
    monkeypatch.setattr(_compat, "_find", lambda name: None)
    monkeypatch.setattr(_compat, "numba_without_runtime", _compat.numba_without_runtime.__wrapped__)
    monkeypatch.setattr(elementwise._move_rows, "variants", {})
    x, out = torch.randn(5, 3), torch.empty(5, 3)
    elementwise.move_rows(x=x, x_row=torch.arange(5).flip(0), out=out)
    assert torch.equal(out, x.flip(0))


def test_no_way_to_state_a_fact(monkeypatch):
    with pytest.raises(RuntimeError):
        _compat.assume(False)
    monkeypatch.setattr(_compat, "_check", None)
    assert _compat.assume(False) is None


def test_no_other_file_uses_a_private_name():
    private = re.compile(r"\b(torch|numba|triton|tl|torch_geometric)(\.\w+)*\._(?!_)")
    for file in (ROOT / "pyg_magna").rglob("*.py"):
        assert file.name == "_compat.py" or not private.search(file.read_text("utf-8")), file
