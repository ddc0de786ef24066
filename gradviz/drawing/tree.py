"""What each fold of a picture opens into, down to the single tensors. The explorer gets this whole tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .fold import COMFORTABLE
from .foldable import Foldable, cut_notes, opened
from .graph import Box, Graph, Look
from .groups import Group, Item, join_repeats
from .summary import summary

_MOST_PARTS = 30  # that one click shows; more are first shown as ranges


@dataclass(eq=False, slots=True)
class Branch:
    """A tensor, or a fold with its parts."""

    box: Box
    fold: Branch | None  # the one around it
    parts: list[Branch] = field(default_factory=list)
    is_open: bool = False  # the still picture shows its parts
    is_shared: bool = False  # a weight that several folds use, and that none of them can hold

    def walk(self) -> Iterator[Branch]:
        """This branch, then all that is in it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def path(self) -> list[Branch]:
        """The folds around it, the outermost first, and then itself."""
        return [*(self.fold.path if self.fold else ()), self]


class FoldTree:
    """Until a fold is opened or closed, it shows what the still picture does."""

    def __init__(self, still: Graph, foldable: Foldable) -> None:
        self._foldable = foldable
        self._branch_of: dict[Box, Branch] = {}
        # The leaves that the still picture shows outside every fold.
        in_still = (box.group.boxes if box.group else [box] for box in still.boxes)
        self._loose = {box for boxes in in_still for box in boxes if box in foldable.users}
        self._cut_into = {arrow.target: arrow for arrow in foldable.graph.arrows if arrow.fault}
        self._top = [self._grow(box, None) for box in still.boxes]
        self._wrap_open_modules(foldable.tree, self._top, None)
        for leaf in reversed(foldable.users):
            if leaf not in self._loose:
                self._place_leaf(leaf)

    def branches(self) -> list[Branch]:
        """Each fold comes before its parts."""
        return [branch for top in self._top for branch in top.walk()]

    def _grow(self, box: Box, fold: Branch | None) -> Branch:
        branch = self._branch_of[box] = Branch(box, fold)
        if box.group:
            branch.parts = [self._grow(self._box_for(item), branch) for item in self._parts(box.group)]
        return branch

    def _wrap_open_modules(self, items: list[Item], level: list[Branch], fold: Branch | None) -> None:
        """A module that the still picture has opened becomes an open fold, so that it can be closed.

        `level` has the branches that lie directly in `fold`, and is changed in place.
        """
        depth = len(fold.path) if fold else 0
        operations = len(self._foldable.graph.boxes) - len(self._foldable.users)
        for group in (item for item in items if isinstance(item, Group)):
            parts = dict.fromkeys(self._branch_of[box].path[depth] for box in group.boxes)
            if len(parts) == 1:  # it is a fold already, or lies in one
                continue
            members = {box for part in parts for box in self._members(part.box)}
            is_most_of_it = 2 * len(group.boxes) > operations
            if group.partial or is_most_of_it or len(members) != len(group.boxes):
                self._wrap_open_modules(group.parts, level, fold)
                continue
            inside = [b for b in level if b in parts or self._is_weight_of(b.box, members)]
            wrapper = Branch(summary(group, self._foldable.leaves_used, ()), fold, inside, is_open=True)
            level[level.index(next(iter(parts)))] = wrapper
            level[:] = [branch for branch in level if branch not in inside]
            for branch in inside:
                branch.fold = wrapper
            self._wrap_open_modules(group.parts, inside, wrapper)

    @staticmethod
    def _members(box: Box) -> list[Box]:
        return box.group.boxes if box.group and box.look is Look.FOLDED else [box]

    def _is_weight_of(self, box: Box, operations: set[Box]) -> bool:
        users = self._foldable.users
        return all(leaf in users and operations.issuperset(users[leaf]) for leaf in self._members(box))

    def _box_for(self, item: Item) -> Box:
        if not isinstance(item, Group):
            return item
        box = summary(item, self._foldable.leaves_used, self._loose)
        cuts = (self._cut_into[member] for member in item.boxes if member in self._cut_into)
        if cut := next((cut for cut in cuts if cut.source in item.boxes), None):
            box.notes += cut_notes(cut.label)
        return box

    def _parts(self, group: Group) -> list[Item]:
        parts = opened(group.parts, self._is_needless)
        # A click that would show one more fold, and nothing else, opens that as well.
        while len(parts) == 1 and isinstance(parts[0], Group):
            parts = opened(parts[0].parts, self._is_needless)
        if group.repeats == 1 and len(parts) > COMFORTABLE and len(joined := join_repeats(parts)) > 1:
            parts = joined
        return _in_ranges(parts, group.repeats)

    def _is_needless(self, group: Group) -> bool:
        """A fold around one box, or a container's piece around one module."""
        is_wrapper = group.partial and len(group.parts) == 1 and isinstance(group.parts[0], Group)
        return is_wrapper or self._foldable.holds_one_box(group)

    def _place_leaf(self, leaf: Box) -> None:
        """A weight goes into the innermost fold that holds all the operations that use it."""
        users = [self._branch_of[user] for user in self._foldable.users[leaf]]
        around = set.intersection(*(set(user.path[:-1]) for user in users))
        fold = next((branch for branch in reversed(users[0].path) if branch in around), None)
        branch = self._branch_of[leaf] = Branch(leaf, fold, is_shared=all(u.fold is not fold for u in users))
        (fold.parts if fold else self._top).insert(0, branch)


def _in_ranges(parts: list[Item], repeats: int) -> list[Item]:
    """Too many parts become ranges of 10, 100 or more. The rounds of a repeat stay whole if they can."""
    if len(parts) <= _MOST_PARTS:
        return parts
    per_round = len(parts) // repeats if repeats > 1 and len(parts) % repeats == 0 else 1
    size = per_round
    while len(parts) > size * _MOST_PARTS:
        size *= 10
    ranges = [parts[start : start + size] for start in range(0, len(parts), size)]
    return [
        some[0] if len(some) == 1 else Group(some, repeats=len(some) // per_round if repeats > 1 else 1)
        for some in ranges
    ]
