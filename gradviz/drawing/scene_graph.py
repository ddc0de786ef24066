"""One graph of a scene: its boxes, folds and arrows as data. scene.py describes the format.

A fold is a box that opens into several. The still picture is the SVG that is shown before the explorer opens.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..analysis.naming import shape_text
from ..record import Value
from ..rules.finding import Finding
from ..text import shorten
from .captions import saved_caption
from .dot import legend
from .drawn import Drawn
from .graph import LONGEST_NAME, Arrow, Box
from .lines import same_line
from .scene_rows import Data, SharedRows, WeightTable, without_defaults
from .steps import Steps, change_of_fold, size_text
from .text import printable
from .tree import Branch, FoldTree


class SceneGraph:
    def __init__(self, drawn: Drawn, rows: SharedRows, weights: WeightTable | None) -> None:
        self.drawn, self.lines, self._rows = drawn, drawn.lines, rows
        self._weights = weights.weights if weights else {}
        self._steps = Steps(drawn.material)
        self._branches = FoldTree(drawn.still, drawn.foldable).branches()
        self._number_of = {branch.box: number for number, branch in enumerate(self._branches)}
        self._still_names = drawn.still.names()
        self.walk = self._steps.walk(drawn.lines)

    def as_data(self) -> Data:
        arrows = sorted(self.drawn.whole.arrows, key=lambda arrow: arrow.importance, reverse=True)
        return without_defaults(
            {
                "title": printable(self._title()),
                "boxes": [self._box(branch) for branch in self._branches],
                "arrows": [self._arrow(arrow) for arrow in arrows],
                "start": self._start(),
                "walk": self.walk,
                "remarks": [printable(remark) for remark in self.drawn.still.remarks],
                "legend": legend(self.drawn.still),
            }
        )

    def _title(self) -> str:
        material = self.drawn.material
        names = shorten(", ".join(box.name for box in self.drawn.whole.boxes if box.root), 40)
        if not (backward := material.backward):
            return names
        ending = ", which failed" if backward is material.failed else ""
        return f"{backward.op}() from {names}{self.lines.caption(backward.stack.line, ', ')}{ending}"

    def box_of(self, finding: Finding) -> int | None:
        """Where a finding leads: its cut, a box that it marks, one of its weights, its line, or its loss."""
        whole, subject = self.drawn.whole, finding.subject
        weights = set(subject.weights)
        cuts = [arrow for arrow in reversed(whole.arrows) if arrow.fault]
        marked = [box for box in whole.boxes if box.value in subject.marks]
        candidates = chain(
            (cut.target for cut in cuts if same_line(cut.line, finding.cause)),
            sorted(marked, key=lambda box: not box.blamed),
            (box for box in whole.boxes if box.value and box.value.leaf in weights),
            (box for box in whole.boxes if box.blamed and same_line(box.lines[0], finding.cause)),
            (box for box in whole.boxes if box.value in subject.roots),
        )
        return next((self._number_of[box] for box in candidates), None)

    def _start(self) -> int | None:
        """The fault as the still picture shows it, so that no fold has to open."""
        findings = [finding for finding in self.drawn.material.findings if finding.severity != "note"]
        numbers = [self.box_of(finding) for finding in findings[:1]]
        numbers += [self._number_of[box] for box in self.drawn.still.boxes if box.pinned or box.fault]
        number = next((number for number in numbers if number is not None), None)
        if number is None:
            return None
        return next(self._number_of[b.box] for b in self._branches[number].path if not b.is_open)

    def _box(self, branch: Branch) -> Data:
        box, still = branch.box, self.drawn.still
        name = self._still_names.get(box) or shorten(still.short_name(box), LONGEST_NAME)
        data = {
            "name": printable(name),
            "fullName": printable(box.name) if box.name != name and len(box.name) < 1_000 else None,
            "in": self._number_of[branch.fold.box] if branch.fold else None,
            "open": branch.is_open,
            "shared": branch.is_shared,
        }
        card = self._card(box)
        if box.value and box.value.leaf:
            number, fate, norm = self._weights.get(box.value.leaf, (None, "", None))
            norm = self.drawn.material.gradient_norms.get(box.value.leaf, norm)
            data |= {"weight": number, "norm": None if norm is None else size_text(norm)}
            card["facts"] += [("fate", fate)] if fate else []
        if self.walk:
            step, words = self._step(branch)
            data, card = data | step, card | words
        return without_defaults(data | {"card": self._rows.cards.add(card)})

    def _card(self, box: Box) -> Data:
        """What a box says, but for its name. Boxes that say the same share one card."""
        looks = {
            box.look.name.lower(): True,
            "unrecorded": not box.recorded and not box.leaf_state,
            "freed": box.is_greyed,
            "all-frozen": box.frozen,
            "root": box.root,
            "at-fault": box.is_at_fault,
        }
        return {
            "look": " ".join(name for name, applies in looks.items() if applies),
            "details": [printable(shorten(part, 60)) for part in box.details],
            "notes": [
                without_defaults({"text": printable(shorten(n.text, 160)), "fault": n.fault, "code": n.code})
                for n in self.drawn.still.short_notes(box)
            ],
            "facts": [(label, printable(words)) for label, words in self._facts(box) if words],
            "source": self._rows.source(box.lines[0], self.lines) if box.lines else None,
            "blamed": box.blamed,
        }

    def _facts(self, box: Box) -> Iterator[tuple[str, str]]:
        """The rows, each a label and some words, that the panel shows when this box is selected."""
        if not (value := box.value):
            yield "fold", ", ".join(box.details)
            counts = (note.text for note in box.notes if note.text.startswith("weights: ") and not note.fault)
            yield "weights", next(counts, "").removeprefix("weights: ")
            return
        if value.leaf:
            yield "leaf", "" if box.notes[0].fault else box.notes[0].text
        else:
            yield ("grad_fn", value.grad_fn) if value.grad_fn else ("operation", f"{value.op}, not recorded")
        yield "shape", shape_text(value.shape)
        yield "dtype", str(value.dtype or "").removeprefix("torch.")
        yield "device", str(value.device or "")
        if saved := self.drawn.material.snapshot.saved.get(value):
            words = saved_caption(value, saved, self.lines) or "nothing"
            yield "saved", words.removeprefix("saves ").removeprefix("saved tensors ").removeprefix("saved ")

    def _step(self, branch: Branch) -> tuple[Data, Data]:
        """When backward comes to a box, and what the box says before and after. A fold is one step."""
        steps = self._steps
        tensors = [b.box.value for b in branch.walk() if b.box.value and not b.parts]
        visited = [value for value in tensors if value in steps.number_of]
        first = min(visited, key=steps.number_of.__getitem__, default=None)
        step = {"step": steps.number_of[first], "gradient": steps.gradient(first)} if first else {}
        changes = [steps.change(value) for value in tensors if not (branch.parts and value.leaf)]
        before, after, frees = change_of_fold(changes) if branch.parts else changes[0]
        return step, {"before": printable(before), "after": printable(after), "frees": frees}

    def _arrow(self, arrow: Arrow) -> list[Any]:
        value, operand = arrow.target.value, arrow.source.value
        assert value and operand
        kind = {
            "recorded": arrow.recorded,
            "cut": arrow.cut,
            "fault": arrow.fault,
            "reached": self._is_reached(value, operand) and not arrow.cut,
            "label": [printable(text) for text in arrow.label] or None,
            "source": self._rows.source(arrow.line, self.lines),
        }
        data: list[Any] = [self._number_of[arrow.source], self._number_of[arrow.target]]
        data.append(self._rows.kinds.add(kind))
        if self.walk and (size := self._steps.passed(value, operand)) is not None:
            data.append(_json_number(size))
        return data

    def _is_reached(self, value: Value, operand: Value) -> bool:
        """Whether backward goes along the arrow from `value` back to `operand`."""
        steps = self._steps
        if value.leaf or value not in steps.reached:
            return False
        return operand in steps.reached or steps.passed(value, operand) is not None


def _json_number(size: float) -> float | str:
    """JSON has no NaN or infinity, so those are sent as JavaScript spells them."""
    if math.isfinite(size):
        return float(f"{size:.3g}")
    return "NaN" if math.isnan(size) else "Infinity"
