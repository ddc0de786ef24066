"""The words in a leaf's box. The findings say whether it is at fault, or else analysis/reach.py does."""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.reach import Reach, Way
from ..record import Leaf, Value
from .graph import LeafState
from .material import Material

# The words for each fate of a weight that backward reaches, and that still does not learn.
NOT_LEARNING = {
    "not-finite": "its gradient is not finite",
    "zero": "its gradient is zero",
    "not-optimized": "no step uses its gradient",
    "discarded": "its gradient is cleared before the step",
    "not-moving": "its steps do not move it",
}


class LeafCaptions:
    def __init__(self, material: Material, marked: Collection[Value]) -> None:
        """`marked` are the values that a finding has its own words for."""
        self._material, self._snapshot, self._marked = material, material.snapshot, marked
        roots, saved = material.roots, material.snapshot.saved
        self._reach = Reach(roots, material.snapshot)
        self._returned = {value for root in roots if root.freed_by for value in root.freed_by.inputs}
        self._has_failed = any(root in marked for root in roots)
        self._is_freed = any(saved[value].freed for value in self._reach.graph if value in saved)

    def of(self, value: Value, leaf: Leaf) -> tuple[LeafState, str]:
        if not value.requires_grad:
            was_frozen = leaf.is_parameter or leaf.requires_grad_set_at.line
            return LeafState.FROZEN, "frozen" if was_frozen else "requires_grad is False"
        way, has_gradient = self._reach.way_to(leaf), self._snapshot.has_gradient.get(leaf)
        fate = self._fate_at_fault(leaf)
        if fate in NOT_LEARNING and (leaf in self._reach.leaves or way is Way.OUT_OF_SIGHT):
            words = self._gradient_words(value, leaf) if value in self._marked else NOT_LEARNING[fate]
            return LeafState.NOT_LEARNING, words
        if fate in ("cut", "unused") or (fate and way in (Way.NONE, Way.OUT_OF_SIGHT)):
            has_had_one = leaf.last_pass or has_gradient
            return LeafState.NO_GRADIENT, "gets no gradient from here" if has_had_one else "gets no gradient"
        match way:
            case Way.NONE:
                return LeafState.NOT_REACHED, "no gradient from here"
            case Way.OUT_OF_SIGHT:
                return LeafState.HIDDEN, "has a gradient" if has_gradient else "not visible from here"
            case Way.THROUGH_FUNCTION:
                function = self._reach.function_of[leaf]
                return LeafState.HIDDEN, f"its gradient is up to {function.kind}.backward"
        is_left_out = leaf.is_parameter and leaf in self._material.not_optimized
        state = LeafState.NOT_OPTIMIZED if is_left_out else LeafState.TRAINABLE
        return state, self._gradient_words(value, leaf)

    def _fate_at_fault(self, leaf: Leaf) -> str | None:
        if (judged := self._material.fates_at_fault) is not None:
            return judged.get(leaf)
        return self._reach.fate_at_fault(leaf, self._material.gradient_norms.get(leaf, 0.0))

    def _gradient_words(self, value: Value, leaf: Leaf) -> str:
        if value.parents and leaf.is_rewrap:
            return "a new leaf: backward stops here"
        if self._snapshot.has_gradient.get(leaf):
            return "has a gradient"
        if value in self._returned:
            return "gradient returned by grad()"
        if self._has_failed or value in self._marked or (self._is_freed and not leaf.last_pass):
            return "requires a gradient"
        return "gets a gradient" if leaf.last_pass else "will get a gradient"
