"""Record each update of the weights, whether an optimizer makes it or the program does so by hand."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..record import NO_STACK, BackwardPass, Leaf, LiveGraphs, Optimizer, Stack, Update, Write, graph_of
from . import probe
from .changes import Before, Changes, Comparison
from .measuring import Reading, norms_of
from .models import rate_of
from .passes import Passes, Tensors, gradients_of

_STEPS_BETWEEN_COUNTS = 10  # of the graphs that are alive


class RunningUpdate(NamedTuple):
    """What is noted before an update. It holds live tensors, so it is not kept."""

    optimizer: Optimizer | None
    weights: Tensors
    rates: dict[Leaf, Reading | None]
    norms: dict[Leaf, Reading]  # of the gradients
    states: dict[Leaf, Before]


class Updates:
    def __init__(self, passes: Passes) -> None:
        self.passes, self.readings = passes, passes.readings
        self.registry, self.record = passes.registry, passes.record
        self.stepping: list[RunningUpdate] = []  # one optimizer may call another's `step`
        self._changes = Changes()
        self._counted_pass = -1  # the serial of the last pass whose update has been counted as a step
        self._last_steps: dict[Optimizer | None, int] = {}  # the serial of each recent optimizer's last step
        self._reaches_optimizer: tuple[BackwardPass | None, bool] = None, False

    def start_afresh(self) -> None:
        """The code may have changed, so every weight deserves a look at its next update."""
        self._changes = Changes()

    def note_held(self, instance: torch.optim.Optimizer, tensor: Tensor, stack: Stack) -> Leaf | None:
        """The optimizer has been given this tensor."""
        value = self.registry.value_of(tensor)
        if not value.leaf and not probe.is_leaf(tensor):
            return None
        leaf = self.registry.leaf_of(tensor, value)
        leaf.optimizer = self.registry.models.optimizer_of(instance, stack)
        self.registry.count_as_weight(leaf)
        return leaf

    def before_step(self, instance: torch.optim.Optimizer, has_closure: bool) -> None:
        optimizer, weights, rates = self.registry.models.optimizer_of(instance), {}, {}
        for group in instance.param_groups:
            rate = rate_of(group)
            optimizer.has_scheduler |= "initial_lr" in group  # PyTorch's schedulers put this there
            for tensor in group["params"]:
                leaf = self.registry.value_of(tensor).leaf
                if not (leaf and leaf.optimizer is optimizer):
                    leaf = self.note_held(instance, tensor, NO_STACK)
                if leaf:
                    weights[leaf], rates[leaf] = tensor, rate
        gradients = gradients_of(weights)
        may_move = weights if has_closure else {leaf: weights[leaf] for leaf in gradients}
        states = self._changes.before(may_move, rates, self.record.step)
        self.stepping.append(
            RunningUpdate(optimizer, weights, rates, self.passes.norms_now(gradients), states)
        )

    def after_step(self, instance: torch.optim.Optimizer, stack: Stack) -> None:
        optimizer = self.registry.models.optimizer_of(instance)
        if not self.stepping or self.stepping[-1].optimizer is not optimizer:
            return  # the trace began inside this step
        running = self.stepping.pop()
        for leaf, tensor in running.weights.items():
            # The step may have given it another storage. A module's weight is recognised all the same.
            if not leaf.module and self.registry.peek(tensor) is not leaf.value:
                self.registry.bind(tensor, leaf.value)
        if self.stepping:  # only the outermost optimizer's step counts
            return
        last = self.record.passes[-1] if self.record.passes else None
        if last and last.in_step and last.step == self.record.step:  # a closure has made the gradients since
            running = running._replace(norms=norms_of(gradients_of(running.weights)))
        comparison = self._changes.compare(running.states, running.weights)
        if not self.passes.running:  # a step inside a backward hook should not wait for the GPU
            overflow = {"found": probe.found_inf(instance)}
            # This is the second of a step's two waits.
            self.readings.flush(running.norms, running.rates, overflow, *comparison)
            if overflow["found"]:
                return  # a GradScaler calls a fused optimizer even for the steps that it skips
        self._count_step(is_repeat=self._last_steps.get(running.optimizer, 0) > self._latest_pass)
        write, since = Write(self.record.tick(), "step", stack), self._third_last_pass
        self._last_steps = {other: serial for other, serial in self._last_steps.items() if serial > since}
        self._last_steps[running.optimizer] = write.serial
        self._add(running, write, comparison, not self.passes.running)

    @property
    def _latest_pass(self) -> int:
        return self.passes.running.serial if self.passes.running else self.record.last_pass

    @property
    def _third_last_pass(self) -> int:
        return self.record.passes[-3].serial if len(self.record.passes) >= 3 else 0

    def before_write(self, leaf: Leaf, tensor: Tensor) -> RunningUpdate | None:
        """The program is about to write something that it computed from a gradient into this leaf."""
        if self._last_steps.get(leaf.optimizer, 0) > self._third_last_pass:
            return None  # its optimizer trains it, and this only nudges it between steps, as SAM does
        weights = {leaf: tensor}
        return RunningUpdate(
            None, weights, {leaf: None}, {}, self._changes.before(weights, {}, self.record.step)
        )

    def after_write(self, running: RunningUpdate, write: Write) -> None:
        (leaf,) = running.weights
        if leaf.is_parameter or leaf.optimizer or not self._last_pass_reaches_an_optimizer():
            self._count_step()
        elif leaf.value.step == self.record.step:
            leaf.last_update = write  # a new input that is nudged beside the training, as by an attack
            return
        self._add(running, write, self._changes.compare(running.states, running.weights))

    def _last_pass_reaches_an_optimizer(self) -> bool:
        last = self.record.passes[-1] if self.record.passes else None
        if last and last is not self._reaches_optimizer[0]:
            operands = (parent for value in graph_of(last.roots) for parent in value.parents)
            self._reaches_optimizer = last, any(value.leaf and value.leaf.optimizer for value in operands)
        return self._reaches_optimizer[1]

    def _count_step(self, is_repeat: bool = False) -> None:
        """All the updates that follow one backward pass are one step, unless one optimizer steps again."""
        if is_repeat or self._latest_pass != self._counted_pass:
            self._counted_pass = self._latest_pass
            self.record.step += 1
            # Less often where much is alive, so that the cost for each step stays the same.
            if self.record.step % (_STEPS_BETWEEN_COUNTS * (1 + self.registry.size // 5_000)) == 0:
                self.note_live_graphs(evaluating=False)

    def _add(
        self, running: RunningUpdate, write: Write, comparison: Comparison, is_fetched: bool = False
    ) -> None:
        optimizer, weights, rates, norms, _ = running
        for leaf in norms if optimizer else weights:  # an optimizer passes over a weight without a gradient
            leaf.last_update = write
            self.passes.awaiting_update.discard(leaf)
            self.registry.count_as_weight(leaf)
        step, changes = self.record.step, self._changes

        def make_event() -> Update:
            return Update(write, step, optimizer, rates, norms, changes.conclude(comparison, step))

        if is_fetched:
            self.readings.flush()  # which has nothing left to wait for
            self.readings.send(make_event())
        else:
            self.readings.add(make_event, norms, rates, *comparison)
        is_casting = any(_is_autocast_on(device) for device in {tensor.device for tensor in weights.values()})
        self.passes.stale_casts_before = probe.next_sequence_number() if is_casting else 0

    def note_live_graphs(self, evaluating: bool) -> None:
        kept = [
            values[-1]
            for _, values in self.registry.living()
            if values[-1].requires_grad and all(value.requires_grad and not value.leaf for value in values)
        ]
        self.readings.add(lambda: LiveGraphs(kept, evaluating))


def _is_autocast_on(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
