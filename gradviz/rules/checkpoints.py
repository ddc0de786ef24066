"""Errors from checkpoints."""

from __future__ import annotations

from ..analysis.naming import listed, quoted
from ..analysis.study import Study
from ..record import NO_STACK, Call, Failure, Value, graph_of
from .catalogue import CHECKPOINT, PROCESSES, Code, explains
from .finding import Finding
from .functions import functions_of
from .twice import BACKWARD_TWICE

_NOT_REENTRANT = "Use `checkpoint(..., use_reentrant=False)`."
FROZEN_WEIGHT = Code(
    "checkpoint-frozen-weight",
    lesson=CHECKPOINT,
    fix="Differentiate only the tensors that require a gradient, and return `None` for the rest.",
    band_aid="Unfreezing everything: that gives up what you wanted.",
)
DIFFERS = Code(
    "checkpoint-differs",
    lesson=CHECKPOINT,
    fix="Make random choices and change state outside the checkpoint, and pass the results in as arguments.",
    band_aid="`use_reentrant=True` or `determinism_check='none'`: the gradient is then of another function.",
)
WITH_GRAD = Code(
    "checkpoint-with-grad",
    lesson=CHECKPOINT,
    fix=_NOT_REENTRANT,
    band_aid="A plain `backward()`: that also adds to every weight's `.grad`.",
)
READY_TWICE = Code(
    "ready-twice",
    lesson=PROCESSES,
    fix=_NOT_REENTRANT,
    band_aid="`find_unused_parameters=True`: that marks such weights as ready once more.",
)


def _stopped_at(failure: Failure, candidates: list[Value]) -> Value | None:
    """The newest of `candidates` that the failed pass did not get through."""
    saved = failure.snapshot.saved
    waiting = [value for value in candidates if not (value in saved and saved[value].freed)]
    return max(waiting or candidates, key=lambda value: value.serial, default=None)


def _reentrant_outputs(failure: Failure) -> list[Value]:
    return [value for value in functions_of(failure) if value.function and value.function.is_checkpoint]


@explains("does not require grad")
def frozen_weight(study: Study, failure: Failure) -> Finding | None:
    frozen = [value for value in failure.nested_inputs if not value.requires_grad]
    if not frozen or failure.says("grad_fn"):
        return None
    output = _stopped_at(failure, functions_of(failure))
    stack = output.stack if output else NO_STACK
    names = listed(frozen) if all(value.leaf for value in frozen) else "one of its inputs"
    why = (
        f"The backward of {f'`{output.op}`' if output else 'a Function'} asks `autograd.grad` about {names}. "
        "It refuses a tensor that does not require a gradient."
    )
    inner = failure.nested_stack
    cause = inner if inner.line else stack._replace(library_line=inner.library_line)
    marks = dict.fromkeys((value for value in frozen if value.leaf), "differentiated although frozen")
    marks |= {output: "its backward raised"} if output else {}
    return FROZEN_WEIGHT(cause, why, related=stack.line, marks=marks)


@explains("")  # its class tells this error, whatever its message
def differs(study: Study, failure: Failure) -> Finding | None:
    if failure.kind.__name__ != "CheckpointError" or not failure.backward:
        return None
    inside = [v for v in graph_of(failure.roots) if v.stack.call and v.stack.call.checkpoint and not v.leaf]
    saving = [value for value in inside if (saved := failure.snapshot.saved.get(value)) and saved.packed]
    value = _stopped_at(failure, saving or inside)
    call = value.stack.call.checkpoint if value and value.stack.call else None
    why = (
        "Backward ran this checkpoint's function again, and it saved other tensors than the first time. "
        "It depends on something that has changed since: Python's or NumPy's random numbers, a flag "
        "or a cache."
    )
    marks = {value: "recomputed differently"} if value else {}
    return DIFFERS(call.stack if call else NO_STACK, why, marks=marks)


@explains("incompatible with .grad()", "not compatible with .grad()")
def with_grad(study: Study, failure: Failure) -> Finding | None:
    output = _stopped_at(failure, _reentrant_outputs(failure))
    why = (
        "This checkpoint is reentrant: it runs a whole backward pass of its own. "
        "That cannot serve `autograd.grad` or `inputs=`, which ask for some gradients only."
    )
    marks = {output: "reentrant"} if output else {}
    return WITH_GRAD(output.stack if output else NO_STACK, why, marks=marks)


@explains("a second time")
def captured_tensor(study: Study, failure: Failure) -> Finding | None:
    """A reentrant checkpoint's own backward stops only at its arguments, and frees whatever else it meets."""
    if any(value.freed_by for value in graph_of(failure.roots)):
        return None
    outputs = _reentrant_outputs(failure)
    arguments = {(output.function, parent) for output in outputs for parent in output.parents}
    by_function = {output.function: output for output in outputs}
    captures = [
        (by_function[user.in_function], parent)
        for user in graph_of(failure.roots)
        if user.in_function in by_function
        for parent in user.parents
        if parent.requires_grad
        and not (parent.leaf or parent.in_function or (user.in_function, parent) in arguments)
    ]
    if not captures:
        return None
    output, captured = max(captures, key=lambda capture: capture[0].serial)
    why = (
        f"The function in this reentrant checkpoint uses {quoted(captured)}, which is not an argument. "
        "So the checkpoint's own backward frees that tensor's graph, which is needed again."
    )
    fix = "Pass `use_reentrant=False`, or make that tensor an argument of the checkpoint."
    marks = {captured: "used in a checkpoint, and not passed to it"}
    band_aid = "`retain_graph=True`: it does not reach that inner pass."
    return BACKWARD_TWICE(
        output.stack, why, related=captured.line, marks=marks, fix=fix, lesson=CHECKPOINT, band_aid=band_aid
    )


@explains("ready only once")
def ready_twice(study: Study, failure: Failure) -> Finding | None:
    users: dict[Value, set[Call | None]] = {}  # of each weight; None is outside any checkpoint
    for value in graph_of(failure.roots):
        checkpoint = value.in_function if value.in_function and value.in_function.is_checkpoint else None
        for parent in value.parents:
            if parent.leaf and parent.requires_grad and not value.function:
                users.setdefault(parent, set()).add(checkpoint)
    shared = [weight for weight, calls in users.items() if len(calls) > 1]
    hidden = shared or [weight for weight, calls in users.items() if None not in calls]
    if not hidden:
        return None
    outputs = [value for value in functions_of(failure) if value.function in users[hidden[0]]]
    why = (
        f"This reentrant checkpoint runs its own backward pass, and another also reaches {listed(shared)}. "
        "DistributedDataParallel takes the first gradient that arrives as the whole."
        if shared
        else f"This reentrant checkpoint hides {listed(hidden)} from the graph. With "
        "`find_unused_parameters=True`, DistributedDataParallel expects no gradient there, and one comes."
    )
    marks = dict.fromkeys(outputs, "has its own backward pass")
    return READY_TWICE(outputs[0].stack if outputs else NO_STACK, why, marks=marks)
