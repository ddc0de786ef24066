"""Record each change in place. It may be part of a model, a change to a gradient, or an update by hand."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..record import THROUGH_VIEW, Filling, Leaf, Stack, Storage, Value, Write
from . import probe
from .forward import Forward, Operands
from .operations import Kind, Operation, asks_to_write
from .registry import tensors_in
from .updates import RunningUpdate, Updates

_KEPT_WRITES = 8  # for each storage
_THROUGH_VIEW = Operation(THROUGH_VIEW, Kind.WRITES)


class RunningWrite(NamedTuple):
    """What is noted before an operation that may write. It holds live tensors, so it is not kept."""

    stack: Stack
    operands: Operands
    versions: list[int]  # of the operands, if only those can tell whether the operation wrote
    updates: dict[int, RunningUpdate | None]  # by the `id` of the tensor that is written to


class Writes:
    def __init__(self, forward: Forward, updates: Updates) -> None:
        self.forward, self.updates = forward, updates
        self.registry, self.record = forward.registry, forward.record

    def begin(self, operation: Operation, args: Any, kwargs: dict[str, Any], stack: Stack) -> RunningWrite:
        operands, updates = self.forward.operands(args, kwargs, stack), {}
        is_unsure = operation.kind in (Kind.MAY_WRITE, Kind.COMPUTES)
        versions = [probe.version_of(tensor) for tensor, _ in operands] if is_unsure else []
        # A write of something computed from a gradient into a leaf is an update by hand.
        if not self.updates.stepping and any(value.from_gradient for _, value in operands):
            for tensor in _targets(operation, args, kwargs, operands):
                if (value := self.registry.peek(tensor)) and (leaf := _leaf_behind(value)):
                    updates[id(tensor)] = self.updates.before_write(leaf, tensor)
        return RunningWrite(stack, operands, versions, updates)

    def finish(
        self, operation: Operation, args: Any, kwargs: Any, running: RunningWrite, result: Any, nodes: range
    ) -> None:
        stack, operands, versions, _ = running
        if kwargs.get("inplace") and versions and versions[0] == probe.version_of(operands[0][0]):
            return  # such as a dropout in evaluation mode
        if operation.kind is Kind.SETS_DATA:
            return self._data_assigned(running)
        if operation.kind is Kind.MAY_WRITE:
            for (tensor, _), version in zip(operands, versions, strict=True):
                if probe.version_of(tensor) != version and (storage := self.registry.storage_of(tensor)):
                    self._log(storage, Write(self.record.tick(), operation.name, stack))
        if targets := _targets(operation, args, kwargs, operands):
            parents = self.forward.parents(operation, args, operands, stack)
            for tensor in targets:
                self._written(tensor, operation, args, parents, running, nodes)
        else:
            self.forward.ran(operation, args, operands, result, stack, nodes)

    def _written(
        self,
        tensor: Tensor,
        operation: Operation,
        args: Any,
        parents: tuple[Value, ...],
        running: RunningWrite,
        nodes: range,
    ) -> None:
        before, storage, stack = self.registry.peek(tensor), self.registry.storage_of(tensor), running.stack
        if before is None or storage is None:
            return
        if operation.name != "detach_":
            index = args[1] if operation.name == "setitem" else ...
            region = _region(tensor, index) if before.through_data else None
            write = Write(self.record.tick(), operation.name, stack, before.through_data, region)
            self._log(storage, write)
            if storage.gradient_of:
                storage.gradient_of.gradient_changed = write
            elif leaf := _leaf_behind(before):
                self._leaf_written(leaf, write, parents, running.updates.get(id(tensor)))
        elif before.leaf:
            self.registry.switch(tensor, before, stack)
            return
        if nodes or not (before.leaf or storage.leaf or tensor.requires_grad):
            value = self.forward.add(tensor, operation, parents, stack, nodes)
            if self.forward.node_hooks.is_wanted(operation, value, args):
                self.forward.node_hooks.add([(tensor, value)])
            base = probe.base_of(tensor)
            if base is not None and (whole := self.registry.peek(base)) and not whole.leaf:
                self.forward.add(base, _THROUGH_VIEW, (whole, value), stack, nodes)

    def _data_assigned(self, running: RunningWrite) -> None:
        """`tensor.data = source`."""
        (tensor, value), (_, source) = running.operands
        stack, leaf = running.stack, value.leaf
        if leaf and value.dtype != source.dtype:
            leaf.cast_at = stack
        # `w.data -= step` ends by assigning the same storage again, and `Module.to` only moves the numbers.
        has_new_numbers = source.storage is not value.storage and (stack.is_direct or source.from_gradient)
        if leaf and has_new_numbers:
            write = Write(self.record.tick(), ".data", stack, through_data=True)
            self._leaf_written(leaf, write, (source,), running.updates.get(id(tensor)))
        self.registry.assign_data(tensor, value, source)

    def _leaf_written(
        self, leaf: Leaf, write: Write, sources: tuple[Value, ...], update: RunningUpdate | None
    ) -> None:
        weight = leaf.value
        if update:
            self.updates.after_write(update, write)
        elif any(source.from_gradient for source in sources):
            return  # an optimizer's step, which is recorded as a whole, or a nudge beside it
        elif weight.serial < self.record.last_pass or write.op in ("copy_", ".data"):
            # Any other write to a new weight only initialises it.
            leaf.overwritten = True
            others = (source for source in sources if source.storage is not weight.storage)
            if with_graph := tuple(source for source in others if source.requires_grad or source.lost_graph):
                leaf.filled_from = Filling(with_graph, write.stack)

    def _log(self, storage: Storage, write: Write) -> None:
        storage.writes = (*storage.writes[1 - _KEPT_WRITES :], write)
        self.record.last_write = write.serial


def _targets(operation: Operation, args: Any, kwargs: dict[str, Any], operands: Operands) -> list[Tensor]:
    """The tensors that the operation is asked to write to."""
    if operation.kind not in (Kind.WRITES, Kind.SETS_DATA) and not asks_to_write(kwargs):
        return []
    if "out" in kwargs:
        return list(tensors_in(kwargs["out"]))
    return list(tensors_in(args[0])) if args else [operands[0][0]]


def _leaf_behind(value: Value) -> Leaf | None:
    """The leaf that a write to this value changes: its own, or the one that it is a view of."""
    return value.leaf or (value.storage.leaf if value.storage else None)


def _region(tensor: Tensor, index: Any) -> Any:
    """The part of the storage that `tensor[index]` covers, if that is a plain view."""
    parts = index if isinstance(index, tuple) else (index,)
    is_view = all(part is ... or part is None or type(part) in (int, slice) for part in parts)
    if tensor.layout is not torch.strided or not is_view:
        return None
    view = tensor[index]
    return view.storage_offset(), view.shape, view.stride()
