from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, LSTMCell
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptTensor

from pyg_magna.graph import check_edges
from pyg_magna.graph.adjacency import check_range
from pyg_magna.nn.checks import check_features
from pyg_magna.nn.models.walker import Walker
from pyg_magna.nn.reference._magna_utils import MAX_DEPTH, MAX_WIDTH, check_count


class Walks(NamedTuple):
    """What the agents did, for ``B`` graphs, ``A`` agents and ``T`` steps."""

    out: Tensor  # [B, classes], the log of the class probabilities
    agent_logits: Tensor  # [B, A, classes]
    nodes: Tensor  # [B, A, T + 1], from the start on
    log_probs: Tensor  # [B, A, T], of each step that was taken
    baselines: Tensor  # [B, A, T], the reward expected before each step

    @property
    def log_chances(self) -> Tensor:
        """The name of ``log_probs`` in release 0.3.0."""
        return self.log_probs


class GAM(torch.nn.Module):
    r"""The graph attention model from the `"Graph Classification using Structural Attention"
    <https://doi.org/10.1145/3219819.3219980>`_ paper.

    Agents start at random nodes, and step to a neighbour in proportion to the rank of its type.
    An LSTM reads the last ranks and the new node's features, and gives the next ranks, a class and
    a baseline. Walks are random in evaluation too.

    Args:
        in_channels (int): Size of each input sample.
        hidden_channels (int): Size of the LSTM's state.
        out_channels (int): Number of classes.
        num_types (int, optional): Number of node types. (default: :obj:`in_channels`)
        num_steps (int, optional): Length of a walk, at most 1,000. (default: :obj:`12`)
        num_agents (int, optional): Walks per graph. (default: :obj:`20`)
        num_train_agents (int, optional): Walks per graph in training, where a few are enough.
            (default: :obj:`num_agents`)
        memory (bool, optional): If :obj:`True`, each agent pools its states by attention, and the
            class is read from the agents' mean. Otherwise their class probabilities are
            averaged. (default: :obj:`False`)
        uniform (bool, optional): If :obj:`True`, all types rank the same. (default: :obj:`False`)
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_types: int | None = None,
        num_steps: int = 12,
        num_agents: int = 20,
        num_train_agents: int | None = None,
        memory: bool = False,
        uniform: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_types = in_channels if num_types is None else num_types
        self.num_steps, self.num_agents = num_steps, num_agents
        self.num_train_agents = num_agents if num_train_agents is None else num_train_agents
        check_count("num_steps", num_steps, 1, MAX_DEPTH)
        check_count("hidden_channels", hidden_channels, 1, MAX_WIDTH)
        for name in "in_channels", "out_channels", "num_types", "num_agents", "num_train_agents":
            check_count(name, getattr(self, name), 1, MAX_WIDTH)

        self.lstm = LSTMCell(self.num_types + in_channels, hidden_channels)
        self.lin_rank = None if uniform else Linear(hidden_channels, self.num_types)
        self.lin_baseline = Linear(hidden_channels, 1)
        self.lin_class = Linear(hidden_channels, out_channels)
        self.lin_memory = Linear(hidden_channels, 1, bias=False) if memory else None
        self.lin_shared = Linear(hidden_channels, out_channels) if memory else None

    def reset_parameters(self) -> None:
        """Resets all learnable parameters of the module."""
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        batch: OptTensor = None,
        node_type: OptTensor = None,
        return_walks: bool = False,
    ) -> Tensor | Walks:
        """Returns the log of each graph's class probabilities.

        Args:
            x (torch.Tensor): The node features.
            edge_index (torch.Tensor or SparseTensor): Agents follow edges from source to target.
            batch (torch.Tensor, optional): The graph of each node. (default: :obj:`None`)
            node_type (torch.Tensor, optional): The type of each node. The default,
                :obj:`x.argmax(1)`, suits one-hot features. (default: :obj:`None`)
            return_walks (bool, optional): If :obj:`True`, returns the :class:`Walks` that
                :meth:`loss` needs to teach the ranks. (default: :obj:`False`)
        """
        check_features("x", x, self, self.lin_class.weight.device)
        check_edges(edge_index, x.device)
        node_type = _per_node("node_type", x.argmax(1) if node_type is None else node_type, x)
        check_range("node_type", "type", node_type, self.num_types)
        batch = torch.zeros_like(node_type) if batch is None else _per_node("batch", batch, x)
        walker = Walker(edge_index, node_type, self.num_types)

        agents = self.num_train_agents if self.training else self.num_agents
        nodes = [_random_starts(batch, agents).flatten()]
        rank = x.new_zeros(len(nodes[0]), self.num_types)
        state = self.lstm(torch.cat([rank.softmax(1), x[nodes[0]]], 1))
        states, log_probs = [state[0]], []
        for _ in range(self.num_steps):
            rank = rank if self.lin_rank is None else self.lin_rank(state[0])
            node, log_prob = walker.step(nodes[-1], rank)
            state = self.lstm(torch.cat([rank.detach().softmax(1), x[node]], 1), state)
            nodes.append(node)
            log_probs.append(log_prob)
            states.append(state[0])

        def by_agent(steps: list[Tensor]) -> Tensor:
            return torch.stack(steps, 1).unflatten(0, (-1, agents))

        history = by_agent(states)
        if self.lin_memory is None or self.lin_shared is None:
            agent_logits = self.lin_class(history[:, :, -1])
            out = agent_logits.log_softmax(2).logsumexp(1).log_softmax(1)
        else:
            pooled = (self.lin_memory(history).softmax(2) * history).sum(2)
            agent_logits = self.lin_class(pooled)
            out = self.lin_shared(pooled.mean(1)).log_softmax(1)
        if not return_walks:
            return out
        baselines = self.lin_baseline(history[:, :, :-1].detach()).squeeze(3)
        return Walks(out, agent_logits, by_agent(nodes), by_agent(log_probs), baselines)

    def loss(self, walks: Walks, y: Tensor, policy_weight: float = 1.0) -> Tensor:
        """The mean over the graphs of the cross-entropy, REINFORCE and the baseline's error.

        An agent's reward is +1 if its own final class is right, and -1 otherwise.
        """
        labels = y.unsqueeze(1).expand(-1, walks.agent_logits.size(1))
        loss = F.cross_entropy(walks.agent_logits.transpose(1, 2), labels)
        if self.lin_shared is not None:
            loss = loss + F.nll_loss(walks.out, y)
        right = walks.agent_logits.argmax(2) == labels
        advantage = (2 * right - 1).unsqueeze(2) - walks.baselines
        reinforce = -(walks.log_probs * advantage.detach()).mean()
        return loss + policy_weight * reinforce + advantage.square().mean()

    def __repr__(self) -> str:
        return f"GAM({self.in_channels}, {self.out_channels}, num_steps={self.num_steps})"


def _per_node(name: str, given: Tensor, x: Tensor) -> Tensor:
    if given.shape != (len(x),) or given.is_floating_point() or given.device != x.device:
        raise ValueError(f"'{name}' must hold one integer per node, on the device of 'x'")
    return given.long()


def _random_starts(batch: Tensor, num_agents: int) -> Tensor:
    """``[graphs, agents]`` nodes, uniform within each graph."""
    if len(batch) > 0 and batch.min() < 0:
        raise ValueError("'batch' must not be negative")
    sizes = batch.bincount()
    if not sizes.all():
        raise ValueError(f"Graph {int(sizes.argmin())} of 'batch' has no node to start from")
    draws = torch.randint(2**62, (len(sizes), num_agents), device=batch.device)
    return batch.argsort(stable=True)[(sizes.cumsum(0) - sizes)[:, None] + draws % sizes[:, None]]
