"""The models that a task offers, and the options that each takes."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, get_type_hints

import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.settings.checks import Range, check_value
from pyg_magna.tasks.settings.shared import Values

# Arguments of the layers that the data decides, or that only matter with edge features.
_NOT_OPTIONS = {"out_channels", "label_channels", "node_dim", "edge_dim", "fill_value"}
_MAX_HOPS = 10_000
_WIDTH = Range(1, 65_536)  # Also the limit of any whole number that is not named below.
_LIMITS = {
    "K": Range(0, 1_000),
    "num_layers": Range(0, 1_000),
    "heads": Range(1, 1_024),
    "out_heads": Range(1, 1_024),
    "num_steps": Range(1, 1_000),
    "num_agents": Range(1, 1_000),
    "num_train_agents": Range(1, 1_000),
    "top_k": Range(1, 1_000_000_000),
}


@dataclass(frozen=True)
class Model:
    """A model that ``--model`` can name. Its options and their types are read from signatures.

    Args:
        build: Takes the task's ``model_args``, then the options as keyword-only arguments.
        passes_to: What ``build`` hands its ``**options`` to, outermost first. The arguments that
            have a default there are options too.
        variants: Maps an option to the model that is built instead when that option is set.
        ignores: The task's settings that have no effect on this model.
    """

    build: Callable[..., torch.nn.Module]
    passes_to: Sequence[Callable[..., object]] = ()
    variants: Mapping[str, "Model"] = field(default_factory=dict)
    ignores: Sequence[str] = ()

    def create(self, model_args: Values, options: Values) -> torch.nn.Module:
        if variant := self._variant(options):
            return variant.create(model_args, options)
        options = {name: value for name, value in options.items() if name not in self.variants}
        return self.build(**model_args, **options)

    def option_types(self, options: Values) -> dict[str, object]:
        """The annotation of each option that may stand beside ``options``."""
        if variant := self._variant(options):
            return variant.option_types(options)
        types: dict[str, object] = dict.fromkeys(self.variants, type(None))
        for parameter, annotation in _parameters(self.build):
            if parameter.kind is parameter.KEYWORD_ONLY:
                types.setdefault(parameter.name, annotation)
        for inner in self.passes_to:
            for parameter, annotation in _parameters(inner):
                if parameter.default is not parameter.empty and parameter.name not in _NOT_OPTIONS:
                    types.setdefault(parameter.name, annotation)
        return types

    def _variant(self, options: Values) -> "Model | None":
        chosen = (model for name, model in self.variants.items() if options.get(name) is not None)
        return next(chosen, None)


def check_option(name: str, value: object, types: Mapping[str, object]) -> None:
    """Refuse an option that is not among ``types``, is of another type, or is out of range."""
    if name not in types:
        raise unknown("option", name, types, listed=len(types))
    if name.endswith("dropout"):
        limits = Range(0, 1)
    elif isinstance(value, int) and "float" not in str(types[name]):
        limits = _LIMITS.get(name, _WIDTH)
    else:
        limits = Range(-sys.float_info.max)
    check_value(f"the option '{name}'", value, Annotated[types[name], limits])


def check_total_hops(options: Values) -> None:
    """``K`` and the number of layers may each be in range, and still absurd together."""
    layers = len(options.get("layers") or ()) or options.get("num_layers", 1)
    if (hops := layers * options.get("K", 1)) > _MAX_HOPS:
        raise UsageError(f"layers times 'K' must be at most {_MAX_HOPS:,} (got {hops:,})")


def _parameters(target: Callable[..., object]) -> Iterator[tuple[inspect.Parameter, object]]:
    """Each parameter and its annotation. A class's ``**kwargs`` lead on to its base class."""
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__ if "__init__" in vars(base)]
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        annotations = get_type_hints(function)
        yield from ((each, annotations.get(each.name, Any)) for each in parameters)
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):
            return
