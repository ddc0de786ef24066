"""Sort PyTorch's functions by what the recorder has to do about them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..record import Saves
from ..record.operations import FLAT, MASKING, SINGULAR
from . import probe


class Kind:
    """Plain strings, since an Enum's members are slow to look up and this is done for every operation."""

    COMPUTES = "computes"  # makes new tensors from its operands
    FROM_FIRST = "from_first"  # takes only the shape or type of its other operands, like `x.type_as(y)`
    FROM_NOTHING = "from_nothing"  # takes only the shape or type of any operand, like `zeros_like`
    CONSTRUCTS = "constructs"  # makes a tensor from numbers, like `torch.tensor`
    WRITES = "writes"  # changes its first operand in place
    MAY_WRITE = "may_write"  # computes, and may change an operand too, as an embedding renormalises its table
    ESCAPES = "escapes"  # turns a tensor into plain numbers, like `item`
    DIFFERENTIATES = "differentiates"  # `backward` and `autograd.grad`
    GETS_GRAD = "gets_grad"
    SETS_GRAD = "sets_grad"
    SETS_DATA = "sets_data"
    SETS_REQUIRES_GRAD = "sets_requires_grad"
    SETS_GRAD_MODE = "sets_grad_mode"  # as `no_grad` does
    ADDS_HOOK = "adds_hook"
    UNSCALES = "unscales"  # a GradScaler's kernel
    ASKS_IF_LEAF = "asks_if_leaf"  # an optimizer does this for each tensor that it is given
    OPENS_PROFILER_SCOPE = "opens_profiler_scope"  # an optimizer's step begins with this
    MAY_WARN = "may_warn"  # makes no tensor, but a warning from it must name the caller's line
    IGNORED = "ignored"  # asks about a tensor, and neither makes one nor warns


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    kind: str
    needs_hook: bool = False  # it is known to turn a gradient into NaN or zero, so measure the gradient here
    # What it saves for backward, by which of its operands require a gradient. This is learnt as it runs.
    saves: dict[int, Saves] = field(default_factory=dict)


_NAMES = {
    Kind.IGNORED: "size dim numel ndimension stride len is_floating_point is_complex is_contiguous hash "
    "untyped_storage element_size data_ptr get_device _record_function_exit._RecordFunction",
    Kind.OPENS_PROFILER_SCOPE: "_record_function_enter_new",
    Kind.MAY_WARN: "repr format bool reduce_ex setstate share_memory_",
    Kind.ADDS_HOOK: "register_hook retain_grad register_post_accumulate_grad_hook",
    Kind.FROM_FIRST: "to type_as view_as expand_as reshape_as",
    Kind.CONSTRUCTS: "tensor as_tensor asarray new_tensor scalar_tensor full",
    Kind.MAY_WRITE: "embedding embedding_bag batch_norm instance_norm",
    Kind.ESCAPES: "item tolist numpy array __float__ __int__ __complex__",
    Kind.WRITES: "setitem iadd isub imul idiv itruediv ipow iand ior ixor imod ifloordiv",
    Kind.SETS_REQUIRES_GRAD: "requires_grad_",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_GETTERS = {"grad": Kind.GETS_GRAD, "is_leaf": Kind.ASKS_IF_LEAF}
_GETTERS |= dict.fromkeys(("data", "T", "mT", "H", "mH", "real", "imag"), Kind.COMPUTES)
_SETTERS = {"grad": Kind.SETS_GRAD, "data": Kind.SETS_DATA, "requires_grad": Kind.SETS_REQUIRES_GRAD}


def classify(func: Callable[..., Any]) -> Operation:
    name, kind = _name_and_kind(func)
    needs_hook = name.rstrip("_") in SINGULAR | MASKING | FLAT or name.endswith("_loss")
    return Operation(name, kind, needs_hook)


def _name_and_kind(func: Callable[..., Any]) -> tuple[str, str]:
    raw = getattr(func, "__name__", "call")
    if raw in ("__get__", "__set__", "__delete__"):  # an attribute of a tensor
        attribute = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        if raw == "__get__":
            return "." + attribute, _GETTERS.get(attribute, Kind.IGNORED)
        return "." + attribute, _SETTERS.get(attribute, Kind.MAY_WARN)
    if func is probe.set_grad_enabled:
        return raw, Kind.SETS_GRAD_MODE
    if func is probe.UNSCALE:
        return raw, Kind.UNSCALES
    if func in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad):
        return raw, Kind.DIFFERENTIATES
    name = raw[2:-2] if raw.startswith("__") and raw.endswith("__") else raw
    if kind := _KINDS.get(raw) or _KINDS.get(name):
        return "torch.tensor" if name == "tensor" else name, kind
    if name.endswith("_like") or name.startswith("new"):
        return name, Kind.FROM_NOTHING
    return name, Kind.WRITES if name.endswith("_") else Kind.COMPUTES


def asks_to_write(kwargs: dict[str, Any]) -> bool:
    return bool(kwargs.get("inplace")) or kwargs.get("out") is not None
