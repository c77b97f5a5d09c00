"""SIMD vectors for Numba: their type, memory access, elementary functions and tile shapes."""
