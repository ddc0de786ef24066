"""'does not require grad and does not have a grad_fn': the loss has no graph at all."""

from __future__ import annotations

from ..analysis.cuts import Blockage, ancestry, first_blockage
from ..analysis.naming import quoted
from ..analysis.numbers import is_floating
from ..analysis.study import Study
from ..analysis.unseen_lines import flows_into
from ..record import NO_STACK, BackwardPass, Failure, Value
from .catalogue import explains
from .cuts import GRAPH_CUT, explain_cut, gets_no_gradient
from .finding import Finding
from .frozen import NOTHING_REQUIRES_GRAD, all_frozen, never_required_grad, without_grad


@explains("does not have a grad_fn")
def no_grad_fn(study: Study, failure: Failure) -> Finding | None:
    loss = next((root for root in failure.roots if not root.requires_grad), None)
    if not failure.backward or not loss:
        return None
    return _cut_or_frozen(loss, failure.backward) or _never_recorded(loss, failure.backward)


def _cut_or_frozen(loss: Value, backward: BackwardPass) -> Finding | None:
    asked = {value.leaf for value in backward.inputs if value.leaf}
    frozen = [value.leaf for value in ancestry([loss]) if value.leaf and not value.requires_grad]
    # If this line has trained them before, then freezing them is what has changed.
    line = backward.stack.line
    trained = [x for x in frozen if x.last_pass and line and line.same_line(x.last_pass.stack.line)]
    if trained and not first_blockage([loss], lambda leaf: leaf.last_pass is trained[0].last_pass):
        return all_frozen(trained, loss)
    # What the program asked about counts most, then what it trains, then any other leaf.
    for is_wanted in (asked.__contains__, lambda leaf: leaf.is_trained, lambda leaf: True):
        blockage, wanted = first_blockage([loss], is_wanted), [leaf for leaf in frozen if is_wanted(leaf)]
        # In a GAN, the weights behind the cut have had their step, and the frozen ones still wait for theirs.
        have_had_turn = blockage and all(leaf.last_update for leaf in blockage.leaves)
        if blockage and not (have_had_turn and any(x.optimizer and not x.last_update for x in wanted)):
            behind = [leaf for leaf in blockage.leaves if leaf in asked] or blockage.leaves
            return explain_cut(blockage, gets_no_gradient(behind, loss), [loss])
        if wanted:
            return all_frozen(wanted, loss)
    return None


def _never_recorded(loss: Value, backward: BackwardPass) -> Finding:
    if value := next((value for value in backward.inputs if not value.requires_grad), None):
        return never_required_grad(value, [loss])
    if loss.lost_graph or loss.forgotten or not loss.line:
        why = (
            f"{quoted(loss)} has no graph, "
            "and it lost it before the trace began or too long ago to tell where."
        )
        return GRAPH_CUT(NO_STACK, why)
    sources = [value for value in ancestry([loss]) if not value.parents]
    lines = {value.line for value in sources if value.stack.is_direct and is_floating(value)}
    cause = sources[0].stack if len(lines) == 1 and (sources[0] is loss or not backward.inputs) else NO_STACK
    why = f"Nothing that {quoted(loss)} was computed from requires a gradient, so autograd recorded nothing."
    fix = None
    if loss.step and not backward.inputs and not any(value.shape for value in sources):
        # Earlier steps worked, so this is a constant that stands in for the loss of an empty batch.
        fix = (
            "Compute it from the model's output in this case too, "
            "such as `output.sum() * 0`, or skip the step."
        )
    return NOTHING_REQUIRES_GRAD(cause, why, fix=fix)


@explains("register a hook on a tensor that", "can't retain_grad on")
def nothing_to_hook(study: Study, failure: Failure) -> Finding | None:
    if not failure.operands:
        return None
    value = failure.operands[0]
    if blockage := first_blockage([value], bool):
        return explain_cut(blockage, f"So {quoted(value)} has no gradient to watch.", [value])
    frozen = [v.leaf.value for v in ancestry(failure.operands) if v.leaf and v.leaf.requires_grad_set_at.line]
    return without_grad(frozen[0] if frozen else value, [value])


@explains("has no attribute 'backward'")
def plain_number(study: Study, failure: Failure) -> Finding | None:
    for value in reversed(list(study.record.recent(study.record.last_pass))):
        if value.cut and value.shape is None and flows_into(value.line, failure.stack.line):
            return explain_cut(Blockage([value], []), "What is left has no `backward`.", [value])
    return None
