"""Turning a model into one rank's share of it."""

from contextlib import ExitStack
from itertools import chain
from typing import Any, TypeVar

import torch
import torch_geometric.nn
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from pyg_magna import _compat
from pyg_magna.distributed.batch_norm import is_batch_norm
from pyg_magna.distributed.forwards import Forward, LayerForward, NormForward, SingleElementForward
from pyg_magna.distributed.gradients import GradientSums
from pyg_magna.distributed.inputs import Call, Reading, check_split, edge_checksum, readings
from pyg_magna.distributed.probe import Probe, probe
from pyg_magna.distributed.randomness import draw_seed, seeded
from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import LAYERS, ShardingError, check_modules, label, refusal
from pyg_magna.distributed.shares import Rows
from pyg_magna.nn.conv.share import computing, current_share

Model = TypeVar("Model", bound=Module)

_REMEMBERED = 16  # So many kinds of call are not probed again.


def shard(model: Model, group: "torch.distributed.ProcessGroup | None" = None) -> Model:
    """Split ``model``'s work on one graph over the ranks of ``group``, in place, and return it.

    Rank ``r`` then passes ``x.tensor_split(ranks)[r]`` and the whole ``edge_index``, and gets those
    rows of the output. After backward, each parameter's gradient on every rank is that of the sum
    of the ranks' losses. All ranks must make the same calls.

    The model keeps its class, parameters and ``state_dict``. Every rank starts from the first
    rank's weights, and batch norms use the statistics of all rows.

    Args:
        model: Made of the layers of :mod:`pyg_magna.nn`, batch norms, and code that treats each
            node on its own.
        group: The process group. (default: that of all processes)

    Raises:
        ShardingError: Names a module that cannot be sharded exactly. What only running the model
            can show is raised by its first call.
    """
    if not isinstance(model, Module):
        raise TypeError(f"'model' must be a torch.nn.Module (got {type(model).__name__})")
    check_modules(model)
    ranks = Ranks(group)
    for name, module in model.named_modules():
        if isinstance(module.forward, ModelForward):
            if module is model and module.forward.ranks.group is ranks.group:
                return model
            raise refusal(label(name, module), "it is already sharded")

    tensors = dict(chain(model.named_parameters(), model.named_buffers()))
    tensors = {name: x for name, x in tensors.items() if not is_lazy(x)}
    kinds = ranks.gather_objects({(name, x.shape, x.dtype) for name, x in tensors.items()})
    if differing := set.union(*kinds) - set.intersection(*kinds):
        raise ShardingError(f"The ranks' models differ in '{min(name for name, *_ in differing)}'")
    ranks.copy_from_first(tensors.values())

    for name, module in model.named_modules():
        if (kind := _forward_of(module)) and not isinstance(module.forward, Forward):
            module.forward = kind(module, name, ranks)  # type: ignore[assignment]
    model.forward = ModelForward(model, "", ranks)
    return model


def _forward_of(module: Module) -> type[Forward] | None:
    if isinstance(module, LAYERS):
        return LayerForward
    if type(module).forward is torch_geometric.nn.BatchNorm.forward and module.allow_single_element:
        return SingleElementForward
    return NormForward if is_batch_norm(module) else None


class ModelForward(Forward):
    def __init__(self, module: Module, name: str, ranks: Ranks) -> None:
        super().__init__(module, name, ranks)
        self.gradients = GradientSums(ranks)
        self.gradients.watch(module)
        self.probed: dict[tuple, Reading] = {}

    @torch.compiler.disable
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(current_share(), Probe):
            return self.__wrapped__(*args, **kwargs)
        if (wrapper := _compat.active_data_parallel()) is not None:
            check_modules(wrapper)  # It would average what has not been summed yet.
        call, ranks = Call(self.__wrapped__, args, kwargs), self.ranks
        reading, counts = self._read(call)
        self.gradients.watch(self.module)
        tensors = [
            self.gradients.summed(x, name)
            if dim is None and x.requires_grad and torch.is_grad_enabled()
            else x
            for name, x, dim in zip(call.names, call.tensors, reading.dims, strict=True)
        ]
        with ExitStack() as stack:
            # Ranks that were seeded alike would otherwise drop the same features of their rows.
            stack.enter_context(seeded(tensors[reading.features].device, draw_seed(), ranks.rank))
            stack.enter_context(computing(Rows(ranks, counts)))
            for module in self.module.modules():
                if any(map(is_lazy, module.parameters(recurse=False))):
                    stack.enter_context(self._share_once_drawn(module))
            return call.run(self.__wrapped__, tensors)

    def _share_once_drawn(self, lazy: Module) -> RemovableHandle:
        """A hook that follows the one in which a lazy layer draws its weights."""

        def share(*_: object) -> None:
            handle.remove()  # The kernels stand aside for a layer that has a hook.
            self.ranks.copy_from_first(x for x in lazy.parameters(recurse=False) if not is_lazy(x))
            self.gradients.watch(self.module)

        handle = lazy.register_forward_pre_hook(share)
        return handle

    def _read(self, call: Call) -> tuple[Reading, list[int]]:
        """Which arguments are per node, and each rank's number of rows. If the call is of a new
        kind for any rank, all probe it first."""
        kind = self._kind_of(call)
        reading = self.probed.get(kind)
        facts = (-1, 0) if reading is None else (reading.rows(call), edge_checksum(call, reading))
        counts, checksums = self.ranks.gather(*facts)
        if reading is None or -1 in counts:
            self.probed = dict([*self.probed.items(), (kind, self._probe(call))][-_REMEMBERED:])
            return self._read(call)
        if len(set(checksums)) > 1:
            raise ShardingError("The ranks passed different edges; each passes the whole graph")
        return reading, counts

    def _kind_of(self, call: Call) -> tuple:
        """All that a ``forward`` is likely to branch on, among it each module's ``training``."""
        plain = bool, int, float, str, type(None)
        attributes = (x for module in self.module.modules() for x in vars(module).values())
        return (
            torch.is_grad_enabled(),
            *[(name, x if isinstance(x, plain) else type(x)) for name, x in call.leaves],
            *[(x.dim(), x.dtype) for x in call.tensors],
            *[x for x in attributes if isinstance(x, plain)],
        )

    def _probe(self, call: Call) -> Reading:
        ranks, errors = self.ranks, []
        check_modules(self.module)
        for reading in readings(call, ranks):
            check_split(call, reading, ranks)
            (counts,), error, norms = ranks.gather(reading.rows(call)), None, {}
            try:
                norms = probe(self.module, call, reading, num_nodes=sum(counts))
            except ShardingError as found:
                error = found
            # A rank's own rows may show what the others' do not.
            if messages := list(filter(None, ranks.gather_objects(error and str(error)))):
                errors.append(error or ShardingError(messages[0]))
                continue
            for module in self.module.modules():
                if isinstance(norm := module.forward, NormForward):
                    norm.per_node = norms.get(norm.label, norm.per_node)
            return reading
        raise errors[0]
