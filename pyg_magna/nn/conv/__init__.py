"""Attention layers, each with a fused path and a reference implementation."""
