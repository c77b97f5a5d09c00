"""The peers compute our layers, and the check before timing would notice if not."""

import json

import pytest
import torch

from benchmarks import accuracy, baselines, graphs, harness, knowledge, peers, unseen
from pyg_magna.nn import GATConv, MAGNAConv, RMAGNAConv
from pyg_magna.tasks.kg.task import Completion
from pyg_magna.tasks.nodes.task import MaskedNodes
from pyg_magna.tasks.settings.presets import load_settings
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training.format_1 import own_settings
from tests.tasks.samples import communities


@pytest.mark.parametrize("peer", [peers.pyg, peers.csr])
@pytest.mark.parametrize("layer", [GATConv, MAGNAConv, RMAGNAConv])
def test_peers_agree(peer, layer):
    edge_index, x = graphs.power_law(50, 300), torch.randn(50, 15, requires_grad=True)
    kinds = [edge_index[0] % 3] if layer is RMAGNAConv else []
    conv = layer(15, 5, *[3 for _ in kinds], heads=3)

    def run(forward):
        return harness.training_step(forward, conv, x, x.detach())()

    expected = run(lambda x: conv(x, edge_index, *kinds))
    harness.check_agreement("peer", run(peer(conv, edge_index, 50, *kinds)), expected)
    with pytest.raises(AssertionError, match="disagrees"):
        harness.check_agreement("peer", run(peer(conv, edge_index.flip(0), 50, *kinds)), expected)


@pytest.mark.parametrize("layer", ["GATv2", "AGNN"])
def test_pair_peers_agree(layer):
    edge_index, (conv, x, grad) = (
        graphs.power_law(50, 300),
        harness.Case(layer, "", 3, 5).build(50, "cpu"),
    )
    steps = [
        harness.training_step(b(conv, edge_index, 50), conv, x, grad)
        for b in (peers.pyg, peers.ours)
    ]
    harness.check_agreement("PyG", *(step() for step in steps))


@pytest.mark.parametrize("family", graphs.FAMILIES)
def test_generated_graphs_have_about_the_edges_asked_for(family):
    edge_index, nodes = graphs.generate(family, 20_000)
    assert 15_000 < edge_index.size(1) < 22_000 and edge_index.max() == nodes - 1


@pytest.mark.parametrize("row", list(accuracy.rows()), ids=lambda row: row.name)
def test_stored_results_are_those_of_todays_presets(row):
    stored = json.loads((harness.RESULTS / row.group / f"{row.name}.json").read_text())
    assert (
        row.task.stored_settings(own_settings(stored["settings"], row.task.kind)) == row.resolved()
    )
    assert len(stored["seeds"]) == row.seeds * stored["folds"]


@pytest.mark.parametrize("row", list(unseen.rows()), ids=lambda row: row.name)
def test_stored_results_on_plain_data_are_those_of_todays_default(row):
    results = harness.RESULTS / "unseen"
    stored, arguments = (
        json.loads((results / f"{row.name}.json").read_text()),
        row.arguments(results),
    )
    with baselines.available():
        settings = load_settings(
            MaskedNodes, preset=arguments.get("preset"), changes=arguments.get("settings")
        )
    assert MaskedNodes.stored_settings(stored["settings"]) == settings
    assert len(stored["runs"]) == row.runs


@pytest.mark.parametrize("row", knowledge.ROWS, ids=lambda row: row.name)
def test_stored_results_on_triples_are_those_of_todays_presets(row):
    stored = json.loads((harness.RESULTS / row.group / f"{row.name}.json").read_text())
    settings = load_settings(Completion, dataset=row.dataset, model=row.model)
    assert Completion.stored_settings(stored["settings"]) == settings
    assert len(stored["seeds"]) == row.seeds


@pytest.mark.parametrize("gat", [False, True])
def test_the_gat_ablation_replaces_every_layer_of_every_recipe(gat):
    with baselines.available(gat=gat):
        for recipe in set_up(communities()).recipes().values():
            layers = {
                type(each) for each in recipe.task(torch.device("cpu")).build_model().modules()
            }
            assert layers & {GATConv, MAGNAConv} == {GATConv if gat else MAGNAConv}
