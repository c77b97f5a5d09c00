"""Running :class:`MAGNA` over a graph that does not fit the device, one block at a time.

A block looks K hops far, and a loader's batch holds one. But a node's attention depends only on
its neighbours. So the device finds the attention batch by batch, and the hops, which need no tensor
of edges x channels, run where the embeddings are kept.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch_geometric.loader import NeighborLoader
from tqdm import tqdm

from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.conv.rmagna_conv import RMAGNAConv
from pyg_magna.nn.models.count_encoder import in_degree
from pyg_magna.nn.models.magna_block import MAGNABlock
from pyg_magna.nn.reference._magna_utils import to_edge_list
from pyg_magna.ops import diffuse

if TYPE_CHECKING:
    from pyg_magna.nn.models.magna import MAGNA

ROWS = 2**16  # Nodes that go to the device at once.


class Batch(NamedTuple):
    """What a layer needs of a loader's batch. Its first ``size`` nodes have all their edges."""

    nodes: Tensor
    size: int
    edge_index: Tensor
    inputs: dict[str, Tensor]


@torch.no_grad()
def infer(
    model: "MAGNA",
    loader: NeighborLoader,
    *,
    device: torch.device,
    embedding_device: torch.device,
    progress_bar: bool,
    cache: bool,
) -> Tensor:
    first = model.blocks[0].conv
    if model.training:
        raise ValueError("'inference' needs a model in evaluation mode: call 'eval()' first")
    if first.aggr not in ("add", "sum") or first.flow != "source_to_target":
        raise ValueError("'inference' needs layers with the default 'aggr' and 'flow'")

    def by_rows(step: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        # A norm that acts per graph must see all nodes at once.
        rows = max(len(tensors[0]), 1) if model.supports_norm_batch else ROWS
        chunks = zip(*(x.split(rows) for x in tensors), strict=True)
        outs = (step(*(x.to(device) for x in chunk)).to(embedding_device) for chunk in chunks)
        return torch.cat(list(outs))

    cached = list(_batches(loader, first, device)) if cache else None
    outputs: list[Tensor] = []
    data, degrees = loader.data, []
    if model.degree_encoder is not None:
        degrees = [in_degree(data.x, data.adj_t if "adj_t" in data else data.edge_index)]
    x = by_rows(model._embed, data.x, *degrees)
    for layer, block in enumerate(model.blocks):
        conv, normed = block.conv, by_rows(block.norm_conv, x)
        batches = _batches(loader, conv, device) if cached is None else cached
        shown = tqdm(batches, f"Block {layer + 1}", len(loader), disable=not progress_bar)
        edge_index, alpha = _attention(conv, normed, shown, device)

        value = by_rows(conv.lin, normed).unflatten(1, (conv.heads, conv.out_channels))
        thetas = conv.hop_weights().to(value).flip(0)
        out = thetas[0] * value
        for theta in thetas[1:]:
            out = diffuse(out, edge_index, alpha, K=1, alpha=0.0) + theta * value

        x = by_rows(partial(_finish_block, block), x, normed, out)
        outputs = [x] if model.jk is None else [*outputs, x]
    return by_rows(lambda *rows: model._read_out(list(rows)), *outputs)


def _finish_block(block: MAGNABlock, x: Tensor, normed: Tensor, diffused: Tensor) -> Tensor:
    out = block.conv._combine_heads(diffused.flatten(1), normed, has_bias=False)
    return block._add_branches(x, out)


def _batches(loader: NeighborLoader, conv: MAGNAConv, device: torch.device) -> Iterator[Batch]:
    names = ["edge_weight"]
    if conv.edge_dim is not None:
        names.append("edge_type" if isinstance(conv, RMAGNAConv) else "edge_attr")
    for data in loader:
        edge_index = to_edge_list(data.adj_t if "adj_t" in data else data.edge_index).to(device)
        inputs = {name: data[name].to(device) for name in names if name in data}
        yield Batch(data.n_id, data.batch_size, edge_index, inputs)


def _attention(
    conv: MAGNAConv, x: Tensor, batches: Iterable[Batch], device: torch.device
) -> tuple[Tensor, Tensor]:
    """The edges of the whole graph, loops included, and their weights, on the device of ``x``."""
    edges, weights, seen = [], [], x.new_zeros(len(x), dtype=torch.long)
    for batch in batches:
        nodes = batch.nodes.to(x.device)
        _, (edge_index, alpha) = conv(
            x[nodes].to(device), batch.edge_index, return_attention_weights=True, **batch.inputs
        )
        complete = edge_index[1] < batch.size
        edges.append(nodes[edge_index[:, complete].to(x.device)])
        weights.append(alpha[complete].to(x))
        seen[nodes[: batch.size]] += 1
    if (seen != 1).any():
        raise ValueError("'loader' must visit every node once: leave out its 'input_nodes'")
    return torch.cat(edges, dim=1), torch.cat(weights)
