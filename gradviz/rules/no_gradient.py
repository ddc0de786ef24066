"""Weights that get no gradient, and whether the user is likely to mind."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..analysis.cuts import Blockage, ancestry, is_straight_through, is_unrecorded_checkpoint
from ..analysis.fates import PATIENCE
from ..analysis.gaps import Gap, GapKind, gaps
from ..analysis.naming import listed, quoted
from ..analysis.study import Study
from ..record import NO_STACK, Cut, Failure, Leaf, Stack, Value, graph_of
from ..text import counted
from .catalogue import PROCESSES, RATE, SILENT, Code, explains, watches
from .cuts import GRAPH_CUT, explain_cut, gets_no_gradient
from .finding import Finding, Reason
from .functions import FUNCTION_BACKWARD
from .none_gradients import GRAD_IS_NONE
from .not_optimized import is_kept_fixed, not_optimized

WEIGHT_UNUSED = Code(
    "weight-unused", lesson=SILENT, fix="Use the layer on the way to the loss, or remove it.", band_aid=RATE
)
_NOT_COMPUTED = (GapKind.DROPPED, GapKind.UNUSED, GapKind.FORGOTTEN)  # no loss comes from the weights
_MARKS = {
    GapKind.CUT: "",
    GapKind.WITHHELD: "passes no gradient on",
    GapKind.DROPPED: "never reaches the loss",
}


@watches
def without_gradient(study: Study) -> Iterator[Finding | Reason]:
    left_out = [x for finding in not_optimized(study) for x in finding.subject.weights] if study.gaps else []
    for gap in study.gaps:
        leaves = [leaf for leaf in gap.leaves if study.fates[leaf] != "trains"]
        expected = [leaf for leaf in leaves if study.history_of(leaf).update]  # a step looked for a gradient
        if expected and _is_a_fault(study, gap, expected, left_out):
            yield explain_gap(study, gap, expected)
        elif leaves and gap.blockage and is_unrecorded_checkpoint(gap.blockage.cut):
            yield explain_gap(study, gap, leaves)
        elif leaves and _is_worth_a_note(study, gap, leaves, left_out):
            yield replace(explain_gap(study, gap, expected or leaves), severity="note")
        if leaves:
            yield explain_gap(study, gap, leaves).as_reason()


def _is_a_fault(study: Study, gap: Gap, leaves: list[Leaf], left_out: list[Leaf]) -> bool:
    """For weights that an update has looked at. `left_out` get a gradient, and are in no optimizer."""
    optimizer = leaves[0].optimizer
    is_idle = optimizer in study.idle_optimizers
    if gap.kind in (GapKind.IRRELEVANT, GapKind.INTERRUPTED) or not optimizer:
        return False
    if not study.training.passes:
        return study.history_of(leaves[0]).streak >= 3 and not _may_be_used_unseen(study)
    if is_idle and left_out:
        return False  # the optimizer has the wrong weights, and the finding about the right ones says so
    if gap.kind in _NOT_COMPUTED:
        # A library's model often has parts that one task does not use.
        stacks = (gap.stack, *(leaf.value.stack for leaf in leaves))
        is_own_code = any(stack.line and not stack.library_line for stack in stacks)
        return _is_lasting(study, gap, leaves, left_out) and (is_idle or is_own_code)
    return is_idle or not (_is_fixed_on_purpose(study, gap, leaves) or _is_truncated(study, gap, leaves))


def _is_lasting(study: Study, gap: Gap, leaves: list[Leaf], left_out: list[Leaf]) -> bool:
    """Whether weights that the loss does not use are more than sitting out some steps."""
    optimizer = leaves[0].optimizer
    have_successors = optimizer and any(leaf.value.serial > optimizer.serial for leaf in left_out)
    if have_successors or _may_be_used_unseen(study):
        return False
    if optimizer in study.idle_optimizers:
        return True
    patience = 3 if gap.kind is GapKind.DROPPED else PATIENCE
    have_another_role = all(leaf.overwritten or leaf.last_pass or leaf.is_replaced for leaf in leaves)
    return study.history_of(leaves[0]).streak >= patience and not have_another_role


def _is_fixed_on_purpose(study: Study, gap: Gap, leaves: list[Leaf]) -> bool:
    """Such as a pretrained backbone that runs in evaluation mode under `no_grad`."""
    is_deliberate = gap.blockage and gap.blockage.cut.cut in (Cut.NO_GRAD, Cut.INFERENCE, Cut.DETACHED)
    is_deliberate = is_deliberate or gap.kind is GapKind.IN_CHECKPOINT
    # Evaluation mode sets these apart only if the layers that learn are not in it too.
    others_differ = any(not study.history_of(leaf).in_eval_mode for leaf in study.with_fate("trains"))
    return bool(is_deliberate) and is_kept_fixed(study, leaves) and (leaves[0].overwritten or others_differ)


def _is_truncated(study: Study, gap: Gap, leaves: list[Leaf]) -> bool:
    """A recurrent state is cut after each backward pass, so only the first reaches its starting numbers."""
    if not (gap.blockage and (last := leaves[0].last_pass)):
        return False
    cut, later = gap.blockage.cut, study.record.recent(gap.blockage.cut.serial)
    is_cut_again = any(value.cut and value.line == cut.line and value.step > cut.step for value in later)
    return is_cut_again and any(value.freed_by is last for value in graph_of(cut.cut_from()))


def _may_be_used_unseen(study: Study) -> bool:
    return bool(study.record.blind_spots.keys() - {"torch.compile"})


def _is_worth_a_note(study: Study, gap: Gap, leaves: list[Leaf], left_out: list[Leaf]) -> bool:
    if study.training.steps:  # an unused part of a library's model
        expected = [leaf for leaf in leaves if leaf.optimizer and study.history_of(leaf).update]
        is_explained = (
            not expected or not study.training.passes or expected[0].optimizer in study.idle_optimizers
        )
        return gap.kind in _NOT_COMPUTED and not is_explained and _is_lasting(study, gap, expected, left_out)
    # No step says what should train, but the rest of the same model gets a gradient.
    reached = {leaf.model for leaf in study.weights if leaf.model and study.history_of(leaf).passes}
    stands_out = gap.kind is GapKind.WITHHELD or (gap.kind is GapKind.CUT and leaves[0].model in reached)
    return stands_out and not is_kept_fixed(study, leaves)


def explain_gap(study: Study, gap: Gap, leaves: list[Leaf]) -> Finding:
    """The finding for those of a gap's weights that are given."""
    history, names = study.history_of(leaves[0]), listed(leaves)
    roots = gap.backward.roots if gap.backward else []
    if gap.blockage and not is_straight_through(gap.blockage.cut, roots):
        return _cut_off(study, gap.blockage, leaves, roots)

    about: dict[str, Any] = {"surfaced": history.updated_at, "weights": leaves, "roots": roots}
    if gap.value and gap.kind in _MARKS:
        about |= {"marks": {gap.value: _MARKS[gap.kind]}, "related": gap.value.line}
    match gap.kind:
        case GapKind.CUT:
            why = f"A straight-through step passes the gradient around {names}, and no other way leads there."
            fix = "Add a term to the loss that is computed from the value before that step."
            return GRAPH_CUT(NO_STACK, why, fix=fix, **about)
        case GapKind.COPIED if gap.value:
            why = f"This line copies numbers into {quoted(gap.value)}, a leaf of its own."
            fix = "Pass the computed tensors themselves, as with `F.linear` or `torch.func.functional_call`."
            return GRAPH_CUT(gap.stack, f"{why} So nothing reaches {names}.", fix=fix, **about)
        case GapKind.WITHHELD if gap.value:
            why = f"The backward of `{gap.value.op}` passes no gradient on to {names}."
            return FUNCTION_BACKWARD(gap.stack, why, **about)
        case GapKind.IN_CHECKPOINT:
            why = f"A reentrant checkpoint uses {names}. Backward ran it again, and no gradient got that far."
            fix = (
                "Trace a few steps with `use_reentrant=False`, which shows the line that stops the gradient."
            )
            return GRAPH_CUT(NO_STACK, why, fix=fix, related=gap.stack.line, **about)
        case GapKind.RETURNED:
            why = f"`autograd.grad` returns gradients and stores none. So no step finds a `.grad` on {names}."
            fix = "Call `backward()`, or assign the returned gradients to `.grad`."
            return GRAD_IS_NONE(gap.stack, why, fix=fix, band_aid="", **about)
        case GapKind.INTERRUPTED:
            why = f"The backward pass to {names} raised, so no update followed."
            return WEIGHT_UNUSED(gap.stack, why, **about)
        case GapKind.IRRELEVANT:
            return WEIGHT_UNUSED(gap.stack, f"The loss's gradient does not depend on {names}.", **about)
        case GapKind.EVAL_MODE:
            why = (
                f"This line now runs the model in evaluation mode. No gradient has reached {names} "
                f"for {counted(history.streak, 'step')}, though one did in training mode."
            )
            fix = "Call `train()` on the model again after you evaluate it."
            return WEIGHT_UNUSED(gap.stack, why, fix=fix, **about)
        case GapKind.FORGOTTEN:
            why = f"No gradient reached {names}. Those steps lie too far back to tell why."
            return WEIGHT_UNUSED(gap.stack, why, fix="Trace that training by itself.", **about)
        case GapKind.DROPPED:
            # A function that returns its result is sound: its caller drops it.
            line = next((x for x in reversed(gap.stack.user_lines) if not x.is_returned), gap.stack.line)
            cause = gap.stack if line is gap.stack.line else Stack(line)
            why = f"The result of this line never reaches the loss. So no gradient reaches {names}."
            fix = "Use this result on the way to the loss, or remove it."
            about["roots"] = [*roots, gap.value]
            return WEIGHT_UNUSED(cause, why, fix=fix, **about)
    return _never_used(study, leaves, about)


