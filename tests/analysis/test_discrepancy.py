import torch

from pyg_magna.analysis import attention_discrepancy
from pyg_magna.nn import GATConv, RMAGNAConv
from tests.analysis.cases import N, case, dense
from tests.support import assert_close


def test_equals_the_dense_definition():
    conv, x, edge_index = case()
    edge_index = edge_index.unique(dim=1)
    linked = torch.eye(N).index_put((edge_index[1], edge_index[0]), torch.tensor(1.0)).double()
    degree = linked.sum(1)
    expected = (dense(conv, x, edge_index)[0] - linked / degree[:, None]).norm(dim=2) / degree
    assert expected.max() > 0.01
    assert_close(attention_discrepancy(conv, x, edge_index), expected.T)


def test_equal_scores_give_zero_with_duplicates_masks_and_lone_nodes():
    _, x, edge_index = case()
    mask = torch.rand(edge_index.size(1)) < 0.5
    relational = {"edge_type": mask.long(), "edge_mask": mask}
    for conv, inputs in (
        (GATConv(5, 3, heads=2, add_self_loops=False), {}),
        (RMAGNAConv(5, 3, num_relations=2, heads=2), relational),
    ):
        assert attention_discrepancy(conv.double(), x, edge_index, **inputs).max() > 0.001
        for parameter in conv.parameters():
            parameter.data.zero_()
        assert_close(attention_discrepancy(conv, x, edge_index, **inputs), torch.zeros(N, 2))


def test_an_edge_of_weight_zero_does_not_count():
    conv, x, edge_index = case()
    kept = torch.rand(edge_index.size(1)) < 0.6
    found = attention_discrepancy(conv, x, edge_index, edge_weight=kept.double())
    assert_close(found, attention_discrepancy(conv, x, edge_index[:, kept]))
