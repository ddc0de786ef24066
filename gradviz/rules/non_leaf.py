"""The result of an operation, where the program needed a leaf."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.kept_graphs import is_growing
from ..analysis.naming import listed, quoted
from ..analysis.study import Study
from ..record import EmptyRead, Failure, Value, graph_of, leaves_of
from .catalogue import GUARD, NON_LEAF, RETAIN, UPDATE_IN_PLACE, Code, explains, watches
from .finding import Finding

OPTIMIZED = Code(
    "non-leaf-optimized",
    lesson=NON_LEAF,
    fix="Move, cast and scale first, and ask for a gradient last. Or optimize the leaf, and derive this "
    "tensor from it at every step.",
    band_aid="Handing over the original while the model keeps using a copy that was made once.",
)
NON_LEAF_GRAD = Code(
    "non-leaf-grad",
    lesson=NON_LEAF,
    fix="To train it, make it the leaf: ask for a gradient last. "
    "To inspect it, call `retain_grad()` before backward.",
    band_aid=GUARD,
    supersedes=("graph-grows",),
)
MISUSED = Code(
    "non-leaf-misused",
    lesson=NON_LEAF,
    fix="Keep `detach()` of it, if you want only the numbers.",
    band_aid="Wrapping the result in a new `nn.Parameter`: the optimizer keeps the old one.",
)
STALE_COPY = Code(
    "stale-copy",
    lesson=NON_LEAF,
    fix="Compute it inside the loop, or make the moved tensor itself the leaf.",
    band_aid=RETAIN,
    supersedes=("non-leaf-grad", "graph-grows"),
)
_OLD = 3  # steps


def _is_not_a_leaf(value: Value) -> str:
    made = f"`{value.op}` made it" if value.line else "an operation made it"
    return f"{quoted(value)} is not a leaf: {made} from a tensor that already required a gradient."


def _non_leaf_in(failure: Failure) -> Value | None:
    return next((value for value in failure.operands if value.requires_grad and not value.leaf), None)


@explains("optimize a non-leaf")
def optimized(study: Study, failure: Failure) -> Finding | None:
    if not (value := _non_leaf_in(failure)):
        return None
    why = f"{_is_not_a_leaf(value)} Backward leaves its `.grad` as `None`, so the optimizer refuses it."
    return OPTIMIZED(value.stack, why, marks={value: "the optimizer refuses it"})


@explains("flags of leaf variables", "deepcopy", "serialize non-leaf")
def treated_as_a_leaf(study: Study, failure: Failure) -> Finding | None:
    if not (value := _non_leaf_in(failure)):
        return None
    if failure.says("flags of leaf variables"):
        why = f"{_is_not_a_leaf(value)} Its `requires_grad` follows from its inputs, and cannot be set."
        fix = "Remove this line. To use the numbers as a constant, take `detach()`."
        return MISUSED(failure.stack, why, marks={value: "not a leaf"}, fix=fix)
    why = f"{_is_not_a_leaf(value)} It was kept with its graph, and a graph cannot be copied."
    return MISUSED(value.stack, why, marks={value: "not a leaf"})


@explains("as parameter '")
def assigned_to_a_parameter(study: Study, failure: Failure) -> Finding | None:
    if not issubclass(failure.kind, TypeError):
        return None
    why = "This line assigns a plain tensor where a module has a parameter. The parameter would be lost."
    fix = (
        "To set its numbers, use `weight.copy_(new)` under `torch.no_grad()`. If the gradient must reach "
        "what `new` was computed from, pass it to `torch.func.functional_call`."
    )
    return MISUSED(failure.stack, why, fix=fix)


def grad_not_kept(read: EmptyRead) -> Finding:
    """The program read the `.grad` of a result."""
    value = read.owner
    why = f"{_is_not_a_leaf(value)} Backward passes through it, and leaves its `.grad` as `None`."
    marks = {value: "not a leaf: .grad stays None"}
    fix = UPDATE_IN_PLACE if value.from_gradient else None  # an update such as `w = w - lr * w.grad` made it
    return NON_LEAF_GRAD(
        value.stack, why, surfaced=read.stack, roots=[value], marks=marks, fix=fix, is_final=True
    )


@watches
def stale_copy(study: Study) -> Iterator[Finding]:
    """A tensor was derived from weights once, and is still used after they have moved on."""
    if not study.passes:
        return
    last = study.passes[0]
    if last.roots[0].oldest_step > last.step - _OLD or any(map(is_growing, graph := graph_of(last.roots))):
        return
    operands = dict.fromkeys(parent for v in graph if v.step >= last.step - 1 for parent in v.next_values())
    for value in operands:
        is_view = value.storage and value.storage.leaf  # which follows its weight
        if value.leaf or is_view or value.step > last.step - _OLD:
            continue
        if moved := [x for x in leaves_of([value]) if x.last_update and x.last_update.serial > value.serial]:
            why = (
                f"{quoted(value)} was computed once from {listed(moved)}. "
                "Updates change the leaf, but the loss keeps using this old result."
            )
            marks = {value: "computed once, never refreshed"}
            yield STALE_COPY(value.stack, why, surfaced=last.stack, roots=last.roots, marks=marks)