def _cut_off(study: Study, blockage: Blockage, leaves: list[Leaf], roots: list[Value]) -> Finding:
    history, consequence = study.history_of(leaves[0]), gets_no_gradient(leaves, roots[0])
    if history.has_trained:
        consequence += f" That has been so for the last {counted(history.streak, 'step')}."
    finding = explain_cut(blockage, consequence, roots, history.updated_at, leaves)
    users = {backward.lines for backward in study.passes if blockage.cut in ancestry(backward.roots)}
    if blockage.cut.cut is Cut.DETACHED and len(users) > 1:  # as in a GAN
        fix = "Several losses use this result. Detach it only for those that should not train these weights."
        return replace(finding, fix=fix)
    return finding


def _never_used(study: Study, leaves: list[Leaf], about: dict[str, Any]) -> Finding:
    names, optimizer, step = listed(leaves), leaves[0].optimizer, study.history_of(leaves[0]).updated_at
    idle = optimizer.stack if optimizer and optimizer in study.idle_optimizers else None
    about = about | {"related": idle.line if idle else None}
    if not study.training.passes:
        why = f"No backward pass has run, so there is no gradient on {names}."
        return GRAD_IS_NONE(step, why, fix="Call `loss.backward()` before the step.", band_aid="", **about)
    if idle:
        why = f"The optimizer holds {names}, and no backward pass left a gradient there for its step."
        fix = "Compute the loss before this step with the very weights that its optimizer holds."
        return WEIGHT_UNUSED(NO_STACK if study.with_fate("trains") else idle, why, fix=fix, **about)
    made = min((leaf.value.stack for leaf in leaves), key=lambda s: not s.line or bool(s.library_line))
    if leaves[0].last_pass:
        return WEIGHT_UNUSED(made, f"The latest losses were not computed from {names}.", **about)
    return WEIGHT_UNUSED(made, f"No loss was computed from {names}, so no gradient has come.", **about)


