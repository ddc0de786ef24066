"""Autograd is called with the wrong thing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..analysis.cuts import blockages
from ..analysis.naming import listed, quoted, shape_text
from ..analysis.study import Study
from ..analysis.terms import is_one_number
from ..analysis.unseen_lines import where_stored
from ..record import NO_STACK, Cut, Failure, Saves, Value, upstream
from .catalogue import GRAPH, NO_GRAD_FN, Code, explains, watches
from .finding import Finding

NOT_SCALAR = Code(
    "loss-not-scalar",
    lesson=GRAPH,
    fix="Reduce the loss to one number, with `.mean()` or `.sum()`.",
    band_aid="`backward(torch.ones_like(loss))`: it sums, so a term that was one number counts many times.",
)
GRADIENT_ARGUMENT = Code(
    "gradient-argument",
    lesson=GRAPH,
    fix="For a scalar loss, pass nothing. To choose what gets a gradient, pass `inputs=`.",
    band_aid="Reshaping the argument until it fits: it multiplies the gradient.",
)
NUMPY_ON_GRAPH = Code(
    "numpy-on-graph",
    lesson=NO_GRAD_FN,
    fix="If the result feeds the loss, use the torch function. If it is only to look at, `detach()` first.",
    band_aid="`.detach().numpy()` on the way to the loss: it cuts the graph.",
)
INFERENCE_TENSOR = Code(
    "inference-tensor",
    lesson=NO_GRAD_FN,
    fix="Make it under `torch.no_grad()` instead, or `clone()` it outside inference mode.",
    band_aid="Extending inference mode over the training step: then nothing is recorded.",
)


@explains("only for scalar outputs")
def not_scalar(study: Study, failure: Failure) -> Finding | None:
    root = next((root for root in failure.roots if not is_one_number(root)), None)
    if not failure.backward or not root:
        return None
    why = (
        f"{quoted(root)} has shape {shape_text(root.shape)}. "
        "Backward starts from one number, unless told how to weigh several."
    )
    if failure.backward.op == "grad":
        fix = "Differentiate the sum, or pass `grad_outputs=torch.ones_like(...)`, which is the same."
        return NOT_SCALAR(failure.stack, why, related=root.line, marks={root: "not a scalar"}, fix=fix)
    terms = root.parents if root.saves is Saves.NOTHING else ()  # of a sum
    term = next((term for term in terms if term.shape and term.line), None)
    if term and any(other.shape == () for other in terms):
        why = (
            f"{quoted(term)} has shape {shape_text(term.shape)}, and so has the sum {quoted(root)}. "
            "Backward starts from one number."
        )
        fix = f"Reduce {quoted(term)} to one number before you add it."
        return NOT_SCALAR(term.stack, why, related=root.line, marks={term: "not a scalar"}, fix=fix)
    return NOT_SCALAR(root.stack, why, marks={root: "not a scalar"})


@explains("only for real scalar outputs")
def not_real(study: Study, failure: Failure) -> Finding | None:
    root = next((root for root in failure.roots if "complex" in str(root.dtype)), None)
    if root is None:
        return None
    why = f"{quoted(root)} is complex, so it has no lower or higher."
    return NOT_SCALAR(root.stack, why, fix="Make the loss real, with `.abs()` or `.real`.", band_aid="")


@explains("Mismatch in shape")
def gradient_argument(study: Study, failure: Failure) -> Finding | None:
    if not failure.backward:
        return None
    root = failure.roots[0]
    why = (
        f"The tensor passed here is taken as the gradient arriving at {quoted(root)}. "
        f"So it must have its shape: {shape_text(root.shape)}."
    )
    return GRADIENT_ARGUMENT(failure.stack, why)


@explains("numpy() on Tensor that requires grad")
def numpy_on_graph(study: Study, failure: Failure) -> Finding | None:
    if not failure.operands:
        return None
    value = failure.operands[0]
    why = f"This line hands {quoted(value)} to NumPy. Autograd cannot follow it there, so PyTorch refuses."
    marks = {value: "handed to NumPy"}
    if value.freed_by and (kept := where_stored(value)) not in (value.stack, NO_STACK):
        why = (
            f"This line keeps {quoted(value)} with its graph. NumPy is handed it later, and PyTorch refuses."
        )
        return NUMPY_ON_GRAPH(kept, why, marks=marks, fix="Keep `.item()` or `.detach()` of it.")
    return NUMPY_ON_GRAPH(failure.stack, why, marks=marks)


@explains("Inference tensors", "inference tensor")
def inference_tensor(study: Study, failure: Failure) -> Finding | None:
    def viewed(value: Value) -> list[Value]:
        return [parent for parent in value.parents if value.storage and parent.storage is value.storage]

    value = next((value for value in upstream(failure.operands, viewed) if value.inference), None)
    if value is None:
        return None
    why = (
        f"{quoted(value)} was made here in inference mode. "
        "Such a tensor can never take part in a recorded graph."
    )
    finding = INFERENCE_TENSOR(value.stack, why, roots=[value], marks={value: "made in inference mode"})
    unrecorded = (blockage for blockage in blockages([value]) if blockage.cut.cut is Cut.INFERENCE)
    behind = (leaf for blockage in unrecorded for leaf in blockage.leaves)
    if failure.says("Setting requires_grad") and (leaves := tuple(dict.fromkeys(behind))):
        return replace(
            finding,
            why=f"{why} Nor could a copy of it pass a gradient on to {listed(leaves)}.",
            fix="Compute it outside inference mode, with recording on.",
            band_aid="`.clone().requires_grad_()`: it ends the error, and no weight before it learns.",
        ).about(weights=leaves)
    return finding


@watches
def loss_as_its_own_gradient(study: Study) -> Iterator[Finding]:
    """`loss.backward(loss)` raises nothing, since a scalar has the shape of its own gradient."""
    for backward in study.passes if study.training.steps else ():
        loss, is_equal = backward.roots[0], study.training.given_its_loss.get(backward.stack.line)
        if (
            is_equal
            and is_one_number(loss)
            and loss in upstream(backward.root_gradients, lambda v: v.parents)
        ):
            why = (
                "The argument of `backward` multiplies every gradient, "
                f"and here it is {quoted(loss)} itself. "
                "So the steps shrink as the loss nears zero, and point the wrong way when it is negative."
            )
            fix = "Call `backward()` with no argument."
            yield GRADIENT_ARGUMENT(backward.stack, why, roots=[loss], fix=fix, band_aid="", is_final=True)
