"""Record each forward operation: what it made, from what, and whether autograd followed."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..record import NO_STACK, Cut, Saves, Stack, Value
from ..record.operations import DETACHING
from . import live, probe
from .escapes import Escapes, where_constructed
from .operations import Kind, Operation
from .passes import Passes
from .registry import describe, tensors_in

Operands = list[tuple[Tensor, Value]]

_LONG_SUM = 8  # summands, before a running total is worth noting
_MOST_DEEP_LOOKS = 200  # at nodes beyond `probe.TRACED_DEPTH`, which says why that is limited
_SEQUENCES, _FLOATS = (list, tuple), repeat(float)


class Forward:
    """Most of this runs for every operation of the program, so it avoids calls and objects where it can."""

    def __init__(self, passes: Passes) -> None:
        self.passes, self.registry, self.record = passes, passes.registry, passes.record
        self.node_hooks, self.escapes = passes.node_hooks, Escapes()
        self._switched_off = NO_STACK  # where recording was last switched off
        self._is_off_outside_functions = False  # it is always off inside one
        self._deep_looks = 0

    def note_grad_mode(self, enabled: bool, stack: Stack, is_restoring: bool) -> None:
        """The program is about to switch recording on or off."""
        if not (stack.call and stack.call.function):
            self._is_off_outside_functions = not enabled
        if not enabled and not is_restoring and torch.is_grad_enabled():
            self._switched_off = stack

    def operands(self, args: tuple[Any, ...], kwargs: dict[str, Any], stack: Stack) -> Operands:
        found, value_of, serial = [], self.registry.value_of, self.record.serial
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(argument, Tensor):
                found.append((argument, value_of(argument, stack)))
            elif isinstance(argument, _SEQUENCES):
                found += [(tensor, value_of(tensor, stack)) for tensor in tensors_in(argument)]
        if self.record.serial != serial and self.escapes.pending:
            for _, value in found:
                if value.serial > serial and value.op == "tensor" and not value.line:
                    self._find_origin(value, stack)
        if self.registry.models.has_shards:
            self._find_gathered_weights(found)
        return found

    def _find_origin(self, value: Value, use: Stack) -> None:
        """`from_numpy` and `Tensor(...)` are not seen. Their result may hold numbers that had a graph."""
        if sources := self.escapes.reaching(use.line) or self.escapes.made_into_a_tensor():
            value.parents, value.lost_graph = sources, not value.requires_grad
            value.from_gradient = sources[-1].from_gradient
            value.stack = where_constructed(sources[-1].stack, use)

    def _find_gathered_weights(self, operands: Operands) -> None:
        """A parameter of no module may be FSDP's copy of a shard. It is in the shard's place only now."""
        is_recording = torch.is_grad_enabled()
        if any(v.leaf and v.leaf.parameter and not v.leaf.module and is_recording for _, v in operands):
            self.registry.models.weights()

    def ran_simply(
        self, operation: Operation, args: tuple[Any, ...], result: Any, stack: Stack, sequence: range
    ) -> bool:
        """A short way for most operations: known tensors go in, and one recorded tensor comes out.

        It does what `operands` and `ran` would. For any other operation it does nothing, and says False.
        """
        if type(result) is not Tensor or not sequence or operation.needs_hook or self.node_hooks.everywhere:
            return False
        registry, operands, has_float = self.registry, [], False
        for argument in args:
            kind = type(argument)
            if kind is Tensor or kind is Parameter:
                value = registry.unchanged_value(argument)
                if value is None or value.lost_graph or value.from_gradient or argument is result:
                    return False
                operands.append(value)
            elif kind is float:
                has_float = True
            elif kind is not int and argument is not None:
                return False
        if not result.requires_grad or registry.models.has_shards:
            return False
        if has_float and self.escapes.pending:
            operands += self.escapes.reaching(stack.line)
            if any(value.from_gradient for value in operands):
                return False
        value = describe(result, operation.name, tuple(operands), stack)
        self._describe_node(value, result, operation, sequence)
        registry.bind(result, self.record.add(value))
        if line := stack.line:
            self.escapes.made_tensors[id(line)] = line
        return True

    def ran(
        self,
        operation: Operation,
        args: tuple[Any, ...],
        operands: Operands,
        result: Any,
        stack: Stack,
        sequence: range,
    ) -> None:
        """An operation has returned `result`. `sequence` numbers the autograd nodes that it made."""
        if operation.kind is Kind.ESCAPES:
            return self._escaped(operation.name, operands[0][1], stack)
        if operation.name == "view_as" and args[0] is args[-1] and not _is_recording_or_inside(stack):
            return None  # this is how a Function returns its own argument; from torch 2.14 no frame says so
        parents, made = self.parents(operation, args, operands, stack), []
        for index, tensor in enumerate((result,) if isinstance(result, Tensor) else tensors_in(result)):
            for operand, _ in operands:
                if operand is tensor:  # `.to()`, `.contiguous()` and the like, with nothing to do
                    break
            else:
                value = self.add(tensor, operation, parents, stack, sequence)
                value.index = index
                made.append(value)
                if value.sequence and (operation.needs_hook or self.node_hooks.everywhere):
                    self.hook(tensor, value, operands, args)
                if value.saves is Saves.NOTHING and len(operands) > 1:
                    self._note_constants(operands)
        if made and stack.line:
            self.escapes.made_tensors[id(stack.line)] = stack.line
        if len(made) > 1 and sequence:
            siblings = tuple(value for value in made if value.requires_grad)
            for value in siblings:
                value.siblings = siblings
        return None

    def parents(self, operation: Operation, args: Any, operands: Operands, stack: Stack) -> tuple[Value, ...]:
        """The values whose numbers go into the operation's result."""
        parents, kind = tuple([value for _, value in operands]), operation.kind
        if kind is not Kind.COMPUTES:
            if kind is Kind.FROM_FIRST:
                parents = parents[:1]
            elif kind is Kind.FROM_NOTHING:
                parents = ()
            elif operation.name == "new_tensor":
                parents = parents[1:]
        if self.escapes.pending:
            takes_plain_numbers = (
                not parents if kind is Kind.CONSTRUCTS else True in map(isinstance, args, _FLOATS)
            )
            if takes_plain_numbers:
                parents += self.escapes.reaching(stack.line)
        return parents

    def add(
        self, tensor: Tensor, operation: Operation, parents: tuple[Value, ...], stack: Stack, sequence: range
    ) -> Value:
        """Add one result of an operation to the record."""
        value = describe(tensor, operation.name, parents, stack)
        for parent in parents:
            if parent.from_gradient:
                value.from_gradient = True
        is_recorded = value.requires_grad and not probe.is_leaf(tensor)
        if is_recorded:
            self._describe_node(value, tensor, operation, sequence)
        else:
            self._describe_unrecorded(value, tensor, operation)
        self.registry.bind(tensor, self.record.add(value))
        if not is_recorded and (value.requires_grad or type(tensor) is Parameter):
            self.registry.leaf_of(tensor, value)
        if value.from_gradient and not (value.storage and value.storage.gradient_of):
            self.passes.gradient_used_at = value.serial
        return value

    def _describe_node(self, value: Value, tensor: Tensor, operation: Operation, sequence: range) -> None:
        depth, oldest_step = 0, self.record.step
        pattern = 1  # one bit for each operand: whether it requires a gradient
        for parent in value.parents:
            pattern = (pattern << 1 | parent.requires_grad) & 0xFFFF
            if parent.requires_grad:
                if parent.depth > depth:
                    depth = parent.depth
                if parent.oldest_step < oldest_step and not parent.leaf:
                    oldest_step = parent.oldest_step
        value.sequence, value.oldest_step, value.depth = sequence, oldest_step, depth + len(sequence)
        if value.depth < probe.TRACED_DEPTH and (node := probe.grad_fn_of(tensor)):
            value.grad_fn = type(node).__name__
        saves = operation.saves.get(pattern)
        if saves is None and (value.depth < probe.TRACED_DEPTH or self._deep_looks < _MOST_DEEP_LOOKS):
            self._deep_looks += value.depth >= probe.TRACED_DEPTH
            if saves := live.what_is_saved(tensor, sequence):
                operation.saves[pattern] = saves
        value.saves = saves or Saves.VARIABLES
        if saves is Saves.NOTHING and not value.shape and value.stack.is_direct:
            self._count_summands(value)

    def _describe_unrecorded(self, value: Value, tensor: Tensor, operation: Operation) -> None:
        parents, function = value.parents, value.inside
        had_graph = any(parent.requires_grad for parent in parents)
        if had_graph and function:
            value.requires_grad = False  # a view says that it does, but gets its history only later
        value.lost_graph = not value.requires_grad and (had_graph or any(p.lost_graph for p in parents))
        value.inference = torch.is_inference_mode_enabled()
        value.through_data = operation.name == ".data" or (
            bool(parents)
            and parents[0].through_data
            and parents[0].storage is self.registry.storage_of(tensor)
        )
        if value.lost_graph and function and function.is_checkpoint and operation.name in DETACHING:
            value.cut = Cut.DETACHED  # it will cut the graph when backward runs the checkpoint again
        elif had_graph:
            value.cut = self._why_cut(value, tensor, operation)
            if value.cut is Cut.NO_GRAD:
                value.cut_by = self._switched_off

    def _why_cut(self, value: Value, tensor: Tensor, operation: Operation) -> Cut:
        if value.inference:
            return Cut.INFERENCE
        if not torch.is_grad_enabled():
            return Cut.INSIDE if value.inside and not self._is_off_outside_functions else Cut.NO_GRAD
        if operation.name in DETACHING:
            return Cut.DETACHED
        has_slope = tensor.is_floating_point() or tensor.is_complex()
        return Cut.COPIED if has_slope or operation.kind is Kind.CONSTRUCTS else Cut.DISCRETE

    def hook(self, tensor: Tensor, value: Value, operands: Operands, args: tuple[Any, ...]) -> None:
        """Measure the gradient here, and at the operands, which may drop a NaN or be where it came from."""
        divides_by_number = value.op == "div" and isinstance(args[-1], int | float)
        is_harmless = divides_by_number or (value.op.endswith("_loss") and not value.shape)
        if (self.node_hooks.everywhere or not is_harmless) and self.node_hooks.has_room_for(value):
            for operand, its_value in (*operands, (tensor, value)):
                self.node_hooks.add(operand, its_value)

    def _note_constants(self, operands: Operands) -> None:
        for tensor, value in operands:
            if value.lost_graph and value.shape in ((), (1,)):
                with probe.undispatched():
                    self.passes.note_constant(tensor, value)

    def _count_summands(self, total: Value) -> None:
        """For `total += loss` in a loop: count the forward passes whose graphs the total holds."""
        earlier = [parent for parent in total.parents if parent.line is total.line and parent.op == total.op]
        added = [parent for parent in total.parents if parent not in earlier]
        if earlier and any(value.stack.call or value.depth > 3 for value in added):
            total.summands = earlier[0].summands + 1
            if total.summands >= _LONG_SUM and self.record.running_totals.get(total.line, total):
                self.record.running_totals[total.line] = total

    def _escaped(self, op: str, source: Value, stack: Stack) -> None:
        if source.requires_grad or source.lost_graph:
            value = Value(op, (source,), stack, None, None, None, False, lost_graph=True)
            if source.requires_grad:
                value.cut = Cut.INSIDE if value.inside else Cut.ESCAPED
            value.from_gradient = source.from_gradient
            self.escapes.add(self.record.add(value))
        if source.from_gradient:
            self.passes.gradient_used_at = self.record.serial


def _is_recording_or_inside(stack: Stack) -> bool:
    return torch.is_grad_enabled() or bool(stack.call and stack.call.function)
