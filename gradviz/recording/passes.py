"""Record each backward pass: the loss and the gradients before it, and the gradients after it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..record import (
    AfterBackward,
    BackwardPass,
    BeforeBackward,
    Cut,
    EmptyRead,
    Leaf,
    Overwritten,
    Stack,
    Unscaling,
    Value,
    Write,
    graph_of,
    upstream,
)
from . import live, probe
from .gradient_hooks import GradientHooks
from .measuring import Reading, Readings, contents, norms_of, total_of
from .node_hooks import HookReadings, NodeHooks, flows_of
from .overwrites import Overwrites, old_casts
from .registry import Registry, tensors_in

Tensors = dict[Leaf, Tensor]
_MOST_CONSTANTS = 100  # that are measured between two passes


class RunningPass(NamedTuple):
    """What `Passes.begin` hands to `Passes.finish`. It holds live tensors, so it is not kept."""

    backward: BackwardPass
    roots: list[Tensor]
    graph: list[Value]
    weights: Tensors
    versions: dict[Leaf, tuple[int, int]]  # of each `.grad`, to tell afterwards which ones the pass added to
    loss: Reading | None
    overwritten: list[Overwritten]
    old_casts: list[Leaf]


def gradients_of(weights: Mapping[Leaf, Tensor]) -> Tensors:
    return {leaf: gradient for leaf, tensor in weights.items() if (gradient := tensor.grad) is not None}


class Passes:
    def __init__(self, registry: Registry, readings: Readings) -> None:
        self.registry, self.record, self.readings = registry, registry.record, readings
        self.node_hooks = NodeHooks()
        self.measures_every_gradient = False
        self._gradient_hooks: GradientHooks | None = None
        self.running: BackwardPass | None = None
        self.awaiting_update: set[Leaf] = set()  # the leaves whose latest gradient no update has used yet
        self.gradient_used_at = 0  # the serial at which the program last computed something from a gradient
        # If the last update ran inside an autocast block: the sequence number of the next node at that time.
        self.stale_casts_before = 0
        self._latest_versions: dict[Leaf, tuple[int, int]] = {}  # of the gradients, after the last pass
        self._latest_norms: dict[Leaf, Reading] = {}
        self._constants: dict[Value, Reading] = {}
        self._scaled: tuple[Value, Reading] | None = None  # a GradScaler's last loss, and its scale
        self._overwrites = Overwrites(registry)
        self._loss_was_finite: bool | None = None

    def start_afresh(self) -> None:
        """The code may have changed, so what is looked at only once deserves another look."""
        self._loss_was_finite, self._overwrites = None, Overwrites(self.registry)

    def begin(self, op: str, args: Any, kwargs: dict[str, Any], stack: Stack, in_step: bool) -> RunningPass:
        """`op` is "backward" or "grad". PyTorch hands all but their first arguments on by keyword."""
        roots = _tensors(args[0])
        inputs = _tensors(args[1] if op == "grad" else kwargs.get("inputs"))
        given = _tensors(kwargs.get("gradient", kwargs.get("grad_tensors", kwargs.get("grad_outputs"))))
        create_graph, retain_graph = bool(kwargs.get("create_graph")), kwargs.get("retain_graph")
        backward = BackwardPass(
            op,
            [self.registry.value_of(tensor, stack) for tensor in roots],
            [self.registry.value_of(tensor, stack) for tensor in inputs],
            [self.registry.value_of(tensor, stack) for tensor in given],
            stack,
            create_graph if retain_graph is None else bool(retain_graph),
            create_graph,
            self.record.tick(),
            self.record.step,
            in_step,
        )
        graph, weights, gradients = _visited_by(backward), {}, {}
        loss = total_of(roots[0]) if roots and (op == "backward" or not given) else None
        if op == "backward":
            weights = self._weights(graph, roots)
            gradients = gradients_of(weights)
            loss = self._measure_before(backward, graph, loss, given, weights, gradients)
        running = RunningPass(
            backward,
            roots,
            graph,
            weights,
            {leaf: _version(gradient) for leaf, gradient in gradients.items()},
            loss if len(roots) == 1 and not given else None,
            self._overwrites.among(graph, roots),
            old_casts(roots, self.stale_casts_before, self.registry) if self.stale_casts_before else [],
        )
        self.running = backward
        if not kwargs.get("is_grads_batched"):  # those gradients are inside `vmap`, and cannot be read
            self.node_hooks.readings = {}
            if self.measures_every_gradient:
                self._gradient_hooks = GradientHooks(backward, roots, self.registry)
        return running

    def _weights(self, graph: list[Value], roots: list[Tensor]) -> Tensors:
        """Every leaf whose `.grad` may change. One that no module or optimizer has is found in the graph."""
        weights = self.registry.models.weights()
        loose = {value.leaf for value in graph if value.leaf and value.requires_grad} - weights.keys()
        for tensor in live.leaves_in(live.nodes_of(roots)) if loose else ():
            if (leaf := self.registry.value_of(tensor).leaf) and leaf in loose:
                weights[leaf] = tensor
                loose.remove(leaf)
                if not loose:
                    break
        return weights

    def _measure_before(
        self,
        backward: BackwardPass,
        graph: list[Value],
        loss: Reading | None,
        given: list[Tensor],
        weights: Tensors,
        gradients: Tensors,
    ) -> float | None:
        """Send the event, and return the loss as a number. This is one of a step's two waits for a GPU."""
        scaled_loss, scale = self._scaled or (None, 1.0)
        backward.scaled = scaled_loss in graph[:8]  # the program may have divided it since, to accumulate
        numbers = {"loss": loss, "scale": scale if backward.scaled else 1.0}
        numbers["given"] = total_of(given[0]) if given else None
        norms, constants, self._constants = norms_of(gradients), self._constants, {}
        self.readings.flush(numbers, norms, constants)

        is_finite, was_finite = math.isfinite(numbers["loss"] or 0), self._loss_was_finite
        self._loss_was_finite = is_finite
        has_just_failed = not is_finite and was_finite is not False
        weight_norms = {}
        if has_just_failed or was_finite is None:
            self.readings.flush(weight_norms := norms_of(weights))
        event = BeforeBackward(
            backward,
            numbers["loss"] or 0.0,
            numbers["scale"] or 1.0,
            numbers["given"],
            norms,
            max([0.0, *weight_norms.values()]),
            constants,
            self._contents_behind(backward) if has_just_failed else {},
            self.gradient_used_at,
        )
        self.readings.send(event)
        return numbers["loss"]

    def _contents_behind(self, backward: BackwardPass) -> dict[Value, str]:
        """Look for NaN in the tensors that led to the loss, while backward has not yet freed them."""
        behind = set(upstream(backward.roots, lambda value: () if value.freed_by else value.parents))
        found = {}
        for storage, values in self.registry.living():
            for value in behind.intersection(values):
                has_changed = not value.leaf and value.storage and value.storage.writes_after(value.serial)
                if not has_changed and (state := contents(storage, value)) is not None:
                    found[value] = state
        return found

    def finish(self, running: RunningPass, result: Any) -> None:
        backward, weights, models = running.backward, running.weights, self.registry.models
        versions = {}
        self._note_freed(backward, running.graph)
        if backward.op == "grad":
            gradients = self._returned(backward, result)
        else:
            if models.has_shards:  # FSDP has put the shards back, and the gradients are now on those
                weights = weights | models.weights()
            gradients = gradients_of(weights)
            versions = {leaf: _version(gradient) for leaf, gradient in gradients.items()}
            gradients = {x: g for x, g in gradients.items() if running.versions.get(x) != versions[x]}
            for leaf in gradients:
                leaf.last_pass, leaf.gradient_changed = backward, None
            self.awaiting_update = set(gradients)
        norms, hooked, numbers = norms_of(gradients), self.abandon(), {"loss": running.loss}
        self._latest_versions, self._latest_norms = versions, norms
        in_eval_mode = frozenset(x for x in weights or gradients if x.module and not x.module.training)
        overwritten, casts = running.overwritten, running.old_casts

        def make_event() -> AfterBackward:
            flows = flows_of(hooked)
            return AfterBackward(backward, numbers["loss"], norms, flows, overwritten, casts, in_eval_mode)

        self.readings.add(make_event, norms, hooked, numbers)
        self.record.add_pass(backward)
        models.drop_deleted()

    def norms_now(self, gradients: Tensors) -> dict[Leaf, Reading]:
        """The norms of these gradients. Those from the last pass serve, if nothing has touched them since."""
        for leaf, gradient in gradients.items():
            is_touched = leaf.grad_was_read or leaf.gradient_changed or leaf not in self._latest_norms
            if is_touched or self._latest_versions.get(leaf) != _version(gradient):
                return norms_of(gradients)
        return {leaf: self._latest_norms[leaf] for leaf in gradients}

    def abandon(self) -> HookReadings:
        """The pass has ended, perhaps in an exception."""
        self.running = None
        hooks, self._gradient_hooks = self._gradient_hooks, None
        if hooks:
            hooks.finish()
        return self.node_hooks.finish()

    def _note_freed(self, backward: BackwardPass, graph: list[Value]) -> None:
        frees, inputs = not backward.retain_graph, set(backward.inputs)
        for value in graph:
            if frees and not (value.leaf or value.freed_by or value in inputs):
                value.freed_by = backward
                for sibling in value.siblings:
                    sibling.freed_by = backward
            if value.summands:
                self.record.running_totals[value.line] = None

    def _returned(self, backward: BackwardPass, result: Any) -> Tensors:
        """Record the gradients that `autograd.grad` has returned."""
        gradients = list(result.values() if isinstance(result, dict) else result)
        backward.gave_none = any(gradient is None for gradient in gradients)
        for index, gradient in enumerate(gradients):
            if gradient is not None:
                self._add_gradient(gradient, "autograd.grad", backward, backward.stack, index)
        pairs = [(value.leaf, g) for value, g in zip(backward.inputs, gradients, strict=False) if value.leaf]
        for leaf, _ in pairs:
            leaf.grad_was_read = True
        return {leaf: gradient for leaf, gradient in pairs if gradient is not None}

    def _add_gradient(
        self, gradient: Tensor, op: str, backward: BackwardPass | None, stack: Stack, index: int = 0
    ) -> Value:
        parents = tuple(backward.roots) if backward else ()
        facts: dict[str, Any] = {"from_gradient": True, "oldest_step": self.record.step, "index": index}
        if node := probe.grad_fn_of(gradient):
            depth = 1 + max((parent.depth for parent in parents), default=0)
            facts.update(grad_fn=type(node).__name__, depth=depth)
        elif backward:
            cut = Cut.CONSTANT if backward.create_graph else Cut.GRADIENT
            facts.update(lost_graph=True, cut=cut, cut_by=backward.stack)
        return self.registry.add(gradient, op, parents, stack, **facts)

    def note_grad_read(self, tensor: Tensor, owner: Value, gradient: Tensor | None, stack: Stack) -> None:
        """The program has read `tensor.grad`, and got `gradient`."""
        leaf, reads = owner.leaf, self.record.empty_reads
        earlier = reads.get(stack.line)
        # One line may read many gradients in a loop, so an empty one counts until the next pass.
        if earlier and (gradient is None or earlier.serial < self.record.last_pass):
            del reads[stack.line]
        if gradient is not None:
            value = self._add_gradient(gradient, ".grad", leaf.last_pass if leaf else None, stack)
            if leaf and value.storage:
                leaf.grad_was_read, value.storage.gradient_of = True, leaf
        elif stack.is_direct and not tensor.retains_grad:
            reads[stack.line] = EmptyRead(owner, stack, self.record.serial)

    def note_constant(self, tensor: Tensor, value: Value) -> None:
        """A number that has lost its graph is being added to something that has one."""
        if len(self._constants) < _MOST_CONSTANTS:
            self._constants[value] = total_of(tensor)

    def note_scale(self, loss: Value, scale: Tensor) -> None:
        self._scaled = loss, total_of(scale)

    def note_unscale(self, gradients: list[Tensor]) -> None:
        """A GradScaler is about to unscale these. Measure those that the program has already changed."""
        given = set(map(id, gradients))
        known = gradients_of(self.registry.models.weights())
        norms = norms_of({leaf: g for leaf, g in known.items() if id(g) in given and leaf.gradient_changed})
        write: Write | None = next((leaf.gradient_changed for leaf in norms), None)
        if write:
            self.readings.add(lambda: Unscaling(norms, write), norms)


def _tensors(argument: Any) -> list[Tensor]:
    if argument is None:
        return []
    return list(tensors_in(list(argument.values()) if isinstance(argument, dict) else argument))


def _version(gradient: Tensor) -> tuple[int, int]:
    """This differs after a backward pass has replaced the gradient or added to it."""
    version = probe.version_of(gradient)
    if type(gradient) is not Tensor and (shard := probe.unwrapped(gradient)) is not None:
        version += probe.version_of(shard)  # FSDP adds to the shard, and the DTensor does not notice
    return id(gradient), version


def _visited_by(backward: BackwardPass) -> list[Value]:
    graph = graph_of(backward.roots)
    if not backward.inputs:
        return graph
    needed = set(backward.inputs)  # autograd runs only the ways that lead to these
    for value in sorted(graph, key=lambda value: value.serial):
        if not needed.isdisjoint(value.next_values()):
            needed.add(value)
    return [value for value in graph if value in needed]
