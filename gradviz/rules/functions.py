"""Errors from an autograd Function's own backward, and derivatives that do not exist."""

from __future__ import annotations

import re

from ..analysis.cuts import is_recorded_gradient
from ..analysis.study import Study
from ..record import Failure, Stack, Value, graph_of, upstream
from .catalogue import FUNCTIONS, HIGHER, LIGHTNING, Code, explains
from .finding import Finding

FUNCTION_BACKWARD = Code(
    "function-backward",
    lesson=FUNCTIONS,
    fix="Return one gradient for each argument of `forward`, in its shape.",
    band_aid="Returning `None` for an input that requires a gradient: it is never trained.",
    supersedes=("weight-unused",),
)
NO_DERIVATIVE = Code(
    "no-derivative",
    lesson=HIGHER,
    fix="Write this step with operations that have the derivative.",
    band_aid="Detaching the result: the error goes, and so does this part of the gradient.",
)


def functions_of(failure: Failure) -> list[Value]:
    return [value for value in graph_of(failure.roots) if value.function] if failure.backward else []


@explains("incorrect number of gradients", "invalid gradient at index", "different than None")
def wrong_gradients(study: Study, failure: Failure) -> Finding | None:
    output = next(
        (value for value in functions_of(failure) if f"{value.op}Backward" in failure.message), None
    )
    if not output or not output.function:
        return None
    why = f"What `{output.op}.backward` returns does not match the arguments of its `forward`."
    cause = Stack(output.function.backward_line or output.line)
    return FUNCTION_BACKWARD(cause, why, related=output.line, marks={output: "its gradients were refused"})


@explains("implement either the backward", "marked with @once_differentiable")
def missing_backward(study: Study, failure: Failure) -> Finding | None:
    behind = upstream(failure.roots, lambda value: value.parents)
    outputs = [value for value in behind if value.function and not value.function.is_checkpoint]
    if len({output.op for output in outputs}) != 1:
        return None
    lacks = "allows only first derivatives" if failure.says("once_") else "has no `backward`"
    why, fix = f"`{outputs[0].op}` {lacks}.", "Give it a `backward` made of differentiable operations."
    return NO_DERIVATIVE(outputs[0].stack, why, marks={outputs[0]: lacks}, fix=fix, lesson=FUNCTIONS)


@explains("does not have a grad_fn")
def unrecorded_backward(study: Study, failure: Failure) -> Finding | None:
    if not failure.nested_stack.line or not functions_of(failure):
        return None
    why = (
        "This line differentiates a result that has no graph. Recording is off inside a Function's backward."
    )
    return FUNCTION_BACKWARD(
        failure.nested_stack, why, fix="Compute that result under `torch.enable_grad()`."
    )


@explains("derivative for", "backward can only be called in training mode")
def no_derivative(study: Study, failure: Failure) -> Finding | None:
    # The message names a kernel. Look for its node, and else for an operation of that name.
    named = re.search(r"derivative for '?(?:aten::)?(\w+)|(cudnn RNN)", failure.message)
    wanted = re.sub(r"_| |backward$", "", named[1] or named[2]).lower() if named else "?"
    saved = failure.snapshot.saved
    found = [
        v
        for v in saved
        if not is_recorded_gradient(v)
        and any(node.lower().startswith(wanted + "backward") for node in saved[v].nodes)
    ]
    spellings = (wanted, wanted.replace("divide", "div"))  # a kernel's, and its operator's
    found = found or [value for value in graph_of(failure.roots) if value.op.replace("_", "") in spellings]
    if not named or not found:
        return None
    value = max(found, key=lambda value: value.serial)
    why = f"PyTorch has no derivative of `{named[1]}`, which this line needs."
    fix = lesson = None
    if named[2]:
        why = "This line ran a cuDNN RNN in evaluation mode, where it keeps nothing for backward."
        fix, lesson = "Run it under `torch.backends.cudnn.flags(enabled=False)`.", LIGHTNING
    elif "attention" in wanted:
        fix = "Run it under `sdpa_kernel(SDPBackend.MATH)`, from `torch.nn.attention`."
    return NO_DERIVATIVE(value.stack, why, marks={value: "no derivative"}, fix=fix, lesson=lesson)


@explains("is not differentiable with respect to argument")
def fixed_argument(study: Study, failure: Failure) -> Finding | None:
    argument = failure.message.partition("argument '")[2].partition("'")[0]
    why = (
        f"This operation has no derivative for `{argument}`, and the tensor given for it requires a gradient."
    )
    fix = "If that tensor is not meant to learn from here, `detach()` it. Else write the operation out."
    return NO_DERIVATIVE(failure.stack, why, fix=fix)


@explains("Legacy autograd function")
def called_as_a_module(study: Study, failure: Failure) -> Finding | None:
    fix = "Call `apply` on the class, and make `forward` and `backward` static methods."
    return FUNCTION_BACKWARD(
        failure.stack, "This line calls an instance of a Function.", fix=fix, band_aid=""
    )
