"""Add a graph that no trace saw being made, by reading autograd's nodes. Its values have no lines."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ..record import NO_STACK, Call, Value
from . import probe

if TYPE_CHECKING:
    from .registry import Registry

MOST_NODES = 50_000
Node = probe.Node


def add_unseen_graph(top: Node, registry: Registry, device: object, function: Call | None) -> Value:
    """Make a value for each node from `top` back to those that are known, and return that of `top`.

    `device` is that of its tensor, and `function` the call of the `autograd.Function` that made it, if any.
    """
    values, inputs = _walk(top, registry)
    waiting = sorted(inputs, key=probe.sequence_number, reverse=True)
    while waiting:  # in the order in which they ran, but never before one of their inputs
        node = waiting.pop()
        if earlier := [source for source in inputs[node] if source in inputs and source not in values]:
            waiting += [node, *earlier]
        elif node not in values:
            parents = tuple(values[source] for source in inputs[node] if source in values)
            known = (device, function) if node is top else (None, None)
            values[node] = value = _add_node(node, parents, registry, *known)
            value.forgotten = len(parents) < len(inputs[node])
    if registry.nodes is not None:
        registry.nodes.update(values)
    return values[top]


def _walk(top: Node, registry: Registry) -> tuple[dict[Node, Value], dict[Node, list[Node]]]:
    """The known nodes with their values, and the new nodes with their inputs."""
    values: dict[Node, Value] = {}
    inputs: dict[Node, list[Node]] = {}
    level, seen = [top], {top}
    for _ in range(probe.SAFE_DEPTH):
        following = []
        for node in level:
            if hasattr(node, "variable") and not probe.is_function(node):  # AccumulateGrad
                values[node] = registry.value_of(node.variable)
            elif known := registry.recorded_value(node):
                values[node] = known
            else:
                inputs[node] = [source for source, _ in node.next_functions if source is not None]
                following += [source for source in dict.fromkeys(inputs[node]) if source not in seen]
                seen.update(inputs[node])
        level = following
        if not level or len(inputs) > MOST_NODES:
            break
    return values, inputs


def _add_node(
    node: Node, parents: tuple[Value, ...], registry: Registry, device: object, function: Call | None
) -> Value:
    record, name, number = registry.record, type(node).__name__, probe.sequence_number(node)
    op = name.partition("Backward")[0] or name
    if not probe.is_function(node):
        op = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op).lower()  # LogSoftmax becomes log_softmax
    shape, dtype, node_device = probe.output_of(node)
    is_own_number = number not in record.by_sequence and not registry.has_foreign_graph
    value = Value(
        function.kind if function else op,
        parents,
        function.stack if function else NO_STACK,
        shape,
        dtype,
        device or node_device,
        requires_grad=True,
        serial=record.tick(),
        step=record.step,
        grad_fn=name,
        sequence=range(number, number + 1) if is_own_number else range(0),
        depth=1 + max((parent.depth for parent in parents), default=0),
        oldest_step=record.step,
        function=function,
    )
    if name.startswith("BackwardHookFunction"):
        record.has_hooks = True
    if name.startswith("CompiledFunction"):
        record.blind_spots.setdefault("torch.compile", NO_STACK)
    return record.add(value)
