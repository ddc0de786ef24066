"""Weights that get a gradient, and that no optimizer holds."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

from ..analysis.fates import PATIENCE
from ..analysis.naming import listed
from ..analysis.study import Study
from ..analysis.terms import is_sum
from ..analysis.unseen_lines import where_listed, where_made
from ..record import NO_STACK, Failure, Leaf, Line, Optimizer, Stack, Value, graph_of, leaves_of
from .catalogue import RATE, SILENT, Code, explains, watches
from .finding import Finding
from .frozen import all_frozen

NOT_OPTIMIZED = Code(
    "weight-not-optimized",
    lesson=SILENT,
    fix="Give them to the optimizer, or freeze them if they are to stay.",
    band_aid=RATE,
    supersedes=("weight-unused", "stale-copy"),
)


class How(Enum):
    """How a weight came to be in no optimizer: why, and the fix if it is not the code's own."""

    REMADE = "This line makes new weights in every forward pass.", "Make them once, in `__init__`."
    LISTED = (
        "These layers are kept in a plain list or dict, where `parameters()` does not look.",
        "Make it an `nn.ModuleList` or `nn.ModuleDict`.",
    )
    PLAIN = "This is a plain tensor, which `parameters()` does not list.", "Wrap it in `nn.Parameter`."
    BARE = (
        "This tensor gets a gradient at every step, but it is part of no module.",
        "If it should learn, add it to the optimizer's list. If it is a constant, drop `requires_grad`.",
    )
    COPIED = (
        "This line makes a copy of the parameter, and only that copy is kept.",
        "Move, cast or scale the tensor first, and wrap it in `nn.Parameter` last.",
    )
    LATE = (
        "These weights were made after the optimizer, which does not hold them.",
        "Make the optimizer after these weights.",
    )
    UNFROZEN = "The optimizer was made without these weights, which are now unfrozen.", None
    OTHERS = "The optimizer was given other weights than those that the loss uses.", None
    LEFT_OUT = "The optimizer was not given these weights, although they get gradients.", None


def is_kept_fixed(study: Study, leaves: list[Leaf]) -> bool:
    """Like a pretrained backbone or an averaged teacher, they were loaded or run in evaluation mode."""
    return all(leaf.overwritten or study.is_in_eval_mode(leaf) for leaf in leaves)


def explain_left_out(
    how: How, leaves: list[Leaf], cause: Stack, optimizer: Optimizer, loss: list[Value]
) -> Finding:
    why, fix = how.value
    return NOT_OPTIMIZED(
        cause,
        f"{why} So no optimizer updates {listed(leaves)}.",
        related=optimizer.stack.line,
        weights=leaves,
        roots=loss,
        marks={leaf.value: "no optimizer holds it" for leaf in leaves},
        fix=fix,
    )


@watches
def not_optimized(study: Study) -> Iterator[Finding]:
    reached = (*study.with_fate("not-optimized"), *study.with_fate("zero"))
    outside = sorted((leaf for leaf in reached if not leaf.is_trained), key=lambda leaf: leaf.value.serial)
    held = {leaf for leaf in study.weights if leaf.optimizer and study.history_of(leaf).update}
    if not any(leaf.is_parameter for leaf in held):  # an input is being optimized, and the model is to stay
        outside = [leaf for leaf in outside if not (leaf.is_parameter or leaf.module)]
    if not (outside and held and study.training.steps >= 2 and study.passes):
        return
    training = _Training(study, held)
    faults: dict[tuple[How, Line | None], tuple[Stack, list[Leaf]]] = {}
    for leaf in outside:
        if found := training.how_left_out(leaf):
            how, cause = found
            faults.setdefault((how, cause.line), (cause, []))[1].append(leaf)
    for (how, _), (cause, leaves) in faults.items():
        if any(study.fates[leaf] != "zero" for leaf in leaves):
            yield explain_left_out(how, leaves, cause, training.optimizer, study.losses[:1])


