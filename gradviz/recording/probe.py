"""Every private attribute, frame name and frame variable of PyTorch's that gradviz relies on.

Each is pinned by a test.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint
import torch.utils.data

Node = Any  # torch.autograd.graph.Node, whose private attributes have no types

# Each node that Python has touched costs a C stack frame when its graph is freed, and about 5,000 in one
# chain overflow a 1 MB stack. So a picture looks at a graph's newest 2,500, and a trace at its oldest 1,000.
SAFE_DEPTH = 2_500
TRACED_DEPTH = 1_000

next_sequence_number = torch._C._autograd._get_sequence_nr
inside_func_transform = torch._C._are_functorch_transforms_active
is_jit_tracing = torch._C._is_tracing
undispatched = torch._C._DisableTorchDispatch
norms = torch._foreach_norm
unobserved = torch._C.DisableTorchFunction
set_grad_enabled = torch._C._set_grad_enabled

MODULE_CALL = torch.nn.Module._call_impl.__code__
FUNCTION_APPLY = getattr(torch.autograd.Function.apply, "__code__", None)  # in C++ from torch 2.14
CHECKPOINT = inspect.unwrap(
    getattr(torch.utils.checkpoint, "_checkpoint_impl", torch.utils.checkpoint.checkpoint)
).__code__
AUTOGRAD_GRAD = torch.autograd.grad.__code__
UNSCALE = torch._amp_foreach_non_finite_check_and_unscale_
SCALES_LOSS = torch.amp.GradScaler.scale.__code__
ADDS_GROUP = inspect.unwrap(torch.optim.Optimizer.add_param_group).__code__
COLLATE_FILE = torch.utils.data.default_collate.__code__.co_filename
CLEARS, MODULE_ENTRY = "zero_grad", "_wrapped_call_impl"  # names of functions


def variables(frame: FrameType) -> dict[str, Any]:
    """A frame's variables. Before Python 3.13, asking leaves a copy that would keep deleted tensors alive."""
    own = frame.f_locals
    found = dict(own)
    is_copy = type(own) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(own) <= 3:  # or else the program holds it too, from locals()
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            own.pop(name, None)
    return found


def owner(frame: FrameType | None, *names: str) -> Any:
    """The first of these variables that a frame of PyTorch's has."""
    found = variables(frame) if frame else {}
    return next((found[name] for name in names if name in found), None)


def decorated_function(frame: FrameType) -> Any:
    """The function whose `@torch.no_grad()` or the like is switching the grad mode in `frame`."""
    outer = frame.f_back and frame.f_back.f_back
    # By its module, since newer releases name the wrapper's frame after the decorator.
    is_wrapper = outer and outer.f_globals.get("__name__") == "torch.utils._contextlib"
    return owner(outer, "func") if outer and is_wrapper else None


def is_step_scope(args: tuple[Any, ...]) -> bool:
    """Whether these arguments open the profiler's block around an optimizer's step."""
    return bool(args) and str(args[0]).startswith("Optimizer.step#")


def step_scope(frame: FrameType) -> Any:
    """The profiler's block that `frame` opens. The one around a step dies as the step ends."""
    outer = frame.f_back
    return owner(outer, "self") if outer and outer.f_code.co_name == "__enter__" else None


def clears_or_clips(frame: FrameType) -> str:
    """What PyTorch's function in `frame` does to gradients: "zero_grad", "clip", or "" for neither."""
    if frame.f_code.co_name == CLEARS:
        return CLEARS
    return "clip" if "clip_grad" in frame.f_code.co_filename else ""


def found_inf(optimizer: torch.optim.Optimizer) -> Any:
    """A GradScaler leaves this on a fused optimizer during its step. Unless it is zero, nothing changes."""
    found = getattr(optimizer, "found_inf", 0)
    return found.sum() if isinstance(found, torch.Tensor) else found


