"""What the layers need of PyG's and torch's private names, each with a public fallback."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.inspector import Inspector
from torch_geometric.nn import MessagePassing

# For each class, PyG generates these two methods from the class's source.
_GENERATED = "propagate", "edge_updater"

_MESSAGE_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]

# A mixin has its layer's attributes. At run time it is no MessagePassing: PyKEEN lists the
# subclasses of those by name, and would find two called GATConv.
LayerMixin: Any = MessagePassing if TYPE_CHECKING else object


def may_have_message_hooks(conv: MessagePassing) -> bool:
    """True also where PyG keeps its hooks out of our sight."""
    state = conv.__dict__
    return any([state.get(name, True) for name in _MESSAGE_HOOKS])


def _is_pygs_method(method: Any, name: str) -> bool:
    """Whether ``method`` is MessagePassing's own, or was generated in its place.

    Generated code that goes by another name counts as the user's, which only costs speed.
    """
    function = getattr(method, "__func__", method)
    if function is getattr(MessagePassing, name):
        return True
    return getattr(function, "__module__", "").endswith(f"_{name}") and (
        function.__qualname__ == name
    )


def coo_values(matrix: Tensor) -> Tensor:
    """The stored values of a COO matrix, duplicates included."""
    if matrix.is_coalesced():
        return matrix.values()
    if getattr(matrix, "_values", None) is None:
        raise ValueError("With edge features as its values, 'edge_index' must be coalesced")
    return matrix._values()


def assume(condition: bool) -> None:
    """Tell ``torch.export`` a fact about a size that depends on the data.

    Without this, an export that needs the fact fails with torch's own error.
    """
    if hasattr(torch, "_check"):
        torch._check(condition)


class _ByClass(Inspector):
    """PyG's remembers sources by class name, and takes a subclass's for its namesake's."""

    def get_source(self, cls: type | None = None) -> str:
        return Inspector(cls).get_source() if cls else super().get_source()


class OwnGeneratedCode(LayerMixin):
    """Gives each class generated code of its own, whatever else the process has built.

    Where PyG generates none, MessagePassing's two methods stay, and give the same results.
    """

    _generated: ClassVar[dict[str, Callable]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG takes inherited generated code for the original, and then ignores explainers' masks.
        # It also overwrites an inherited override.
        for name in _GENERATED if issubclass(cls, MessagePassing) else ():
            method = getattr(cls, name)
            original = getattr(MessagePassing, name)
            setattr(cls, name, original if _is_pygs_method(method, name) else method)

    def _set_jittable_templates(self, *args: Any, **kwargs: Any) -> None:
        cls, generate = type(self), getattr(super(), "_set_jittable_templates", None)
        if generate is None or "_generated" in vars(cls):
            return
        for name in _GENERATED:  # Left by an earlier class with this name.
            sys.modules.pop(f"{cls.__module__}_{cls.__name__}_{name}", None)
        self.inspector.__class__ = _ByClass
        try:
            generate(*args, **kwargs)
        finally:
            self.inspector.__class__ = Inspector
        methods = {name: getattr(cls, name) for name in _GENERATED}
        cls._generated = {name: f for name, f in methods.items() if _is_pygs_method(f, name)}

    def _overridden_step(self) -> str | None:
        """Which of the two methods the user has replaced, if any."""
        state, cls = self.__dict__, type(self)
        for name in _GENERATED:
            # Explaining leaves one of PyG's two versions on the instance.
            method = (
                getattr(state[name], "__func__", state[name])
                if name in state
                else getattr(cls, name)
            )
            if method is not cls._generated.get(name) and method is not getattr(
                MessagePassing, name
            ):
                return name
        return None


def inspected_signatures(cls: type) -> dict[str, Any]:
    """What a new layer of this class would know about the arguments of its own methods."""
    blank: MessagePassing = object.__new__(cls)
    MessagePassing.__init__(blank)
    return {k: v for k, v in vars(blank).items() if k == "inspector" or k.endswith("_user_args")}


def rebind_methods(conv: MessagePassing) -> None:
    """Replace what explaining has left on a layer whose class or signatures have changed."""
    explain, layers = conv.explain, conv.decomposed_layers
    conv.explain, conv.decomposed_layers = None, 1
    for name in _GENERATED:
        if name in vars(conv) and _is_pygs_method(vars(conv)[name], name):
            delattr(conv, name)
    conv.decomposed_layers, conv.explain = layers, explain
