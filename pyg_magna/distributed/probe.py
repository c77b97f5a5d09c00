"""Finding out whether the code between a model's layers treats each node on its own.

A ``forward`` may do anything, so no list of modules can tell. A copy of the model therefore runs
on a few rows, and another on some of those in another order, with stand-ins for the layers. If the
model is node-wise, every torch call in the second run gives either what it gave in the first, or
just the chosen rows of that.
"""

import pickle
import random
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from pyg_magna.distributed.inputs import Call, Reading, leaves, map_leaves
from pyg_magna.distributed.randomness import generators
from pyg_magna.distributed.refusals import ShardingError, label, refusal
from pyg_magna.nn.checks import check_features
from pyg_magna.nn.conv.share import Share, computing
from pyg_magna.nn.trial_run import copied, random_state_kept
from pyg_magna.ops.dispatch import backend
from pyg_magna.ops.projection import is_plain_linear

_ROWS = 17
_CHOSEN = [12, 3, 16, 7, 1, 14, 5, 10, 0, 15, 8]  # Both counts are primes.
_ELEMENTWISE_NOISE = re.compile(
    "dropout|rand(?!perm)|bernoulli|normal_?$|uniform|exponential|rrelu"
)
_UNWRITTEN = re.compile("empty|^new$")
_TO_PYTHON = {"item", "tolist", "numpy", "__array__", "equal", "allclose"}
_MIXES = "does not treat each node on its own"


class _Mismatch(Exception):
    """Says why the call in progress cannot be sharded."""


class _Step(NamedTuple):
    name: str
    arguments: str  # With shapes in the place of tensors.
    floats: str  # Those among the arguments.
    shapes: list[torch.Size]
    values: list[Tensor | None]  # Large ones that cannot be per node are not kept.


def probe(model: Module, call: Call, reading: Reading, *, num_nodes: int) -> dict[str, bool]:
    """Raise unless the call can be sharded. Returns whether each batch norm reads node rows."""
    device = call.tensors[reading.features].device
    with random_state_kept(), backend("reference"):
        samples = [
            x if dim is None else _sample(x, dim)
            for x, dim in zip(call.tensors, reading.dims, strict=True)
        ]
        nodes = torch.arange(_ROWS, device=device) % max(num_nodes, 1)
        try:
            twin = copied(model)
        except Exception as error:  # Each thing that cannot be copied fails in its own way.
            raise refusal(
                label("", model), f"it cannot be copied to be checked ({error})"
            ) from error
        if any(map(is_lazy, twin.parameters())):
            Probe(nodes, num_nodes).run(twin, call, samples)
        for parameter in twin.parameters():  # A gate that starts at zero would hide what it gates.
            if not is_lazy(parameter) and parameter.is_floating_point() and not parameter.any():
                parameter.data.normal_(std=0.1)

        fewer = [
            x if dim is None else x.index_select(dim, torch.tensor(_CHOSEN, device=x.device))
            for x, dim in zip(samples, reading.dims, strict=True)
        ]
        first = Probe(nodes, num_nodes)
        first.run(copied(twin), call, samples)
        second = Probe(nodes[_CHOSEN], num_nodes, earlier=iter(first.steps))
        second.run(twin, call, fewer)
    return second.norms


def _sample(x: Tensor, dim: int) -> Tensor:
    """Dense rows like those of ``x``. Noise tells equal ones apart."""
    rows = torch.arange(_ROWS, device=x.device)
    if x.size(dim) == 0:
        shape = *x.shape[:dim], _ROWS, *x.shape[dim + 1 :]
        sample = torch.zeros(shape, dtype=x.dtype, device=x.device)
    else:
        source = x.detach() if x.layout == torch.strided else x.detach().to_sparse_coo()
        sample = source.index_select(dim, rows % x.size(dim)).to_dense()
    return sample + torch.rand_like(sample) / 2 if x.is_floating_point() else sample


