"""What all experiments share: the taped steps, how far the program got, and training on copies."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..record import NO_STACK, Stack
from ..record.measurements import Plot, Retraining
from ..recording import probe
from . import memory
from .tape import CannotReplay, Edits, Node, Tape, Values, Weight, has_storage, replay
from .taping import Step, Taper, Update

Weights = Mapping[Node, Tensor]
Options = dict[str, Any]

# Losses are compared on the batches of the last taped steps, which retraining leaves out.
TEST_STEPS, TEST_SAMPLES = 4, 64
# A retraining is no longer than the program's run. Steps of a small model cost little, so it gets more.
TRAINING_STEPS, SMALL_MODEL_STEPS = 48, 192
FEWEST_STEPS = 10  # a shorter run says too little about how training goes


@dataclass(frozen=True)
class Change:
    """What differs from the program when copies of its weights are trained."""

    weights: Weights = field(default_factory=dict)  # to start from
    edits: Edits = field(default_factory=dict)
    test_edits: Edits | None = None  # when the loss is measured, if they differ from those in training
    options: Callable[[Options], Options] = lambda options: {}  # for each of the optimizer's groups
    updates: Sequence[Update] = ()  # other optimizers
    clip: float | None = None  # the gradient's largest norm, if it differs from the program's
    steps: int = 0
    may_give_up: bool = False


UNCHANGED = Change()


class Lab:
    def __init__(self, taper: Taper) -> None:
        if taper.trouble or taper.recorder.internal_error or not taper.steps:
            raise CannotReplay(taper.trouble or taper.recorder.internal_error or "no backward pass was seen")
        last = next((step for step in reversed(taper.steps) if step.updates), taper.steps[-1])
        held = set(_held_by(last))
        self.steps = [step for step in taper.steps if not held or held.intersection(_held_by(step))]
        # In a GAN each loss moves with the other network, so training on old batches would prove nothing.
        self.takes_turns = any(step.updates and step not in self.steps for step in taper.steps)
        self.real_steps, self.rates = taper.steps_taken, taper.rates
        self.weights = _trained_weights(self.steps)
        if not self.weights:
            raise CannotReplay("no weight was updated in place between two backward passes")
        if any(options.get("maximize") for update in last.updates for options, _ in update.groups):
            raise CannotReplay("the optimizer maximizes, and the experiments are about a loss")
        for weight in self.weights:
            weight.is_parameter = True
        self.first: Weights = {weight: weight.first for weight in self.weights}
        self.latest: Weights = {weight: weight.latest for weight in self.weights}
        shapes = (node.shape for node in self.steps[0].tapes[0].outputs if node.shape)
        samples = math.prod(next(shapes, (1,))[:-1])
        wanted = max(TEST_STEPS, TEST_SAMPLES // max(samples, 1))
        self.tests = self.steps[-max(1, min(wanted, len(self.steps) // 3)) :]
        # The last batch of an epoch may be a small one.
        self.tape = max((step.tapes[0] for step in reversed(self.tests)), key=_size_of)
        self._require_memory()
        _require_same_loss(taper.steps[-1].tapes[-1])

    def _require_memory(self) -> None:
        frozen = (node.tensor for node in self.tape.constants if node.is_frozen)
        if not all(map(has_storage, frozen)):
            raise CannotReplay("a frozen weight is no longer in memory, as in sharded training")
        # Weights, gradients and Adam's two averages; and three replays that are compared.
        size = 4 * sum(weight.size for weight in self.weights) + 3 * _size_of(self.tape)
        memory.require(size, self.weights[0].latest.device, "replaying a step")

    def loss(self, weights: Weights, edits: Edits | None = None, steps: Sequence[Step] = ()) -> float:
        """The mean loss of a step, on the test batches unless `steps` are given."""
        tapes = [tape for step in steps or self.tests for tape in step.tapes]
        given: Weights = {node: tensor.detach().requires_grad_() for node, tensor in weights.items()}
        try:
            total = sum(number(t.run(given, edits)[t.loss]) for t in tapes)
        except RuntimeError as error:
            return _refused(error)
        return total / len(steps or self.tests)

    def values(self, tape: Tape, given: Weights | None = None, edits: Edits | None = None) -> Values:
        """All that a tape computes, without a graph. The weights are the latest, unless `given`."""
        values = tape.run({node: _like_live(node, t) for node, t in (given or {}).items()}, edits)
        return {
            node: value.detach() if isinstance(value, Tensor) else value for node, value in values.items()
        }

    @cached_property
    def start(self) -> float:
        return self.loss(self.first)

    @cached_property
    def end(self) -> float:
        return self.loss(self.latest)

    @cached_property
    def gain_from_input(self) -> float:
        """The share of the loss that the model saves, against shuffled outputs or outputs of zero.

        It is 0 for a model that ignores its input, and 1 for a perfect one.
        """
        if not 0 <= self.end < math.inf:
            return 0.0
        tapes = [tape for step in self.tests for tape in step.tapes[:1]]
        own = shuffled = silent = 0.0
        before = self.steps[-len(self.tests) - 1 :][0].tapes[-1]
        earlier = [value for node, value in self.values(before).items() if node in before.outputs]
        for tape in tapes:
            values = self.values(tape)
            outputs = [values[node] for node in tape.outputs]
            own += number(values[tape.loss])
            shuffled += _loss_with(tape, values, [_of_other_samples(output, earlier) for output in outputs])
            silent += _loss_with(tape, values, [torch.zeros_like(output) for output in outputs])
            earlier = outputs
        # A loss that other samples' predictions lower is not one that compares a prediction with a target.
        if not (0 < own < 1.5 * shuffled < math.inf and self.tape.outputs and self.tape.inputs):
            return self.fall
        return 1 - own / (silent if 0 < silent < shuffled else shuffled)

    @cached_property
    def fall(self) -> float:
        return 1 - self.end / self.start if 0 < self.start < math.inf else 0.0

    @property
    def has_learned(self) -> bool:
        return self.gain_from_input > 0.9 or (self.fall > 0.999 and self.gain_from_input > 0.5)

    @property
    def is_blind(self) -> bool:
        return self.gain_from_input < 0.1

    @property
    def margin(self) -> float:
        """On a hard task a short training gains little. Against a blind model, little is enough."""
        return 0.88 if self.is_blind else 0.65

    @property
    def is_poor(self) -> bool:
        return self.gain_from_input < 0.6 or self.is_stuck

    @property
    def is_stuck(self) -> bool:
        return min(self.gain_from_input, self.fall) < 0.25

    def along_the_run(self, times: float) -> Weights:
        """0 gives the first weights, 1 the latest, and more goes on the same way."""
        return {weight: weight.first + times * (weight.latest - weight.first) for weight in self.weights}

    def gradient(self, step: Step, weights: Weights, edits: Edits | None = None) -> list[Tensor]:
        """In the order of `self.weights`."""
        copies: Weights = {weight: weights[weight].detach().requires_grad_() for weight in self.weights}
        for tape in step.tapes:
            loss = tape.run(copies, edits)[tape.loss]
            if loss.requires_grad:
                (loss * tape.scale).backward(inputs=list(copies.values()))
        scale = step.tapes[0].scale
        return [torch.zeros_like(w) if w.grad is None else w.grad / scale for w in copies.values()]

    @cached_property
    def first_update(self) -> list[Tensor] | None:
        if [step.number for step in self.steps[:2]] != [0, 1]:
            return None
        return [weight.copies[:2][-1] - weight.first for weight in self.weights]

    @cached_property
    def updates(self) -> list[Update]:
        """The optimizers at their highest rate. For an update by hand, the SGD that does the same."""
        if self.steps[-1].updates:
            return max((step.updates for step in reversed(self.steps)), key=highest_rate)
        if self.first_update is None:
            return []
        gradient = [part.to_dense() for part in self.gradient(self.steps[0], self.first)]
        rate = -dot(self.first_update, gradient) / (dot(gradient, gradient) or math.inf)
        return [Update(torch.optim.SGD, [({"lr": rate}, self.weights)])] if rate > 0 else []

    @cached_property
    def clip(self) -> float:
        """If the program clips its gradients, the largest norm that it let through."""
        norms = (step.gradient_norm for step in self.steps if step.gradient_edit)
        return max((norm for norm in norms if 0 < norm < math.inf), default=math.inf)

    @property
    def optimizer_stack(self) -> Stack:
        """Where the optimizer was made, or else where the weights were updated."""
        for leaf in filter(None, (weight.leaf for weight in self.weights)):
            if leaf.optimizer and leaf.optimizer.stack.line:
                return leaf.optimizer.stack
            if leaf.last_update:
                return leaf.last_update.stack
        return NO_STACK

    @property
    def why_not_retrain(self) -> str:
        if self.takes_turns:
            return "several optimizers take turns"
        if self.real_steps < FEWEST_STEPS:
            return f"the run has fewer than {FEWEST_STEPS} steps"
        if not self.updates or not all(_is_pytorchs_own(update.kind) for update in self.updates):
            return "the update is not one of torch.optim's that take no closure"
        return ""

    def train(self, change: Change) -> list[tuple[float, float]]:
        """Train copies of the first weights on the taped batches. Gives the test loss by step."""
        copies = {node: change.weights.get(node, tensor).clone() for node, tensor in self.first.items()}
        optimizers = [_optimizer_for(copies, update, change) for update in change.updates or self.updates]
        batches = self.steps[: -len(self.tests)] or self.steps
        is_small = _size_of(self.tape) < 2**20 and len(self.tape.calls) * len(batches[0].tapes) < 40
        count = change.steps or min(SMALL_MODEL_STEPS if is_small else TRAINING_STEPS, self.real_steps)
        test_edits = change.edits if change.test_edits is None else change.test_edits
        curve = [(0.0, self.loss(copies, test_edits))]
        for done in range(1, count + 1):
            try:
                gradient = self.gradient(batches[(done - 1) % len(batches)], copies, change.edits)
            except RuntimeError as error:
                return [*curve, (done, _refused(error))]
            for weight, part in zip(self.weights, gradient, strict=True):
                copies[weight].grad = part
            if (limit := change.clip or self.clip) < math.inf:
                torch.nn.utils.clip_grad_norm_(copies.values(), limit)
            for optimizer in optimizers:
                probe.step_without_hooks(optimizer)
            if done in (count // 4, count // 2, count):
                curve.append((done, self.loss(copies, test_edits)))
                if change.may_give_up and curve[-1][1] > 3 * abs(curve[0][1]):  # it diverges
                    break
        return curve

    @cached_property
    def unchanged(self) -> list[tuple[float, float]]:
        return self.train(UNCHANGED)

    def retrain(self, change: Change, label: str, control: Change | None = None) -> Retraining:
        """Train with a change, and without it. `control` stands for "without", if that needs one too."""
        changed, unchanged = self.train(change), self.train(control) if control else self.unchanged
        real = self.loss(self.latest, control.test_edits) if control and control.test_edits else self.end
        without = dict(unchanged)
        # So few batches are soon learned by heart, so it is judged where it is furthest ahead.
        steps, loss = min(
            changed[1:], key=lambda point: point[1] - min(real, without.get(point[0], real), 1e30)
        )
        curves = {"as it is": [*unchanged], label: [*changed]}
        return Retraining(
            steps=int(steps),
            real_steps=self.real_steps,
            start=unchanged[0][1],
            real_loss=real,
            unchanged_loss=without.get(steps, math.inf),
            changed_loss=loss,
            plot=Plot("The loss while copies of the weights train", "step", curves),
        )


def helps(retraining: Retraining, share: float) -> bool:
    """Whether the change beats the start, the program's whole run, and the same short training without it."""
    to_beat = min(retraining.start, retraining.real_loss, retraining.unchanged_loss)
    return 0 <= retraining.changed_loss < share * to_beat


