"""A loss or a gradient that is NaN or infinite."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..analysis.naming import listed, quoted, shape_text
from ..analysis.numbers import backward_origins, forward_origins, has_pole, where_cast
from ..analysis.study import Study
from ..analysis.training_history import FirstNotFinite
from ..record import NO_STACK, BeforeBackward, Failure, Stack, Value, leaves_of
from .catalogue import NUMBERS, Code, explains, watches
from .finding import Finding

NOT_FINITE = Code(
    "gradient-not-finite",
    lesson=NUMBERS,
    fix="Keep its input away from that point before this operation: clamp it, mask it, or add a small "
    "constant that its dtype can hold.",
    band_aid=(
        "`nan_to_num` on the gradients loses good ones too, and `torch.where` afterwards leaves the NaN in."
    ),
    supersedes=("zero-gradient", "weight-not-moving"),
)
_BLOWN_UP = 1e3  # times the first size


@watches
def not_finite(study: Study) -> Iterator[Finding]:
    """Only the first NaN is explained. Everything after it is a consequence."""
    if (first := study.training.first_not_finite) and (finding := _explain(study, first)):
        # A NaN in the loss can also come back as zeros, as through `abs`.
        weights = study.with_fate("not-finite") or study.with_fate("zero")
        finding = replace(finding, is_final=True).noticed_at(first.backward.stack)
        yield finding.about(roots=tuple(first.backward.roots), weights=tuple(weights))


def _explain(study: Study, first: FirstNotFinite) -> Finding | None:
    before, reached = first.before, leaves_of(first.backward.roots)
    is_in_loss = before is not None and not math.isfinite(before.loss)
    if before and is_in_loss:
        when = f"At step {first.step:,}, the loss is {'NaN' if math.isnan(before.loss) else 'infinite'}."
    else:
        nearest_first = [*filter(set(first.leaves).__contains__, reached), *first.leaves]
        when = (
            f"At step {first.step:,}, NaN or infinity first "
            f"appears in the gradient of {listed(nearest_first)}."
        )

    updated = next((leaf for leaf in reached if leaf.last_update), None)
    if updated and updated.last_update and first.step > 1 and _has_diverged(study.training.first, before):
        why = f"{when} The numbers had grown more than a thousandfold since the first: training diverged."
        fix = "Lower the learning rate, or scale the inputs and targets down."
        band_aid = "Skipping such steps: the weights are ruined already."
        return NOT_FINITE((updated.optimizer or updated.last_update).stack, why, fix=fix, band_aid=band_aid)
    if before and is_in_loss:
        return _in_forward(first, before.contents, when)
    if origins := backward_origins(first.flows):
        return _in_backward(origins, when)
    if any(leaf in study.fates for leaf in first.leaves):
        fix = "Run that step under `torch.autograd.detect_anomaly()`, which checks every operation."
        return NOT_FINITE(NO_STACK, when, fix=fix)
    return None


def _has_diverged(first: BeforeBackward | None, now: BeforeBackward | None) -> bool:
    if first is None or now is None:
        return False
    # Weights that jump straight to infinity have met a division by zero, as with Adam in float16.
    by_weights = math.inf > now.largest_weight > _BLOWN_UP * max(first.largest_weight, 1)
    return by_weights or math.inf > abs(now.loss) > _BLOWN_UP**3 * max(abs(first.loss), 1)


def _is_one_line(values: list[Value]) -> bool:
    return all(value.line and value.line.same_line(values[0].line) for value in values)


def _in_backward(origins: list[Value], when: str) -> Finding:
    origin, fix = origins[0], None
    why = f"{when} A finite gradient went back into `{origin.op}`, and came out as NaN or infinity."
    if not has_pole(origin):
        fix = (
            "Look at what this operation is given at that step: its slope overflows there, or does not exist."
        )
    cause = origin.stack if _is_one_line(origins) else NO_STACK
    marks = dict.fromkeys(origins, "sends back NaN or infinity")
    return NOT_FINITE(cause, why, related=origin.line, marks=marks, fix=fix)


def _in_forward(first: FirstNotFinite, contents: Mapping[Value, str], when: str) -> Finding:
    seen, origins = forward_origins(first.backward, contents)
    name, state, leaf = quoted(seen), contents.get(seen) or "NaN or infinity", seen.leaf

    def finding(cause: Stack, why: str, fix: str) -> Finding:
        related = leaf.last_update.stack.line if leaf and leaf.last_update else seen.line
        band_aid = "`nan_to_num` on the loss: it hides the cause."
        marks = {seen: f"holds {state}"}
        return NOT_FINITE(cause, f"{when} {why}", related=related, marks=marks, fix=fix, band_aid=band_aid)

    if leaf and leaf.last_update and first.step > 1:
        why = f"Since an update {name} holds {state}, although its gradient was finite."
        if str(seen.dtype) != "torch.float16":
            return finding(
                NO_STACK, why, "Check the update's own arithmetic, and what else writes to this weight."
            )
        fix = "Keep the weights in float32: in float16 an optimizer's `eps` and small squares round to zero."
        return finding(where_cast(leaf), why, fix)
    if leaf and leaf.last_update and seen.step < first.backward.step:  # in an earlier cell of a notebook
        fix = "Build the model and the optimizer again, and train from the start."
        return finding(NO_STACK, f"An earlier update has left {state} in {name}.", fix)
    if not seen.parents:
        fix = "Give it starting values." if leaf else "Drop or fill those entries first."
        return finding(seen.stack, f"{name} holds {state} from the start.", fix)
    why = f"{name} is the earliest result in memory that holds {state}."
    if not _is_one_line(origins):
        return finding(
            NO_STACK, why, "Check `isfinite()` on what that result is computed from, and on your data."
        )
    if short := next(filter(_has_too_few_numbers, origins), None):
        why += (
            f" On this line, `{short.op}` was given a tensor of shape {shape_text(short.parents[0].shape)}."
        )
        fix = "If that is too few numbers for it, skip such a batch. If not, check the rest of this line."
        return finding(short.stack, why, fix)
    operations = " or ".join(dict.fromkeys(f"`{value.op}`" for value in origins))
    origin = max(origins, key=has_pole)
    return finding(origin.stack, f"{why} It comes from {operations} on this line.", _forward_fix(origin))


def _has_too_few_numbers(value: Value) -> bool:
    """A reduction over one number or none, such as the spread of a batch of one."""
    if not value.parents or value.shape is None or (given := value.parents[0].shape) is None:
        return False
    return len(value.shape) < len(given) and math.prod(given) <= math.prod(value.shape)


def _forward_fix(origin: Value) -> str:
    if origin.op.endswith("softmax"):
        return "Leave at least one entry of each row unmasked, and keep the scores finite."
    if has_pole(origin):
        return (
            "Look at what it is given at that step. If such numbers are wrong, mend what makes them. "
            "If they can occur, clamp or mask them before this operation."
        )
    return "Check what it is given: for NaN, for nothing to average, and for numbers that it cannot take."


@explains("returned nan values")
def anomaly(study: Study, failure: Failure) -> Finding | None:
    """Anomaly mode stops at the first NaN. The infinity that led to it may have come a few nodes earlier."""
    before = study.training.latest
    if not failure.backward:
        return None
    if before and before.backward is failure.backward and not math.isfinite(before.loss):
        return next(iter(not_finite(study)), None)
    when = "Anomaly mode found a NaN in backward."
    if origins := backward_origins(failure.flows):
        return _in_backward(origins, when)
    saved = failure.snapshot.saved
    named = [value for value in saved if any(f"'{node}'" in failure.message for node in saved[value].nodes)]
    if not named or not _is_one_line(named):
        return None
    why = f"{when} It came out of `{named[0].op}` on this line."
    return NOT_FINITE(named[0].stack, why, marks=dict.fromkeys(named, "sends back NaN or infinity"))