class Probe(TorchFunctionMode, Share):
    """One run, as if on the rows of ``nodes``. It records its steps, or checks them."""

    def __init__(self, nodes: Tensor, total: int, earlier: Iterator[_Step] | None = None) -> None:
        super().__init__()
        self.nodes, self.total, self.earlier, self.rows = nodes, total, earlier, len(nodes)
        self.generators = generators(nodes.device)
        self.steps: list[_Step] = []
        self.norms: dict[str, bool] = {}

    def run(self, model: Module, call: Call, tensors: list[Tensor]) -> None:
        before = _other_random_states()
        tensors = [x.detach().clone() for x in tensors]  # The model may write to its inputs.
        try:
            with computing(self), self:
                out = call.run(model.forward, tensors)
                map_leaves(lambda _, x: x.clone() if isinstance(x, Tensor) else x, out)
                self._record("the end", ())
            if _other_random_states() != before:
                raise _Mismatch("draws from Python's or NumPy's generator, so ranks may disagree")
        except Exception as error:
            raise _explained(error, model) from error

    def num_nodes(self, rows: int) -> int:
        return self.total

    def own_rows(self, x: Tensor) -> Tensor:
        return x[self.nodes]

    def allow_reference(self, x: Tensor, reason: str | None) -> None:
        raise _Mismatch("calls a layer that is not among the modules that were sharded")

    def layer(self, conv: Any, inputs: dict[str, Any]) -> Tensor:
        """Stands in for one of our layers."""
        given, wanted = inputs.pop("x"), inputs.pop("return_attention_weights", None)
        if wanted or (wanted is False and hasattr(conv, "lin_query")):  # PyG's returns them anyway.
            raise _Mismatch("sets 'return_attention_weights', but each rank has only some heads'")
        for x in given if isinstance(given, tuple | list) else [given]:
            if x is not None:
                check_features("x", x, None, x.device, batches=True)
            if x is None or x.size(-2) != self.rows:
                raise _Mismatch("passes a layer other features than this rank's rows")
        if self._varies("a layer's graph", inputs):
            raise _Mismatch("passes a layer edges that depend on this rank's rows")
        for name, child in conv.named_children():
            reads_x = name.startswith(("lin", "res")) and name[4:] not in ("edge", "rel", "beta")
            if reads_x and not is_plain_linear(child) and x is given:
                child(x)
        width = x.size(-1)
        if hasattr(conv, "heads"):
            width = conv.out_channels * (conv.heads if conv.concat else 1)
        return torch.randn(*x.shape[:-1], width, dtype=x.dtype, device=x.device)

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        """Stands in for one."""
        per_node = self._varies("a batch norm", x)
        if self.norms.setdefault(name, per_node) != per_node:
            raise _Mismatch("applies one batch norm both to nodes and to what all ranks hold")
        return x.clone()

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", str(func)), kwargs or {}
        if name == "__get__":
            name = getattr(func.__self__, "__name__", name)  # type: ignore[attr-defined]
        states = [generator.get_state() for generator in self.generators]
        result = func(*args, **kwargs)
        outs = [x for _, x in leaves(args[0] if name == "__setitem__" else result)]
        outs = [x for x in outs if isinstance(x, Tensor) and not is_lazy(x)]
        if not outs and name not in _TO_PYTHON:  # It asks for a shape, a type or the like.
            return result

        drew = not all(map(torch.equal, states, [each.get_state() for each in self.generators]))
        if name.startswith("new"):  # These take only the type and device of one argument.
            args = args[1:]
        elif name in ("to", "type_as"):
            args = args[:1]
        earlier, step = self._record(name, (args, kwargs), outs)
        if earlier is not None:
            _compare(earlier, step, outs, drew=drew)
        return result

    def _record(
        self, name: str, arguments: object, outs: list[Tensor] | None = None
    ) -> tuple[_Step | None, _Step]:
        """The same step of the earlier run, if there was one, and this one."""
        outs = outs or []
        described = map_leaves(lambda _, x: _described(x), arguments)
        values = [_kept(x) for x in outs] if self.earlier is None else []
        floats = [x for _, x in leaves(arguments) if isinstance(x, float)]
        step = _Step(name, repr(described), repr(floats), [x.shape for x in outs], values)
        if self.earlier is None:
            self.steps.append(step)
            return None, step
        earlier = next(self.earlier)
        if (earlier.name, len(earlier.shapes)) != (name, len(outs)):
            raise _Mismatch("takes steps that depend on this rank's rows")
        return earlier, step

    def _varies(self, name: str, arguments: object) -> bool:
        """Whether ``arguments`` depend on the rows. Only the second run can tell."""
        earlier, step = self._record(name, arguments)
        return earlier is not None and earlier.arguments != step.arguments


