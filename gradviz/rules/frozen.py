"""The program wants a gradient for something that does not require one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..analysis.cuts import cuts_above
from ..analysis.naming import listed, quoted
from ..analysis.study import Study
from ..record import NO_STACK, Failure, Leaf, Optimizer, Stack, Value
from .catalogue import CHECKPOINT, GRAPH, REWRAP, UPDATE_IN_PLACE, Code, explains, watches
from .finding import Finding

NOTHING_REQUIRES_GRAD = Code(
    "nothing-requires-grad",
    lesson=CHECKPOINT,
    fix="Leave `requires_grad` on for what you differentiate, from before the forward pass.",
    band_aid=REWRAP,
    supersedes=("weight-unused",),
)
NOT_FLOATING = Code(
    "not-floating-point",
    lesson=GRAPH,
    fix="Make it a float first: write `1.0` for `1`, or call `.float()`.",
    band_aid="Casting indices or labels to float: they need no gradient.",
)


@watches
def optimizer_has_nothing_to_train(study: Study) -> Iterator[Finding]:
    held: dict[Optimizer, list[Leaf]] = defaultdict(list)
    for leaf in study.weights if study.training.passes else ():
        if leaf.optimizer and study.history_of(leaf).update:
            held[leaf.optimizer].append(leaf)
    for leaves in held.values():
        frozen = [leaf for leaf in leaves if study.fates[leaf] == "frozen"]
        never_required = [
            leaf for leaf in frozen if not (leaf.is_parameter or leaf.requires_grad_set_at.line)
        ]
        if never_required or frozen == leaves:
            yield all_frozen(never_required or frozen, None)


@explains("does not require grad", "requires_grad=False")
def input_without_grad(study: Study, failure: Failure) -> Finding | None:
    """For `autograd.grad` and `inputs=`. If the output has no graph either, no_graph.py explains that."""
    if not failure.backward or not all(root.requires_grad for root in failure.roots):
        return None
    value = next((value for value in failure.backward.inputs if not value.requires_grad), None)
    return without_grad(value, failure.roots) if value else None


@explains("dtype can require gradients", "requires gradients must be floating point")
def not_floating(study: Study, failure: Failure) -> Finding | None:
    why = "This line asks for the gradient of whole numbers or booleans, which have no slope."
    return NOT_FLOATING(failure.stack, why)


def all_frozen(leaves: list[Leaf], loss: Value | None) -> Finding:
    """These weights are all frozen. The newest are the likeliest to be meant: a head, or adapters."""
    newest = min(leaves, key=lambda leaf: (not leaf.requires_grad_set_at.line, -leaf.value.serial))
    stack, roots = newest.requires_grad_set_at, [loss] if loss else []
    if newest.value.requires_grad:
        why = (
            f"{quoted(newest)} was made to require a gradient only here, after it had been used. "
            "Recording is not retroactive."
        )
        return NOTHING_REQUIRES_GRAD(stack, why, roots=roots)
    if not stack.line and not newest.is_parameter:
        return never_required_grad(newest.value, roots)
    leaves = sorted(
        (x for x in leaves if x.requires_grad_set_at.line == stack.line), key=lambda leaf: -leaf.value.serial
    )
    why = f"This line froze {listed(leaves)}." if stack.line else f"The trace found {listed(leaves)} frozen."
    why += f" That leaves {quoted(loss) if loss else 'their optimizer'} with nothing to train."
    marks = {newest.value: _frozen_at(stack)}
    return NOTHING_REQUIRES_GRAD(
        stack, why, roots=roots, marks=marks, weights=leaves, fix=_library_fix(stack)
    )


def _library_fix(frozen_at: Stack) -> str | None:
    """Some libraries freeze weights for you."""
    line = frozen_at.library_line
    if line and line.function == "toggle_optimizer":
        return "Call `untoggle_optimizer` after that optimizer's step, before you toggle the other."
    if line and line.package == "peft":
        return (
            "If you load the adapter, pass `is_trainable=True`: by default PEFT loads it frozen. "
            "If you have merged or disabled it, train before you do that."
        )
    return None


def _frozen_at(stack: Stack) -> str:
    return f"frozen at line {stack.line.line}" if stack.line else "frozen"


def never_required_grad(value: Value, roots: list[Value]) -> Finding:
    if "int" in str(value.dtype).removeprefix("torch.") and not value.lost_graph:
        why = f"{quoted(value)} holds whole numbers, which cannot have a gradient."
        fix = "If they are indices, ask about their embeddings. Else make them floats."
        return NOT_FLOATING(NO_STACK, why, related=value.line, roots=roots, fix=fix)
    why = f"{quoted(value)} was made here without `requires_grad=True`. Autograd records nothing for it."
    return NOTHING_REQUIRES_GRAD(value.stack, why, roots=roots, marks={value: "does not require a gradient"})


def without_grad(value: Value, roots: list[Value]) -> Finding:
    """Why `value`, whose gradient the program wants, does not require one."""
    if value.leaf and value.leaf.requires_grad_set_at.line:
        why = f"This line froze {quoted(value)}. The program then asks for its gradient."
        fix = "Ask only about the tensors that require a gradient, or leave this one unfrozen."
        marks = {value: _frozen_at(value.leaf.requires_grad_set_at)}
        return NOTHING_REQUIRES_GRAD(value.leaf.requires_grad_set_at, why, roots=roots, marks=marks, fix=fix)
    cut = next(iter(cuts_above([value])), None)
    if cut and cut.line and cut.line.same_line(value.line) and value.from_gradient:
        why = (
            f"This update makes a new {quoted(value)}, which no longer requires a gradient. "
            "The leaf is left behind."
        )
        return NOTHING_REQUIRES_GRAD(value.stack, why, roots=[value], fix=UPDATE_IN_PLACE)
    return never_required_grad(value, roots)
