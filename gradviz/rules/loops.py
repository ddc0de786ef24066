"""Nothing is raised, but the training loop leaves out one of its steps, or does them in the wrong order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..analysis.naming import listed
from ..analysis.study import Study
from ..record import NO_STACK, Leaf, Optimizer
from .catalogue import RATE, SILENT, Code, watches
from .finding import Finding, Reason

CLEARED_EARLY = Code(
    "gradients-cleared-early",
    lesson=SILENT,
    fix="Keep the order `zero_grad()`, `backward()`, `step()`.",
    band_aid=RATE,
    supersedes=("never-stepped",),
)
NEVER_STEPPED = Code(
    "never-stepped",
    lesson=SILENT,
    fix="Call their optimizer's `step()` after `backward()`.",
    band_aid=RATE,
    supersedes=("gradients-not-cleared",),
)
NOT_CLEARED = Code(
    "gradients-not-cleared",
    lesson=SILENT,
    fix="Call their optimizer's `zero_grad()` once for each update.",
    band_aid="Lowering the learning rate or clipping: the sum stays.",
    supersedes=("gradient-not-finite", "zero-gradient"),
)
_LONG_ACCUMULATION = 16  # backward passes without a step, which may still be gradient accumulation
_AFTER_CLIPPING = (
    "Clip to a limit above zero. If it is above zero already, the gradients' norm has overflowed: "
    "scale the loss down."
)


@watches
def cleared_before_the_step(study: Study) -> Iterator[Finding | Reason]:
    if not (leaves := study.with_fate("discarded")):
        return
    history = study.history_of(leaves[0])
    write = history.cleared[1] if history.cleared else None
    why = (
        f"{'This line' if write else 'Something'} clears the gradients of {listed(leaves)} after backward. "
        "The step has nothing to apply."
    )
    finding = CLEARED_EARLY(
        write.stack if write else NO_STACK,
        why,
        surfaced=history.updated_at,
        weights=leaves,
        fix=_AFTER_CLIPPING if write and write.op == "clip" else None,
    )
    # Dropping the gradients of some of an optimizer's weights is a way to freeze them.
    busy = {leaf.optimizer for leaf in study.with_fate("trains")}
    is_meant = write and all(leaf.optimizer in busy for leaf in leaves)
    yield finding.as_reason() if is_meant else finding


@watches
def passes_thrown_away(study: Study) -> Iterator[Finding]:
    """The program means to accumulate gradients, and clears them after each batch."""
    if study.with_fate("discarded") or study.idle_optimizers or study.training.steps < 3:
        return
    for line, (count, last, write) in study.training.thrown_away.items():
        used, is_trained = study.training.used[line], "trains" in map(study.fates.get, last.leaves)
        is_for_hooks = not used and study.record.has_hooks
        is_regular = count >= max(3, used - 1)  # and not just the last batches of an epoch
        if write and is_trained and is_regular and not is_for_hooks:
            why = f"This line throws away the gradients of {count:,} in {count + used:,} passes, unused."
            fix = "Clear the gradients once for each step, straight after it."
            yield CLEARED_EARLY(write.stack, why, surfaced=last.backward.stack, fix=fix)


@watches
def never_stepped(study: Study) -> Iterator[Finding]:
    by_optimizer: dict[Optimizer, list[Leaf]] = defaultdict(list)
    for leaf in study.with_fate("not-optimized") if not study.record.blind_spots else ():
        if leaf.optimizer and not leaf.overwritten:
            by_optimizer[leaf.optimizer].append(leaf)
    for optimizer, leaves in by_optimizer.items():
        first, history = leaves[0], study.history_of(leaves[0])
        is_wasted = history.wasted >= 4 and not study.record.has_hooks
        # A program that reads the gradients may have its step still to come.
        has_waited = history.passes >= _LONG_ACCUMULATION and not (first.last_update or first.grad_was_read)
        has_ended = study.is_over and history.cleared and history.passes >= _LONG_ACCUMULATION / 2
        if first.last_pass and (is_wasted or has_waited or has_ended):
            times = f"{history.passes:,} times"
            if history.update:
                times = f"{history.wasted:,} more times since their last update"
            why = f"Backward has reached {listed(leaves)} {times}. Their optimizer took no step."
            backward = history.cleared[0].backward if history.cleared and is_wasted else first.last_pass
            yield NEVER_STEPPED(backward.stack, why, related=optimizer.stack.line, weights=leaves)


@watches
def update_lost(study: Study) -> Iterator[Finding]:
    """An update by hand makes a new tensor, while the model goes on using the old one."""
    waiting = dict.fromkeys(
        leaf
        for leaf in study.with_fate("not-optimized")
        if not (leaf.optimizer or leaf.overwritten)
        and study.history_of(leaf).passes >= _LONG_ACCUMULATION / 2
    )
    for value in study.record.recent(study.passes[0].serial) if waiting and study.passes else ():
        # It has a weight's shape, and comes from that weight and from a multiple of a gradient.
        is_from_weight = any(
            p.storage and p.storage.leaf in waiting and p.shape == value.shape for p in value.parents
        )
        has_step = any(p.from_gradient and not (p.storage and p.storage.gradient_of) for p in value.parents)
        if value.stack.is_direct and is_from_weight and has_step:
            why = f"This line computes an update as a new tensor. So it never changes {listed(waiting)}."
            fix = "Update in place under `torch.no_grad()`: `w -= lr * w.grad`."
            yield NEVER_STEPPED(value.stack, why, fix=fix, weights=waiting)
            return


@watches
def not_cleared(study: Study) -> Iterator[Finding]:
    stale = [leaf for leaf in study.weights if study.history_of(leaf).reapplied >= 2]
    mixed = [leaf for leaf in study.weights if len(study.history_of(leaf).leftovers) >= 3]
    if stale and (update := stale[0].last_update) and (backward := stale[0].last_pass):
        why = (
            f"Backward adds to `.grad`, and nothing clears it between updates of {listed(stale)}. "
            "So each update applies the earlier gradients again."
        )
        fix = None if stale[0].optimizer else "Clear each gradient after its update: `w.grad.zero_()`."
        yield NOT_CLEARED(backward.stack, why, surfaced=update.stack, fix=fix, is_final=True)
    elif mixed:
        other, own = study.history_of(mixed[0]).leftovers[-1]
        why = (
            f"This pass adds to gradients of {listed(mixed)} that another optimizer's loss left there. "
            "So each of their updates follows both losses."
        )
        fix = "Call their optimizer's `zero_grad()` just before this pass."
        yield NOT_CLEARED(own.stack, why, related=other.stack.line, fix=fix, is_final=True)
