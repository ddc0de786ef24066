"""One weight's row in the table: its fate, the reason for it, and its numbers.

A fate is one word for what became of a weight, such as "trains", "frozen" or "cut".
"""

from __future__ import annotations

from dataclasses import dataclass

from ..analysis.study import Study
from ..record import Leaf, Line, whole_line
from ..rules.diagnosis import Diagnosis
from ..text import counted


@dataclass(frozen=True)
class Weight:
    name: str
    fate: str
    why: str
    cause: Line | None  # the line behind its fate, if there is one and gradviz is sure of it
    gradient: float | None  # the norm of the latest one
    update: float | None = None  # the norm of a recent update, over the weight's own
    last_gradient_step: int | None = None  # counted from 1
    eval_mode: bool = False  # its module was in evaluation mode during training


def row_for(name: str, leaf: Leaf, diagnosis: Diagnosis) -> Weight:
    study = diagnosis.study
    fate, history = study.fates[leaf], study.history_of(leaf)
    reason = diagnosis.reasons.get(leaf) if fate != "trains" else None
    is_at_fault = leaf in diagnosis.at_fault
    if reason and (is_at_fault or not (leaf in study.cancelling or leaf.is_replaced)):
        why, cause = reason.why, reason.cause
    else:
        why = _plain_reason(leaf, study)
        cause = whole_line(leaf.requires_grad_set_at.line) if fate == "frozen" else None
    # These two fates rest on what was not seen to happen.
    if fate in ("unused", "not-optimized") and study.record.blind_spots and not is_at_fault:
        why, cause = f"{why} But gradviz could not see the whole run.", None
    gradient = None if history.norm is None or history.norm < 0 else history.norm  # negative if unreadable
    eval_mode = study.is_in_eval_mode(leaf)
    return Weight(name, fate, why, cause, gradient, history.ratio, history.last_gradient_step, eval_mode)


def _plain_reason(leaf: Leaf, study: Study) -> str:
    """For a weight that no rule has spoken of."""
    fate, history = study.fates[leaf], study.history_of(leaf)
    if fate == "trains":
        since = f", and none in the last {history.streak:,}" if history.streak else ""
        updates = counted(history.outcomes["trains"], "update")
        return f"It has changed, and got a gradient at {updates}{since}."
    if leaf.is_replaced:
        return "Its model no longer has it."
    if leaf in study.cancelling:
        return "Its gradient adds up to zero, or nearly, as that of a bias before a normalisation does."
    if history.skipped_passes and not history.passes:
        whose = "its gradient" if history.overflows else "another weight's gradient"
        return f"The GradScaler skipped every step, since {whose} overflowed."
    if fate == "not-optimized":
        if leaf.optimizer:
            return "It gets a gradient, and its optimizer was not seen to step."
        if leaf.overwritten:
            return "It gets a gradient, and the program sets its numbers: gradviz cannot tell from what."
        return "It gets a gradient, and no optimizer or update takes it."
    return {
        "frozen": "It does not require a gradient.",
        "not-finite": "Its gradient holds NaN or infinity.",
        "unmeasured": "An update takes it, but gradviz cannot tell whether it changed: this process "
        "cannot read its numbers, or holds only a shard that stayed the same.",
    }.get(fate, "No gradient reached its update.")
