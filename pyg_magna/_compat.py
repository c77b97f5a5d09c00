"""Every use of a private name of torch, PyG, Numba or Triton.

Each name is looked up once, and is None in a release that lacks it. The function that uses it then
falls back on public interfaces: the result is the same, and may take longer.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric.inspector import Inspector
from torch_geometric.nn import MessagePassing


def _find(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _owner(name: str) -> Any:
    """For a name whose value changes: the object that holds it."""
    return None if _find(name) is None else _find(name.rpartition(".")[0].removesuffix(":"))


# torch: transforms and modes

_compiler = _owner("torch:compiler._is_exporting_flag")
_forward_ad = _owner("torch:autograd.forward_ad._current_level")
_transforms_active = _find("torch:_C._are_functorch_transforms_active")
_count_modes = _find("torch:_C._len_torch_dispatch_stack")
_key_included = _find("torch:_C._dispatch_tls_is_dispatch_key_included")
_PRE_DISPATCH = _find("torch:_C.DispatchKey.PreDispatch")
_has_storage = _find("torch:_C._has_storage")
_is_zero_tensor = _find("torch:Tensor._is_zerotensor")
_is_functional = _find("torch:_is_functional_tensor")
_FunctionBase = _find("torch:_C._FunctionBase")

_ORDINARY = {Tensor, torch.nn.Parameter}


def is_exporting() -> bool:
    # In torch 2.8, the public function is also true under torch.compile.
    return torch.compiler.is_exporting() if _compiler is None else _compiler._is_exporting_flag


class _Probe(torch.autograd.Function):
    """Has no ``setup_context``, so ``torch.func`` refuses it."""

    @staticmethod
    def forward(ctx: object, x: Tensor) -> Tensor:
        return x.clone()


def _raises(probe: Callable[[Tensor], object]) -> bool:
    try:
        probe(torch.zeros(()))
    except RuntimeError:
        return True
    return False


def in_func_transform() -> bool:
    """Whether a ``torch.func`` transform is active."""
    if _transforms_active is not None:
        return _transforms_active()
    return not torch.compiler.is_compiling() and _raises(_Probe.apply)


def in_forward_ad() -> bool:
    if _forward_ad is not None:
        return _forward_ad._current_level >= 0
    return not torch.compiler.is_compiling() and not _raises(lambda x: forward_ad.make_dual(x, x))


def may_be_in_dispatch_mode() -> bool:
    """Whether something may be watching or replacing torch's operators, as ``make_fx`` does."""
    if _count_modes is None or _key_included is None or _PRE_DISPATCH is None:
        return True
    return _count_modes() > 0 or _key_included(_PRE_DISPATCH)


