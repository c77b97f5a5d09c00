import json

import pytest
import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor, to_undirected

from pyg_magna.errors import UsageError
from pyg_magna.tasks.nodes.consistency import disagreement
from pyg_magna.tasks.nodes.models import Stack
from tests.support import assert_close
from tests.tasks.samples import communities, make_task, quiet, separate_graphs


def test_separate_multi_label_graphs():
    run = quiet(separate_graphs(), epochs=60, settings={"batch_size": 2})
    assert run.result["test"]["micro_f1"]["mean"] > 0.8


def test_test_labels_play_no_part_in_training():
    data, changed = communities(), communities()
    changed.y = torch.where(data.test_mask, (data.y + 1) % 3, data.y)
    settings = {"consistency": 1.0, "node_dropout": 0.3}
    a, b = (quiet(each, settings=settings) for each in (data, changed))
    assert all(map(torch.equal, a.models[0].parameters(), b.models[0].parameters()))
    assert a.result["test"] != b.result["test"]


def test_sparse_features_give_the_dense_result():
    data = communities()
    data.x = torch.cat([data.x, torch.zeros(120, 60)], 1)
    task = make_task(data)
    model = task.build_model().eval()
    assert task.graph.x.layout == torch.sparse_csr
    torch.testing.assert_close(task.logits(model, task.graph), model(data.x, data.edge_index))


@pytest.mark.parametrize(
    "name, change",
    [
        ("y", lambda y: None),
        ("x", lambda x: x / 0),
        ("y", lambda y: y - 1),
        ("y", lambda y: y[1:]),
        ("y", lambda y: y * 10**9),
        ("val_mask", lambda mask: mask & False),
        ("val_mask", lambda mask: mask | True),
        ("train_mask", lambda mask: mask * 2),
    ],
)
def test_bad_data_is_named(name, change):
    data = communities()
    data[name] = change(data[name])
    with pytest.raises(UsageError, match=f"'{name}'"):
        quiet(data)


@pytest.mark.parametrize(
    "model, options",
    [("gat", {"projected_dropout": 0.5}), ("magna", {"layers": ["linear", "magna"]})],
)
def test_the_uniform_control_stays_uniform(model, options, tmp_path):
    (preset := tmp_path / "preset.json").write_text(
        json.dumps({"options": options | {"uniform": True}})
    )
    data = communities()
    net = quiet(data, model, preset=preset).models[0]
    for conv in [module for module in net.modules() if hasattr(module, "att_src")]:
        x = torch.randn(120, conv.in_channels)
        _, (edges, weights) = conv(x, data.edge_index, return_attention_weights=True)
        assert_close(weights, 1 / edges[1].bincount()[edges[1], None].expand_as(weights))


def test_disagreement_counts_only_confident_nodes():
    probabilities = torch.tensor([[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.3], [0.6, 0.4]]])
    sharpened = 0.8**2 / (0.8**2 + 0.2**2)
    expected = (0.9 - sharpened) ** 2 + (0.7 - sharpened) ** 2
    found = [
        float(disagreement(list(probabilities.log()), temperature=0.5, confidence=least))
        for least in (0.6, 0.95)
    ]
    assert found == pytest.approx([expected, 0])


def test_degree_scaling_gives_gcns_weights_on_any_form_of_graph():
    options = {"K": 1, "alpha": 0.0, "degree_power": 0.5, "uniform": True}
    model, data = Stack(6, 3, layers=["magna"], **options), communities()
    edges = to_undirected(remove_self_loops(data.edge_index)[0])
    gcn = GCNConv(6, 3)
    gcn.lin.weight = model.layers[0].lin.weight
    for adj in edges, to_torch_csr_tensor(edges):
        assert_close(model(data.x, adj), gcn(data.x, edges))
