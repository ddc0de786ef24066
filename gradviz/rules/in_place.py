"""'modified by an inplace operation', and its relatives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ..analysis.naming import quoted
from ..analysis.study import Study
from ..analysis.unseen_lines import where_made_in_place
from ..record import NO_STACK, THROUGH_VIEW, Failure, Stack, Value, Write, graph_of
from .catalogue import FUNCTIONS, IN_PLACE, Code, explains, watches
from .finding import Finding
from .twice import carried_over, is_carried, shared_tensor

_DATA = "Writing through `.data`: that hides the change from autograd, and the gradient can be wrong."
_SILENCE = "Trusting the silence: the check that would have raised is off here."
CHANGED_IN_PLACE = Code(
    "changed-in-place",
    lesson=IN_PLACE,
    fix="Make a new tensor: `a = a + b` for `a += b`.",
    band_aid=_DATA,
)
STEP_BEFORE_BACKWARD = Code(
    "step-before-backward",
    lesson=IN_PLACE,
    fix="Run every backward pass before the update, or redo the forward pass after it.",
    band_aid=_DATA,
)
LEAF_IN_PLACE = Code(
    "leaf-in-place",
    lesson=IN_PLACE,
    fix="Put an update under `torch.no_grad()`. Inside a forward pass, work on a `clone()`.",
    band_aid=_DATA,
)
THROUGH_DATA = Code(
    "changed-through-data",
    lesson=IN_PLACE,
    fix="Make a new tensor, or make the change after backward.",
    band_aid=_SILENCE,
)


@explains("modified by an inplace")
def saved_tensor_changed(study: Study, failure: Failure) -> Finding | None:
    backward, record = failure.backward, study.record
    if not backward:
        return None
    graph = list(graph_of(backward.roots))
    complaining = [
        value for value in graph if (saved := failure.snapshot.saved.get(value)) and saved.version_error
    ]
    changes = [
        (saver, operand, write)
        for saver in complaining or graph
        if not saver.leaf
        for operand in (saver, *saver.parents)
        for write in (operand.storage.writes_after(saver.serial) if operand.storage else [])
        if not write.through_data
    ]
    # The message gives the changed tensor's shape, as in `[torch.FloatTensor [8, 4]]`.
    shape = re.search(r"\[[\w.]+ \[([\d, ]*)\]", failure.message)
    sizes = sorted(map(int, re.findall(r"\d+", shape[1]))) if shape else None
    alike = [change for change in changes if sorted(change[1].shape or ()) == sizes]  # it may be a transpose
    if not alike and not (complaining and changes):
        why = "A saved tensor was changed in place, by something that the trace did not see."
        return CHANGED_IN_PLACE(NO_STACK, why)
    # The engine runs the newest nodes first.
    saver, operand, write = max(alike or changes, key=lambda change: change[0].serial)

    earlier = next((p for p in reversed(record.passes) if saver in graph_of(p.roots)), None)
    if earlier:  # then retain_graph=True has hidden the real fault
        shared = shared_tensor(backward, saver, set(graph_of(earlier.roots)))
        if is_carried(record, backward, shared, earlier):
            return carried_over(
                shared, backward, earlier, f"has since changed {quoted(operand)}, which that graph had saved"
            )
    return _overwritten(study, saver, operand, write, "which has not run through it yet.")


def _overwritten(study: Study, saver: Value, saved: Value, write: Write, ending: str) -> Finding:
    """`write` changed a tensor that the operation `saver` had saved. `ending` says what backward did then."""
    needed = f"`{saver.op}` had saved {'its result' if saver is saved else 'it'} for backward, {ending}"
    at_line = f" at line {write.stack.line.line}" if write.stack.line else ""
    marks = {saver: "needs the old numbers", saved: f"saved, then changed{at_line}"}
    leaf, name = saved.storage.leaf if saved.storage else None, quoted(saved)
    if write.through_data:
        why = f"This line writes through `.data` to {name}. {needed}"
        return THROUGH_DATA(write.stack, why, related=saver.line, marks=marks)
    if leaf and (write.op == "step" or write is leaf.last_update):
        why = f"This line updates {name} in place. {needed}"
        return STEP_BEFORE_BACKWARD(write.stack, why, related=saver.line, marks=marks)
    who, cause, fix = _writer(study, write.stack, write.op, saved)
    bases = (v for v in study.record.recent(write.serial) if v.op == THROUGH_VIEW and v.stack is write.stack)
    if who == "This line" and any(base.parents[0] is saved for base in bases if base.parents):
        who = "Through a view, this line"
        fix = f"Compute a new {name} from the changed part. Replacing only the view leaves it as it was."
    related = saver.line if cause is write.stack else write.stack.line
    return CHANGED_IN_PLACE(
        cause, f"{who} changes {name} in place. {needed}", related=related, marks=marks, fix=fix
    )


def _writer(study: Study, stack: Stack, op: str, written: Value) -> tuple[str, Stack, str | None]:
    """Who made a write, the line to change, and the fix if it is not the usual one."""
    module = stack.call.module if stack.call else None
    is_weight = written.storage and written.storage.leaf  # which an embedding may renormalise
    if module and not (stack.is_direct or stack.library_line or module.has_children or is_weight):
        made = where_made_in_place(module, stack, study.record)
        return f"The {module.kind} {quoted(module)}", made or stack, "Make it with `inplace=False`."
    fix = "Collect the parts in a list, and join them with `torch.stack` or `torch.cat`."
    return "This line", stack, fix if op == "setitem" else None


@explains("leaf Variable that requires grad")
def leaf_changed(study: Study, failure: Failure) -> Finding | None:
    if not failure.operands:
        return None
    value = failure.operands[0]
    leaf = value.leaf or (value.storage and value.storage.leaf)
    why = (
        f"This line changes the leaf {quoted(leaf or value)} in place while recording is on. "
        "Autograd would lose the numbers that its gradient refers to."
    )
    return LEAF_IN_PLACE(failure.stack, why, marks={value: "a write was refused"})


@explains("with out=... arguments don't support", "cannot resize variables", "detach views in-place")
def refused_write(study: Study, failure: Failure) -> Finding | None:
    why = "This line changes a tensor in place, in a way that autograd cannot record."
    fix = "Assign a new tensor: the result for `out=`, `reshape` for `resize_`, `detach` for `detach_`."
    return CHANGED_IN_PLACE(failure.stack, why, fix=fix)


@explains("is a view and", "view was created in")
def view_changed(study: Study, failure: Failure) -> Finding | None:
    if not failure.operands:
        return None
    value = failure.operands[0]
    writes = value.storage.writes_after(value.serial) if value.storage else []
    stack, op = (writes[0].stack, writes[0].op) if writes else (failure.stack, failure.op)
    who, cause, fix = _writer(study, stack, op, value)
    marks, lesson = {value: "a view that may not change"}, IN_PLACE
    why = (
        f"{quoted(value)} is a view that autograd cannot follow through a change. "
        f"{who} writes to it or its base."
    )
    if failure.says("BackwardHookFunction"):
        why = f"A full backward hook hands its layer's tensors on as views. {who} changes one in place."
        lesson = FUNCTIONS
    return CHANGED_IN_PLACE(cause, why, related=stack.line, marks=marks, fix=fix, lesson=lesson)


@watches
def unnoticed_write(study: Study) -> Iterator[Finding]:
    """The same fault, where PyTorch's version check does not fire."""
    for saver, operand, write, packed in study.training.overwritten.values():
        if write.through_data and not (write.stack.is_direct or write.stack.library_line):
            continue  # PyTorch's own, as when gradcheck nudges an input and puts it back
        where = "behind a checkpoint or a hook" if packed else "of this kind"
        ending = f"which used the new numbers. PyTorch misses a write {where}, so the gradient is wrong."
        finding = _overwritten(study, saver, operand, write, ending)
        yield replace(finding, band_aid=_SILENCE, is_final=True).about(roots=(saver,))
