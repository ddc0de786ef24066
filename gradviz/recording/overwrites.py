"""Before a backward pass: has anything that it will use changed since it was saved?

PyTorch raises for most such writes. It misses those through `.data`, behind a hook or in a fused step.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from ..record import Leaf, Overwritten, Value, Write
from . import live, probe
from .registry import Registry

Suspect = tuple[Value, Value, Write]  # an operation, its operand or result, and a later write to that
_LARGEST_MAP = 1 << 24  # numbers in a storage, beyond which overlaps are not worked out


class Overwrites:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._judged: set[tuple[int, str, int]] = set()  # pairs of lines, so that each costs one look

    def among(self, graph: list[Value], roots: list[Tensor]) -> list[Overwritten]:
        """The record tells what was written to since; the live nodes tell whether that had been saved."""
        suspects: dict[Value, list[Suspect]] = {}
        judged_before = self._judged.copy()
        for saver, operand, write in self._written_since(graph):
            if (lines := (id(saver.line), saver.op, id(write.stack.line))) not in judged_before:
                suspects.setdefault(saver, []).append((saver, operand, write))
                self._judged.add(lines)
        if not suspects:
            return []
        nodes = [(self._registry.recorded_value(node), node) for node in live.nodes_of(roots)]
        found: list[Overwritten] = []
        for value, node in nodes:
            if value in suspects:
                with suppress(RuntimeError):  # PyTorch has noticed, and is about to say so
                    found += self._at(node, suspects[value], nodes)
        return found

    def _written_since(self, graph: list[Value]) -> Iterator[Suspect]:
        record = self._registry.record
        last_write, step = record.last_write, record.step
        for saver in [v for v in graph if (v.serial < last_write or v.step < step) and v.sequence]:
            for operand in (saver, *saver.parents):
                if (storage := operand.storage) and (storage.writes or saver.step < step):
                    yield from ((saver, operand, write) for write in storage.writes_after(saver.serial))

    def _at(
        self, node: probe.Node, suspects: list[Suspect], nodes: list[probe.Node]
    ) -> Iterator[Overwritten]:
        for slot, saved, packed in probe.saved_tensors(node):
            for saver, operand, write in suspects:
                if saved is None:  # a checkpoint will compute it again
                    is_saved = _is_in_slot(slot, saver, operand, node)
                    is_changed = is_saved and _is_run_again(saver, operand, write, nodes)
                else:
                    is_unchecked = packed or write.through_data or write.op == "step"
                    is_saved = is_unchecked and self._registry.storage_of(saved) is operand.storage
                    is_changed = is_saved and _overlaps(saved, write)
                if is_changed:
                    yield Overwritten(saver, operand, write, packed)


def _is_in_slot(slot: str, saver: Value, operand: Value, node: probe.Node) -> bool:
    """A checkpoint keeps no tensor to compare, so the slot's name has to tell."""
    if slot.startswith("result"):
        return operand is saver and probe.sequence_number(node) == saver.sequence[-1]
    first = saver.parents[0] if saver.parents else None
    return operand.storage is not saver.storage and (operand is first) == (slot in ("self", "input", "mat1"))


def _is_run_again(saver: Value, operand: Value, write: Write, nodes: list[probe.Node]) -> bool:
    """A checkpoint repeats its function, writes and all, as far as the last operation that saves."""
    region = saver.stack.call and saver.stack.call.checkpoint
    if region is None:
        return False
    if not (write.stack.call and write.stack.call.checkpoint is region):
        return bool(operand.leaf)
    later = (
        node
        for value, node in nodes
        if value
        and value.serial > write.serial
        and value.stack.call
        and value.stack.call.checkpoint is region
    )
    return any(list(probe.saved_tensors(node)) for node in later)


def _overlaps(saved: Tensor, write: Write) -> bool:
    """A write to one column of a storage does no harm if another column was saved."""
    size = saved.untyped_storage().nbytes() // saved.element_size()
    if write.region is None or size > _LARGEST_MAP:
        return write.region is None
    offset, shape, strides = write.region
    written = torch.zeros(size, dtype=torch.bool)
    written.as_strided(shape, strides, offset).fill_(True)
    return bool(written.as_strided(saved.shape, saved.stride(), saved.storage_offset()).any())


def old_casts(roots: list[Tensor], made_before: int, registry: Registry) -> list[Leaf]:
    """The weights that the graph reaches through a cast that autocast made before that node number."""
    found: list[Leaf] = []
    for node in live.nodes_of(roots):
        if type(node).__name__ == "ToCopyBackward0" and probe.sequence_number(node) < made_before:
            made_by = registry.recorded_value(node)
            if made_by is None or len(made_by.sequence) > 1:  # not a cast of the program's own
                tensors = live.leaves_in(source for source, _ in node.next_functions)
                found += filter(None, (registry.value_of(tensor).leaf for tensor in tensors))
    return found
