import pytest
import torch
import torch_geometric.nn as pyg

from pyg_magna import nn
from pyg_magna.distributed import ShardingError, shard
from pyg_magna.distributed.layout import split_heads
from tests.distributed.launch import run_checks

QUICK = [
    *[f"exactness.{name}" for name in ("models", "own_model", "gradients", "copies")],
    *[f"refusals.{name}" for name in ("code_across_nodes", "wrong_calls")],
    "training.default_step",
]
THOROUGH = [
    f"exactness.{name}"
    for name in (
        "dropout_masks",
        "layers",
        "shapes",
        "further_models",
        "lazy_layers",
        "recomputation",
        "second_order",
        "public_fallbacks",
    )
]


@pytest.mark.slow
def test_two_ranks(tmp_path):
    run_checks(tmp_path, *QUICK, ranks=2)


@pytest.mark.extended
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_layer_and_shape(ranks, tmp_path):
    run_checks(tmp_path, *THOROUGH, *[*QUICK, "exactness.subgroup"] * (ranks > 2), ranks=ranks)


@pytest.mark.extended
@pytest.mark.parametrize("ranks", [2, 3])
def test_training(ranks, tmp_path):
    run_checks(tmp_path, "training.further_steps", "training.whole_runs", ranks=ranks)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.parametrize(("heads", "channels"), [(1, 1), (1, 5), (2, 3), (3, 2), (8, 4)])
def test_the_parts_cover_every_column_once_and_in_order(heads, channels, ranks):
    parts = split_heads(heads, channels, ranks)
    columns = [h * channels + c for part in parts for h in part.heads for c in part.channels]
    assert len(parts) == ranks and columns == list(range(heads * channels))


class Overriding(nn.GATConv):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: pyg.GCNConv(2, 2), "passes messages"),
        (lambda: pyg.GATConv(2, 2), "accelerate"),
        (lambda: nn.MAGNAConv(2, 2, aggr="max"), "'aggr' is 'max'"),
        (lambda: Overriding(2, 2), "overrides 'forward'"),
        (lambda: pyg.GraphNorm(2), "different nodes"),
        (lambda: pyg.LayerNorm(2), "whole graph"),
        (lambda: torch.nn.Embedding(2, 2, max_norm=1), "max_norm"),
    ],
)
def test_a_module_is_refused_by_name(build, reason):
    module = build()
    with pytest.raises(ShardingError, match=rf"'part' \({type(module).__name__}\).*{reason}"):
        shard(torch.nn.ModuleDict({"part": module}))


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        shard(nn.MAGNAConv(2, 2))
