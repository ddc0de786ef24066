"""One backward pass as steps for the explorer's slider: what arrives at each tensor, and what is freed."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

from ..record import Value, Visits, graph_of
from .captions import name_in
from .lines import Lines
from .material import Material

_NARROWEST_SCALE = 3  # powers of ten, so that gradients of one size look alike
_HOW_TO_MEASURE = "To see the sizes of its gradients, use `trace(every_gradient=True)` or `--every-gradient`."


def size_text(size: float) -> str:
    if math.isfinite(size):
        return f"{size:.3g}"
    return "NaN" if math.isnan(size) else "inf" if size > 0 else "-inf"


class Change(NamedTuple):
    """What a box says before and after backward has run it, and whether that frees its saved tensors."""

    before: str = ""
    after: str = ""
    frees: bool = False


FREES = Change("holds saved tensors", "frees saved tensors", frees=True)


def change_of_fold(changes: list[Change]) -> Change:
    """A fold is one step, and says the most important thing that happens in it."""
    if raising := [change for change in changes if change.after.startswith("raises")]:
        return raising[0]
    if any(change.frees for change in changes):
        return FREES
    if any(change.before.startswith("holds") for change in changes):
        return Change("holds saved tensors", "keeps saved tensors")
    return Change()


class Steps:
    """A pass is measured if it ran under `every_gradient=True`. Only then are its gradients known."""

    def __init__(self, material: Material) -> None:
        backward = material.backward
        self._material, self._backward = material, backward
        self._visits = (backward and backward.visits) or Visits()
        self._is_measured = bool(backward and backward.visits)
        self._has_failed = bool(backward and backward is material.failed)
        self.reached = self._reached()
        self.number_of = {value: number for number, value in enumerate(self._order())}

    def _reached(self) -> set[Value]:
        """The tensors that the pass got to, or that a pass from these roots would get to."""
        graph = [
            value for value in graph_of(self._material.roots) if value.requires_grad or value.in_function
        ]
        if self._is_measured and self._has_failed:
            return {*self._visits.arrived, *filter(None, [self._visits.unfinished])}
        if not (self._backward and self._backward.inputs):
            return set(graph)
        needed = set(self._backward.inputs)  # autograd runs only the ways to these
        for value in sorted(graph, key=lambda value: value.serial):
            if not needed.isdisjoint(value.next_values()):
                needed.add(value)
        return needed.intersection(graph)

    def _order(self) -> list[Value]:
        """Autograd runs the newest operation first, and fills a leaf as soon as all its users have run."""
        results = sorted((v for v in self.reached if not v.leaf), key=lambda value: -value.serial)
        leaves = {value for value in self.reached if value.leaf}
        leaves_of = {value: [p for p in dict.fromkeys(value.parents) if p in leaves] for value in results}
        users_left = Counter(leaf for used in leaves_of.values() for leaf in used)
        order = []
        for value in results:
            if value.requires_grad:  # the inside of a Function has no nodes for backward to run
                order.append(value)
            users_left.subtract(leaves_of[value])
            order += [leaf for leaf in leaves_of[value] if not users_left[leaf]]
        return order

    def walk(self, lines: Lines) -> dict[str, Any] | None:
        """The slider's opening and closing words and its scale, or None if the steps are not known."""
        backward = self._backward
        if not (backward and self.number_of):
            return None
        # The record knows neither where an unmeasured pass stopped, nor the nodes behind a recorded gradient.
        is_of_gradient = any(value.from_gradient for value in self.reached)
        if is_of_gradient or (self._has_failed and not self._is_measured):
            return None
        start = f"`{backward.op}()`{lines.caption(backward.stack.line, ' at ')} is about to run."
        if not self._is_measured:
            hint = _HOW_TO_MEASURE
        elif backward.scaled:
            hint = "Its gradients include the GradScaler's factor."
        else:
            hint = "Each arrow will be as thick as its gradient."
        end = "Backward stops here." if self._has_failed else "Backward has finished."
        return {"start": f"{start} {hint}", "end": end, "scale": self._scale()}

    def _scale(self) -> list[int] | None:
        """The powers of ten of the thinnest and the thickest arrow."""
        sizes = self._visits.passed.values()
        powers = [math.log10(abs(size)) for size in sizes if size and math.isfinite(size)]
        if not powers:
            return None
        highest = math.ceil(max(powers))
        return [min(math.floor(min(powers)), highest - _NARROWEST_SCALE), highest]

    def passed(self, value: Value, operand: Value) -> float | None:
        """The gradient that `value` handed towards `operand`. The picture may omit views between them."""
        for parent in value.parents:
            source = parent
            while source is not operand and len(source.parents) == 1 and operand not in value.parents:
                source = source.parents[0]
                if source.serial < operand.serial:
                    break
            if source is operand:
                sizes = (self._visits.passed.get((result, parent)) for result in value.siblings or (value,))
                return next((size for size in sizes if size is not None), None)
        return None

    def gradient(self, value: Value) -> str:
        size = self._visits.arrived.get(value)
        if size is None:
            return ""
        is_one_number = math.prod(value.shape or ()) == 1 and "complex" not in str(value.dtype)
        return f"gradient {size_text(size)}" if is_one_number else f"gradient norm {size_text(size)}"

    def _saved_names(self, value: Value) -> str:
        """What the operation held as the pass began."""
        saved, snapshot = self._visits.saved.get(value), self._material.snapshot
        names = []
        for slot, storage in saved.tensors if saved else ():
            held = next((v for v in (*value.parents, value) if storage and v.storage is storage), None)
            name = name_in(snapshot, held) if held else ""
            is_variable = all(part.isidentifier() or part.isdecimal() for part in name.split("."))
            names.append(name if held and held is not value and is_variable and name != held.op else slot)
        known = list(dict.fromkeys(filter(None, names)))
        return ", ".join(known) if all(names) and len(known) < 3 else "saved tensors"

    def change(self, value: Value) -> Change:
        backward, saved = self._backward, self._visits.saved.get(value)
        if backward is None or value.leaf:
            is_stored = backward and backward.op == "backward" and value in self.reached
            return Change(after="added to .grad" if is_stored else "")
        if not self._is_measured:  # only the state after the pass is known
            after = self._material.snapshot.saved.get(value)
            return FREES if after and after.freed and value.freed_by is backward else Change()
        names = self._saved_names(value)
        before = "its saved tensors are gone" if saved and saved.freed else names and f"holds {names}"
        if value is self._visits.unfinished:
            return Change(before, f"raises: {before}" if saved and saved.freed else "raises")
        if not names or value not in self.reached or value in backward.inputs:
            return Change(before, before)
        if backward.retain_graph:
            return Change(before, f"keeps {names}")
        return Change(before, f"frees {names}", frees=True)