def number(loss: Tensor) -> float:
    """NaN counts as the worst of losses."""
    value = float(loss.detach())
    return math.inf if math.isnan(value) else value


def dot(left: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    return sum(float((a.float() * b.float()).sum()) for a, b in zip(left, right, strict=True))


def highest_rate(updates: Sequence[Update]) -> float:
    return max(float(options.get("lr", 0.0)) for update in updates for options, _ in update.groups)


def _refused(error: RuntimeError) -> float:
    """A call may refuse what an experiment hands it, as BCELoss refuses NaN. That is an infinite loss."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    return math.inf


def _loss_with(tape: Tape, values: Values, outputs: list[Tensor]) -> float:
    try:
        return number(replay(tape.head, values | dict(zip(tape.outputs, outputs, strict=True)))[tape.loss])
    except RuntimeError as error:  # the loss differentiates the model, as a gradient penalty does
        return _refused(error)


def _like_live(node: Node, tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_() if isinstance(node, Weight) else tensor


def _of_other_samples(output: Tensor, earlier: list[Tensor]) -> Tensor:
    if output.dim() < 2 or len(output) == 1:  # it may be one sample, so take another step's if that differs
        other = next((t for t in earlier if t.shape == output.shape and not torch.equal(t, output)), None)
        if other is not None:
            return other
    for axis in (0, 1) if output.dim() == 3 else (0,):  # a sequence has its samples along either
        cycle = torch.randperm(output.size(axis))
        output = output.index_select(axis, cycle.roll(1)[cycle.argsort()].to(output.device))
    return output


def _size_of(tape: Tape) -> int:
    return sum(call.size for call in tape.calls)


def _held_by(step: Step) -> list[Weight]:
    return [weight for update in step.updates for _, weights in update.groups for weight in weights]


def _trained_weights(steps: list[Step]) -> list[Weight]:
    held = _held_by(steps[-1])
    used = [weight for tape in steps[-1].tapes for weight in tape.weights]
    moved = [weight for weight in used if not held and not torch.equal(weight.first, weight.latest)]
    return list(dict.fromkeys(held or moved))


def _require_same_loss(tape: Tape) -> None:
    real, replayed = number(tape.real_loss), number(tape.run({})[tape.loss])
    if not math.isclose(real, replayed, rel_tol=1e-3, abs_tol=1e-6):
        raise CannotReplay(f"a replay of the last taped step gave a loss of {replayed:.4g}, not {real:.4g}")


def _is_pytorchs_own(kind: type[torch.optim.Optimizer]) -> bool:
    """Any other would be the user's code, which never runs again."""
    closure = inspect.signature(kind.step).parameters.get("closure")
    return kind.__module__.startswith("torch.optim.") and not (closure and closure.default is closure.empty)


def _optimizer_for(copies: Weights, update: Update, change: Change) -> torch.optim.Optimizer:
    groups = [
        {**options, **change.options(options), "params": [copies[w] for w in weights if w in copies]}
        for options, weights in update.groups
    ]
    return update.kind(groups)  # type: ignore[call-arg]
