"""The processor that Numba compiles for: this machine's, unless Numba's settings name another."""

import platform
from contextlib import suppress

import numba
import torch
from llvmlite import binding


def _features() -> list[str]:
    features = numba.config.CPU_FEATURES
    if features is None:
        features = ""
        with suppress(RuntimeError):  # LLVM cannot list every processor's features.
            features = binding.get_host_cpu_features().flatten()
    enabled = [name[1:] for name in features.split(",") if name.startswith("+")]
    needs_avx = ("avx", "f16c")
    return [name for name in enabled if numba.config.ENABLE_AVX or not name.startswith(needs_avx)]


def _capability() -> str:
    """The widest vectors that both torch and the compiled code may use."""
    of_torch = torch.backends.cpu.get_cpu_capability()
    if of_torch == "AVX512" and "avx512bw" in FEATURES:
        return "AVX512"
    return "AVX2" if of_torch in ("AVX512", "AVX2") and "avx2" in FEATURES else "DEFAULT"


NAME = binding.get_host_cpu_name() if numba.config.CPU_NAME is None else numba.config.CPU_NAME
FEATURES = _features()
CAPABILITY = _capability()
CONVERTS_HALF = "f16c" in FEATURES or platform.machine() in ("arm64", "aarch64")
DESCRIPTION = f"{binding.get_process_triple()} {NAME} {CAPABILITY} {FEATURES}"
