"""What to say about a cut in the graph. The rules that find one are in several families."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..analysis.cuts import Blockage, ancestry
from ..analysis.naming import listed, quoted
from ..record import NO_STACK, Call, Cut, Leaf, Stack, Value
from .catalogue import CHECKPOINT, HIGHER, LIGHTNING, NO_GRAD_FN, REWRAP, Code
from .finding import Finding

_CONSEQUENCES = ("weight-unused", "grad-is-none", "unused-input", "weight-not-optimized")
GRAPH_CUT = Code(
    "graph-cut",
    lesson=NO_GRAD_FN,
    fix="Stay in differentiable torch operations from the weights to the loss.",
    band_aid=REWRAP,
    supersedes=_CONSEQUENCES,
)
RECORDING_OFF = Code(
    "recording-off",
    lesson=NO_GRAD_FN,
    fix="Run this part with recording on, and switch it off only to evaluate.",
    band_aid=REWRAP,
    supersedes=_CONSEQUENCES,
)
MISSING_CREATE_GRAPH = Code(
    "missing-create-graph",
    lesson=HIGHER,
    fix="Compute the gradient with `torch.autograd.grad(..., create_graph=True)`.",
    band_aid="`retain_graph=True`, or `requires_grad_()` on the gradient: neither gives it a history.",
    supersedes=_CONSEQUENCES,
)
NO_INPUT_GRAD = Code(
    "checkpoint-no-input-grad",
    lesson=CHECKPOINT,
    fix="Use `checkpoint(..., use_reentrant=False)`.",
    band_aid=REWRAP,
    supersedes=_CONSEQUENCES,
)

_FIXES = {
    Cut.DISCRETE: "Use the scores themselves, with `cross_entropy` or a sigmoid, say, and keep hard choices "
    "for metrics. If the model needs the hard value `y` of `x`, write `x + (y - x).detach()`.",
    Cut.COPIED: (
        "Use the tensor as it is. Join several with `torch.stack` or `torch.cat`, and convert with `.to()`."
    ),
    Cut.DETACHED: "Give the loss the tensor itself, and detach only a copy that you log or keep.",
    Cut.ESCAPED: "Do this with torch operations on the tensor. Take plain numbers only for logging.",
    Cut.CONSTANT: "The function is linear in that input, so this derivative is zero: use a curved one.",
}


def explain_cut(
    blockage: Blockage,
    consequence: str,
    roots: Iterable[Value],
    surfaced: Stack = NO_STACK,
    weights: Iterable[Leaf] | None = None,
) -> Finding:
    """`consequence` is the last sentence. `weights` suffer from the cut: by default, all behind it."""
    cut, roots = blockage.cut, tuple(roots)
    finding = _explanation(cut, quoted(next(iter(cut.cut_from()), cut))).noticed_at(surfaced)
    if cut.cut is Cut.DETACHED and _leaves_pytorch(cut, roots):  # without the `detach`, NumPy would refuse it
        finding = replace(finding, fix=_FIXES[Cut.ESCAPED])
    weights = tuple(blockage.leaves if weights is None else weights)
    finding = finding.about(weights=weights, roots=roots, marks={cut: ""})
    return replace(finding, why=f"{finding.why} {consequence}")


def _leaves_pytorch(cut: Value, roots: Iterable[Value]) -> bool:
    """Whether the cut's result goes on to the loss as plain numbers, as in `x.detach().numpy()`."""
    plain_numbers = [value for value in ancestry(roots) if value.shape is None and value.lost_graph]
    return cut in ancestry(plain_numbers)


def gets_no_gradient(leaves: Iterable[Leaf], loss: Value) -> str:
    """The usual consequence."""
    return f"So no gradient from {quoted(loss)} can reach {listed(leaves)}."


def _explanation(cut: Value, source: str) -> Finding:
    """`source` names the tensor whose graph ends at the cut."""
    assert cut.cut
    if cut.cut is Cut.NO_GRAD:
        return _recording_off(cut, source)
    if cut.cut is Cut.INFERENCE:
        why = f"This line used {source} in inference mode, where nothing is recorded."
        fix = "Move this out of inference mode; `enable_grad()` cannot undo that mode."
        modules = (call.module for call in cut.stack.call.path) if cut.stack.call else ()
        if any("LightningModule" in module.path[0].classes for module in modules if module):
            fix += " In Lightning, use `Trainer(inference_mode=False)` with `torch.enable_grad()`."
        return RECORDING_OFF(cut.stack, why, fix=fix)
    if cut.cut is Cut.GRADIENT:
        why = (
            "Without `create_graph=True`, "
            f"this line gives the gradient of {source} as numbers with no history."
        )
        return MISSING_CREATE_GRAPH(cut.cut_by, why, related=cut.line)
    if cut.cut is Cut.INSIDE and cut.in_function:
        return _unrecorded_function(cut.in_function)
    why = f"`{cut.op}` ends the graph of {source}: {cut.cut.value}."
    return GRAPH_CUT(cut.stack, why, fix=_FIXES.get(cut.cut))


def _recording_off(cut: Value, source: str) -> Finding:
    if library_line := cut.cut_by.library_line:
        why = f"`{library_line.package}` had switched recording off when this line used {source}."
        cause = cut.stack._replace(library_line=library_line)
        lesson = LIGHTNING if "lightning" in library_line.package else None
        return RECORDING_OFF(cause, why, fix="Put this part under `torch.enable_grad()`.", lesson=lesson)
    if cut.line and cut.line == cut.cut_by.line:  # one call both switched it off and used the tensor
        why = f"PyTorch runs this call without recording, and it uses {source}."
        fix = "Use a form of it that has a gradient, such as a distribution's `rsample()` for `sample()`."
        return RECORDING_OFF(cut.stack, why, fix=fix)
    if cut.cut_by.line:
        why = f"Recording was switched off at this line, and it was still off when {source} was used."
        return RECORDING_OFF(cut.cut_by, why, related=cut.line)
    return RECORDING_OFF(cut.stack, f"Recording was off when {source} was used.")


def _unrecorded_function(call: Call) -> Finding:
    kind = "this reentrant checkpoint" if call.is_checkpoint else f"`{call.kind}`"
    if call.input_requires_grad:
        why = (
            f"Only the tensors that {kind} returns, alone or in a tuple, get a graph. "
            "This one left it another way."
        )
        fix = "Return the tensor itself from `forward`."
    else:
        why = (
            f"No input of {kind} requires a gradient, "
            "so its output has no graph, whatever weights are inside."
        )
        fix = "Pass the weights to `apply` too."
    if call.is_checkpoint:
        fix = NO_INPUT_GRAD.fix
        if library_line := call.stack.library_line:
            fix = f"Pass `use_reentrant=False` where you switch on checkpointing in `{library_line.package}`."
    return NO_INPUT_GRAD(call.stack, why, fix=fix)
