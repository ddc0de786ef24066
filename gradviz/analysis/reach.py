"""What one graph says about its leaves: which of them a backward pass from its roots would reach."""

from __future__ import annotations

import math
from enum import Enum, auto

from ..record import Leaf, Snapshot, Value, graph_of


class Way(Enum):
    """From the roots back to a leaf."""

    OPEN = auto()
    THROUGH_FUNCTION = auto()  # it is used inside a Function, whose own backward decides
    OUT_OF_SIGHT = auto()  # it may be used inside a checkpoint or Function that no trace saw
    NONE = auto()


class Reach:
    def __init__(self, roots: list[Value], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.graph = graph_of(roots)
        self.leaves = {value.leaf for value in self.graph if value.leaf and value.requires_grad}
        self.function_of = {
            p.leaf: v.in_function for v in self.graph if v.in_function for p in v.parents if p.leaf
        }
        self._has_weights = not all(leaf.is_rewrap for leaf in self.leaves)
        self._has_optimizer = any(leaf.optimizer for leaf in self.leaves)

    def way_to(self, leaf: Leaf) -> Way:
        snapshot, function = self._snapshot, self.function_of.get(leaf)
        if leaf not in self.leaves:
            return Way.OUT_OF_SIGHT if snapshot.has_unseen_function else Way.NONE
        if snapshot.reached is None or leaf in snapshot.reached:
            return Way.OPEN
        if function is None:
            return Way.NONE
        return Way.OPEN if function.is_checkpoint or snapshot.has_gradient.get(leaf) else Way.THROUGH_FUNCTION

    def fate_at_fault(self, leaf: Leaf, norm: float) -> str | None:
        """The first link of the chain in fates.py that this graph and the `norm` of `.grad` show broken.

        This is for a graph that has no run behind it. A run knows more, so then its findings decide.
        """
        if self.way_to(leaf) is not Way.NONE:
            return None if math.isfinite(norm) else "not-finite"
        serves_another_loss = leaf.last_pass or (self._has_optimizer and not leaf.optimizer)
        return None if leaf.is_rewrap or (self._has_weights and serves_another_loss) else "cut"
