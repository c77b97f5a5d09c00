"""Each private name of PyG that the layers use, taken away."""

import pytest
from torch_geometric.nn import MessagePassing

from pyg_magna import _compat, backend, nn
from tests.support import assert_close, awkward_graph, features


def assert_only_the_reference_runs(conv, expected, args, reason):
    assert_close(conv(*args), expected)
    with backend("fused"), pytest.raises(RuntimeError, match=reason):
        conv(*args)


def test_hooks_out_of_sight(monkeypatch):
    conv, args = nn.GATConv(4, 5, 3).double(), (features(12, 4), awkward_graph())
    expected = conv(*args)
    monkeypatch.setattr(_compat, "_MESSAGE_HOOKS", ["_another_name"])
    assert_only_the_reference_runs(conv, expected, args, "hook")


def test_generated_code_under_another_name(monkeypatch):
    conv, args = nn.GATConv(4, 5, 3).double(), (features(12, 4), awkward_graph())
    monkeypatch.setattr(nn.GATConv.propagate, "__module__", "another_name")
    child = type("Child", (nn.GATConv,), {})(4, 5, 3).double()
    child.load_state_dict(conv.state_dict())
    assert_only_the_reference_runs(child, conv(*args), args, "overridden")


@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv, nn.MAGNAConv])
def test_no_generated_code(layer, monkeypatch):
    monkeypatch.delattr(MessagePassing, "_set_jittable_templates")
    options = {"K": 1} if layer is nn.MAGNAConv else {}
    conv, args = (
        type("Fresh", (layer,), {})(4, 5, 3, **options).double(),
        (features(12, 4), awkward_graph()),
    )
    assert type(conv).propagate is MessagePassing.propagate
    with backend("fused"):
        expected = conv(*args)
    with backend("reference"):
        assert_close(conv(*args), expected)
