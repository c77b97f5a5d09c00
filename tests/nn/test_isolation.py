"""What one layer or class does leaves all others alone. PyG's generated code makes that hard."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from pyg_magna import accelerate, backend, nn
from tests.layers import each_gat_like_pair, each_pair, twins
from tests.support import assert_close, awkward_graph, features, run_python


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, -1])
def test_any_order_of_construction(step):
    run_python(
        """
        import copy, sys, torch, torch_geometric.nn as pyg
        from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
        from pyg_magna import accelerate, backend, nn

        x, edges = torch.randn(3, 4).double(), torch.tensor([[0, 1], [1, 2]])

        def explained(layer, clear):
            conv = layer(4, 5, 3)
            set_masks(conv, torch.zeros(2), edges)
            if clear:
                clear_masks(conv)
            return conv

        def obeys_masks(conv):
            mask = torch.zeros(2, requires_grad=True)
            set_masks(conv, mask, edges)
            conv.double()(x, edges).square().sum().backward()
            assert mask.grad.count_nonzero() == 2, type(conv)
            clear_masks(conv)
            return conv

        class GATConv(nn.GATConv):
            pass

        builders = [
            lambda: accelerate(pyg.AttentiveFP(4, 4, 1, 2, 2, 2)).atom_convs[0],
            lambda: accelerate(explained(pyg.GATConv, clear=False)),
            lambda: accelerate(explained(pyg.GATv2Conv, clear=True)),
            lambda: copy.deepcopy(explained(nn.MAGNAConv, clear=False)),
            lambda: GATConv(4, 5, 3),
            lambda: pyg.GATv2Conv(4, 5, 3),
            lambda: nn.GATv2Conv(4, 5, 3),
        ]
        for conv in [build() for build in builders[:: int(sys.argv[1])]]:
            obeys_masks(conv)
        for layer in nn.GATConv, nn.GATv2Conv, nn.MAGNAConv, pyg.GATConv, pyg.GATv2Conv:
            conv = obeys_masks(layer(4, 5, 3))
            with backend("fused"):
                conv(x, edges)

        if sys.argv[1] == "1":  # PyKEEN lists MessagePassing's subclasses as it is imported.
            import importlib.util
            if importlib.util.find_spec("class_resolver"):
                from class_resolver import ClassResolver
                ClassResolver.from_subclasses(pyg.MessagePassing, suffix="Conv")
        """,
        step,
    )


@each_gat_like_pair
def test_subclasses_may_share_a_name(pair):
    base, (ours, _) = pair[0], twins(pair, lambda layer: layer(4, 5, 3, bias=False))
    one_hop = {"K": 1, "alpha": 0.0} if base is nn.MAGNAConv else {}
    vars(ours).update(one_hop)

    def first():
        class GATConv(base):
            def message(self, x_j, alpha):
                return 2 * super().message(x_j, alpha)

        return GATConv

    def second(parent):
        class GATConv(parent):
            def message(self, x_j, alpha, index):
                return 3 * super().message(x_j, alpha)

        return GATConv

    x, edges = features(12, 4), awkward_graph()
    for factor, layer in (2, first()), (6, second(first())):
        conv = layer(4, 5, 3, bias=False, **one_hop).double()
        conv.load_state_dict(ours.state_dict())
        assert_close(conv(x, edges), factor * ours(x, edges))


def test_a_subclass_may_pass_messages_of_its_own():
    class Scaled(nn.GATConv):
        def forward(self, x, edge_index):
            # propagate_type: (x: Tensor, scale: Tensor)
            return self.propagate(edge_index, x=x, scale=x[edge_index[1]])

        def message(self, x_j: Tensor, scale: Tensor) -> Tensor:
            return x_j * scale

    x, edges = features(12, 4), awkward_graph()
    expected = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * x[edges[1]])
    assert_close(Scaled(4, 5)(x, edges), expected)


def test_an_inherited_override_of_propagate_is_kept():
    class Silent(nn.GATConv):
        def propagate(self, edge_index, size=None, **kwargs):
            return 0 * super().propagate(edge_index, size=size, **kwargs)

    class Child(Silent):
        pass

    assert Child(4, 5)(torch.randn(12, 4), awkward_graph()).count_nonzero() == 0


@each_pair
@pytest.mark.parametrize("to_parent", [True, False])
def test_an_override_of_propagate_obeys_masks(pair, to_parent):
    class Wrapped(pair[0]):
        def propagate(self, edge_index, size=None, **kwargs):
            base = pair[0] if to_parent else pyg.MessagePassing
            return base.propagate(self, edge_index, size=size, **kwargs)

    convs, x, edges = twins((pair[0], Wrapped)), features(12, 4), awkward_graph()
    set_masks(torch.nn.ModuleList(convs), torch.randn(46), edges)
    assert_close(*(conv(x, edges) for conv in convs))


@pytest.mark.parametrize(
    "change", [accelerate, lambda c: pickle.loads(pickle.dumps(accelerate(c)))]
)
def test_a_mask_survives_accelerating_and_pickling(change):
    pygs, x, edges = pyg.GATConv(4, 5, 3).double(), features(12, 4), awkward_graph()
    set_masks(pygs, torch.randn(46), edges)
    ours = change(copy.deepcopy(pygs))
    assert_close(ours(x, edges), pygs(x, edges))
    clear_masks(torch.nn.ModuleList([ours, pygs]))
    with backend("fused"):
        assert_close(ours(x, edges), pygs(x, edges))
