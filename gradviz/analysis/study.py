"""All that is known about a run. The rules, the table and the picture read it, and none changes it."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from ..record import BackwardPass, Failure, Leaf, Module, Optimizer, Record, Value, graph_of, leaves_of
from .cuts import ancestry
from .fates import measured_fate
from .gaps import Gap, GapKind, gaps
from .training_history import TrainingHistory
from .weight_history import WeightHistory

_ROUNDING = 1e-4  # a gradient this much smaller than its neighbour's is only what rounding has left


class Study:
    def __init__(
        self, record: Record, training: TrainingHistory, failure: Failure | None, is_over: bool
    ) -> None:
        self.record = record  # the recent graphs
        self.training = training  # what the measurements add up to
        self.failure = failure  # the exception that ended the run, if one did
        self.is_over = is_over  # the training has ended, so what has not happened yet never will

    def history_of(self, leaf: Leaf) -> WeightHistory:
        return self.training.of.get(leaf) or WeightHistory()

    def is_in_eval_mode(self, leaf: Leaf) -> bool:
        """Its module's mode during training. A validation at the end of the run does not count."""
        history = self.history_of(leaf)
        if history.passes or not leaf.module:
            return history.in_eval_mode
        return leaf in self.training.in_eval_mode if self.training.passes else not leaf.module.training

    @cached_property
    def passes(self) -> list[BackwardPass]:
        """Of the recent calls of `backward()`, the last one for each loss. The newest comes first."""
        recent = list(self.record.passes)[-self.training.passes :] if self.training.passes else []
        by_lines = {
            backward.lines: backward for backward in recent if backward.op == "backward" and backward.roots
        }
        return sorted(by_lines.values(), key=lambda backward: -backward.serial)

    @property
    def losses(self) -> list[Value]:
        return [root for backward in self.passes for root in backward.roots]

    @property
    def last_loss(self) -> list[Value]:
        return self.passes[0].roots if self.passes else []

    @cached_property
    def weights(self) -> list[Leaf]:
        """The weights that have taken part, and the others of their models, in the order of their making."""
        known, began = self.record.weights, self.training.began
        took_part = [leaf for leaf in self.training.of if leaf in known]
        if self.failure and self.failure.backward:
            took_part += [v.leaf for v in ancestry(self.failure.roots) if v.leaf and v.leaf.is_parameter]
        # A bare tensor that nothing updates is an input, unless it has been there from the start.
        first_pass = self.training.first.backward.serial if self.training.first else 0
        in_losses = leaves_of(self.losses)
        if self.training.steps > 1:  # by now, one that is still used behind a cut is no batch of data
            in_losses += [value.leaf for value in ancestry(self.losses) if value.leaf and value.requires_grad]
        took_part += [leaf for leaf in in_losses if leaf.value.serial < first_pass and not leaf.is_rewrap]

        models = {leaf.model for leaf in took_part}
        models |= {leaf.model for leaf in known if leaf.module and leaf.module.called > began}
        beside = [x for x in known if x.model and (x.model in models or x.model.called > began)]
        in_place = (leaf for leaf in beside if not leaf.is_replaced)
        return sorted({*took_part, *in_place}, key=lambda leaf: leaf.value.serial)

    @cached_property
    def listed_weights(self) -> list[Leaf]:
        """The weights, less those of deleted models that a later one repeats, as in meta-learning."""

        def role(leaf: Leaf) -> object:
            path = [module.own_name for module in leaf.module.path[1:]] if leaf.module else []
            return *leaf.value.stack.user_lines, *path, leaf.attribute, leaf.value.shape, self.fates[leaf]

        if not any(leaf.module and leaf.module.is_deleted for leaf in self.weights):
            return self.weights
        latest = {role(leaf): leaf for leaf in self.weights}
        return [x for x in self.weights if not (x.module and x.module.is_deleted) or latest[role(x)] is x]

    @cached_property
    def fates(self) -> dict[Leaf, str]:
        """One of `fates.FATES` for each weight."""
        fates = dict(self._measured_fates)
        for gap in self.gaps:
            for leaf in gap.leaves:
                if gap.kind in (GapKind.CUT, GapKind.COPIED, GapKind.WITHHELD, GapKind.IN_CHECKPOINT):
                    fates[leaf] = "cut"
                elif self.history_of(leaf).has_trained and not (
                    gap.kind is GapKind.EVAL_MODE or leaf.is_replaced
                ):
                    fates[leaf] = "trains"  # such as a head whose task is over
                elif gap.kind in (GapKind.RETURNED, GapKind.INTERRUPTED):
                    fates[leaf] = "not-optimized"
        return fates

    def with_fate(self, fate: str) -> list[Leaf]:
        return [leaf for leaf, its_fate in self.fates.items() if its_fate == fate]

    @cached_property
    def _measured_fates(self) -> dict[Leaf, str]:
        loss = self.training.latest.loss if self.training.latest else 0.0
        return {leaf: measured_fate(leaf, self.history_of(leaf), loss) for leaf in self.weights}

    @cached_property
    def gaps(self) -> list[Gap]:
        """The reasons why some weights get no gradient."""
        without = [leaf for leaf, fate in self._measured_fates.items() if fate == "unused"]
        passes = [self.failure.backward] if self.failure and self.failure.backward else []
        passes += self.passes
        forgotten = set()
        for leaf in without:
            # If its gradients stopped long ago, the passes of that time tell why, and the latest may not.
            history = self.history_of(leaf)
            if history.has_trained or self._has_been_followed(history):
                if history.streak_began and self.record.remembers(history.streak_began):
                    passes.append(history.streak_began)
                elif not history.has_trained:
                    forgotten.add(leaf)
        found = list(self._eval_mode_gaps(without))
        explained = forgotten.union(*(gap.leaves for gap in found))
        found += gaps(self.record, [x for x in without if x not in explained], list(dict.fromkeys(passes)))
        if forgotten:
            found.append(Gap(GapKind.FORGOTTEN, [leaf for leaf in without if leaf in forgotten], None))
        return found

    def _has_been_followed(self, history: WeightHistory) -> bool:
        """Whether another training has run in the same lines since its last update, as in a sweep."""
        if not (history.streak_began and history.update):
            return False
        line, updated = history.streak_began.stack.line, history.update.write.serial
        return sum(p.serial > updated and p.stack.line is line for p in self.record.passes) > 1

    def _eval_mode_gaps(self, without: list[Leaf]) -> list[Gap]:
        """Weights that trained in training mode, and get nothing from the same loss in evaluation mode."""
        by_model: dict[Module | None, list[Leaf]] = defaultdict(list)
        last = self.passes[0] if self.passes else None
        for leaf in without if last else ():
            history = self.history_of(leaf)
            has_changed_mode = leaf in self.training.in_eval_mode and not history.in_eval_mode
            if has_changed_mode and last and history.latest and history.latest.backward.lines == last.lines:
                by_model[leaf.model].append(leaf)
        calls = [v.stack.call for v in graph_of(self.last_loss) if v.stack.call] if by_model else []
        where = {call.path[0].module: call.path[0].stack for call in calls}
        return [
            Gap(GapKind.EVAL_MODE, x, last, where[model]) for model, x in by_model.items() if model in where
        ]

    @cached_property
    def idle_optimizers(self) -> set[Optimizer]:
        """Those that step, and find no gradient on any of their weights."""
        stepping, busy = set(), set()
        for leaf in self.weights:
            if (history := self.history_of(leaf)).update and leaf.optimizer:
                stepping.add(leaf.optimizer)
                is_pausing = history.has_trained and history.streak < 3
                if is_pausing or history.outcome not in ("unused", "frozen"):
                    busy.add(leaf.optimizer)
        return stepping - busy

    @cached_property
    def cancelling(self) -> set[Leaf]:
        """The weights whose gradient is zero by construction, up to rounding.

        A bias before a batch norm is one, and so is a key's bias under softmax. The gradient does arrive
        there, since another weight of the same module trains, but it adds up to nothing.
        """
        largest: dict[Module | None, float] = defaultdict(float)
        for leaf in self.with_fate("trains"):
            largest[leaf.module] = max(largest[leaf.module], self.history_of(leaf).norm or 0)
        return {
            leaf
            for leaf in (*self.with_fate("zero"), *self.with_fate("not-moving"))
            if leaf.module and len(leaf.value.shape or ()) == 1
            if 0 <= (self.history_of(leaf).norm or 0) < _ROUNDING * largest[leaf.module]
        }