@explains("Expected to have finished reduction")
def reduction_unfinished(study: Study, failure: Failure) -> Finding | None:
    """DistributedDataParallel begins a step, and some weights' gradients from the last one never came."""
    last = study.record.passes[-1] if study.record.passes else None
    waiting = [leaf for leaf in failure.weights if leaf.value.requires_grad and leaf.last_pass is not last]
    if not last or not (gap := next(gaps(study.record, waiting, [last]), None)):
        return None
    found = explain_gap(study, gap, gap.leaves)
    why, fix = found.why, found.fix
    band_aid = "`find_unused_parameters=True` for weights that no process ever uses: they stay as they are."
    if gap.kind is GapKind.UNUSED and gap.leaves[0].last_pass:
        why = f"The last loss was not computed from {listed(gap.leaves)}, as earlier ones were."
        fix, band_aid = "If they are meant to sit out some steps, pass `find_unused_parameters=True`.", ""
    elif gap.kind is GapKind.UNUSED:
        fix = (
            "If other processes or later steps use them, pass `find_unused_parameters=True`. "
            "If not, remove or freeze them before you wrap the model."
        )
    why += " DistributedDataParallel waits for the gradient of every weight."
    return replace(found, why=why, fix=fix, band_aid=band_aid, lesson=PROCESSES)
