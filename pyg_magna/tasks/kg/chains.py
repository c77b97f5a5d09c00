"""The chains of facts that a path score rests on."""

import heapq
from functools import cache, partial

import torch
from torch import Tensor
from torch_geometric.utils import cumsum

from pyg_magna.tasks.kg.path_model import PathCompletion, path_graph

_CANDIDATES = 4  # Chains that each search proposes, beyond those asked for.
_MAX_STEPS = 2000  # Of the search for them.


def heaviest_chains(
    model: PathCompletion,
    triples: Tensor,
    num_entities: int,
    *,
    query: Tensor,
    answers: list[int],
    top: int,
) -> list[list[tuple[list[int], float]]]:
    """Up to ``top`` chains per answer. Gradients propose them, and hiding their facts weighs them.

    A chain is a list of facts' numbers, and the least that hiding one of them lowers the score.
    ``triples`` list the facts both ways, and ``query`` holds an entity and a relation.
    """
    edge_index, edge_type = path_graph(triples)
    score = partial(model, query[None], edge_index, edge_type, num_entities)
    with torch.inference_mode(False), torch.enable_grad():
        mask = torch.ones(len(edge_type), requires_grad=True)
        scores = score(mask)[0]
        slopes = [torch.autograd.grad(scores[k], mask, retain_graph=True)[0] for k in answers]

    @cache
    @torch.no_grad()
    def losses(fact: int) -> list[float]:
        return (scores - score(torch.arange(len(mask)) != fact)[0])[answers].tolist()

    found = []
    for place, (answer, slope) in enumerate(zip(answers, slopes, strict=True)):
        ends, longest = (int(query[0]), answer), model.paths.num_hops
        # Behind a norm, a fact that matters can have a slope of either sign.
        proposed = dict.fromkeys(
            tuple(path)
            for width in (slope.relu(), slope.abs())
            for path in _widest_paths(
                triples, width.repeat(2), ends=ends, longest=longest, wanted=top + _CANDIDATES
            )
        )
        chains = [(path, min(losses(fact)[place] for fact in path)) for path in proposed]
        chains.sort(key=lambda chain: -chain[1])
        found.append([(list(path), weight) for path, weight in chains[:top] if weight > 0])
    return found


def _widest_paths(
    triples: Tensor, width: Tensor, *, ends: tuple[int, int], longest: int, wanted: int
) -> list[list[int]]:
    """The paths of facts whose narrowest step is widest, and among equals the shortest.

    None visits an entity twice, though one may end where it began.
    """
    (start, goal), (source, _, target) = ends, triples.T
    order, nodes = source.argsort(), max(int(source.max()), *ends) + 1
    ptr = cumsum(source.bincount(minlength=nodes))
    # best[k][i]: the width that i can keep on a way to the goal of at most k steps.
    best = [torch.zeros(nodes).index_fill_(0, torch.tensor(goal), torch.inf)]
    for _ in range(longest - 1):
        best.append(best[-1].scatter_reduce(0, source, width.minimum(best[-1][target]), "amax"))

    found: list[list[int]] = []
    queue: list[tuple[float, int, list[int], list[int]]] = [(-torch.inf, 0, [start], [])]
    for _ in range(_MAX_STEPS):
        if not queue or len(found) == wanted:
            break
        bound, steps, visited, path = heapq.heappop(queue)
        if path and visited[-1] == goal:
            if path[::-1] not in found or start != goal:
                found.append(path)
            continue
        edges = order[ptr[visited[-1]] : ptr[visited[-1] + 1]]
        widths = width[edges].minimum(best[longest - steps - 1][target[edges]])
        widths, kept = widths.topk(min(len(edges), wanted + longest))
        for edge, reach in zip(edges[kept].tolist(), widths.tolist(), strict=True):
            node, fact = int(target[edge]), edge % (len(triples) // 2)
            if reach > 0 and fact not in path and (node == goal or node not in visited):
                step = max(bound, -reach), steps + 1, [*visited, node], [*path, fact]
                heapq.heappush(queue, step)
    return found
