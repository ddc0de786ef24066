"""From a graph of any size to one that can be read: which modules to open, and which boxes to join.

A fold is one box that stands for a group of boxes. The functions here pass around a list of items, each a box
or a group that will be a fold. To open a group is to put its parts in its place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import groupby

from .chains import join_chains
from .foldable import Foldable, opened
from .graph import Box, Cause, Graph
from .groups import Group, Item, boxes_in, join_far_from_pins, join_repeats
from .scopes import shared_prefix

# Numbers of boxes.
COMFORTABLE = 15
NEIGHBOURHOOD = 10  # around a fault, in a report
TOLERABLE = 19  # before operations that have nothing in common are joined
MOST_BOXES = 300  # when the user asks for more, since Graphviz has no time-out
_WORTH_A_FOLD = 4  # plain operations in a row, even where there is room for them
_WORTH_A_CHAIN = 3  # trivial operations on one line, likewise
_WIDEST_ROW = 6  # of leaves

MOST_ARROWS = 5_000  # when the user asks for more; each counts once for every row that it passes


@dataclass(frozen=True)
class Folding:
    """`depth` and `expand` are those of `draw`."""

    depth: int | None = None
    expand: Collection[str] = ()
    around_fault: int = COMFORTABLE  # how many boxes to show if there is a fault to show

    @property
    def is_automatic(self) -> bool:
        return self.depth is None and not self.expand


def fold(whole: Graph, folding: Folding) -> tuple[Graph, Foldable]:
    """The graph to draw, and what it was folded from, with which the explorer opens its folds."""
    is_small = len(whole.boxes) <= COMFORTABLE
    foldable = Foldable(join_chains(whole, _WORTH_A_CHAIN if is_small else 1))
    graph = _folded(foldable, folding)
    causes = [cause for cause in graph.causes if not _is_shown(cause, graph, is_small)]
    prefix = shared_prefix(graph.boxes)
    remarks = [*graph.remarks, f"Module names continue from {prefix[:-1]}."] if prefix else graph.remarks
    return replace(graph, causes=causes, remarks=remarks, prefix=prefix), foldable


def _folded(foldable: Foldable, folding: Folding) -> Graph:
    graph = foldable.graph
    if not folding.is_automatic:
        _check_names(folding.expand, graph)
        graph = foldable.collapse(_as_asked(foldable, folding.depth, folding.expand))
        _check_size(len(graph.boxes), MOST_BOXES, "boxes")
        arrows = _rows_passed(graph)
        _check_size(arrows, MOST_ARROWS, "arrows, counting each once for every row that it passes")
        return graph
    limit = folding.around_fault if any(box.pinned for box in graph.boxes) else TOLERABLE
    if len(graph.boxes) > min(limit, COMFORTABLE):
        return foldable.collapse(_readable(foldable, limit))
    if any(box.fault for box in graph.boxes):
        items = _join_after_fault(foldable, opened(foldable.tree, lambda group: True))
        if any(isinstance(item, Group) for item in items):
            return foldable.collapse(items)
    return graph


def _is_shown(cause: Cause, graph: Graph, is_small: bool) -> bool:
    """Whether the picture names this line already, so that it need not be quoted underneath.

    A cut shows its code. In a small picture, a line number on a faulty box is enough.
    """
    texts = [arrow.label[0] for arrow in graph.arrows if arrow.fault]
    for box in graph.boxes:
        if is_small and box.fault:
            texts += [*box.details, *(note.text for note in box.notes)]
    return any(text == cause.line or text.endswith(" " + cause.line) for text in texts)


# When the user has asked for nothing.


def _readable(foldable: Foldable, limit: int) -> list[Item]:
    """Open the way to the fault, then whatever fits. If that is too much, join what is far from the fault."""
    items = opened(foldable.tree, lambda group: group.pinned or foldable.holds_one_box(group))
    items = _open_while_comfortable(foldable, items)
    items = _join_after_fault(foldable, _without_repeats(foldable, items))
    joined, keep = items, limit
    while keep and (foldable.count(joined) > limit or len(foldable.loose_leaves(joined)) > _WIDEST_ROW):
        keep -= 1
        joined = join_far_from_pins(items, keep, foldable.sources)
    return joined


def _without_repeats(foldable: Foldable, items: list[Item]) -> list[Item]:
    """Repeats are left apart only if they are few and there is room."""
    alike = Counter(item.signature for item in items if isinstance(item, Group))
    are_few = len(items) <= COMFORTABLE and max(alike.values(), default=0) < 4
    return items if are_few and foldable.count(items) <= COMFORTABLE else join_repeats(items)


def _join_after_fault(foldable: Foldable, items: list[Item]) -> list[Item]:
    """Fold the plain operations that follow the first fault, since they only carry it to the output."""
    faults = [index for index, item in enumerate(items) if not foldable.faulty.isdisjoint(boxes_in(item))]
    first = min([index for index in faults if items[index].pinned] or faults, default=len(items))
    shortest = 2 if len(foldable.graph.boxes) > COMFORTABLE else _WORTH_A_FOLD
    return foldable.join_plain(items, shortest, after=first)


def _open_while_comfortable(foldable: Foldable, items: list[Item]) -> list[Item]:
    """Open modules, outermost first, and those of one class together so that they still look alike."""
    refused: set[tuple[int, str, bool]] = set()
    while True:
        tidy = _without_repeats(foldable, items)
        candidates: dict[tuple[int, str, bool], set[Group]] = {}
        for group in tidy:
            if isinstance(group, Group) and group.scope and _is_worth_opening(foldable, group):
                candidates.setdefault((group.level, group.scope.kind, group.only_weights), set()).add(group)
        if not (untried := candidates.keys() - refused):
            return items
        _, kind, _ = key = min(untried)
        trial, needed = _try_opening(foldable, items, tidy, candidates[key])
        # A layer that differs from its repeated neighbours is worth a little more room.
        if needed <= (TOLERABLE if _has_repeats_of(tidy, kind) else COMFORTABLE):
            items = trial
        else:
            refused.add(key)


def _try_opening(
    foldable: Foldable, items: list[Item], tidy: list[Item], groups: set[Group]
) -> tuple[list[Item], int]:
    """`items` with `groups` open, and how many boxes that takes. `tidy` is `items` with repeats joined."""
    trial = opened(opened(items, groups.__contains__), foldable.holds_one_box)
    if len(groups) > 1:  # opening them only to fold their insides together would show nothing
        return trial, foldable.count(tidy) + foldable.count(trial) - foldable.count(items)
    needed = foldable.count(_without_repeats(foldable, trial))
    names = {group.scope.name for group in groups if group.scope}
    # Without a trace, a frozen layer's operations belong to no module. They show where it lies.
    if needed > COMFORTABLE and names & foldable.modules_with_unlinked_weights:
        trial = foldable.join_plain(trial, _WORTH_A_FOLD)
        needed = foldable.count(_without_repeats(foldable, trial))
    return trial, needed


def _has_repeats_of(items: list[Item], kind: str) -> bool:
    repeated = (part for item in items if isinstance(item, Group) and item.repeats > 1 for part in item.parts)
    return any(isinstance(part, Group) and part.scope and part.scope.kind == kind for part in repeated)


def _is_worth_opening(foldable: Foldable, group: Group) -> bool:
    """A plain layer such as Linear says more as one box than as an operation and its weights."""
    if group.only_weights and not group.partial and len({box.signature for box in group.boxes}) == 1:
        return False
    has_weights = any(box.leaf_state or box in foldable.leaves_used for box in group.boxes)
    return not has_weights or any(isinstance(part, Group) for part in group.parts)


# When the user has given `depth` or `expand`.


def _as_asked(foldable: Foldable, depth: int | None, expand: Collection[str]) -> list[Item]:
    # For each box in a module that `expand` names, how many scopes lie around that module.
    asked_level = {
        box: level
        for box in foldable.graph.boxes
        for level, scope in enumerate(box.scopes)
        if any(_matches(scope.name, name) for name in expand)
    }

    def should_open(group: Group) -> bool:
        # A checkpoint or Function is not counted as a level: it opens with the module around it.
        slack = 1 if group.scope and group.scope.frame else 0
        level = sum(not scope.frame for scope in group.boxes[0].scopes[: group.level])
        is_shallow = depth is not None and level < depth + slack
        is_named = any(asked_level.get(box, -2) >= group.level - slack for box in group.boxes)
        return is_shallow or is_named or group.pinned or foldable.holds_one_box(group)

    items = opened(foldable.tree, should_open)
    if depth is None:  # what was asked for stays as it is, and the rest is tidied
        runs = groupby(items, lambda item: boxes_in(item)[0] in asked_level)
        items = [item for is_asked, run in runs for item in (run if is_asked else join_repeats(list(run)))]
    return join_repeats(items) if foldable.count(items) > MOST_BOXES else items


def _matches(name: str, wanted: str) -> bool:
    return name == wanted or name.endswith("." + wanted)


def _check_names(expand: Collection[str], graph: Graph) -> None:
    names = {scope.name for box in graph.boxes for scope in box.scopes} if expand else set()
    for wanted in expand:
        if not any(_matches(name, wanted) for name in names):
            close = ", ".join(get_close_matches(wanted, sorted(names), 5, 0)) or "none"
            raise ValueError(f"No module named {wanted!r} is in this graph. The nearest names: {close}.")


def _check_size(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(
            f"That would take {count:,} {things}, and the limit is {limit:,}. "
            "Choose a smaller depth, or expand a smaller module."
        )


def _rows_passed(graph: Graph) -> int:
    """What layout pays for: Graphviz gives an arrow a hidden box in each row between its ends."""
    sources = graph.sources()
    row: dict[Box, int] = {}
    for box in graph.boxes:
        row[box] = 1 + max((row.get(source, 0) for source in sources[box]), default=0)
    for box in reversed(graph.boxes):  # a weight sits just above its first user
        for source in sources[box]:
            if not sources[source]:
                row[source] = row[box] - 1
    return sum(max(row[arrow.target] - row[arrow.source], 1) for arrow in graph.arrows)
