"""Record each forward operation: what it made, from what, and whether autograd followed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..record import NO_STACK, Call, Cut, Saves, Stack, Value
from ..record.operations import DETACHING
from . import live, probe
from .operations import Kind, Operation
from .passes import Passes
from .registry import tensors_in

Operands = list[tuple[Tensor, Value]]

_LONG_SUM = 8  # summands, before a running total is worth noting
_MOST_DEEP_LOOKS = 200  # at nodes beyond `probe.TRACED_DEPTH`, which says why that is limited


class Forward:
    def __init__(self, passes: Passes) -> None:
        self.passes, self.registry, self.record = passes, passes.registry, passes.record
        self.node_hooks, self.escapes = passes.node_hooks, passes.registry.escapes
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
        found, value_of = [], self.registry.value_of
        for argument in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(argument, Tensor):
                found.append((argument, value_of(argument, stack)))
            elif isinstance(argument, list | tuple):
                found += [(tensor, value_of(tensor, stack)) for tensor in tensors_in(argument)]
        if self.registry.models.has_shards:
            self._find_gathered_weights(found)
        return found

    def _find_gathered_weights(self, operands: Operands) -> None:
        """A parameter of no module may be FSDP's copy of a shard. It is in the shard's place only now."""
        is_recording = torch.is_grad_enabled()
        if any(v.leaf and v.leaf.is_parameter and not v.leaf.module and is_recording for _, v in operands):
            self.registry.models.weights()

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
                value = self.add(tensor, operation, parents, stack, sequence, index)
                made.append(value)
                if self.node_hooks.is_wanted(operation, value, args):
                    self.node_hooks.add([*operands, (tensor, value)])
                if value.saves is Saves.NOTHING and len(operands) > 1:
                    self._note_constants(operands)
        if made and stack.line:
            self.escapes.lines_that_made_tensors[id(stack.line)] = stack.line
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
                not parents if kind is Kind.CONSTRUCTS else any(isinstance(arg, float) for arg in args)
            )
            if takes_plain_numbers:
                parents += self.escapes.reaching(stack.line)
        return parents

    def add(
        self,
        tensor: Tensor,
        operation: Operation,
        parents: tuple[Value, ...],
        stack: Stack,
        sequence: range,
        index: int = 0,
    ) -> Value:
        """Add one result of an operation to the record."""
        is_recorded = tensor.requires_grad and not probe.is_leaf(tensor)
        if is_recorded:
            facts = self._as_recorded(tensor, operation, parents, stack, sequence)
        else:
            facts = self._as_unrecorded(
                tensor, operation, parents, stack.call.function if stack.call else None
            )
        from_gradient = any(parent.from_gradient for parent in parents)
        value = self.registry.add(
            tensor, operation.name, parents, stack, index=index, from_gradient=from_gradient, **facts
        )
        if not is_recorded and (value.requires_grad or type(tensor) is Parameter):
            self.registry.leaf_of(tensor, value)
        if from_gradient and not (value.storage and value.storage.gradient_of):
            self.passes.gradient_used_at = value.serial
        if value.summands >= _LONG_SUM and self.record.running_totals.get(value.line, value):
            self.record.running_totals[value.line] = value
        return value

    def _as_recorded(
        self, tensor: Tensor, operation: Operation, parents: tuple[Value, ...], stack: Stack, sequence: range
    ) -> dict[str, Any]:
        """The fields of a `Value` that has a grad_fn."""
        depth, oldest_step = 0, self.record.step
        pattern = 1  # one bit for each operand: whether it requires a gradient
        for parent in parents:
            pattern = (pattern << 1 | parent.requires_grad) & 0xFFFF
            if parent.requires_grad:
                depth = max(depth, parent.depth)
                oldest_step = oldest_step if parent.leaf else min(oldest_step, parent.oldest_step)
        depth += len(sequence)
        is_shallow = depth < probe.TRACED_DEPTH
        node = probe.grad_fn_of(tensor) if is_shallow else None
        saves = operation.saves.get(pattern)
        if saves is None and (is_shallow or self._deep_looks < _MOST_DEEP_LOOKS):
            self._deep_looks += not is_shallow
            if saves := live.what_is_saved(tensor, sequence):
                operation.saves[pattern] = saves
        may_be_total = saves is Saves.NOTHING and stack.is_direct and not tensor.dim()
        return {
            "grad_fn": type(node).__name__ if node else "",
            "sequence": sequence,
            "saves": saves or Saves.VARIABLES,
            "depth": depth,
            "oldest_step": oldest_step,
            "summands": _summands(operation.name, parents, stack) if may_be_total else 0,
        }

    def _as_unrecorded(
        self, tensor: Tensor, operation: Operation, parents: tuple[Value, ...], function: Call | None
    ) -> dict[str, Any]:
        """The fields of a `Value` that has no grad_fn. It was made inside `function`, if that is given."""
        had_graph = any(parent.requires_grad for parent in parents)
        # A view inside a Function says that it requires a gradient, but gets its history only later.
        requires_grad = tensor.requires_grad and not (had_graph and function)
        lost_graph = not requires_grad and (had_graph or any(parent.lost_graph for parent in parents))
        cut = None
        if lost_graph and function and function.is_checkpoint and operation.name in DETACHING:
            cut = Cut.DETACHED  # it will cut the graph when backward runs the checkpoint again
        elif had_graph:
            cut = self._why_cut(tensor, operation, function)
        is_view_of_data = (
            bool(parents)
            and parents[0].through_data
            and parents[0].storage is self.registry.storage_of(tensor)
        )
        return {
            "requires_grad": requires_grad,
            "lost_graph": lost_graph,
            "cut": cut,
            "cut_by": self._switched_off if cut is Cut.NO_GRAD else NO_STACK,
            "through_data": operation.name == ".data" or is_view_of_data,
            "inference": torch.is_inference_mode_enabled(),
        }

    def _why_cut(self, tensor: Tensor, operation: Operation, function: Call | None) -> Cut:
        if torch.is_inference_mode_enabled():
            return Cut.INFERENCE
        if not torch.is_grad_enabled():
            return Cut.INSIDE if function and not self._is_off_outside_functions else Cut.NO_GRAD
        if operation.name in DETACHING:
            return Cut.DETACHED
        has_slope = tensor.is_floating_point() or tensor.is_complex()
        return Cut.COPIED if has_slope or operation.kind is Kind.CONSTRUCTS else Cut.DISCRETE

    def _note_constants(self, operands: Operands) -> None:
        """A term that has lost its graph is being added to a loss. Its size tells whether that matters."""
        for tensor, value in operands:
            if value.lost_graph and value.shape in ((), (1,)):
                with probe.undispatched():
                    self.passes.note_constant(tensor, value)

    def _escaped(self, op: str, source: Value, stack: Stack) -> None:
        """A tensor has been turned into plain numbers, as by `.item()`."""
        if source.requires_grad or source.lost_graph:
            cut = None
            if source.requires_grad:
                cut = Cut.INSIDE if stack.call and stack.call.function else Cut.ESCAPED
            value = Value(
                op,
                (source,),
                stack,
                shape=None,
                dtype=None,
                device=None,
                requires_grad=False,
                serial=self.record.tick(),
                step=self.record.step,
                lost_graph=True,
                cut=cut,
                from_gradient=source.from_gradient,
            )
            self.escapes.add(self.record.add(value))
        if source.from_gradient:
            self.passes.gradient_used_at = self.record.serial


def _summands(op: str, parents: tuple[Value, ...], stack: Stack) -> int:
    """For `total += loss` in a loop: count the forward passes whose graphs the total holds."""
    earlier = [parent for parent in parents if parent.line is stack.line and parent.op == op]
    added = [parent for parent in parents if parent not in earlier]
    is_total = earlier and any(value.stack.call or value.depth > 3 for value in added)
    return earlier[0].summands + 1 if is_total else 0


def _is_recording_or_inside(stack: Stack) -> bool:
    return torch.is_grad_enabled() or bool(stack.call and stack.call.function)
