"""Compiling the CPU kernels, launching them on threads, and their buffers."""
