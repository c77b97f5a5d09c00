"""The torch.sparse peer: one block-diagonal CSR matrix for all heads, with a derived backward."""

import torch
import torch.nn.functional as F
from torch_geometric.index import index2ptr


class BlockDiagonal:
    """The pattern and its transpose, from edges sorted by target. Edge values are [H, E]."""

    def __init__(self, edge_index, nodes, heads):
        offset = nodes * torch.arange(heads, device=edge_index.device).unsqueeze(1)
        source, target = ((index + offset).flatten() for index in edge_index)
        order = source.argsort(stable=True)
        self.size = (heads * nodes,) * 2
        self.source, self.target, self.order = source.int(), target.int(), order.int()
        self.ptr = index2ptr(target, heads * nodes).int()
        self.transposed = index2ptr(source[order], heads * nodes).int(), target[order].int()
        self.ones = torch.ones(heads * nodes, device=edge_index.device)

    def matrix(self, values):
        return torch.sparse_csr_tensor(self.ptr, self.source, values, self.size)

    def transpose(self, values):
        values = values.index_select(0, self.order)
        return torch.sparse_csr_tensor(*self.transposed, values, self.size)

    def row_sums(self, values):
        return self.matrix(values) @ self.ones

    def row_maxima(self, values):
        return torch.segment_reduce(values, "max", offsets=self.ptr, unsafe=True)

    def per_edge(self, per_target):
        return per_target.index_select(0, self.target)


def _by_head(x):
    return x.transpose(0, 1).flatten(0, 1).contiguous()


def _by_node(x, heads):
    return x.unflatten(0, (heads, -1)).transpose(0, 1)


class Diffusion(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value, as_source, as_target, by_edge, graph, slope, K, alpha):
        raw = _by_head(as_source).index_select(0, graph.source) + graph.per_edge(
            _by_head(as_target)
        )
        if by_edge is not None:
            raw += _by_head(by_edge)
        weight = F.leaky_relu(raw, slope)
        weight = weight.sub_(graph.per_edge(graph.row_maxima(weight))).exp_()
        weight /= graph.per_edge(graph.row_sums(weight))
        matrix, states = graph.matrix(weight), [_by_head(value)]
        for _ in range(K):
            states.append(torch.addmm(states[0], matrix, states[-1], beta=alpha, alpha=1 - alpha))
        ctx.save_for_backward(raw, weight, *states[:-1])
        ctx.rest = graph, slope, alpha, value.size(1)
        return _by_node(states[-1], value.size(1))

    @staticmethod
    def backward(ctx, grad):
        raw, weight, *states = ctx.saved_tensors
        graph, slope, alpha, heads = ctx.rest
        transposed, grads = graph.transpose(weight), [_by_head(grad)]
        for _ in states:
            grads.append(torch.addmm(grads[-1], transposed, grads[-1], beta=0, alpha=1 - alpha))
        grad_value = grads.pop()
        for each in grads if alpha else ():
            grad_value.add_(each, alpha=alpha)

        # All hops side by side make one sampled product instead of K.
        left, right = (torch.cat(x, 1) if len(x) > 1 else x[0] for x in (grads[::-1], states))
        pull = torch.sparse.sampled_addmm(
            graph.matrix(weight), left, right.T, beta=0, alpha=1 - alpha
        ).values()
        pull = pull.sub_(graph.per_edge(graph.row_sums(pull * weight))).mul_(weight)
        pull = torch.ops.aten.leaky_relu_backward(pull, raw, slope, False)
        grads = grad_value, graph.transpose(pull) @ graph.ones, graph.row_sums(pull)
        by_edge = _by_node(pull, heads) if ctx.needs_input_grad[3] else None
        return *(_by_node(each, heads) for each in grads), by_edge, None, None, None, None
