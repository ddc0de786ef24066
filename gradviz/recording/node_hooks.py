"""Hooks on autograd's nodes, which measure the gradient on its way back through an operation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..record import Flow, Value
from ..signals import is_from_signal_handler
from . import probe
from .measuring import Reading, norms_of
from .operations import Operation

# The norm of one gradient: at which value, whether it was arriving there or leaving, and a running number.
HookReadings = dict[tuple[Value, bool, int], Reading]

_HOOKS_PER_LINE = 16
_MOST_HOOKS = 20_000


class NodeHooks:
    def __init__(self) -> None:
        # Usually only the operations that are known to make NaNs or zeros get a hook. Once a gradient has
        # gone wrong, all do for a few passes.
        self.everywhere = False
        self.readings: HookReadings | None = None  # None unless a backward pass is running
        self._hooked: set[Value] = set()
        self._per_line: Counter[int] = Counter()

    def is_wanted(self, operation: Operation, value: Value, args: tuple[Any, ...]) -> bool:
        """Whether to measure the gradient at `value`, which `operation` has just made from `args`."""
        if not (self.everywhere or operation.needs_hook) or not value.sequence:
            return False
        divides_by_number = value.op == "div" and isinstance(args[-1], int | float)
        if not self.everywhere and (divides_by_number or (value.op.endswith("_loss") and not value.shape)):
            return False
        if self.everywhere and value.depth < probe.TRACED_DEPTH:
            return len(self._hooked) < _MOST_HOOKS
        self._per_line[id(value.line)] += 1
        return self._per_line[id(value.line)] <= _HOOKS_PER_LINE

    def add(self, tensors: list[tuple[Tensor, Value]]) -> None:
        """Give an operation's operands too, since one of them may drop a NaN or be where it came from."""
        for tensor, value in tensors:
            self._add(tensor, value)

    def _add(self, tensor: Tensor, value: Value) -> None:
        top = probe.grad_fn_of(tensor)
        if top is None or value in self._hooked or probe.sequence_number(top) not in value.sequence:
            return
        self._hooked.add(value)
        nodes = [top]
        for node in nodes:  # one operation can make several nodes: hook the first, and those that lead out
            sources = [source for source, _ in node.next_functions]
            inner = [s for s in sources if s and probe.sequence_number(s) in value.sequence]
            nodes += [source for source in dict.fromkeys(inner) if source not in nodes]
            exits = [index for index, source in enumerate(sources) if source and source not in inner]
            if node is top or exits:
                node.register_hook(self._hook(value, node is top, exits))

    def _hook(self, value: Value, is_top: bool, exits: list[int]) -> Callable[..., None]:
        def hook(grad_inputs: Any, grad_outputs: Any) -> None:
            if (readings := self.readings) is None:
                return
            sides = [(True, gradient) for gradient in grad_outputs if is_top]
            sides += [(False, grad_inputs[index]) for index in exits]
            numbered = enumerate(sides, len(readings) + 1)
            gradients = {(value, is_arriving, n): g for n, (is_arriving, g) in numbered if g is not None}
            try:
                with probe.unobserved(), probe.undispatched():
                    readings |= norms_of(gradients)
            except Exception as error:  # a failure to measure must not end the user's backward pass
                if is_from_signal_handler(error):
                    raise

        return hook

    def finish(self) -> HookReadings:
        """The backward pass is over: hand over what was measured."""
        readings, self.readings = self.readings or {}, None
        self._hooked.clear()
        self._per_line.clear()
        return readings


def flows_of(readings: Mapping[tuple[Value, bool, int], Reading]) -> dict[Value, Flow]:
    arriving: dict[Value, float] = defaultdict(float)
    leaving: dict[Value, float] = defaultdict(float)
    for (value, is_arriving, _), norm in readings.items():
        (arriving if is_arriving else leaving)[value] += abs(float(norm))
    return {value: Flow(arriving[value], leaving[value]) for value, _, _ in readings}