def _described(x: object) -> object:
    if isinstance(x, Tensor):
        return "lazy" if is_lazy(x) else tuple(x.shape)
    return x if isinstance(x, int | float | complex | str | slice | None) else type(x)


def _kept(x: Tensor) -> Tensor | None:
    may_be_rows = any(size % _ROWS == 0 for size in x.shape)
    if x.numel() > (2**24 if may_be_rows else 2**12) or x.is_meta:
        return None
    return x.detach().to_dense().clone()


def _compare(earlier: _Step, step: _Step, outs: list[Tensor], *, drew: bool) -> None:
    """Raise unless ``outs`` follow from the earlier ones. Then give them those very values."""
    reads_rows = earlier.arguments != step.arguments
    if reads_rows and not outs:
        raise _Mismatch(f"{_MIXES}: '{step.name}' takes values of this rank's rows out of torch")
    if earlier.floats != step.floats:
        raise _Mismatch(f"{_MIXES}: '{step.name}' takes a number that depends on this rank's rows")
    if drew and not reads_rows:
        raise _Mismatch(
            f"draws random numbers ('{step.name}') for what all ranks hold, so they would "
            "disagree; draw them before the call, with the same seed on every rank"
        )
    arbitrary = _UNWRITTEN.search(step.name) or (drew and _ELEMENTWISE_NOISE.search(step.name))
    for out, shape, value in zip(outs, earlier.shapes, earlier.values, strict=True):
        if not reads_rows and shape == out.shape and (value is None or arbitrary):
            continue
        found = out.detach().to_dense()
        candidates = [] if value is None else _chosen_rows(value, out.shape, reads_rows)
        for expected in candidates:
            if torch.equal(found, expected):
                break
            if arbitrary or _is_close(found, expected):
                if reads_rows and out.layout == torch.strided and 0 not in out.stride():
                    out.data.copy_(expected)
                break
        else:
            raise _Mismatch(f"{_MIXES}, in '{step.name}'")


def _chosen_rows(value: Tensor, shape: torch.Size, reads_rows: bool) -> Iterator[Tensor]:
    """What a node-wise step may give in the second run, if it gave ``value`` in the first."""
    if value.dim() != len(shape):
        return
    dims = [dim for dim in range(len(shape)) if value.size(dim) != shape[dim]]
    if not dims and not reads_rows:
        yield value
    elif len(dims) == 1 and value.size(dims[0]) * len(_CHOSEN) == shape[dims[0]] * _ROWS:
        # Other dimensions may have been flattened into that of the nodes, before it or after it.
        dim, chosen = dims[0], torch.tensor(_CHOSEN, device=value.device)
        others = value.size(dim) // _ROWS
        for before in range(1, others + 1):
            if others % before == 0:
                apart = value.unflatten(dim, (before, _ROWS, others // before))
                yield apart.index_select(dim + 1, chosen).flatten(dim, dim + 2)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    if not (found.is_floating_point() or found.is_complex()) or found.dtype != expected.dtype:
        return False
    largest = float(expected.abs().nan_to_num(0.0, 0.0).max())
    tolerance = min(torch.finfo(found.dtype).eps ** 0.4, 0.02)  # Well above any rounding.
    return torch.allclose(found, expected, rtol=0, atol=tolerance * largest, equal_nan=True)


def _other_random_states() -> object:
    return random.getstate(), pickle.dumps(numpy.random.get_state())


def _explained(error: Exception, model: Module) -> ShardingError:
    """Names the innermost module that was running, and quotes its line."""
    names = {id(module): label(name, module) for name, module in model.named_modules()}
    culprit, line = names[id(model)], ""
    frames = zip(
        traceback.walk_tb(error.__traceback__),
        traceback.extract_tb(error.__traceback__),
        strict=True,
    )
    for (frame, _), summary in frames:
        owner = frame.f_locals.get("self")
        if id(owner) in names and frame.f_globals.get("__name__") != Module.__module__:
            culprit, line = names[id(owner)], summary.line or ""
    reason = f"it {error}"
    if not isinstance(error, _Mismatch):
        reason = f"it fails on a part of the rows ({type(error).__name__}: {error})"
    return refusal(culprit, f"{reason}. The line is `{line}`" if line else reason)
