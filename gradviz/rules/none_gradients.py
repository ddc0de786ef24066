"""The program asked for a gradient, and got None."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.cuts import ancestry, is_recorded_gradient
from ..analysis.naming import quoted
from ..analysis.study import Study
from ..analysis.unseen_lines import expects_none, flows_into
from ..record import BackwardPass, EmptyRead, Failure, graph_of, leaves_of
from .catalogue import GRAPH, GUARD, Code, explains, watches
from .finding import Finding
from .frozen import without_grad
from .non_leaf import grad_not_kept
from .unused_inputs import why_unused

GRAD_IS_NONE = Code(
    "grad-is-none",
    lesson=GRAPH,
    fix="Read `.grad` after `backward()` and before it is cleared, on a leaf that the loss uses.",
    band_aid=GUARD,
)


@explains("NoneType")
def tripped_over_none(study: Study, failure: Failure) -> Finding | None:
    """Python raised because of a None that came out of a `.grad`."""
    reads = [read for read in study.record.empty_reads.values() if _leads_to(read, failure)]
    if not reads:
        return None
    read = reads[-1]
    value, leaf, last = read.owner, read.owner.leaf, _pass_before(study, read)
    if not value.requires_grad:
        return without_grad(value, last.roots if last else [value])
    if not leaf:
        return grad_not_kept(read)
    if last and not leaf.last_pass:
        is_reached = leaf in leaves_of(last.roots)
        if not is_reached and (last.serial > value.serial or value.parents or leaf.requires_grad_set_at.line):
            return why_unused(value, last)
        if is_reached and last.op == "grad":
            why = (
                "`autograd.grad` returns gradients and stores none. "
                f"So `.grad` of {quoted(value)} is still `None`."
            )
            fix = "Use the gradients that it returns, assign them to `.grad`, or call `backward()`."
            return GRAD_IS_NONE(last.stack, why, roots=last.roots, fix=fix)
    if leaf.last_pass and leaf.gradient_changed:
        why = f"This line cleared the gradient of {quoted(value)}. It was read afterwards."
        return GRAD_IS_NONE(leaf.gradient_changed.stack, why)
    why = (
        f"`.grad` of {quoted(value)} is `None` when this line reads it. "
        "No backward pass has filled it since it was made or cleared."
    )
    return GRAD_IS_NONE(read.stack, why)


def _leads_to(read: EmptyRead, failure: Failure) -> bool:
    line, raised = read.stack.line, failure.stack.line
    return bool(line and not expects_none(line) and (line.same_line(raised) or flows_into(line, raised)))


def _pass_before(study: Study, read: EmptyRead, op: str | None = None) -> BackwardPass | None:
    earlier = (p for p in reversed(study.record.passes) if p.serial <= read.serial)
    return next((backward for backward in earlier if op in (None, backward.op)), None)


@watches
def empty_grad(study: Study) -> Iterator[Finding]:
    """The program looked at a `.grad` that was None, and went on."""
    for read in study.record.empty_reads.values() if study.record.passes else ():
        value, leaf, last = read.owner, read.owner.leaf, _pass_before(study, read, "backward")
        if value.requires_grad and not leaf:
            yield grad_not_kept(read)
            continue
        has_had_one = leaf and (leaf.last_pass or leaf.gradient_changed)
        if not last or has_had_one or read.stack.call or expects_none(read.stack.line):
            continue
        if not any(
            v is value or v in value.parents or (leaf and v.leaf is leaf) for v in ancestry(last.roots)
        ):
            continue  # the loss has nothing to do with it, so None is the right answer
        if value.requires_grad and value not in graph_of(last.roots):
            yield why_unused(value, last).noticed_at(read.stack)
        elif not (value.requires_grad or leaf or value.lost_graph):
            yield without_grad(value, last.roots).noticed_at(read.stack)


@watches
def only_none_returned(study: Study) -> Iterator[Finding]:
    """`allow_unused=True` has hidden that the output depends on none of the inputs."""
    latest = {p.stack: p for p in study.record.passes if p.op == "grad" and not p.stack.library_line}
    for backward in (backward for backward in latest.values() if backward.gave_none):
        graph = graph_of(backward.roots)
        is_higher_order = any(map(is_recorded_gradient, graph))  # where None means zero
        if set(backward.inputs).isdisjoint(graph) and not is_higher_order:
            yield why_unused(backward.inputs[0], backward).noticed_at(backward.stack)
