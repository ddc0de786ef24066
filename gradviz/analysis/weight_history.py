"""What has happened to one weight so far: its gradients, and what each update did with them."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from ..record import NO_STACK, BackwardPass, Leaf, Optimizer, Stack, Update, Write


@dataclass(eq=False)
class PassGradients:
    """The gradients of one backward pass, on their way to an update."""

    backward: BackwardPass
    loss: float | None  # without any loss scale
    leaves: list[Leaf]
    waiting: int  # so many `.grad`s still hold them
    taken_by: set[Optimizer | None] = field(default_factory=set)  # None stands for an update by hand
    is_read: bool = False  # the program computed something from them before they were cleared

    @property
    def is_used(self) -> bool:
        return bool(self.taken_by) or self.is_read or self.backward.in_step


@dataclass(eq=False)
class WeightHistory:
    # The gradients.
    passes: int = 0  # that gave it one, not counting those that a GradScaler skipped
    latest: PassGradients | None = None
    norm: float | None = None  # of the latest, without any loss scale
    last_gradient_step: int | None = None  # counted from 1
    ever_nonzero: bool = False
    in_eval_mode: bool = False  # its module's mode when it last got one
    skipped_passes: int = 0  # a GradScaler found an overflow in some weight's gradient...
    overflows: int = 0  # ...and in this weight's own

    # What is in `.grad` now, and what became of it before.
    waiting: list[PassGradients] = field(default_factory=list)  # no update has used these yet
    holds_applied: bool = False  # `.grad` still holds something that an update has used
    cleared: tuple[PassGradients, Write | None] | None = None  # unused, since it last trained; and by what
    wasted: int = 0  # passes since the last update whose gradients nothing used
    most_wasted: int = 0  # between any two updates
    reapplied: int = 0  # updates that applied an old gradient again
    # The last times that a pass for another optimizer had left gradients here: that pass, and its own.
    leftovers: list[tuple[BackwardPass, BackwardPass]] = field(default_factory=list)

    # The updates. Each has an outcome, which is one of the fates in fates.py.
    update: Update | None = None
    outcome: str = ""
    outcomes: Counter[str] = field(default_factory=Counter)
    moved: bool | None = None  # when it was last compared with its earlier self
    ratio: float | None = None  # the norm of that update over the weight's own
    streak: int = 0  # updates in a row, up to now, at which it did not train
    streak_began: BackwardPass | None = None  # the last pass before the first of those
    longest_pause: int = 0  # the longest streak that ended

    @property
    def has_trained(self) -> bool:
        return "trains" in self.outcomes

    @property
    def updated_at(self) -> Stack:
        return self.update.write.stack if self.update else NO_STACK

    def outcome_of(self, leaf: Leaf, update: Update, norm: float | None) -> str:
        """How far the weight got at this update. `norm` is that of the gradient that the update found.

        "unused" covers "cut" too. Only the graph can tell those two apart.
        """
        if not math.isfinite(norm or 0) or (self.waiting and not math.isfinite(self.norm or 0)):
            return "not-finite"
        if norm and (self.waiting or update.optimizer or self.norm != 0):
            if self.moved is None or (norm < 0 and update.optimizer and not self.moved):
                return "unmeasured"
            return "trains" if self.moved else "not-moving"
        previous = self.update.write.serial if self.update else 0
        if self.cleared:
            lost, _ = self.cleared
            is_for_another = lost.backward.in_step or lost.taken_by - {update.optimizer}
            if lost.backward.serial > previous and not is_for_another:
                return "discarded"
        if leaf.last_pass and leaf.last_pass.serial > previous and self.norm == 0:
            return "zero"
        return "unused" if leaf.value.requires_grad else "frozen"

    def add_outcome(self, outcome: str, update: Update, last_pass: BackwardPass | None) -> None:
        self.update, self.outcome = update, outcome
        self.outcomes[outcome] += 1
        self.most_wasted, self.wasted = max(self.most_wasted, self.wasted), 0
        if outcome == "trains":
            self.longest_pause, self.streak, self.cleared = max(self.longest_pause, self.streak), 0, None
        else:
            self.streak_began = self.streak_began if self.streak else last_pass
            self.streak += 1
