"""'backward through the graph a second time'."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.cuts import Blockage, ancestry, is_constant_anyway
from ..analysis.naming import listed, quoted
from ..analysis.numbers import is_floating
from ..analysis.study import Study
from ..analysis.terms import is_one_number
from ..analysis.unseen_lines import where_kept
from ..record import (
    NO_STACK,
    BackwardPass,
    Cut,
    Failure,
    Record,
    Value,
    graph_of,
    leaves_of,
    upstream,
)
from ..record.operations import FLAT, OVERWRITING
from .catalogue import RETAIN, TWICE, Code, explains
from .cuts import explain_cut
from .finding import Finding

CARRIED_OVER = Code(
    "graph-carried-over",
    lesson=TWICE,
    fix="Compute it afresh in each step. If it is fixed data, `detach()` it where it is kept.",
    band_aid=RETAIN,
)
BACKWARD_TWICE = Code(
    "backward-twice",
    lesson=TWICE,
    fix=(
        "Add the losses and call backward once. "
        "If the passes must stay apart, give the first `retain_graph=True`."
    ),
    band_aid="`retain_graph=True` on every call: only a pass that has another after it needs it.",
)


@explains("a second time")
def second_time(study: Study, failure: Failure) -> Finding | None:
    backward = failure.backward
    if not backward:
        return None
    freed = [value for value in graph_of(backward.roots) if value.freed_by]
    saved = failure.snapshot.saved
    # The engine runs the newest nodes first, so the newest freed one is where it stopped.
    stopped = [value for value in freed if value in saved and saved[value].freed] or freed
    if not stopped:
        why = (
            "Part of this graph was freed by a backward pass that the trace did not see. "
            "Start the trace earlier."
        )
        return BACKWARD_TWICE(NO_STACK, why)
    stopped_at = max(stopped, key=lambda value: value.serial)
    earlier = stopped_at.freed_by
    assert earlier
    gradients = _gradients_to_differentiate(backward)
    if earlier.op == "grad" and (cut := next((c for c in gradients if c.cut_by == earlier.stack), None)):
        # retain_graph=True would only make this silent.
        return explain_cut(
            Blockage([cut], []), "It also frees the graph that this backward needs.", backward.roots
        )
    shared = shared_tensor(backward, stopped_at, set(freed))
    if is_carried(study.record, backward, shared, earlier):
        return carried_over(shared, backward, earlier, "freed what its graph had saved")
    why = (
        f"This pass freed what the graph of {quoted(shared)} had saved. "
        f"The later pass goes through {quoted(shared)} too."
    )
    marks = {shared: "both passes go through here"}
    fix = None
    if backward.step > earlier.step:
        fix = (
            "A step lies between the two passes. `detach()` the shared tensor for the pass that should not "
            "train what made it. If both should, add the losses and call backward once."
        )
    return BACKWARD_TWICE(earlier.stack, why, related=shared.line, marks=marks, fix=fix)


def _gradients_to_differentiate(backward: BackwardPass) -> Iterator[Value]:
    """Not one of which only the sign is used, nor a detached one, unless it was then made a new leaf."""
    rewrapped = {p for leaf in leaves_of(backward.roots) if leaf.is_rewrap for p in leaf.value.parents}

    def needs_no_history(value: Value) -> bool:
        is_flat = value.op.rstrip("_") in FLAT or bool(value.dtype and not is_floating(value))
        return is_flat or (is_constant_anyway(value) and value not in rewrapped)

    return (value for value in ancestry(backward.roots, needs_no_history) if value.cut is Cut.GRADIENT)


def shared_tensor(backward: BackwardPass, stopped_at: Value, old: set[Value]) -> Value:
    """Where `backward` steps from its own part of the graph into the `old` part that holds `stopped_at`."""
    reached = upstream(backward.roots, lambda value: () if value in old else value.next_values())
    entries = sorted((value for value in reached if value in old), key=lambda value: -value.serial)
    return next((entry for entry in entries if stopped_at in graph_of([entry])), stopped_at)


def is_carried(record: Record, backward: BackwardPass, shared: Value, earlier: BackwardPass) -> bool:
    """Whether the program has gone round its loop since `shared` was made."""
    line = backward.stack.line
    laps = [
        p
        for p in (*record.passes, earlier)
        if p.serial > shared.serial and line and line.same_line(p.stack.line)
    ]
    if not laps or (backward.stack.library_line != laps[-1].stack.library_line):
        return False
    made_again = any(v.line == shared.line and v.serial > earlier.serial for v in graph_of(backward.roots))
    return made_again or backward.in_step or backward.step > earlier.step


def carried_over(shared: Value, backward: BackwardPass, earlier: BackwardPass, what_happened: str) -> Finding:
    """`what_happened` completes the sentence "The earlier step ..."."""
    graph = list(graph_of(backward.roots))
    # What was kept may lie a few operations past the last that the earlier loss used.
    shared = shared_tensor(backward, shared, {value for value in graph if value.serial < earlier.serial})
    marks = {shared: "carried over from an earlier step"}
    # Writing over every number is one more recorded operation.
    if reset := next((v for v in graph if v.op in OVERWRITING and shared in v.parents[:1]), None):
        why = (
            f"This line overwrites {quoted(shared)}, but a write in place keeps its history. "
            f"The earlier step {what_happened}."
        )
        fix = "Call `detach_()` on it too, or make a new tensor."
        return CARRIED_OVER(reset.stack, why, related=shared.line, marks=marks, fix=fix)
    why = (
        f"{quoted(shared)} is kept here, and used again in a later step with its graph still attached. "
        f"The earlier step {what_happened}."
    )
    trained = [leaf for leaf in leaves_of([shared]) if leaf.is_trained]
    if any(value.line == shared.line and value.serial > earlier.serial for value in graph):  # a running state
        fix = "`detach()` it between steps, so that each step's graph starts there."
        if is_one_number(shared):
            fix = f"If it is a total of losses, start it from zero in each step. Else {fix}"
    elif trained:
        fix = (
            f"If {listed(trained)} should learn through it, compute it afresh in each step. "
            "If it is fixed data, such as a target, `detach()` it where it is kept."
        )
    else:
        fix = CARRIED_OVER.fix
    return CARRIED_OVER(where_kept(shared, backward), why, related=shared.line, marks=marks, fix=fix)
