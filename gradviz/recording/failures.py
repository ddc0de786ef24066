"""From an exception to plain data, while the tensors that it concerns are still alive."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType, TracebackType
from typing import Any

from torch import Tensor, nn

from ..record import Failure, Flow, Stack, Value, line_at
from . import live, probe
from .models import held_by
from .passes import RunningPass
from .registry import Registry, tensors_in
from .stack import Role, entries, is_relay, role_of, user_frames
from .writes import RunningWrite


def variables_of(frames: Iterable[FrameType]) -> dict[str, Any]:
    """What the user's frames can see, the innermost first."""
    variables: dict[str, Any] = {}
    for frame in frames:
        for scope in (probe.variables(frame), frame.f_globals):
            for name, thing in list(scope.items()):
                variables.setdefault(name, thing)
    return variables


def of_operation(
    error: Exception,
    op: str,
    noted: RunningPass | RunningWrite,
    flows: dict[Value, Flow],
    frame: FrameType,
    registry: Registry,
) -> Failure:
    """One of PyTorch's functions has raised, and its operands are at hand."""
    stack = noted.backward.stack if isinstance(noted, RunningPass) else noted.stack
    failure = Failure(type(error), str(error), stack, registry.record.tick(), op, flows=flows)
    if isinstance(noted, RunningPass):
        failure.backward, tensors = noted.backward, noted.roots
        inner = list(entries(error.__traceback__))
        grads = [entry for entry in inner if entry.tb_frame.f_code is probe.AUTOGRAD_GRAD]
        if len(grads) > (1 if op == "grad" else 0):  # a Function's backward has called `autograd.grad`
            inputs = tensors_in(probe.owner(grads[-1].tb_frame, "inputs"))
            failure.nested_inputs = [registry.value_of(tensor) for tensor in inputs]
        failure.nested_stack = _innermost(inner)
    else:
        tensors = [tensor for tensor, _ in noted.operands]
        failure.operands = [value for _, value in noted.operands]
    if isinstance(error, RuntimeError):
        _add_snapshot(failure, failure.roots, tensors, registry, frame)
    return failure


def _add_snapshot(
    failure: Failure, roots: list[Value], tensors: list[Tensor], registry: Registry, frame: Any
) -> None:
    variables = variables_of(user_frames(frame))
    live.learn_names(variables, registry)
    failure.snapshot = live.take_snapshot(roots, tensors, registry, variables)


def causes(error: BaseException | None) -> list[BaseException]:
    """The exception, then those that led to it."""
    chain: list[BaseException] = []
    while error and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def ending(
    error: BaseException | None, last: Failure | None, registry: Registry
) -> tuple[Failure | None, str]:
    """What there is to explain when the traced code ends, and what to call it.

    `last` is the last error that an operation raised. A launcher may have caught it, and then raised
    another or exited.
    """
    name = type(error).__name__ if error else ""
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) else 1
        name = f"status {status}" if error.code else ""
    chain = [raised for raised in causes(error) if isinstance(raised, Exception)] if name else []
    if last and any((last.kind, last.message) == (type(raised), str(raised)) for raised in chain):
        return last, name
    if chain:
        return _of_exception(chain[0], registry), name
    if last and last.serial > registry.record.last_pass and (last.backward or name.startswith("status")):
        return last, name or last.kind.__name__
    return None, name


def _of_exception(error: Exception, registry: Registry) -> Failure:
    """Python code has raised. If it is an optimizer's, a scaler's or a module's, find its tensors."""
    trail = list(entries(error.__traceback__))
    failure = Failure(type(error), str(error), _innermost(trail))
    frame, tensors = trail[-1].tb_frame if trail else None, []
    if frame and frame.f_code is probe.ADDS_GROUP:
        failure.op, tensors = "add_param_group", list(tensors_in(probe.owner(frame, "param")))
        failure.operands = [registry.value_of(tensor) for tensor in tensors]
    elif frame and role_of(frame.f_code.co_filename) in (Role.TORCH, Role.UPDATER):
        owner = probe.owner(frame, "optimizer", "self", "tensor")
        failure.operands = [registry.value_of(tensor) for tensor in tensors_in(owner)]
        held = owner.parameters() if isinstance(owner, nn.Module) else held_by(owner)
        failure.weights = [leaf for tensor in held if (leaf := registry.value_of(tensor).leaf)]
    roots = failure.operands or [read.owner for read in list(registry.record.empty_reads.values())[-1:]]
    _add_snapshot(failure, roots, tensors, registry, frame)
    return failure


def _innermost(trail: list[TracebackType]) -> Stack:
    library_line = None
    for entry in reversed(trail):
        code = entry.tb_frame.f_code
        role = role_of(code.co_filename)
        if role is Role.USER and not is_relay(code):
            return Stack(line_at(code, entry.tb_lasti, entry.tb_lineno), library_line)
        if role is Role.LIBRARY and library_line is None and not is_relay(code):
            library_line = line_at(code, entry.tb_lasti, entry.tb_lineno)
    return Stack(None, library_line)
