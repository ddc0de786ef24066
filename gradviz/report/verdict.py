"""The verdict: what gradviz watched, what became of the weights, and what the loss did.

It states facts, and never says that the training is sound. Weights can change for ever and learn nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from ..analysis.loss_curve import LossCurve, Trend
from ..analysis.study import Study
from ..record import Leaf
from ..rules.diagnosis import Diagnosis
from ..text import counted

_MOST_CURVES = 3
_SMALL_FALL = 0.1  # of the first value


def verdict(diagnosis: Diagnosis, ending: str, how_to_ask_why: str) -> str:
    """`ending` names what cut the run short, such as "KeyError". `how_to_ask_why` is such as "`--why`"."""
    training = diagnosis.study.training
    if not training.passes:
        start = "gradviz saw no backward pass finish, so it cannot say whether anything trains."
    elif not training.steps:
        start = _without_updates(diagnosis.study)
    else:
        start = " ".join(_with_updates(diagnosis, ending, how_to_ask_why))
    return " ".join([start, *_what_else_happened(diagnosis, ending)])


def _trainable(study: Study) -> list[Leaf]:
    """A bare tensor whose gradient the program asks for is an input. It counts only if nothing else does."""
    leaves = [leaf for leaf in study.listed_weights if study.fates[leaf] != "frozen" and not leaf.is_replaced]

    def is_weight(leaf: Leaf) -> bool:
        would_learn = study.history_of(leaf).ever_nonzero or study.fates[leaf] == "cut"
        return leaf.is_parameter or leaf.is_trained or (would_learn and not leaf.grad_was_read)

    return list(filter(is_weight, leaves)) or leaves


def _without_updates(study: Study) -> str:
    start = f"gradviz watched {counted(study.training.passes, 'backward pass')} and no update"
    if not (trainable := _trainable(study)):
        return f"{start}."
    histories = map(study.history_of, trainable)
    reached = sum(history.ever_nonzero or history.skipped_passes > 0 for history in histories)
    return f"{start}; {reached:,} of {counted(len(trainable), 'trainable weight')} got a gradient."


def _with_updates(diagnosis: Diagnosis, ending: str, how_to_ask_why: str) -> Iterator[str]:
    study = diagnosis.study
    trainable, curves = _trainable(study), _curves(study)
    shortfalls = _shortfalls(diagnosis, trainable)
    has_fallen = bool(curves) and all(_has_clearly_fallen(curve.trend()) for curve in curves)
    start = f"gradviz watched {counted(study.training.steps, 'step')}"
    total = counted(len(trainable), "trainable weight")
    loss = _what_the_losses_did(curves)
    if trainable and not (shortfalls or ending or diagnosis.findings or diagnosis.silenced):
        weights = "Its trainable weight" if len(trainable) == 1 else f"All {total}"
        yield f"{start}. {weights} got a gradient and changed, {'and' if has_fallen else 'but'} {loss}."
    else:
        yield f"{start}; {_how_many_trained(study, trainable, shortfalls)}. {loss[0].upper()}{loss[1:]}."

    trained = [leaf for leaf in trainable if study.fates[leaf] == "trains"]
    if trained and all(study.history_of(leaf).in_eval_mode for leaf in trained):
        yield "The model was in evaluation mode when it last trained."

    has_warning = any(finding.severity != "note" for finding in diagnosis.findings)
    if has_warning or study.record.experiments or diagnosis.has_error:
        return
    if has_fallen:
        yield "That is no proof that it learns what it should."
        yield f"To test that, run again with {how_to_ask_why}."
    else:
        yield f"Run again with {how_to_ask_why}."


def _how_many_trained(study: Study, trainable: list[Leaf], shortfalls: Counter[str]) -> str:
    """Such as "2 of 6 trainable weights trained (4 cut)"."""
    share = f"{len(trainable) - shortfalls.total():,} of {counted(len(trainable), 'trainable weight')}"
    if not shortfalls:
        return f"{share} changed"
    rest = ", ".join(f"{count:,} {reason}" for reason, count in shortfalls.items())
    has_stopped = any(study.history_of(x).has_trained and study.fates[x] != "trains" for x in trainable)
    return f"{share} {'still trained at the end' if has_stopped else 'trained'} ({rest})"


def _shortfalls(diagnosis: Diagnosis, trainable: list[Leaf]) -> Counter[str]:
    """How many weights did not train, by the reason in a few words."""
    study = diagnosis.study
    # The models that have an optimizer or updates by hand. None stands for tensors that are in no model.
    in_training = {leaf.model for leaf in trainable if leaf.is_trained} | {None}

    def reason(leaf: Leaf) -> str:
        if leaf in study.cancelling and leaf not in diagnosis.at_fault:
            return "with a gradient that cancels out"
        if leaf in diagnosis.at_fault or leaf.model in in_training:
            return study.fates[leaf]
        return "set by the program" if leaf.overwritten else "in models without an optimizer"

    return Counter(reason(leaf) for leaf in trainable if study.fates[leaf] != "trains")


def _curves(study: Study) -> list[LossCurve]:
    """In the order in which they ended. Several optimizers that follow one loss have the same curve."""
    curves = study.training.curves.values()
    alike = {(curve.line, curve.steps, repr(curve.trend())): curve for curve in curves}
    # A single point says nothing beside a real curve, unless it is NaN or infinite.
    telling = [c for c in alike.values() if c.steps > 1 or c.trend().direction == "not-finite"]
    return telling or list(alike.values())


def _has_clearly_fallen(trend: Trend) -> bool:
    is_large = trend.first - trend.last > _SMALL_FALL * abs(trend.first)
    return trend.direction == "fell" and is_large and trend.level_after is None


def _what_the_losses_did(curves: list[LossCurve]) -> str:
    if not curves:
        return "no loss could be followed from step to step"
    if len(curves) == 1:
        return f"the loss {_in_words(curves[0].trend())}"
    latest = {_name(curve): curve for curve in curves}.values()  # the runs of a sweep have one name
    longest = sorted(latest, key=lambda curve: (-curve.steps, -curve.last_step))[:_MOST_CURVES]
    parts = [f"{_name(curve)} {_in_words(curve.trend())}" for curve in curves if curve in longest]
    if len(curves) > len(parts):
        parts.append(f"the JSON report has {len(curves) - len(parts):,} more")
    return "; ".join(parts)


def _name(curve: LossCurve) -> str:
    at_line = f" at line {curve.line.line}" if curve.line else ""
    return f"the loss{at_line} ({curve.optimizer.kind if curve.optimizer else 'updates by hand'})"


def _in_words(trend: Trend) -> str:
    first, last = _figure(trend.first), _figure(trend.last)
    match trend.direction:
        case "not-finite":
            return f"ended as {last}"
        case "too-short":
            return f"had too few steps to show a trend ({first if first == last else f'{first} to {last}'})"
        case "noise" if trend.last < trend.first:
            return f"did not fall by more than its noise ({first} to {last})"
        case "level" | "noise":
            return f"did not fall ({first} to {last})"
        case "rose":
            return f"rose from {first} to {last}"
    if trend.level_after:
        steps = counted(trend.level_after, "step")
        return f"stopped falling after about {steps} ({first} to {last})"
    return f"fell {'' if _has_clearly_fallen(trend) else 'only '}from {first} to {last}"


def _figure(loss: float) -> str:
    if math.isnan(loss):
        return "NaN"
    if math.isinf(loss):
        return "infinity" if loss > 0 else "-infinity"
    return f"{loss:,.0f}" if 99.5 <= abs(loss) < 1e6 else f"{loss:#.3g}"


def _what_else_happened(diagnosis: Diagnosis, ending: str) -> Iterator[str]:
    study = diagnosis.study
    if study.training.skipped_passes:
        yield f"The GradScaler met an overflow in {counted(study.training.skipped_passes, 'pass')}."
    if ending in ("SIGTERM", "KeyboardInterrupt"):
        yield f"Then came {ending}."
    elif ending and not diagnosis.has_error:
        yield f"The run ended in {ending}, which gradviz cannot explain."
    if "process" in study.record.blind_spots:
        yield (
            "The worker processes were not traced: in the worker's function, "
            "train inside `with gradviz.trace() as run:`, then print `run`."
        )
    elif diagnosis.is_blind:
        yield "It could not see the whole run."
    if diagnosis.silenced:
        codes = ", ".join(dict.fromkeys(finding.code for finding in diagnosis.silenced))
        yield f"{counted(len(diagnosis.silenced), 'warning')} silenced ({codes})."
