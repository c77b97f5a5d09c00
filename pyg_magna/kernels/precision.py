"""Which precision holds what."""

import torch

STORAGE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def compute_dtype(storage: torch.dtype) -> torch.dtype:
    """Scores and sums are never narrower than fp32."""
    return torch.float64 if storage == torch.float64 else torch.float32


def cast_to(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """``x.to(dtype)``, which takes a microsecond even when it has nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)