def are_ordinary(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a kernel may read these tensors' memory: none is of a subclass, batched, functional,
    lazily negated or lazily zero."""
    if _has_storage is None or _is_zero_tensor is None or _is_functional is None:
        return False
    for x in tensors:
        if x is not None and (
            type(x) not in _ORDINARY
            or not _has_storage(x)
            or _is_zero_tensor(x)
            or _is_functional(x)
            or x.is_neg()
        ):
            return False
    return True


def direct_apply(function: type[torch.autograd.Function]) -> Callable:
    """``function.apply`` without its support for ``torch.func``, under which no kernel runs."""
    if _FunctionBase is None:
        return function.apply
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


# torch: hooks on modules

_MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_any_global_hook = _find("torch:nn.modules.module._has_any_global_hook")
_hooks_visible = all(hasattr(torch.nn.Module(), name) for name in _MODULE_HOOKS) or None


def may_have_hooks(module: torch.nn.Module) -> bool:
    """Whether calling ``module`` may run a hook, its own or one for all modules."""
    if _any_global_hook is None or _hooks_visible is None:
        return True
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _any_global_hook()
    )


# torch: activation checkpointing

_saved_tensor_hooks = _find("torch:_C._autograd._top_saved_tensors_default_hooks")
_forward_grad_enabled = _find("torch:_C._is_fwd_grad_enabled")
_graph_task = _find("torch:_C._current_graph_task_id")
_CheckpointFrame = _find("torch.utils.checkpoint:_CheckpointFrame")


class Region(NamedTuple):
    """A call that autograd may run a second time, or is running a second time."""

    owner: object  # The same object both times.
    recomputing: bool


def backward_pass_number() -> int:
    """Tells one call of ``backward`` from the next. Outside of one, or if unknown, it is -1."""
    return -1 if _graph_task is None else _graph_task()


def may_be_checkpointed() -> bool:
    """A quick test that rules out any :class:`Region` around the caller."""
    if _saved_tensor_hooks is None or _forward_grad_enabled is None or _graph_task is None:
        return True
    # An autograd Function turns forward-mode differentiation off while it runs.
    in_function = not (_forward_grad_enabled() or torch.is_inference_mode_enabled())
    return in_function or _graph_task() != -1 or _saved_tensor_hooks(True) is not None


# torch 2.8 deletes a leaf's gradient hooks if a Python Function saves it under saved-tensor hooks,
# as in a checkpoint. 2.13 does not. The releases between are untested.
MAY_LOSE_HOOKS = torch.__version__ < "2.13"


def with_hooks_kept(tensors: Iterable[Any]) -> list:
    """``tensors``, with a view in place of each leaf that saving could rob of its hooks."""
    if not MAY_LOSE_HOOKS or torch.compiler.is_compiling() or not may_be_checkpointed():
        return list(tensors)
    return [x.view_as(x) if x is not None and x.is_leaf and x.requires_grad else x for x in tensors]


def enclosing_regions() -> Iterator[Region]:
    """The regions around the caller, the innermost first. torch offers no list of them.

    Without ``_CheckpointFrame`` the non-reentrant ones are not found. torch itself then raises an
    error if their recomputation saves tensors of other shapes.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code, owner = frame.f_code, None
        if code.co_name in ("forward", "backward") and code.co_varnames[:1] not in ((), ("self",)):
            owner = frame.f_locals.get(code.co_varnames[0])
            if isinstance(owner, torch.autograd.function.FunctionCtx):
                yield Region(owner, recomputing=code.co_name == "backward")
        elif _CheckpointFrame and frame.f_globals.get("__name__") == _CheckpointFrame.__module__:
            if code.co_name == "unpack_hook":
                owner = frame.f_locals.get("frame")
            elif generator := getattr(frame.f_locals.get("gen"), "gi_frame", None):
                owner = generator.f_locals.get("new_frame")
            if isinstance(owner, _CheckpointFrame):
                yield Region(owner, recomputing=code.co_name == "unpack_hook")
        frame = frame.f_back


# torch: distributed training

_queue_callback = _find("torch:autograd.Variable._execution_engine.queue_callback")
_active_ddp = _find("torch:nn.parallel.DistributedDataParallel._get_active_ddp_module")


def active_data_parallel() -> torch.nn.Module | None:
    """The ``DistributedDataParallel`` whose forward pass is running, if that is known."""
    return None if _active_ddp is None else _active_ddp()


def after_backward(callback: Callable[[], None]) -> None:
    """Call ``callback`` when the running backward pass ends, or failing that at once."""
    callback() if _queue_callback is None else _queue_callback(callback)


@cache
def _collective(name: str) -> Any:
    """The autograd function behind a public collective, which since torch 2.13 warns at each call
    in favour of a private module."""
    return _find(f"torch.distributed.nn.functional:{name}.apply")


def all_reduce(x: Tensor, group: Any) -> Tensor:
    """The differentiable sum over the ranks."""
    if (apply := _collective("_AllReduce")) is not None:
        return apply(torch.distributed.ReduceOp.SUM, group, x)
    return resolve_name("torch.distributed.nn.functional:all_reduce")(x, group=group)


def all_to_all(x: Tensor, *, send: list[int], receive: list[int], group: Any) -> Tensor:
    """The differentiable exchange of a vector's pieces, given their sizes."""
    out = x.new_empty(sum(receive))
    if (apply := _collective("_AlltoAllSingle")) is not None:
        return apply(group, out, receive, send, x)
    public = resolve_name("torch.distributed.nn.functional:all_to_all_single")
    return public(out, x, receive, send, group=group)


# torch: tensors and devices

_use_count = _find("torch:_C._storage_Use_Count")
_uncoalesced_indices = _find("torch:Tensor._indices")
_uncoalesced_values = _find("torch:Tensor._values")
_assert_async = _find("torch:_assert_async")
_check = _find("torch:_check")
_cuda_device = _find("torch:_C._cuda_getDevice")
_cuda_stream = _find("torch:_C._cuda_getCurrentRawStream")
_extension_file = _find("torch:_C.__file__")


def is_sole_owner(storage: torch.UntypedStorage) -> bool:
    """Whether it is certain that no tensor uses ``storage``."""
    return _use_count is not None and _use_count(storage._cdata) == 1


def coo_indices(matrix: Tensor) -> Tensor:
    """As stored. The public method refuses a matrix that is not coalesced."""
    return matrix.indices() if _uncoalesced_indices is None else _uncoalesced_indices(matrix)


def coo_values(matrix: Tensor) -> Tensor:
    """Only those of a coalesced matrix get a gradient."""
    if _uncoalesced_values is None or matrix.is_coalesced():
        return matrix.values()
    return _uncoalesced_values(matrix)


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail unless the boolean ``condition`` holds, without waiting for its device."""
    if _assert_async is None:  # An index that is out of range fails in the same way.
        condition.new_zeros(1).index_select(0, condition.logical_not().long().view(1))
    else:
        _assert_async(condition, message)


def assume(condition: bool) -> None:
    """Tell ``torch.export`` a fact about a size that depends on the data.

    Without this, an export that needs the fact fails with torch's own error.
    """
    if _check is not None:
        _check(condition)


# Declares one signature of a method to TorchScript. Eager code needs no such thing.
script_overload: Callable = _find("torch:jit._overload_method") or (lambda method: method)


def current_cuda_device() -> int:
    return torch.cuda.current_device() if _cuda_device is None else _cuda_device()


def current_cuda_stream(device: int) -> int:
    if _cuda_stream is None:
        return torch.cuda.current_stream(device).cuda_stream
    return _cuda_stream(device)


def torch_symbols() -> ctypes.CDLL | None:
    """The C functions that torch links, among them its OpenMP runtime's."""
    return None if _extension_file is None else ctypes.CDLL(_extension_file)


# PyG: hooks and generated code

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


def _is_pygs_method(method: object, name: str) -> bool:
    """Whether ``method`` is MessagePassing's own, or was generated in its place.

    Generated code that goes by another name counts as the user's, which only costs speed.
    """
    function = getattr(method, "__func__", method)
    if function is getattr(MessagePassing, name):
        return True
    return getattr(function, "__module__", "").endswith(f"_{name}") and (
        getattr(function, "__qualname__", "") == name
    )


class _ByClass(Inspector):
    """PyG's remembers sources by class name, and takes a subclass's for its namesake's."""

    def get_source(self, cls: type | None = None) -> str:
        return Inspector(cls).get_source() if cls else super().get_source()


class OwnGeneratedCode(LayerMixin):
    """Gives each class generated code of its own, whatever else the process has built.

    Where PyG generates none, MessagePassing's two methods stay, and give the same results.
    """

    _generated: ClassVar[dict[str, Callable]] = {}

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # PyG takes inherited generated code for the original, and then ignores explainers' masks.
        # It also overwrites an inherited override.
        for name in _GENERATED if issubclass(cls, MessagePassing) else ():
            method = getattr(cls, name)
            original = getattr(MessagePassing, name)
            setattr(cls, name, original if _is_pygs_method(method, name) else method)

    def _set_jittable_templates(self, *args: object, **kwargs: object) -> None:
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


# Numba and Triton. Looking these up imports the library, so it waits until they are needed.

_DIRECT_TRITON = ("3.6.", "3.7.", "3.8.", "3.9.")  # Their launchers take the same arguments.


@cache
def numba_without_runtime() -> dict[str, bool]:
    """The option that leaves out Numba's allocator, which kernels never use."""
    return {} if _find("numba.core.options:DefaultOptions._nrt") is None else {"_nrt": False}


def numba_cache_folder(function: FunctionType) -> Path | None:
    """Where Numba would cache ``function``. If that is unknown, each process compiles anew."""
    find_cache = _find("numba.core.caching:FunctionCache")
    return None if find_cache is None else Path(find_cache(function).cache_path)


def triton_launcher(version: str, compiled: Any) -> Callable[[tuple, int, tuple], None] | None:
    """``launch(grid, stream, arguments)`` for a compiled kernel, or None to use Triton's own."""
    if not version.startswith(_DIRECT_TRITON):
        return None
    run, function, metadata = compiled.run, compiled.function, compiled.packed_metadata
    # The three Nones stand for Triton's launch hooks and their description of the call.
    return lambda grid, stream, arguments: run(
        *grid, stream, function, metadata, None, None, None, *arguments
    )