class _Training:
    """What is being trained. That tells a weight that was forgotten from one that is meant to stay."""

    def __init__(self, study: Study, held: set[Leaf]) -> None:
        self.study = study
        self.models = {leaf.model for leaf in held} - {None}
        optimizers = sorted(
            {x.optimizer for x in held if x.optimizer}, key=lambda optimizer: optimizer.serial
        )
        idle = [optimizer for optimizer in optimizers if optimizer in study.idle_optimizers]
        self.has_idle, self.optimizer, self.newest = bool(idle), (idle or optimizers)[-1], optimizers[-1]

        self.uses: dict[Leaf | None, list[Value]] = defaultdict(list)  # the operations that take each leaf
        from_held: set[Value] = set()
        for value in sorted(graph_of(study.losses), key=lambda value: value.serial):
            for parent in value.parents:
                self.uses[parent.leaf].append(value)
                if parent in from_held or parent.leaf in held:
                    from_held.add(value)
        # The models that give input to the trained weights, or take input from them.
        before = leaves_of(use for leaf in held for use in self.uses[leaf])
        after = [leaf for leaf, uses in self.uses.items() if leaf and not from_held.isdisjoint(uses)]
        self.joined_models = {leaf.model for leaf in (*before, *after)}

    def how_left_out(self, leaf: Leaf) -> tuple[How, Stack] | None:
        """With the line at fault. None if the weight is probably meant to stay as it is."""
        made, uses, step = leaf.value.stack, self.uses[leaf], self.study.losses[0].step
        is_in_model = leaf.model in self.models
        if not (leaf.is_parameter or leaf.module):
            return (How.BARE, made) if self._is_coefficient(leaf) else None
        if made.call and made.call.module and leaf.value.step > max(1, step - 2):
            return How.REMADE, made
        if self.study.history_of(leaf).passes < 2 or not uses:
            return None
        modules = leaf.module.path if leaf.module else []
        in_list = next((module for module in modules if module.unregistered), None)
        if in_list and is_in_model and in_list.training:
            return How.LISTED, where_listed(in_list, made)
        if not leaf.is_parameter:
            return How.PLAIN, made
        if not leaf.module and len(uses) == 1 and uses[0].step < step - 1:
            return How.COPIED, uses[0].stack
        if made.line and leaf.value.serial > self.newest.serial and (is_in_model or self.has_idle):
            return How.LATE, where_made(made, self.study.passes[0])
        if self.has_idle:
            return How.OTHERS, self.optimizer.stack
        if is_in_model and leaf.requires_grad_set_at.line:
            return How.UNFROZEN, self.optimizer.stack
        only_makes_targets = leaf.module and not is_in_model and leaf.model not in self.joined_models
        if only_makes_targets or made.library_line or is_kept_fixed(self.study, [leaf]):
            return None
        return (How.LEFT_OUT, self.optimizer.stack) if leaf.module else (How.BARE, made)

    def _is_coefficient(self, leaf: Leaf) -> bool:
        """Tell a bare tensor that is meant to learn from data that only happens to require a gradient.

        Data has its own numbers for each sample, or goes into a layer. All samples share a coefficient.
        """
        if leaf.grad_was_read or leaf.overwritten or self.study.history_of(leaf).passes < 2:
            return False
        size = math.prod(leaf.value.shape or ())
        return any(
            (size == 1 or size < math.prod(use.shape or ()))
            and not is_sum(use)  # the zero at which a total starts
            and not any(p.leaf and (p.leaf.is_parameter or p.leaf.is_trained) for p in use.parents)
            and not (use.function or use.stack.library_line)
            for use in self.uses[leaf]
        )


@watches
def made_for_each_step(study: Study) -> Iterator[Finding]:
    """Fresh random weights get one update each. A copy of trained ones, as in meta-learning, is meant."""
    by_line: dict[Line | None, list[Leaf]] = defaultdict(list)
    for leaf in study.weights if study.passes else ():
        if leaf.module and leaf.last_update and not (leaf.overwritten or leaf.filled_from):
            by_line[leaf.value.line].append(leaf)
    for leaves in by_line.values():
        is_brief = all(study.history_of(leaf).outcomes.total() == 1 for leaf in leaves)
        if is_brief and len({leaf.value.step for leaf in leaves}) >= PATIENCE:
            why = "This line makes new weights for every step, so each step's progress is thrown away."
            fix = "Make the model and its optimizer once, before the loop."
            yield NOT_OPTIMIZED(
                where_made(leaves[0].value.stack, study.passes[0]), why, fix=fix, is_final=True
            )


@explains("empty parameter list")
def empty_optimizer(study: Study, failure: Failure) -> Finding | None:
    free = [leaf for leaf in study.record.weights if not leaf.optimizer]
    trainable = [leaf for leaf in free if leaf.value.requires_grad]
    if free and not trainable:
        return all_frozen(free, None)
    why = (
        "The optimizer was given no weights. `parameters()` lists only modules and `nn.Parameter`s that "
        "are attributes, not lists or copies of them. And it can be gone through only once."
    )
    unlisted = [x for x in trainable if not x.module or any(module.unregistered for module in x.module.path)]
    if unlisted:
        fix = "Keep layers in an `nn.ModuleList`, and wrap a tensor in `nn.Parameter` last."
        return NOT_OPTIMIZED(unlisted[-1].value.stack, why, fix=fix)
    return NOT_OPTIMIZED(
        NO_STACK, why, fix="Print `list(model.parameters())`, and check what the optimizer gets of it."
    )
