"""Autocast and the GradScaler."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..analysis.gaps import GapKind, gaps
from ..analysis.naming import listed
from ..analysis.numbers import where_cast
from ..analysis.study import Study
from ..analysis.unseen_lines import where_autocast_is_entered, where_made
from ..record import Failure, Leaf
from .catalogue import PRECISION, Code, explains, watches
from .finding import Finding
from .frozen import all_frozen
from .loops import CLEARED_EARLY
from .no_gradient import WEIGHT_UNUSED, explain_gap
from .non_leaf import STALE_COPY
from .not_optimized import How, explain_left_out

CLIPPED_WHILE_SCALED = Code(
    "clipped-while-scaled",
    lesson=PRECISION,
    fix="Call `scaler.unscale_(optimizer)` before this line.",
    band_aid="Raising the learning rate: the factor changes whenever the scale does.",
    supersedes=("weight-not-moving",),
)
SCALER_MISUSED = Code(
    "scaler-misused",
    lesson=PRECISION,
    fix="For each step call `unscale_` at most once, then `scaler.step`, then `scaler.update`. "
    "Once you have called `unscale_`, call `update` even if you skip the step.",
    band_aid="Dropping the scaler while you keep float16: small gradients then round to zero.",
)


@watches
def clipped_while_scaled(study: Study) -> Iterator[Finding]:
    if study.training.clipped_while_scaled:
        write, factor = study.training.clipped_while_scaled
        why = (
            "This line shrinks the gradients while they still carry the loss scale. "
            f"They end up about {float(f'{factor:.1g}'):,.0f} times too small."
        )
        marks = dict.fromkeys(study.last_loss, "its gradients are clipped while scaled")
        yield CLIPPED_WHILE_SCALED(write.stack, why, roots=study.last_loss, marks=marks, is_final=True)


@watches
def cached_casts(study: Study) -> Iterator[Finding]:
    event = study.training.with_old_casts
    leaves = [leaf for leaf in event.old_casts if leaf.last_update] if event else []
    if event and leaves and (update := leaves[0].last_update):
        yield STALE_COPY(
            where_autocast_is_entered(update.stack) or update.stack,
            f"One autocast block spans several steps, and keeps its first copies of {listed(leaves)}. "
            "Updates change the weights, but the loss goes on using those copies.",
            surfaced=update.stack,
            roots=event.backward.roots,
            marks={leaf.value: "an old copy is used" for leaf in leaves},
            fix="Enter `autocast` in each step, around the forward pass and the loss only.",
            band_aid="Lowering the learning rate: the model still never sees an update.",
            lesson=PRECISION,
            is_final=True,
        )


@explains("No inf checks were recorded for this optimizer")
def nothing_to_unscale(study: Study, failure: Failure) -> Finding | None:
    """The scaler found no gradient on any weight of the optimizer."""
    held = [leaf for leaf in failure.weights if leaf.value.requires_grad]
    if any(leaf.last_update for leaf in held):
        why = (
            f"No gradient has reached {listed(held)} in this step, "
            "and the scaler refuses an optimizer without any."
        )
        fix = "If they are meant to sit out some steps, skip their optimizer then."
        return SCALER_MISUSED(failure.stack, why, fix=fix)
    writes = (leaf.gradient_changed for leaf in held if leaf.last_pass)
    if write := next(filter(None, writes), None):
        why = (
            f"This line clears the gradients of {listed(held)} after backward. "
            "The scaler then finds none to check."
        )
        return CLEARED_EARLY(write.stack, why, weights=held, lesson=PRECISION)
    if not (found := _why_no_gradient(study, failure, held)):
        return None
    why = f"{found.why} The scaler then finds no gradient to check."
    band_aid = "Calling `optimizer.step()` without the scaler: it has nothing to apply either."
    return replace(found, why=why, lesson=PRECISION, band_aid=band_aid)


def _why_no_gradient(study: Study, failure: Failure, held: list[Leaf]) -> Finding | None:
    if not held:
        return all_frozen(failure.weights, None) if failure.weights else None
    gap = next(gaps(study.record, held, study.passes), None)
    if gap and study.passes and gap.kind is not GapKind.UNUSED:
        return explain_gap(study, gap, gap.leaves)
    if not (optimizer := held[0].optimizer):
        return None
    outside = (leaf for leaf in study.with_fate("not-optimized") if leaf.is_parameter and not leaf.optimizer)
    if study.passes and (late := [leaf for leaf in outside if leaf.value.serial > optimizer.serial]):
        made = where_made(late[0].value.stack, study.passes[0])
        return explain_left_out(How.LATE, late, made, optimizer, study.last_loss)
    why = f"No backward pass has reached {listed(held)}, which this optimizer holds."
    if study.passes:
        return WEIGHT_UNUSED(
            optimizer.stack, why, weights=held, fix="Give it the very weights that the loss uses."
        )
    return WEIGHT_UNUSED(failure.stack, why, weights=held, fix="Run backward first.")


@explains("Attempting to unscale FP16 gradients")
def half_weights(study: Study, failure: Failure) -> Finding | None:
    halves = [x for x in failure.weights if str(x.value.dtype) == "torch.float16" and x.value.requires_grad]
    if not halves:
        return None
    cause = where_cast(halves[0])
    return SCALER_MISUSED(
        cause,
        f"{'This line puts' if cause.line else 'Something has put'} {listed(halves)} in float16. "
        "Their gradients are float16 too, and unscaling would round small ones to zero.",
        roots=study.last_loss,
        marks={leaf.value: "float16" for leaf in halves},
        fix="Keep the weights that you train in float32, and let `torch.autocast` cast them.",
    )


@explains("No inf checks were recorded prior to update")
def nothing_to_update(study: Study, failure: Failure) -> Finding | None:
    why = (
        "The scaler has checked no gradient since its last `update`, "
        "so it has nothing to update its scale by."
    )
    fix = (
        "If you skip a step before `unscale_` or `scaler.step`, skip `update` too. If `scaler.step` did run, "
        "its optimizer is a fused one that has no gradient: look at `run.weights` for why."
    )
    return SCALER_MISUSED(failure.stack, why, fix=fix)


@explains(
    "unscale_() has already been called",
    "step() has already been called",
    "is being called after step()",
    "but _scale is None",
)
def out_of_order(study: Study, failure: Failure) -> Finding | None:
    return SCALER_MISUSED(failure.stack, "This call of the GradScaler comes out of turn.")
