import torch
from torch import Tensor
from torch.nn import ModuleList, Parameter
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor
from torch_geometric.utils import cumsum, scatter

from pyg_magna.graph import check_edges, prepare
from pyg_magna.graph.adjacency import check_range, is_edge_list
from pyg_magna.graph.relational import RelationalGraph, prepare_relational
from pyg_magna.nn.checks import check_per_edge
from pyg_magna.nn.conv.path_conv import PathConv
from pyg_magna.nn.reference._magna_utils import MAX_DEPTH, MAX_WIDTH, check_count, check_probability
from pyg_magna.ops.dispatch import kernels_allowed
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.normed_update import normed_update
from pyg_magna.ops.path_hop import Reached, new_targets, paths_from
from pyg_magna.ops.projection import multiply
from pyg_magna.ops.propagate import Operands, Settings, propagate

_MAX_ROWS = 2**31 - 1  # The kernels number nodes and a batch's states with 32 bits.


class Update(torch.nn.Module):
    """Adds to a state a normalised, rectified product of it and its messages."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = Parameter(torch.empty(2, channels, channels))
        self.norm = Parameter(torch.empty(2, channels))  # The gain and the shift.
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight, std=(2 * self.weight.size(1)) ** -0.5)
        torch.nn.init.ones_(self.norm[0])
        torch.nn.init.zeros_(self.norm[1])

    def forward(self, message: Tensor, x: Tensor) -> Tensor:
        return normed_update(message, x, self.weight, self.norm)


class PathMAGNA(torch.nn.Module):
    r"""Answers queries :obj:`(head, relation, ?)` on a knowledge graph, by diffusing attention
    from the head. An entity's state then describes the paths that lead to it. The model holds no
    parameter per entity, so it also answers on graphs that it was not trained on.

    An entity's features :math:`\mathbf{f}_i` embed the logarithm of how often it takes part in each
    relation. The head starts with a vector of the asked relation added to its features, and every
    other entity with :math:`\mathbf{f}_i + \mathbf{q}` once a message reaches it. At each hop, the
    :obj:`frontier` entities with the highest score :math:`s_j = \mathbf{w}^{\top} \mathbf{x}_j`
    send along their facts, in both directions, and all that have been reached are updated:

    .. math::
        \mathbf{m}_i &= \sum_{(j, r, i)} \alpha_{jri} \odot \mathbf{x}_j \odot \mathbf{e}_r \\
        \alpha_{jri} &= \frac{2 \, \sigma(s_j + b) \,
        \sigma(\mathbf{A}_r \mathbf{q} + \mathbf{a}_r)}{|\mathcal{N}_r(i)|^p} \\
        \mathbf{x}_i' &= \mathbf{x}_i + \mathrm{ReLU}(\mathrm{RMSNorm}(
        \mathbf{W}_1 \mathbf{m}_i + \mathbf{W}_2 \mathbf{x}_i))

    An entity's final score is a prior, plus :math:`s_i` and a bias if it has been reached. The
    prior is linear in its features, and in the log count of its answers to the asked relation.

    Args:
        num_relations (int): Number of relations, without their inverses.
        channels (int, optional): Size of a state. (default: :obj:`32`)
        num_hops (int, optional): Length of the longest path. (default: :obj:`6`)
        frontier (int, optional): How many entities send at each hop of a query. Those that tie with
            the last one send too. With :obj:`None`, all that have been reached send.
            (default: :obj:`512`)
        degree_power (float, optional): The exponent :math:`p`. With :obj:`0` the messages of one
            relation are summed, and with :obj:`1` averaged. (default: :obj:`0.25`)
        dropout (float, optional): Dropout on the summed messages. (default: :obj:`0`)
    """

    def __init__(
        self,
        num_relations: int,
        channels: int = 32,
        num_hops: int = 6,
        frontier: int | None = 512,
        *,
        degree_power: float = 0.25,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_count("num_relations", num_relations, 1, _MAX_ROWS // 2)
        check_count("channels", channels, 1, MAX_WIDTH)
        check_count("num_hops", num_hops, 1, MAX_DEPTH)
        if frontier is not None:
            check_count("frontier", frontier, 1, _MAX_ROWS)
        check_probability("degree_power", degree_power)
        check_probability("dropout", dropout)
        self.num_relations, self.channels, self.num_hops = num_relations, channels, num_hops
        self.frontier, self.degree_power, self.dropout = frontier, degree_power, dropout

        types = 2 * num_relations
        self.query, self.start = (Parameter(torch.empty(types, channels)) for _ in range(2))
        self.features, self.prior = (Parameter(torch.empty(types, channels)) for _ in range(2))
        self.convs = ModuleList(PathConv(channels, types) for _ in range(num_hops))
        self.encoder = Update(channels)
        self.updates = ModuleList(Update(channels) for _ in range(num_hops))
        self.score = Parameter(torch.empty(1, channels))
        self.bias, self.count_gain = (Parameter(torch.empty(types)) for _ in range(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Resets all learnable parameters of the module."""
        spreads = {"query": 0.5, "start": 1.0, "features": 0.2, "prior": 0.1, "score": 0.1}
        for name, std in spreads.items():
            torch.nn.init.normal_(getattr(self, name), std=std)
        torch.nn.init.constant_(self.count_gain, 1.5)
        torch.nn.init.zeros_(self.bias)
        for module in self.children():
            reset(module)

    @torch.compiler.disable  # Every size follows from the scores.
    def forward(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        head: Tensor,
        relation: Tensor,
        num_nodes: int,
        *,
        edge_mask: OptTensor = None,
    ) -> Tensor:
        r"""Scores every entity as the answer to each query.

        Args:
            edge_index (torch.Tensor): The heads and tails of the facts. List each fact once: the
                model adds the inverses.
            edge_type (torch.Tensor): The relation of each fact.
            head (torch.Tensor): The given entity of each query.
            relation (torch.Tensor): The asked relation of each query. To ask for the heads of
                :obj:`(?, r, t)`, pass :obj:`t` and :obj:`r + num_relations`.
            num_nodes (int): Number of entities.
            edge_mask (torch.Tensor, optional): :obj:`False` or 0 hides a fact in both directions,
                as if it were not listed, and a number up to 1 weakens it. In training, hide the
                facts that are asked for. (default: :obj:`None`)

        Returns:
            Scores of shape :obj:`[queries, num_nodes]`.
        """
        self._check(edge_index, edge_type, head, relation, num_nodes, edge_mask)
        graph = prepare_relational(
            edge_index, edge_type, num_nodes=num_nodes, num_relations=self.num_relations
        )
        log_counts, edge_weight = self._count_edges(graph, edge_mask)
        features = self._embed_counts(graph, log_counts)
        head, relation = head.long(), relation.long()
        query = self.query[relation]
        first_cells = num_nodes * torch.arange(len(head), device=head.device)
        reached = Reached.of(first_cells + head, num_queries=len(head), num_nodes=num_nodes)
        x = features[head] + self.start[relation]

        for conv, update in zip(self.convs, self.updates, strict=True):
            senders = self._choose_senders(x, reached)
            paths = paths_from(senders, reached, graph, edge_weight)
            sent, reached = x.index_select(0, senders), reached.extended(new_targets(paths))
            if len(reached.cells) > len(x):
                asker = reached.query[len(x) :]
                nodes = reached.cells[len(x) :] - asker * num_nodes
                x = torch.cat([x, features.index_select(0, nodes) + query.index_select(0, asker)])
            message = conv(sent, self._score(sent), query, paths, reached.cells)
            x = update(dropout(message, self.dropout, self.training), x)

        found = self._score(x) + self.bias[relation].index_select(0, reached.query)
        scores = self._prior(relation, features, graph, log_counts).to(found.dtype)
        return scores.flatten().index_add(0, reached.cells, found).view(len(head), num_nodes)

    def _count_edges(self, graph: RelationalGraph, edge_mask: OptTensor) -> tuple[Tensor, Tensor]:
        """``log(1 + size)`` of each group, and the edges' weights. Hidden facts are not counted."""
        dtype = torch.promote_types(self.score.dtype, torch.float32)  # Counts must stay exact.
        if edge_mask is None:
            weight = torch.ones_like(graph.fact, dtype=dtype)
        else:
            weight = edge_mask.to(dtype).index_select(0, graph.fact)
        counts = weight.new_zeros(graph.groups.size(1)).index_add(0, graph.group, weight)
        if self.degree_power:
            scale = counts.clamp(min=1) ** -self.degree_power
            weight = weight * scale.index_select(0, graph.inverse_group)
        return counts.log1p(), weight

    def _embed_counts(self, graph: RelationalGraph, log_counts: Tensor) -> Tensor:
        num_nodes, log_counts = graph.edges.outgoing.size, log_counts.unsqueeze(1)
        if kernels_allowed(self.features):
            sums = propagate(
                prepare(graph.groups, num_sources=len(self.features), num_targets=num_nodes),
                Operands(self.features, edge_score=log_counts),
                Settings(heads=1, dtype=self.features.dtype, softmax=False),
            )
        else:
            terms = self.features[graph.groups[0]] * log_counts
            sums = scatter(terms, graph.groups[1], dim_size=num_nodes).to(self.features.dtype)
        return self.encoder(sums, sums)

    def _prior(
        self, relation: Tensor, features: Tensor, graph: RelationalGraph, log_counts: Tensor
    ) -> Tensor:
        (num_nodes, _), (edge_type, node), types = features.shape, graph.groups, len(self.bias)
        # An entity that answers a relation is the source of its inverse's edges.
        asked, position = ((relation + self.num_relations) % types).unique(return_inverse=True)
        rows = torch.arange(len(asked), device=asked.device)
        row = asked.new_full((types,), len(asked)).index_copy_(0, asked, rows)
        table = log_counts.new_zeros((len(asked) + 1) * num_nodes)  # The last row takes the rest.
        table.index_add_(0, row.index_select(0, edge_type) * num_nodes + node, log_counts)
        gain = (position[:, None] == rows) * self.count_gain[relation, None]
        by_count = gain @ table.view(-1, num_nodes)[:-1].to(gain.dtype)
        return torch.addmm(by_count, self.prior[relation], features.T)

    def _score(self, x: Tensor) -> Tensor:
        return multiply(x, self.score).squeeze(1)

    @torch.no_grad()
    def _choose_senders(self, x: Tensor, reached: Reached) -> Tensor:
        """Rows of ``x``, in the order of their queries."""
        query, order = reached.query.sort(stable=True)
        counts = query.bincount()
        if self.frontier is None or len(x) == 0 or (most := int(counts.max())) <= self.frontier:
            return order
        score = self._score(x).index_select(0, order)
        shift = most * torch.arange(len(counts), device=x.device) - cumsum(counts)[:-1]
        place = torch.arange(len(x), device=x.device) + shift.index_select(0, query)
        table = score.new_full((len(counts) * most,), -torch.inf).index_copy_(0, place, score)
        least = table.view(-1, most).topk(self.frontier, sorted=False).values.amin(1)
        return order[score >= least.index_select(0, query)]

    def _check(
        self,
        edge_index: Tensor,
        edge_type: Tensor,
        head: Tensor,
        relation: Tensor,
        num_nodes: int,
        edge_mask: OptTensor,
    ) -> None:
        device, integers = self.score.device, (torch.int64, torch.int32)
        check_count("num_nodes", num_nodes, 1, _MAX_ROWS)
        if not is_edge_list(edge_index):
            raise ValueError("'edge_index' must be a dense tensor of shape [2, facts]")
        check_edges(edge_index, device)
        check_per_edge("edge_type", edge_type, edge_index.size(1), device, *integers)
        queries = head.numel() if isinstance(head, Tensor) else 0
        check_per_edge("head", head, queries, device, *integers)
        check_per_edge("relation", relation, queries, device, *integers)
        if queries * num_nodes > _MAX_ROWS:
            raise ValueError(f"Queries times 'num_nodes' must be at most {_MAX_ROWS:,}")
        check_range("head", "node", head, num_nodes)
        check_range("relation", "relation", relation, 2 * self.num_relations)
        if edge_mask is not None:
            check_per_edge("edge_mask", edge_mask, edge_index.size(1), device)
            if edge_mask.dtype != torch.bool and not ((edge_mask >= 0) & (edge_mask <= 1)).all():
                raise ValueError("'edge_mask' must lie in [0, 1]")

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.num_relations}, channels={self.channels}, "
            f"num_hops={self.num_hops}, frontier={self.frontier})"
        )