def never_compile(function: Callable[..., Any]) -> None:
    """Between the parts of a compiled function, Dynamo would try to compile this and all that it calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def register_with_jit(stand_in: Any) -> None:
    torch.jit._builtins._register_builtin(stand_in, "aten::has_torch_function")


def sequence_number(node: Node) -> int:
    return int(node._sequence_nr())


def output_of(node: Node) -> tuple[tuple[int, ...] | None, object, object]:
    """The shape, dtype and device of the tensor that `node` made, as far as it tells."""
    try:
        made = node._input_metadata[0]
        return tuple(made.shape), made.dtype, getattr(made, "device", None)
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return None, None, None


def is_function(node: Node) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def function_with_forward(code: CodeType) -> Any:
    """The `autograd.Function` whose `forward` this is, or None."""
    waiting = torch.autograd.Function.__subclasses__()
    while waiting:
        function = waiting.pop()
        if getattr(inspect.unwrap(function.forward), "__code__", None) is code:
            return function
        waiting += function.__subclasses__()
    return None


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is a subclass that keeps its numbers in other tensors, as a DTensor does."""
    return hasattr(type(tensor), "__tensor_flatten__")


def unwrapped(tensor: Any) -> torch.Tensor | None:
    """The ordinary tensor that holds the numbers of an instance of a subclass, if there is just one."""
    if is_wrapper(tensor):
        parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        inner = [part for part in parts if isinstance(part, torch.Tensor)]
        return unwrapped(inner[0]) if len(inner) == 1 else None
    has_own_kernels = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return None if has_own_kernels else tensor


def has_memory(storage: torch.UntypedStorage) -> bool:
    """The storage of a wrapper or of a meta tensor has a size, and nothing behind it."""
    try:
        return storage.data_ptr() != 0
    except RuntimeError:
        return False


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def grad_fn_of(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view whose base was changed in a way that autograd forbids
        return None


def is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:
        return False


@cache
def _slots(kind: type) -> list[str]:
    return [name.removeprefix("_raw_saved_") for name in dir(kind) if name.startswith("_raw_saved_")]


def shows_what_it_saves(node: Node) -> bool:
    """Only the nodes that PyTorch generates from its table of derivatives do, such as `MulBackward0`."""
    return type(node).__name__[-1].isdigit() and not is_function(node)


def saved_tensors(node: Node) -> Iterator[tuple[str, torch.Tensor | None, bool]]:
    """What `node` saved: the slot, the tensor, and whether a hook has it. Unpacking could run user code,
    so behind a hook the tensor is None unless the hook has kept it as it is.

    Raises the RuntimeError that backward would raise, if they were freed or changed in place.
    """
    for slot in _slots(type(node)):  # type: ignore[arg-type]
        # A raw object must not outlive this loop: using one later segfaults.
        raw = _several(getattr(node, "_raw_saved_" + slot))
        if any(r.unpack_hook for r in raw):
            kept = [part for r in raw for part in _several(r.data) if isinstance(part, torch.Tensor)]
            yield from ((slot, tensor, True) for tensor in kept or [None])  # type: ignore[list-item]
        else:
            saved = node.saved_tensors if is_function(node) else getattr(node, "_saved_" + slot)
            yield from ((slot, tensor, False) for tensor in _several(saved))


def _several(thing: Any) -> list[Any]:
    return [part for part in (thing if isinstance(thing, tuple | list) else [thing]) if part is not None]


def modes() -> list[Any]:
    return list(torch.overrides._get_current_function_mode_stack())


def set_mode(mode: Any, present: bool) -> bool:
    """Put `mode` under the program's own modes, which pop whatever is on top, or take it out.

    Says whether it was there.
    """
    before = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]
    after = [other for other in before if other is not mode]
    if present:
        # The mode of `torch.set_default_device` insists on the bottom. `with torch.device()` does not.
        default_device = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        after.insert(1 if after and after[0] is default_device else 0, mode)
    for other in after:
        torch._C._push_on_torch_function_stack(other)
    return any(other is mode for other in before)


def children(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    return ((name, child) for name, child in vars(module).get("_modules", {}).items() if child is not None)


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    """One that the module does without, such as a bias, is None."""
    found = module.__dict__.get("_parameters", {})
    return found if type(found) is dict else dict(found.items())


def is_compiled(module: torch.nn.Module) -> bool:
    return "_orig_mod" in vars(module).get("_modules", {})


def step_without_hooks(optimizer: torch.optim.Optimizer) -> None:
    """PyTorch wraps `step` to call the global hooks, which belong to the program."""
    type(optimizer).step.__wrapped__(optimizer)  # type: ignore[attr-defined]
