"""The copy of its data that a run keeps, so that it can answer without the user's files."""

import json
from pathlib import Path

import torch
from torch_geometric.data import Data

from pyg_magna.errors import UsageError, is_out_of_memory
from pyg_magna.tasks.data.form import Form, GraphData
from pyg_magna.tasks.training.files import write_atomically

FORMAT = 1


def save_own_data(path: Path, data: GraphData, *, fingerprint: str) -> None:
    """Each attribute of all graphs is one tensor, because thousands of small ones save slowly."""
    joined, lengths = {}, {}
    for name in data.graphs[0].keys():  # noqa: SIM118
        parts = [graph[name].T if name == "edge_index" else graph[name] for graph in data.graphs]
        # One graph's features are saved where they lie, unless a larger tensor would go with them.
        in_place = len(parts) == 1 and parts[0].nbytes == parts[0].untyped_storage().nbytes()
        joined[name] = parts[0].contiguous() if in_place else torch.cat(parts)
        lengths[name] = list(map(len, parts))
    if joined["x"].count_nonzero() < 0.1 * joined["x"].numel():
        joined["x"] = joined["x"].to_sparse()
    joined["edge_index"] = joined["edge_index"].int()
    content = {
        "format": FORMAT,
        "fingerprint": fingerprint,
        "tensors": joined,
        "lengths": lengths,
        "form": vars(data.form),
        "splits": data.splits,
        "ids": json.dumps(data.ids),  # A million strings would unpickle slowly.
        "rows": data.rows,
    }
    write_atomically(path, lambda file: torch.save(content, file))


def load_own_data(path: Path, *, fingerprint: str) -> GraphData:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if (content["format"], content["fingerprint"]) != (FORMAT, fingerprint):
            raise ValueError
        joined = {name: value.to_dense() for name, value in content["tensors"].items()}
        parts = {name: value.split(content["lengths"][name]) for name, value in joined.items()}
        graphs = [Data(**{name: parts[name][k] for name in parts}) for k in range(len(parts["x"]))]
        for graph in graphs:
            graph.edge_index = graph.edge_index.T.long().contiguous()
        ids, form = json.loads(content["ids"]), Form(**content["form"])
    except Exception as error:  # A damaged file can fail anywhere in the unpickler.
        if is_out_of_memory(error):
            raise
        raise UsageError(
            f"{path} is damaged, or not this run's; repeat the run's command to write it again"
        ) from error
    return GraphData(
        graphs=graphs, form=form, splits=content["splits"], ids=ids, rows=content["rows"]
    )
