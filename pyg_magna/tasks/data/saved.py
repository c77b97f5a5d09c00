"""Reading graphs that ``torch.save`` or a PyG data set wrote, without running any of their code."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.feature_store import TensorAttr
from torch_geometric.data.graph_store import EdgeAttr
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from pyg_magna.errors import UsageError, is_out_of_memory
from pyg_magna.tasks.training import distributed

SUFFIXES = ".pt", ".pth"
_NUMBERS = [np.dtype(code) for code in "?bBhHiIlLqQefd"]
_ALLOWED: list[Any] = [
    *(Data, DataEdgeAttr, DataTensorAttr, GlobalStorage),
    *(HeteroData, EdgeAttr, TensorAttr, BaseStorage, EdgeStorage, NodeStorage),
    *(np.ndarray, np.dtype, *map(type, _NUMBERS)),
    # The functions that rebuild an array and a scalar have no public name.
    *(np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]),
]


def load_graphs(path: Path) -> object:
    try:
        # Each of several processes may need only a part, so they share the file's pages.
        mmap = distributed.world_size() > 1 and zipfile.is_zipfile(path)
        with torch.serialization.safe_globals(_ALLOWED):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        return _unpacked(content) if _is_processed(content) else content
    except Exception as error:  # A damaged file can fail anywhere in the unpickler.
        if is_out_of_memory(error):
            raise
        raise UsageError(
            f"cannot read {path} ({type(error).__name__}); it must come from torch.save, and hold "
            "only Data or HeteroData objects, tensors, arrays, lists and dicts. Save a data set as "
            "list(dataset)"
        ) from error


def _is_processed(content: object) -> bool:
    """A data set's processed file holds all its graphs joined, and where to cut them."""
    return (
        isinstance(content, tuple)
        and len(content) > 1
        and (content[1] is None or isinstance(content[1], dict))
    )


def _unpacked(content: tuple) -> InMemoryDataset:
    joined, slices = content[:2]
    if isinstance(joined, dict):
        joined = (HeteroData if content[-1] is HeteroData else Data).from_dict(joined)
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = joined, slices
    return dataset
