"""Ways to put several boxes into one: by module, by repetition, or just because they are in a row.

An item is a box or a group. A pinned item holds a fault, and must stay in view.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice, pairwise

from .graph import Box, Scope

_LONGEST_PERIOD = 400
_PERIODS_TRIED = 24
_MOST_BRANCHES = 3


@dataclass(eq=False)
class Group:
    """Boxes and smaller groups that can be drawn as one box."""

    parts: list[Item]
    scope: Scope | None = None  # set for one call of a module or region
    level: int = 0  # how many scopes lie around that one
    repeats: int = 1  # its parts are this many rounds of the same thing
    partial: bool = False  # other groups hold more of its scope
    boxes: list[Box] = field(init=False)

    def __post_init__(self) -> None:
        self.boxes = [box for part in self.parts for box in boxes_in(part)]

    @cached_property
    def signature(self) -> Hashable:
        """Equal for groups that look alike."""
        return hash((self.scope and self.scope.kind, *(part.signature for part in self.parts)))

    @cached_property
    def only_weights(self) -> bool:
        return all(box.leaf_state for box in self.boxes)

    @cached_property
    def pinned(self) -> bool:
        return any(box.pinned for box in self.boxes)


Item = Box | Group
Sources = Mapping[Box, Sequence[Box]]


def boxes_in(item: Item) -> list[Box]:
    return item.boxes if isinstance(item, Group) else [item]


def by_scope(boxes: Iterable[Box], level: int = 0) -> list[Item]:
    """The tree of calls. Only neighbours in time are joined, so that no fold makes a cycle."""
    items: list[Item] = []
    for scope, run in groupby(boxes, lambda box: box.scopes[level] if level < len(box.scopes) else None):
        if scope is None:
            items += run
        else:
            items.append(Group(by_scope(run, level + 1), scope, level))
    return items


def mark_partial(tree: list[Item]) -> None:
    """Mark the groups that hold only a part of their module.

    The layers of a ModuleList are called one by one, and unused weights lie apart from their module's call.
    """
    groups = [item for item in tree if isinstance(item, Group)]
    for group in groups:  # it grows as it is read
        groups += (part for part in group.parts if isinstance(part, Group))
    scopes = Counter(group.scope for group in groups if not group.only_weights)
    names = {scope.name for scope in scopes if scope}
    for group in groups:
        if group.scope:
            group.partial = group.scope.name in names if group.only_weights else scopes[group.scope] > 1


def join_repeats(items: Sequence[Item]) -> list[Item]:
    """Turn each stretch that repeats back to back, such as the rounds of a loop, into one group."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(item if item.pinned else item.signature, len(numbers)) for item in items]
    joined: list[Item] = []
    start = 0
    while start < len(items):
        period, rounds = _longest_repeat(kinds, start, isinstance(items[start], Group))
        end = start + period * rounds
        joined.append(Group(list(items[start:end]), repeats=rounds) if rounds > 1 else items[start])
        start = end
    return joined


def _longest_repeat(kinds: list[int], start: int, starts_with_group: bool) -> tuple[int, int]:
    """The length of one round, and the number of rounds. Items that look alike have the same kind."""
    ahead = kinds[start + 1 : start + 1 + _LONGEST_PERIOD]
    periods = (distance for distance, kind in enumerate(ahead, 1) if kind == kinds[start])
    best_period, best_rounds = 1, 1
    for period in islice(periods, _PERIODS_TRIED):
        if best_rounds > 2 and period % best_period == 0 and period < best_period * best_rounds:
            continue  # the same stretch again, in larger steps
        rounds, one_round = 1, kinds[start : start + period]
        while kinds[start + rounds * period : start + (rounds + 1) * period] == one_round:
            rounds += 1
        is_worthwhile = rounds > 2 or (rounds == 2 and (period > 3 or starts_with_group))
        if is_worthwhile and rounds * period > best_rounds * best_period:
            best_period, best_rounds = period, rounds
    return best_period, best_rounds


def join_far_from_pins(items: Sequence[Item], keep: int, sources: Sources) -> list[Item]:
    """Keep the `keep` items nearest to a fault or an end, and join each row of the others."""
    pins = [index for index, item in enumerate(items) if item.pinned][-8:]

    def distance(index: int) -> float:
        """A fault counts for more than an end. At the same distance, a group is kept before a box."""
        to_ends = min(index + 1, len(items) - 1 - index) * (3 if pins else 1)
        return min([to_ends, *(abs(index - pin) for pin in pins)]) - isinstance(items[index], Group) / 2

    kept = set(sorted(range(len(items)), key=distance)[:keep])
    return join_rows(items, lambda index: index not in kept, 2, sources)


def join_rows(
    items: Sequence[Item], may_join: Callable[[int], bool], shortest: int, sources: Sources
) -> list[Item]:
    """Make a group of each row of at least `shortest` neighbours whose indices all pass `may_join`."""
    joined: list[Item] = []
    for joins, run in groupby(range(len(items)), may_join):
        row = [items[index] for index in run]
        for branch in _branches(row, sources) if joins else [row]:
            joined += [Group(branch)] if joins and len(branch) >= shortest else branch
    return joined


def _branches(row: list[Item], sources: Sources) -> list[list[Item]]:
    """Split a row where no arrow crosses, since one box would suggest a link. Many pieces stay one row."""
    home = {box: index for index, item in enumerate(row) for box in boxes_in(item)}
    starts, reached = [len(row)], len(row)
    for index in reversed(range(len(row))):
        feeders = (home.get(source, index) for box in boxes_in(row[index]) for source in sources.get(box, ()))
        reached = min(reached, index, *feeders)
        if reached == index:  # nothing from here on uses an earlier item of the row
            starts.append(index)
    if len(starts) > 1 + _MOST_BRANCHES:
        return [row]
    return [row[start:end] for start, end in pairwise(reversed(starts))]
