"""The layers as plain PyG code: their definition, the reference backend, and what goes upstream.

These files import only torch, torch_geometric and each other.
"""
