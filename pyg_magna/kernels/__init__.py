"""The fused kernels: one protocol, implemented in Numba for the CPU and in Triton for CUDA."""
