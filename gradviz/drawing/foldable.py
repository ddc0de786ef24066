"""A graph that is ready to be folded, which is to draw a group of boxes as one. fold.py chooses the groups.

A choice is a list of items: single boxes and groups. `count` gives its size, and `collapse` draws it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from .graph import Arrow, Box, Graph, Note
from .groups import Group, Item, boxes_in, by_scope, join_rows, mark_partial
from .summary import summary

_MOST_ALIKE_LEAVES = 4  # more of them share a box
_MANY_LEAVES = 57  # from here on they share one wherever they are used
_MOST_CUTS_IN_FOLDS = 3


def opened(items: Iterable[Item], should_open: Callable[[Group], bool]) -> list[Item]:
    """`items`, with the groups that should open replaced by their parts, at every depth."""
    result: list[Item] = []
    for item in items:
        result += opened(item.parts, should_open) if isinstance(item, Group) and should_open(item) else [item]
    return result


class Foldable:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sources = graph.sources()
        # A leaf belongs to no moment in time, so it is in no group: it goes wherever its users go.
        self.users: dict[Box, list[Box]] = {}  # for each leaf, the operations that use it
        self.leaves_used: dict[Box, list[Box]] = {}  # for each operation, the leaves that it uses
        for arrow in graph.arrows:
            leaf = arrow.source
            if leaf.leaf_state and not self.sources[leaf] and not leaf.root:
                self.users.setdefault(leaf, []).append(arrow.target)
                self.leaves_used.setdefault(arrow.target, []).append(leaf)
        for box, leaves in self.leaves_used.items():
            box.signature = box.signature, *(leaf.signature for leaf in leaves)

        linked = {box for arrow in graph.arrows for box in (arrow.source, arrow.target)}
        unlinked = dict.fromkeys(box for box in graph.boxes if box.leaf_state and box not in linked)
        others = (box for box in graph.boxes if box not in self.users and box not in unlinked)
        self.tree = by_scope(unlinked) + by_scope(others)
        mark_partial(self.tree)
        self.modules_with_unlinked_weights = {scope.name for box in unlinked for scope in box.scopes}

        cuts = [arrow for arrow in graph.arrows if arrow.cut]
        self.faulty = {box for box in graph.boxes if box.fault} | {cut.target for cut in cuts if cut.fault}
        self.faulty |= {user for leaf, users in self.users.items() if leaf.fault for user in users}
        self._notable = self.faulty | self.leaves_used.keys() | {cut.target for cut in cuts}

    def holds_one_box(self, group: Group) -> bool:
        return len(group.boxes) == 1 and group.boxes[0] not in self.leaves_used

    def join_plain(self, items: list[Item], shortest: int, after: int = -1) -> list[Item]:
        """Folds each row of at least `shortest` plain items that come after the index `after`."""

        def may_join(index: int) -> bool:
            return index > after and not any(map(self._stands_out, boxes_in(items[index])))

        return join_rows(items, may_join, shortest, self.sources)

    def _stands_out(self, box: Box) -> bool:
        """It has a fault, a cause, a weight, a cut or a frame, or it is an output. Other boxes are plain."""
        return bool(box in self._notable or box.blamed or box.root or box.leaf_state or box.framed_scope)

    def loose_leaves(self, items: list[Item]) -> list[list[Box]]:
        """The leaves that no fold among `items` takes in. Each inner list is drawn as one box."""
        item_of = {box: item for item in items for box in boxes_in(item)}
        loose = []
        for leaf, users in self.users.items():
            places = {item_of[user] for user in users}
            all_folded = all(isinstance(item, Group) for item in places)
            in_module = any(isinstance(item, Group) and item.scope for item in places)
            if leaf.pinned or not all_folded or (not leaf.scopes and (in_module or len(places) > 1)):
                loose.append((leaf, frozenset(places)))
        alike: dict[object, list[Box]] = {}
        for leaf, used_in in loose:
            key = (used_in, leaf.signature) if len(loose) <= _MANY_LEAVES else leaf.signature
            alike.setdefault(key, []).append(leaf)
        bundles = []
        for leaves in alike.values():
            bundles += [leaves] if len(leaves) > _MOST_ALIKE_LEAVES else [[leaf] for leaf in leaves]
        return bundles

    def count(self, items: list[Item]) -> int:
        """How many boxes `items` would be drawn as."""
        return len(items) + len(self.loose_leaves(items))

    def collapse(self, items: list[Item]) -> Graph:
        """The graph in which each group among `items` is one box."""
        drawn_as: dict[Box, Box] = {}
        boxes = []
        for bundle in self.loose_leaves(items):
            boxes.append(bundle[0] if len(bundle) == 1 else summary(Group(list(bundle)), {}, ()))
            drawn_as.update(dict.fromkeys(bundle, boxes[-1]))
        loose = set(drawn_as)
        for item in items:
            boxes.append(summary(item, self.leaves_used, loose) if isinstance(item, Group) else item)
            drawn_as.update(dict.fromkeys(boxes_in(item), boxes[-1]))
        return replace(self.graph, boxes=boxes, arrows=self._arrows_between(drawn_as))

    def _arrows_between(self, drawn_as: dict[Box, Box]) -> list[Arrow]:
        arrows: dict[tuple[Box, Box], Arrow] = {}
        cuts_inside: dict[tuple[str, ...], Box] = {}
        for arrow in self.graph.arrows:
            source, target = drawn_as.get(arrow.source), drawn_as[arrow.target]
            if source is None or source is target:
                if arrow.fault:
                    cuts_inside.setdefault(arrow.label, target)
            elif (source, target) not in arrows or arrow.importance > arrows[source, target].importance:
                arrows[source, target] = replace(arrow, source=source, target=target)
        labels = {arrow.label for arrow in arrows.values()}
        for label, box in list(cuts_inside.items())[:_MOST_CUTS_IN_FOLDS]:
            if label not in labels:  # a cut inside a fold must still be seen
                box.notes += cut_notes(label)
        return list(arrows.values())


def cut_notes(label: tuple[str, ...]) -> list[Note]:
    return [Note(label[0], fault=True), *(Note(code, fault=True, code=True) for code in label[1:])]
