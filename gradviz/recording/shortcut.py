"""A short way to record the commonest operation: known tensors go in, and one with a grad_fn comes out.

This makes the same `Value` as `Forward.ran`, which is the one to read first. A test compares the two. It is
written out in one function because its time is most of what a trace costs.
"""

from __future__ import annotations

from typing import Any

from torch import Size, Tensor
from torch.nn import Parameter

from ..record import Saves, Stack, Value
from . import probe
from .operations import Operation
from .registry import Registry

_PLAIN = frozenset({int, bool, str, type(None)})
_SHAPES = frozenset({tuple, list, Size})  # and strides, axes and the like
_SAVES_NOTHING = Saves.NOTHING  # an Enum's members are slow to look up


def record_simply(
    registry: Registry, operation: Operation, args: Any, kwargs: Any, result: Any, stack: Stack, nodes: range
) -> Value | None:
    """`nodes` numbers the autograd nodes that the operation made. Gives None if it must go the long way."""
    if type(result) is not Tensor or not (nodes and result.requires_grad):
        return None
    if result.is_nested or registry.models.has_shards:
        return None
    record, entries = registry.record, registry.entries
    parents: tuple[Value, ...] = ()
    depth, oldest_step, has_float = 0, record.step, False
    pattern = 1  # after this first bit, one for each operand: whether it requires a gradient
    try:
        for argument in (*args, *kwargs.values()) if kwargs else args:
            kind = type(argument)
            if kind is Tensor or kind is Parameter:
                storage = argument.untyped_storage()
                entry = entries[id(storage)]
                parent = entry.latest if entry.latest_id == id(argument) else entry.value_for(argument)
                if parent is None or entry() is not storage or parent.requires_grad != argument.requires_grad:
                    return None
                if parent.lost_graph or parent.from_gradient or argument is result:
                    return None
                if kind is Parameter and not parent.leaf:
                    return None
                parents += (parent,)
                pattern = pattern * 2 + parent.requires_grad
                if parent.requires_grad and not parent.leaf:
                    if parent.depth > depth:
                        depth = parent.depth
                    if parent.oldest_step < oldest_step:
                        oldest_step = parent.oldest_step
            elif kind is float:
                has_float = True
            elif not _PLAIN.issuperset(map(type, argument) if kind in _SHAPES else (kind,)):
                return None
        storage = result.untyped_storage()
    except (KeyError, RuntimeError, ValueError):  # a tensor is new to gradviz, or has no storage
        return None

    if has_float and registry.escapes.pending:  # the float may have come from `.item()`
        if kwargs:
            return None
        for number in registry.escapes.reaching(stack.line):
            if number.from_gradient:
                return None
            parents, pattern = (*parents, number), pattern * 2
    shape, saves = result.shape or (), operation.saves.get(pattern)
    # The long way learns what an operation saves, at its first call, and follows running totals.
    if saves is None or (saves is _SAVES_NOTHING and not shape):
        return None
    if parents and shape == parents[0].shape:
        shape = parents[0].shape  # one object fewer for the garbage collector
    depth += len(nodes)
    grad_fn = type(result.grad_fn).__name__ if depth < probe.TRACED_DEPTH else ""
    record.serial += 1
    value = Value(
        operation.name, parents, stack, shape, result.dtype, result.device, True, record.serial, record.step,
        grad_fn, nodes, saves, depth, oldest_step,
    )  # fmt: skip
    record.add(value)
    registry.bind_in(storage, result, value)
    registry.escapes.lines_that_made_tensors[id(stack.line)] = stack.line
    return value
