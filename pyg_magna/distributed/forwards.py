"""What takes the place of ``forward`` in a sharded model's layers and batch norms."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_magna import _compat
from pyg_magna.distributed.batch_norm import batch_norm, uses_batch_statistics
from pyg_magna.distributed.inputs import Call
from pyg_magna.distributed.probe import Probe
from pyg_magna.distributed.randomness import draw_seed
from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import label, refusal
from pyg_magna.distributed.shares import Heads, Rows
from pyg_magna.nn.conv.share import computing, current_share


class Forward:
    """Is set on a module in place of its method, so the module keeps its class and its names."""

    def __init__(self, module: Any, name: str, ranks: Ranks) -> None:
        self.module, self.label, self.ranks = module, label(name, module), ranks
        self.__wrapped__: Callable = module.forward  # `inspect.signature` follows this name.

    def __reduce__(self) -> tuple:
        return getattr, (self.module, "forward")  # A pickle holds the model of one process.

    def __deepcopy__(self, memo: dict) -> "Forward":
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _check_caller(self) -> None:
        """Only the model's ``forward`` has been probed. Backward may recompute a part of it."""
        if not isinstance(current_share(), Rows) and _compat.backward_pass_number() == -1:
            raise refusal(self.label, "it was called from outside the 'forward' of a sharded model")


class LayerForward(Forward):
    @torch.compiler.disable
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        conv, inputs = self.module, Call(self.__wrapped__, args, kwargs).bound.arguments
        if isinstance(share := current_share(), Probe):
            return share.layer(conv, dict(inputs))
        self._check_caller()
        x = inputs["x"] if isinstance(inputs["x"], Tensor) else inputs["x"][0]
        if isinstance(share, Rows) and not (conv.training and getattr(conv, "dropout", 0)):
            counts, seeds = share.counts, [0]
        else:  # The seed is drawn here, so that a recomputation draws it again.
            counts, seeds = self.ranks.gather(x.size(-2), draw_seed())
        heads = getattr(conv, "heads", 1)
        with computing(Heads(self.ranks, counts, heads=heads, seed=seeds[0], label=self.label)):
            return self.__wrapped__(*args, **kwargs)


class NormForward(Forward):
    """Of one of torch's batch norms."""

    per_node = True  # If not, all ranks normalise the same tensor, such as the edge features.
    allow_single = False

    @torch.compiler.disable
    def __call__(self, input: Tensor) -> Tensor:
        if not uses_batch_statistics(self.module):
            return self.__wrapped__(input)
        if isinstance(share := current_share(), Probe):
            return share.batch_norm(self.label, input)
        self._check_caller()
        if not self.per_node:
            return self.__wrapped__(input)
        return batch_norm(self.module, input, self.ranks, allow_single=self.allow_single)


class SingleElementForward(Forward):
    """Of PyG's batch norm, which skips the statistics of one row: one of all ranks, not of this."""

    def __call__(self, x: Tensor) -> Tensor:
        norm = self.module.module
        norm.forward.allow_single = True
        return norm(x) if norm.forward.per_node else self.__wrapped__(x)
