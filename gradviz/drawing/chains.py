"""Views, casts and arithmetic with a constant say little, so they share a box with their neighbour.

`h = layer(x).view(-1).float()` is such a chain of operations, and is drawn as one box.
"""

from __future__ import annotations

from dataclasses import replace

from ..record import Line
from .graph import Box, Graph
from .groups import Group

VIEWS = frozenset(
    {"t", "view", "unsafe_view", "reshape", "transpose", "permute", "expand", "getitem", "select", "alias"}
)
_OTHER_VIEWS = (
    "flatten unflatten squeeze unsqueeze contiguous view_as expand_as reshape_as movedim narrow .T .mT"
)
_CASTS = "to type type_as float double half bfloat16"
_TRIVIAL = VIEWS | {*_OTHER_VIEWS.split(), *_CASTS.split()}
_ARITHMETIC = frozenset(["add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "neg"])


def join_chains(graph: Graph, fewest: int) -> Graph:
    """Joins the chains that have at least `fewest` trivial operations."""
    chains = [chain for chain in _chains(graph) if sum(map(_is_trivial, chain)) >= fewest]
    if not chains:
        return graph
    joined = {chain[-1]: _one_box(chain) for chain in chains}
    drawn_as = {box: joined[chain[-1]] for chain in chains for box in chain}
    arrows = {}
    for arrow in graph.arrows:
        source, target = drawn_as.get(arrow.source, arrow.source), drawn_as.get(arrow.target, arrow.target)
        if source is arrow.source and target is arrow.target:
            arrows[source, target] = arrow
        elif source is not target:
            arrows[source, target] = replace(arrow, source=source, target=target)
    boxes = [joined.get(box, box) for box in graph.boxes if box in joined or box not in drawn_as]
    return replace(graph, boxes=boxes, arrows=list(arrows.values()))


def _is_trivial(box: Box) -> bool:
    assert box.value  # nothing is folded yet
    if box.value.op in _ARITHMETIC:  # trivial if its other operand is a constant number
        return sum(parent.requires_grad or bool(parent.shape) for parent in box.value.parents) <= 1
    return box.value.op in _TRIVIAL


def _chains(graph: Graph) -> list[list[Box]]:
    """Each has at most one operation that is not trivial, and only its last result is used elsewhere."""
    users: dict[Box, list[Box]] = {box: [] for box in graph.boxes}
    for arrow in graph.arrows:
        users[arrow.source].append(arrow.target)
    chain_ending_at = {box: [box] for box in graph.boxes}
    for box in graph.boxes:
        if len(users[box]) != 1 or not _can_join(box, users[box][0]):
            continue
        chain, next_chain = chain_ending_at[box], chain_ending_at[users[box][0]]
        if all(map(_is_trivial, chain)) or all(map(_is_trivial, next_chain)):
            next_chain[-1:-1] = chain_ending_at.pop(box)
    return [chain for chain in chain_ending_at.values() if len(chain) > 1]


def _can_join(box: Box, user: Box) -> bool:
    first, second = box.value, user.value
    if not (first and second and first.line and second.line) or box.root or box.look is not user.look:
        return False
    if any(b.leaf_state or b.blamed or b.fault for b in (box, user)) or first.cut or second.cut:
        return False
    if first.name or first.stack.call is not second.stack.call:
        return False
    if first.line == second.line:  # a library's function runs several operations, and so does a loop
        return not first.stack.is_direct
    return _lies_within(first.line, second.line)


def _lies_within(inner: Line, outer: Line) -> bool:
    if not (inner.span and outer.span and inner.file == outer.file):
        return False
    return outer.span[:2] <= inner.span[:2] and inner.span[2:] <= outer.span[2:]


def _one_box(chain: list[Box]) -> Box:
    """It has the name and the shape of the last result, and the operation that matters most."""
    chain.sort(key=lambda box: box.value.serial if box.value else 0)
    last = chain[-1]
    main = next((box for box in chain if not _is_trivial(box)), last)
    assert main.value and last.value
    own_kind = last.value.grad_fn or last.value.op
    return replace(
        last,
        name=main.name if last.name == last.value.op else last.name,
        details=[
            f"{main.value.grad_fn or main.value.op} + {len(chain) - 1} more",
            *(part for part in last.details if part != own_kind),
        ],
        notes=list(dict.fromkeys(note for box in chain for note in box.notes)),
        signature=tuple(box.signature for box in chain),
        freed=any(box.freed for box in chain),
        group=Group(list(chain)),
    )
