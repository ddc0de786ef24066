"""A gradient with respect to a tensor that the output was not computed from."""

from __future__ import annotations

from ..analysis.cuts import MOST_CUTS, Blockage, ancestry, cuts_above, is_recorded_gradient
from ..analysis.naming import quoted
from ..analysis.study import Study
from ..record import BackwardPass, Failure, Value, graph_of
from .catalogue import HIGHER, Code, explains
from .cuts import explain_cut
from .finding import Finding

UNUSED_INPUT = Code(
    "unused-input",
    lesson=HIGHER,
    fix="Make the tensor first, require its gradient, and compute the output from that very tensor.",
    band_aid="`allow_unused=True`: you get `None` in place of the gradient that you wanted.",
    supersedes=("grad-is-none",),
)


@explains("not have been used in the graph", "NoneType")
def unused_input(study: Study, failure: Failure) -> Finding | None:
    """PyTorch raises, or `allow_unused=True` hands the program a None that it then trips over."""
    record = study.record
    backward = failure.backward if failure.says("not have been used in the graph") else None
    if failure.says("NoneType") and record.passes and record.passes[-1].gave_none:
        backward = record.passes[-1]
    if backward is None:
        return None
    used = set(graph_of(backward.roots))
    value = next((value for value in backward.inputs if value not in used), None)
    if value is None and any(map(is_recorded_gradient, used)):
        why = (
            "The first derivative does not depend on this input. "
            "The function is linear in it, so the next one is zero."
        )
        fix = "Use a curved function, or pass `materialize_grads=True` if zero is the answer that you expect."
        return UNUSED_INPUT(backward.stack, why, fix=fix)
    return why_unused(value, backward) if value else None


def why_unused(value: Value, backward: BackwardPass) -> Finding:
    """Why the pass did not reach `value`: a cut, a late `requires_grad_()`, or a mix-up with a copy of it."""
    name, root, roots = quoted(value), quoted(backward.roots[0]), [*backward.roots, value]
    for cut in cuts_above(backward.roots)[:MOST_CUTS]:
        if value in graph_of(cut.cut_from()):
            return explain_cut(Blockage([cut], []), f"So {root} is not connected to {name}.", backward.roots)
    past, marks = set(ancestry(backward.roots)), {value: "the output does not use it"}
    leaf = value.leaf
    if (
        leaf
        and leaf.requires_grad_set_at.line
        and any(old.leaf is leaf or old in value.parents for old in past)
    ):
        why = (
            f"{name} requires a gradient only from this line on. "
            f"{root} had been computed from it already, unrecorded."
        )
        return UNUSED_INPUT(leaf.requires_grad_set_at, why, roots=roots, marks=marks)
    shared = next((old for old in ancestry(value.parents) if old in past), None)
    if shared:
        why = (
            f"This line makes {name}, a new tensor. "
            f"{root} was computed from {quoted(shared)}, and not from it."
        )
        return UNUSED_INPUT(value.stack, why, roots=roots, marks=marks)
    if not (leaf and leaf.is_parameter) and value.line:
        why = f"This line makes {name}. {root} was computed without it."
        return UNUSED_INPUT(value.stack, why, roots=roots, marks=marks)
    why = f"This line asks for a gradient for {name}. {root} was computed without it."
    fix = "Leave it out of the inputs, or use it in the forward pass."
    return UNUSED_INPUT(backward.stack, why, roots=backward.roots, marks=marks, fix=fix)
