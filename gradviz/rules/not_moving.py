"""Updates that leave a weight as it was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..analysis.fates import PATIENCE, has_lost_its_rate
from ..analysis.naming import listed
from ..analysis.numbers import where_cast
from ..analysis.study import Study
from ..analysis.unseen_lines import where_rate_is_set
from ..record import NO_STACK, Leaf, Stack
from ..text import counted
from .catalogue import NUMBERS, PRECISION, SILENT, Code, watches
from .finding import Finding, Reason

NOT_MOVING = Code(
    "weight-not-moving", lesson=SILENT, fix="Give it a rate above zero.", band_aid="Training for longer."
)


@watches
def not_moving(study: Study) -> Iterator[Finding | Reason]:
    without_rate, by_dtype = [], defaultdict(list)
    for leaf in study.with_fate("not-moving"):
        if has_lost_its_rate(leaf, study.history_of(leaf)):
            without_rate.append(leaf)
        elif leaf not in study.cancelling:
            by_dtype[str(leaf.value.dtype).removeprefix("torch.")].append(leaf)
    if without_rate:
        yield _rate_is_zero(study, without_rate)
    for dtype, leaves in by_dtype.items():
        yield _rounded_away(study, leaves, dtype)


def _rate_is_zero(study: Study, leaves: list[Leaf]) -> Finding | Reason:
    optimizer, history = leaves[0].optimizer, study.history_of(leaves[0])
    assert optimizer and history.update
    why = f"The learning rate is {history.update.rates[leaves[0]]:.3g}."
    # The source cannot tell whether a line that sets the rate has run, or a scheduler has overruled it.
    set_at = None if optimizer.has_scheduler else where_rate_is_set(history.updated_at)
    if set_at or optimizer.rate != 0 or history.has_trained:  # it may have had another rate
        fix = "Check what sets the rate, and how often a schedule steps."
        if not (set_at or optimizer.has_scheduler):
            fix = "If they should learn, check what sets their rate. If they should stay, freeze them."
        finding = _unchanged(study, leaves, set_at or NO_STACK, why, fix)
    else:
        finding = _unchanged(study, leaves, optimizer.stack, why, NOT_MOVING.fix)
    return finding if history.streak >= 3 else finding.as_reason()  # a warm-up often starts at zero


def _rounded_away(study: Study, leaves: list[Leaf], dtype: str) -> Finding | Reason:
    first, is_fault = leaves[0], study.history_of(leaves[0]).streak >= PATIENCE
    if dtype in ("float16", "bfloat16"):
        why = f"Each is too small for {dtype}, and is rounded away."
        fix = "Keep the weights in float32, and compute in half precision under `torch.autocast`."
        finding = _unchanged(study, leaves, where_cast(first), why, fix, PRECISION)
    else:
        why = "Each is so small beside the weight that it is rounded away."
        fix = (
            "If the sizes in `run.weights` fade layer by layer, the gradient vanishes. "
            "If they are huge, their squares may overflow in the optimizer. Else raise the rate."
        )
        finding = _unchanged(study, leaves, NO_STACK, why, fix, NUMBERS)
        # A healthy model can have a bias or a scale that a normalisation takes out again.
        is_fault = is_fault and any(len(leaf.value.shape or ()) > 1 for leaf in leaves)
    return finding if is_fault else finding.as_reason()


def _unchanged(
    study: Study, leaves: list[Leaf], cause: Stack, why: str, fix: str, lesson: str = SILENT
) -> Finding:
    history, optimizer = study.history_of(leaves[0]), leaves[0].optimizer
    return NOT_MOVING(
        cause,
        f"The last {counted(history.streak, 'update')} left {listed(leaves)} unchanged. {why}",
        surfaced=history.updated_at,
        related=optimizer.stack.line if optimizer else None,
        weights=leaves,
        roots=study.last_loss,
        marks={leaf.value: "does not change" for leaf in leaves},
        fix=fix,
        lesson=lesson,
    )
