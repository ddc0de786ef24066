"""Add up the events of a run as they come, so that a long run needs no more memory than a short one."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from ..record import (
    UNKNOWN,
    AfterBackward,
    BackwardPass,
    BeforeBackward,
    Event,
    Flow,
    Leaf,
    Line,
    LiveGraphs,
    Overwritten,
    Record,
    Unscaling,
    Update,
    Value,
    Write,
)
from ..record.operations import OVERWRITING
from .kept_graphs import kept_from_many_evaluations, kept_from_many_steps
from .loss_curve import LossCurve
from .numbers import makes_it_not_finite
from .weight_history import PassGradients, WeightHistory

_CLOSE_LOOKS = 3  # passes that are measured at every operation, once a gradient has gone wrong
_MOST_WAITING = 8  # passes that are remembered in each `.grad`
_MOST_CURVES = 32
_REPLACES_GRADIENT = {"zero_grad", ".grad", *OVERWRITING}  # writes that leave nothing of the old one


@dataclass
class FirstNotFinite:
    """The first backward pass whose loss or gradients were NaN or infinite."""

    backward: BackwardPass
    step: int
    before: BeforeBackward | None
    leaves: list[Leaf] = field(default_factory=list)  # whose gradients were not finite
    flows: Mapping[Value, Flow] = field(default_factory=dict)


class ThrownAway(NamedTuple):
    """The passes of one line whose gradients were all cleared before anything used them."""

    passes: int
    last: PassGradients
    cleared_by: Write | None


class TrainingHistory:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.began, self._first_step = record.serial, record.step
        self.of: dict[Leaf, WeightHistory] = defaultdict(WeightHistory)
        self.passes = self.steps = 0
        self.skipped_passes = 0  # in which a GradScaler met an overflow
        self.first: BeforeBackward | None = None
        self.latest: BeforeBackward | None = None
        self.in_eval_mode: frozenset[Leaf] = frozenset()  # at the latest pass
        self.curves: dict[object, LossCurve] = {}  # one for each loss that an optimizer follows

        # Each of these is the evidence for one or two rules. A key is the line that it is about.
        self.first_not_finite: FirstNotFinite | None = None
        self.with_flows: dict[Line | None, AfterBackward] = {}  # the latest pass that had hooks on its nodes
        self.nonzero_constants: set[Line | None] = set()  # these added something other than zero to a loss
        self.given_its_loss: dict[Line | None, bool] = {}  # `backward`'s argument always equalled its loss
        self.overwritten: dict[Line | None, Overwritten] = {}
        self.with_old_casts: AfterBackward | None = None
        self.kept_each_step: dict[Line | None, Value] = {}
        self.kept_each_evaluation: list[Value] = []
        self.used: Counter[Line | None] = Counter()  # passes whose gradients an update took
        self.thrown_away: dict[Line | None, ThrownAway] = {}
        self.clipped_while_scaled: tuple[Write, float] | None = None  # and the factor by which it shrank them

        # Two requests to the recorder, which entry/tracing.py passes on.
        self.wants_hooks_everywhere = False
        self.new_faults = 0  # when this grows, the last passes should be kept

        self._filled: dict[Leaf, WeightHistory] = {}  # the weights with something in `.grad`
        self._first_in_closure: PassGradients | None = None  # of the step that is running
        self._close_looks = 0
        self._room = 100  # for histories

    def add(self, event: Event) -> None:
        match event:
            case BeforeBackward():
                self._before_backward(event)
            case AfterBackward():
                self._after_backward(event)
            case Update():
                self._update(event)
            case Unscaling():
                self._unscaling(event)
            case LiveGraphs(values, evaluating=True):
                self.kept_each_evaluation = self.kept_each_evaluation or kept_from_many_evaluations(values)
            case LiveGraphs(values):
                self.kept_each_step |= kept_from_many_steps(values)

    @property
    def _scale(self) -> float:
        return self.latest.scale if self.latest else 1.0

    def _before_backward(self, event: BeforeBackward) -> None:
        self.latest, self.first = event, self.first or event
        self.nonzero_constants.update(value.line for value, number in event.constants.items() if number)
        if event.root_gradient is not None and math.isfinite(event.loss):
            line = event.backward.stack.line
            is_equal = math.isclose(event.root_gradient, event.loss, rel_tol=1e-6)
            self.given_its_loss[line] = is_equal and self.given_its_loss.get(line, True)
        for leaf, history in list(self._filled.items()):
            if not event.norms.get(leaf):
                self._cleared(leaf, history, event.gradient_used_at)
            elif (change := leaf.gradient_changed) and leaf.last_update:
                # A program that sets `.grad` itself after the update knows what is in it.
                history.holds_applied &= change.serial < leaf.last_update.serial
        if len(self.of) > self._room:
            self._forget_inputs()
        if math.isnan(event.loss) or (math.isinf(event.loss) and event.scale <= 1):
            self._note_not_finite(event.backward, [], {})

    def _forget_inputs(self) -> None:
        """An input that requires a gradient is a new leaf in every step, and a sweep drops whole models."""
        recent = self.record.passes[0].serial if self.record.passes else 0
        for leaf in list(self.of):
            if leaf not in self.record.weights and not (leaf.last_pass and leaf.last_pass.serial >= recent):
                del self.of[leaf]
        self._room = 100 + 2 * len(self.of)

    def _cleared(self, leaf: Leaf, history: WeightHistory, gradient_used_at: int) -> None:
        """This weight's `.grad` has turned out to be empty."""
        for gradients in history.waiting if history.norm else ():
            history.cleared = gradients, leaf.gradient_changed
            gradients.waiting -= 1
            gradients.is_read |= gradient_used_at > gradients.backward.serial
            if not (gradients.waiting or gradients.is_used):
                self._note_thrown_away(gradients, leaf.gradient_changed)
        history.waiting, history.holds_applied = [], False
        self._filled.pop(leaf, None)

    def _note_thrown_away(self, gradients: PassGradients, cleared_by: Write | None) -> None:
        line = gradients.backward.stack.line
        earlier = self.thrown_away[line].passes if line in self.thrown_away else 0
        self.thrown_away[line] = ThrownAway(earlier + 1, gradients, cleared_by)
        for history in (self.of[leaf] for leaf in gradients.leaves):
            # After training, a pass from another line may well be for a saliency map.
            if self.used[line] or not history.update:
                history.wasted += 1

    def _after_backward(self, event: AfterBackward) -> None:
        backward, self.passes, self.in_eval_mode = event.backward, self.passes + 1, event.in_eval_mode
        scale = self._scale if self.latest and self.latest.backward is backward else 1.0
        not_finite = [leaf for leaf, norm in event.norms.items() if not math.isfinite(norm)]
        if not_finite and scale > 1:  # the GradScaler skips such a step, and lowers its scale
            self.skipped_passes += 1
            for leaf, norm in event.norms.items():
                self.of[leaf].skipped_passes += 1
                self.of[leaf].overflows += not math.isfinite(norm)
            return
        self._add_gradients(event, scale)
        if not_finite:
            self._note_not_finite(backward, not_finite, event.flows)
        if event.flows and backward.op == "backward":
            self.with_flows[backward.stack.line] = event
        for overwritten in event.overwritten:
            self.overwritten[overwritten.write.stack.line] = overwritten
        if event.old_casts:
            self.with_old_casts = event
        has_zeros = any(not norm and leaf.is_trained for leaf, norm in event.norms.items())
        self._plan_close_look(is_wrong=bool(not_finite) or has_zeros)

    def _add_gradients(self, event: AfterBackward, scale: float) -> None:
        loss = None if event.loss is None else event.loss / scale
        gradients = PassGradients(
            event.backward, loss, list(event.norms), sum(map(bool, event.norms.values()))
        )
        if event.backward.in_step and not self._first_in_closure:
            self._first_in_closure = gradients
        step, is_stored = event.backward.step - self._first_step + 1, event.backward.op == "backward"
        for leaf, norm in event.norms.items():
            history = self.of[leaf]
            history.passes += 1
            history.latest, history.norm = gradients, norm if norm == UNKNOWN else norm / scale
            history.last_gradient_step, history.in_eval_mode = step, leaf in event.in_eval_mode
            history.ever_nonzero |= bool(norm)
            if is_stored:
                history.waiting = [*history.waiting[1 - _MOST_WAITING :], gradients]
                self._filled[leaf] = history

    def _plan_close_look(self, is_wrong: bool) -> None:
        """Hooks on every node are slow, so a run gets a few such passes, and earns more as it goes on."""
        self._close_looks += self.wants_hooks_everywhere
        allowed = _CLOSE_LOOKS * (1 + self.passes // 500)
        self.wants_hooks_everywhere = is_wrong and self._close_looks < allowed
        if not is_wrong and self.passes % 20 == 0:
            self._close_looks = max(self._close_looks - 1, 0)

    def _note_not_finite(
        self, backward: BackwardPass, leaves: list[Leaf], flows: Mapping[Value, Flow]
    ) -> None:
        before = self.latest if self.latest and self.latest.backward is backward else None
        first = self.first_not_finite = self.first_not_finite or FirstNotFinite(
            backward, self.steps + 1, before
        )
        if first.backward is backward and (leaves or not flows):
            first.leaves, first.flows = leaves, flows
            self.new_faults += 1
        elif (
            before and math.isfinite(before.loss) and not any(map(makes_it_not_finite, first.flows.values()))
        ):
            first.flows = flows  # the weights have survived, and this pass was measured more closely

    def _unscaling(self, event: Unscaling) -> None:
        histories = [self.of[leaf] for leaf in event.norms]
        before = self._scale * math.hypot(*(history.norm or 0 for history in histories))
        now = math.hypot(*event.norms.values())
        # Averaging over a few batches shrinks a gradient too, but by far less than the scale.
        has_shrunk = 0 < now * max(math.sqrt(self._scale), 8) < before
        if has_shrunk and all(history.waiting for history in histories):
            self.clipped_while_scaled = event.write, before / now

    def _update(self, event: Update) -> None:
        self.steps = event.step - self._first_step
        last_pass = self.record.passes[-1] if self.record.passes else None
        followed: dict[PassGradients, None] = {}
        for leaf in event.rates:
            # What an update by hand takes from `.grad` is not seen.
            history, norm = self.of[leaf], event.norms.get(leaf, None if event.optimizer else UNKNOWN)
            followed.update(dict.fromkeys(history.waiting))
            if history.waiting and not norm:
                self._cleared(leaf, history, 0)
            if change := event.changes.get(leaf):
                history.moved, history.ratio = change
            outcome = history.outcome_of(leaf, event, norm)
            if history.waiting:
                self._take_gradients(leaf, history, event)
            elif norm and history.latest and history.latest.backward.op == "grad":
                followed[history.latest] = None
            if outcome == "unused" and not (history.streak or history.longest_pause):
                self.new_faults += 1
            history.add_outcome(outcome, event, last_pass)
        # LBFGS runs its closure many times in a step. The first run has the loss from before the update.
        first_in_closure, self._first_in_closure = self._first_in_closure, None
        self._add_to_curve(event, [first_in_closure] if first_in_closure else list(followed))

    def _take_gradients(self, leaf: Leaf, history: WeightHistory, event: Update) -> None:
        *earlier, own = history.waiting
        is_replaced = leaf.gradient_changed is not None and leaf.gradient_changed.op in _REPLACES_GRADIENT
        for other in () if is_replaced else earlier:
            if _is_left_over(other, own, event):
                history.leftovers = [*history.leftovers[-2:], (other.backward, own.backward)]
        for gradients in history.waiting:
            if not gradients.is_used:
                self.used[gradients.backward.stack.line] += 1
            gradients.taken_by.add(event.optimizer)
        if history.holds_applied and not is_replaced:
            history.reapplied += 1
        history.waiting, history.holds_applied = [], True

    def _add_to_curve(self, event: Update, followed: list[PassGradients]) -> None:
        """A step's loss is the mean over the batches that it accumulated. Different losses are summed."""
        losses: dict[tuple[Line | None, Line | None], list[float]] = defaultdict(list)
        for gradients in followed:
            if gradients.loss is None:
                return
            losses[gradients.backward.lines].append(gradients.loss)
        if losses:
            # A new optimizer for the same weights carries the curve on. A new model starts its own.
            key = next(iter(event.rates)) if event.optimizer else None, frozenset(losses)
            curve = self.curves.pop(key, None) or LossCurve(event.optimizer, next(reversed(losses))[1])
            curve.add(sum(map(fmean, losses.values())), self.steps)
            self.curves[key] = curve
            if len(self.curves) > _MOST_CURVES:
                del self.curves[next(iter(self.curves))]


def _is_left_over(other: PassGradients, own: PassGradients, update: Update) -> bool:
    """Whether `other` was run for another optimizer, and reached this one's weights only by the way."""
    takers = other.taken_by - {update.optimizer}
    if not takers or other.backward.stack == own.backward.stack or other.backward.in_step:
        return False
    # A trunk that gathers the losses of several heads serves a third optimizer too.
    return {leaf.optimizer for leaf in own.leaves} <= {update.optimizer, None, *takers}
