"""Every use of a private name of torch, PyG, Numba or Triton.

Each name is looked up once, and is None in a release that lacks it. The function that uses it then
falls back on public interfaces: the result is the same, and may take longer.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import FrameType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad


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


# torch: tensors and devices

_use_count = _find("torch:_C._storage_Use_Count")
_uncoalesced_indices = _find("torch:Tensor._indices")
_uncoalesced_values = _find("torch:Tensor._values")
_assert_async = _find("torch:_assert_async")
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
    return matrix.values() if _uncoalesced_values is None else _uncoalesced_values(matrix)


def assert_on_device(condition: Tensor, message: str) -> None:
    """Fail unless the boolean ``condition`` holds, without waiting for its device."""
    if _assert_async is None:  # An index that is out of range fails in the same way.
        condition.new_zeros(1).index_select(0, condition.logical_not().long().view(1))
    else:
        _assert_async(condition, message)


def current_cuda_device() -> int:
    return torch.cuda.current_device() if _cuda_device is None else _cuda_device()


def current_cuda_stream(device: int) -> int:
    if _cuda_stream is None:
        return torch.cuda.current_stream(device).cuda_stream
    return _cuda_stream(device)


def torch_symbols() -> ctypes.CDLL | None:
    """The C functions that torch links, among them its OpenMP runtime's."""
    return None if _extension_file is None else ctypes.CDLL(_extension_file)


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
