"""Runs the layers with each launch replaced by a compilation for a GPU that need not exist."""

import gc
import re
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pyg_magna import ops
from pyg_magna.graph import prepare, prepared
from pyg_magna.kernels.cuda.launch import Kernel
from pyg_magna.kernels.pair_terms import PAIR_TERMS
from pyg_magna.nn import GATConv, GATv2Conv, MAGNAConv, PathMAGNA, RMAGNAConv, TransformerConv
from pyg_magna.ops.propagate import Operands, Settings, propagate
from tests.support import features, hub_graph

FLOATS = {
    torch.float64: "*fp64",
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
}
POINTERS = FLOATS | {torch.uint8: "*u8", torch.int32: "*i32", torch.int64: "*i64"}


def run_every_option():
    edge_index = hub_graph()
    everything = {"edge_dim": 2, "dropout": 0.1, "hop_dropout": 0.1, "top_k": 3, "theta": "learn"}
    for dtype in FLOATS:
        x, attr = features(12, 4, dtype=dtype), features(1800, 2, dtype=dtype)
        conv = MAGNAConv(4, 5, 3, K=2, **everything).to(dtype)
        out, (_, weights) = conv(x, edge_index, attr, return_attention_weights=True)
        (out.sum() + weights.sum()).backward()
        asked = torch.tensor([0, 1])
        paths = PathMAGNA(3, channels=70 if dtype == torch.float else 32, num_hops=1).to(dtype)
        paths(edge_index, edge_index[0] % 3, asked, asked, 12).sum().backward()

    x = features(12, 4, dtype=torch.float)
    for conv in GATConv(4, 8, 8), GATConv(4, 8, 8, dropout=0.5), MAGNAConv(4, 8, 8, K=2):
        conv(x, edge_index).sum().backward()
        with torch.no_grad():
            conv.eval()(x, edge_index)
    for conv in GATv2Conv(4, 300, 2), MAGNAConv(4, 8, 8, K=1, score="dot", top_k=3):
        conv(x, edge_index).sum().backward()
    GATv2Conv(4, 8, 8).half()(x.half(), edge_index).sum().backward()
    for conv in GATConv(4, 1), GATConv(4, 300, 2):
        conv((x, None), edge_index).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        out = MAGNAConv(4, 8, 8, K=2)(x, edge_index)
    out.sum().backward()
    relational = RMAGNAConv(4, 8, 3, heads=8, K=2)
    relational(x, edge_index, edge_index[0] % 3, edge_mask=edge_index[0] > 2).sum().backward()
    attr = features(1800, 2, dtype=torch.float)
    TransformerConv(4, 8, 8, edge_dim=2)(x, edge_index, attr).sum().backward()
    graph = prepare(edge_index, 12, 12)
    operands = Operands(
        x, att_src=torch.ones(1, 2, 2), log_weight=torch.zeros(1800, requires_grad=True)
    )
    with patch.dict(PAIR_TERMS, sum=PAIR_TERMS["sum"]._replace(degree=None)):
        propagate(graph, operands, Settings(2, x.dtype, pair="sum")).sum().backward()
    for needs_grad in True, False:
        weight = torch.rand(1800, 2, requires_grad=needs_grad)
        ops.diffuse(x.view(12, 2, 2), edge_index, weight, K=2).sum().backward()


def main(capability):
    seen = {}

    def compile_instead(kernel, launches, **named):
        for launch in launches:
            compile_one(kernel, kernel.in_order(named | launch.arguments), launch.warps)

    def compile_one(kernel, arguments, warps):
        function, signature, fixed, aligned = kernel.function, {}, {}, {}
        for position, (param, arg) in enumerate(zip(function.params, arguments, strict=True)):
            if param.is_constexpr or arg is None:
                signature[param.name], fixed[param.name] = "constexpr", arg
            elif torch.is_tensor(arg):
                signature[param.name] = POINTERS[arg.dtype]
                aligned[position,] = [["tt.divisibility", 16]]
            else:
                signature[param.name] = param.annotation_type
        key = kernel, str(signature), str(fixed)
        if key not in seen:
            seen[key] = triton.compile(
                ASTSource(function, signature, fixed, aligned),
                target=GPUTarget("cuda", capability, 32),
                options={"num_warps": warps, "enable_fp_fusion": True},
            )
            assert not re.search(r"\b(atom|red)\.", seen[key].asm["ptx"]), "an atomic operation"

    prepared.is_scheduled = lambda tensor: True
    Kernel.__call__ = compile_instead
    run_every_option()
    kernels = {item for item in gc.get_objects() if type(item) is Kernel}
    assert {key[0] for key in seen} == kernels, "a kernel was never launched"
    print(f"compiled {len(seen)} variants of {len(kernels)} kernels for sm_{capability}")
    return seen
