"""A hash that tells data sets apart."""

import torch
import xxhash
from torch import Tensor


def fingerprint(*tensors: Tensor) -> str:
    """Runs and searches store it, so what a task passes here must never change."""
    digest = xxhash.xxh3_64()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
