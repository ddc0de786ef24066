"""The graph is whole, but only zeros come back through it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..analysis.cuts import ancestry, cuts_above, is_constant_anyway
from ..analysis.fates import PATIENCE
from ..analysis.naming import listed
from ..analysis.numbers import flat_spots
from ..analysis.study import Study
from ..analysis.terms import linear_part
from ..record import NO_STACK, AfterBackward, Cut, Leaf, Saves, Stack, Value, leaves_of
from .catalogue import RATE, SILENT, Code, watches
from .finding import Finding, Reason

ZERO_GRADIENT = Code(
    "zero-gradient",
    lesson=SILENT,
    fix="Train on the smooth value, or pass the gradient straight through: `x + (y - x).detach()`.",
    band_aid=RATE,
    supersedes=("recording-off", "weight-not-moving"),
)


@watches
def constant_sample(study: Study) -> Iterator[Finding]:
    """A sample that goes on into a layer passes nothing back, whatever else trains those who made it."""
    for backward in study.passes:
        previous = max((p.serial for p in study.record.passes if p.serial < backward.serial), default=0)
        made = (value for value in study.record.recent(previous) if value.serial < backward.serial)
        for sample in {value.line: value for value in made if value.op == "normal"}.values():
            makers = _makers_of(sample)
            if makers and _goes_into_a_layer(sample, makers, backward.roots):
                yield ZERO_GRADIENT(
                    sample.stack,
                    "This draw passes no gradient back, "
                    f"so what is made from it teaches {listed(makers)} nothing.",
                    surfaced=backward.stack,
                    weights=[leaf for leaf in makers if study.fates.get(leaf) in ("zero", "cut")],
                    roots=backward.roots,
                    marks={sample: "passes nothing back"},
                    fix="Draw with `rsample()`, or as `mean + std * torch.randn_like(std)`.",
                )


def _makers_of(sample: Value) -> list[Leaf]:
    """The trained weights behind its mean and spread, unless the user has cut them off."""
    cuts = cuts_above([sample]) if sample.lost_graph else []
    cuts = [cut for cut in cuts if cut.cut is not Cut.COPIED or cut.stack.is_direct]
    # A distribution's `sample` switches recording off itself. Any other cut is the user's own choice.
    if not sample.line or any(
        cut.stack.is_direct or not sample.line.same_line(cut.cut_by.line) for cut in cuts
    ):
        return []
    return [x for x in leaves_of(parent for v in cuts or [sample] for parent in v.cut_from()) if x.is_trained]


def _goes_into_a_layer(sample: Value, makers: list[Leaf], loss: list[Value]) -> bool:
    """A sample that is scored against its own mean, as in a policy gradient, is meant to be constant."""
    from_sample, meets_weight = {sample}, False  # what is computed from it, up to the first layer
    for value in sorted(ancestry(loss), key=lambda value: value.serial):
        if from_sample.isdisjoint(value.parents) or value.shape is None or is_constant_anyway(value):
            continue
        others = [parent for parent in value.parents if parent not in from_sample]
        is_joined = math.prod(value.shape) > math.prod(sample.shape or ())  # as by `cat`
        is_layer = any(p.leaf and p.leaf.is_trained and len(p.shape or ()) > 1 for p in others)
        is_the_mean = any(p.shape == sample.shape for p in others)
        if (is_the_mean or not is_layer) and not (is_joined or set(makers).isdisjoint(leaves_of(others))):
            return False
        meets_weight |= is_layer
        if not is_layer:
            from_sample.add(value)
    return meets_weight


@watches
def zero_gradient(study: Study) -> Iterator[Finding | Reason]:
    left = dict.fromkeys(study.with_fate("zero"))
    for event in study.training.with_flows.values():
        for value, zeroed in flat_spots(event.flows):
            if leaves := [leaf for leaf in leaves_of(zeroed) if leaf in left]:
                for leaf in leaves:
                    del left[leaf]
                yield _flat_spot(study, value, leaves, event)
    if leaves := list(left):
        why, fix = f"Only zeros reach {listed(leaves)}.", "Look for a factor of zero, or a start at zero."
        finding = ZERO_GRADIENT(NO_STACK, why, weights=leaves, fix=fix, band_aid="")
        yield finding if _is_lasting(study, leaves) and not study.with_fate("trains") else finding.as_reason()


def _flat_spot(study: Study, value: Value, leaves: list[Leaf], event: AfterBackward) -> Finding | Reason:
    """A gradient went back into `value`, and only zeros went on from there to `leaves`."""
    is_lasting = _is_lasting(study, leaves)
    stops_everything = is_lasting and not study.with_fate("trains")
    cause, detail, band_aid = value.stack, "", ""
    if value.function and value.function.backward_line and stops_everything:
        cause, is_fault = Stack(value.function.backward_line), True
        fix = "Return the true slope from `backward`, or pass the incoming gradient on."
    elif value.saves is Saves.NOTHING and not event.flows[value].leaving:  # such as `round`
        detail, is_fault = " It is flat between its jumps.", any(leaf.is_trained for leaf in leaves)
        fix, band_aid = ZERO_GRADIENT.fix, RATE
    elif len(value.parents) == 1 and value.saves is Saves.VARIABLES:  # such as a dead ReLU; `0 * x` is meant
        # A hinge that the weights have learned to satisfy is flat too, and is itself a part of the loss.
        is_satisfied = study.history_of(leaves[0]).has_trained and value in linear_part(event.backward.roots)
        detail, is_fault = " It is flat for every number that it was given.", is_lasting and not is_satisfied
        fix = (
            "If its input lies where it has no slope, check the scale, the start and the rate. "
            "If it normalises along an axis, check that this axis has more than one number."
        )
    elif len(value.parents) > 1 and any(p.leaf and study.fates.get(p.leaf) == "zero" for p in value.parents):
        cause, detail, is_fault = NO_STACK, " Its own weight gets only zeros too.", is_lasting
        fix = "If two layers in a row start at zero, each keeps the other there: give one random values."
    else:
        fix, is_fault = "Look at its operands: with those, the result has no slope.", stops_everything
    finding = ZERO_GRADIENT(
        cause,
        f"Only zeros pass back through `{value.op}` to {listed(leaves)}.{detail}",
        surfaced=event.backward.stack,
        related=value.line,
        weights=leaves,
        roots=event.backward.roots,
        marks={value: "passes only zeros back"},
        fix=fix,
        band_aid=band_aid,
    )
    return finding if is_fault else finding.as_reason()


def _is_lasting(study: Study, leaves: list[Leaf]) -> bool:
    """A layer that starts at zero stops the gradient for a few steps."""
    return study.history_of(leaves[0]).streak >= PATIENCE
