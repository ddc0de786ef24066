"""A box for each tensor that a picture shows, and the arrows between them. Nothing is folded yet."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..analysis.cuts import is_recorded_gradient, is_unrecorded_checkpoint
from ..analysis.naming import naming_line, shape_text
from ..analysis.numbers import is_floating
from ..record import Cut, Line, Value, is_cut, upstream
from ..rules.finding import Finding
from ..text import shorten
from .captions import conversion_caption, cut_caption, name_in, saved_caption, why_no_graph
from .graph import Arrow, Box, Cause, Graph, LeafState, Look, Note
from .leaves import LeafCaptions
from .lines import Lines, same_line
from .material import Material
from .scopes import RecordedScopes, guess_scopes
from .selection import select

_MOST_CAUSES = 3
_LONGEST_CAUSE = 120
_FREED_SAID_EACH = 2  # up to so many boxes, each says for itself that its saved tensors were freed
_HIDDEN_INSIDE = "A checkpoint or Function hides its inside. Run it under gradviz.trace() to see in."


class GraphBuilder:
    def __init__(self, material: Material) -> None:
        self._material, self._snapshot = material, material.snapshot
        self._roots = dict.fromkeys(material.roots)
        findings, failed = material.findings, material.failed
        # A finding marks the tensors that it is about, each with the words to show in its box.
        marked = dict.fromkeys(value for finding in reversed(findings) for value in finding.subject.marks)
        marked |= dict.fromkeys(failed.roots[:1] if failed else ())
        self._parents = select(material, marked)
        self._leaf_captions = LeafCaptions(material, marked)
        # A later operation of the same expression took these further, so the line's name is not theirs.
        self._continued = {p for v, parents in self._parents.items() for p in parents if p.line == v.line}
        line_of_output = next(filter(None, map(naming_line, material.roots)), None)
        self.lines = Lines(line_of_output, self._mentioned_lines())
        self._marks = self._worded_marks()
        self._scopes = RecordedScopes(self._snapshot.names, self.lines)
        self._first_in_inference: Value | None = None
        self._freed_in_remark = self._freed_as_usual()

    def graph(self) -> Graph:
        boxes = {value: self._box(value) for value in self._parents}
        arrows = self._arrows(boxes)
        _pin_first_cut_of_each_fault(arrows)
        guess_scopes({value: box for value, box in boxes.items() if not value.stack.call}, self._parents)
        return Graph(list(boxes.values()), arrows, self._remarks(), self._causes())

    def _mentioned_lines(self) -> Iterable[Line | None]:
        """Every line that a box, a cut, a frame or a cause may mention."""
        for value in self._parents:
            if value.line:
                yield from (*value.stack.user_lines, value.cut_by.line)
                yield value.freed_by.stack.line if value.freed_by else None
        for finding in self._material.findings:
            yield from _lines_of(finding)
        yield self._material.failed.stack.line if self._material.failed else None

    def _worded_marks(self) -> dict[Value, str]:
        """What the findings, and the pass that failed, say in boxes. The first finding has the last word."""
        marks = {
            value: self._with_files(mark, finding)
            for finding in reversed(self._material.findings)
            for value, mark in finding.subject.marks.items()
        }
        if (failed := self._material.failed) and failed.roots:
            root = failed.roots[0]
            happened = "from here failed" if root.requires_grad else "raised here"
            where = self.lines.caption(failed.stack.line, ", ")
            marks[root] = f"{marks.get(root, '')}\n{failed.op}() {happened}{where}".strip()
        return marks

    def _with_files(self, mark: str, finding: Finding) -> str:
        """A mark gives a line by its number alone. The finding knows the file."""

        def caption(match: re.Match[str]) -> str:
            lines = [line for line in _lines_of(finding) if line.line == int(match[1])]
            return self.lines.caption(lines[0]) if len({line.file for line in lines}) == 1 else match[0]

        return re.sub(r"\bline (\d+)", caption, mark)

    def _freed_as_usual(self) -> set[Value]:
        """Backward frees all that its graph saved. One remark says that, and boxes say only what differs."""
        states = {value: saved for value, saved in self._snapshot.saved.items() if value in self._parents}
        own_passes = {root.freed_by for root in self._roots}
        freed = {value for value, saved in states.items() if saved.freed and value.freed_by in own_passes}
        holds_any = any(
            not saved.freed and (saved.tensors or saved.version_error) for saved in states.values()
        )
        is_usual = len(own_passes) == 1 and not (holds_any or self._material.failed)
        return freed if is_usual and len(freed) > _FREED_SAID_EACH else set()

    def _box(self, value: Value) -> Box:
        name = name_in(self._snapshot, value, ends_its_line=value not in self._continued)
        box = self._leaf_box(name, value) if value.leaf else self._result_box(name, value)
        box.value, box.root, box.recorded = value, value in self._roots, value.requires_grad
        box.scopes = self._scopes.of(value)
        box.blamed = any(same_line(value.line, finding.cause) for finding in self._material.findings)
        line = value.line if box.blamed or value in self._continued else naming_line(value)
        box.lines = (line,) if line else ()
        shows_line = value.parents if value.leaf else value.stack.is_direct or value not in self._continued
        details = (*box.details, shape_text(value.shape), self.lines.caption(line) if shows_line else "")
        box.details = [part for part in details if part and part != name]
        if mark := self._marks.get(value):
            box.notes += [Note(text, fault=True) for text in mark.split("\n")]
            box.pinned = not (value.leaf and value.leaf.module)
        expression = None if value.leaf else (value.op, value.line and value.line.span)
        box.signature = (expression, box.look, box.leaf_state, box.freed, box.fault)
        return box

    def _leaf_box(self, name: str, value: Value) -> Box:
        assert value.leaf
        state, words = self._leaf_captions.of(value, value.leaf)
        suffers = state is LeafState.NOT_LEARNING and not self._marks.get(value)
        note = Note(words, fault=suffers or state is LeafState.NO_GRADIENT, consequence=suffers)
        look = Look.LEAF if value.requires_grad else Look.FROZEN
        return Box(name, look, ["leaf"], [note], leaf_state=state)

    def _result_box(self, name: str, value: Value) -> Box:
        saved = None if value in self._freed_in_remark else self._snapshot.saved.get(value)
        kind = f"{value.op}, recorded" if is_recorded_gradient(value) else value.grad_fn or value.op
        captions = conversion_caption(value), saved_caption(value, saved, self.lines)
        notes = [Note(text) for text in captions if text]
        look = Look.RECORDED if value.requires_grad else Look.UNRECORDED
        return Box(name, look, [kind], notes, freed=bool(saved and saved.freed))

    def _arrows(self, boxes: dict[Value, Box]) -> list[Arrow]:
        children: dict[Value, list[Value]] = {value: [] for value in boxes}
        for value, parents in self._parents.items():
            for parent in parents:
                children[parent].append(value)
        without_gradient = [value for value, box in boxes.items() if box.leaf_state is LeafState.NO_GRADIENT]
        cut_off = _recorded_from(without_gradient, children)
        harmless = self._harmless_masks(children)
        arrows = []
        for value, parents in self._parents.items():
            for parent in parents:
                is_recorded = parent.requires_grad and value.requires_grad and not value.leaf
                arrows.append(Arrow(boxes[parent], boxes[value], is_recorded))
                if parent.requires_grad and is_cut(value) and value not in harmless:
                    self._make_cut(arrows[-1], value, parent in cut_off)
        return arrows

    def _make_cut(self, arrow: Arrow, value: Value, cuts_off_weights: bool) -> None:
        is_blamed = self._marks.get(value) == ""  # a mark without words points at the cut, and not at the box
        arrow.cut, arrow.fault = True, cuts_off_weights or is_blamed or is_unrecorded_checkpoint(value)
        # The line that turned inference mode on is not seen, so the first line in it stands for all.
        if value.cut is Cut.INFERENCE:
            value = self._first_in_inference = self._first_in_inference or value
        arrow.label, arrow.line = cut_caption(value, is_blamed, self.lines)

    def _harmless_masks(self, children: dict[Value, list[Value]]) -> set[Value]:
        """Masks and indices that only pick numbers, from weights that have another way to the output."""
        parents = self._parents
        masks = {value for value in parents if value.cut is Cut.DISCRETE and value not in self._marks}
        if not masks:
            return masks
        unmasked = set(upstream(self._roots, lambda v: () if v.cut is Cut.DISCRETE else parents[v]))
        behind_masks = _recorded_from([v for v in parents if v.leaf and v not in unmasked], children)
        numbers = [v for v in parents if not v.requires_grad and (v in self._roots or is_floating(v))]
        used_as_numbers = set(upstream(numbers, lambda v: () if v.requires_grad else parents[v]))
        return {mask for mask in masks - used_as_numbers if behind_masks.isdisjoint(mask.parents)}

    def _causes(self) -> list[Cause]:
        causes = []
        for finding in self._material.findings:
            if (line := finding.cause) and finding.severity != "note" and self._concerns_this_graph(finding):
                code = shorten(line.text, _LONGEST_CAUSE)
                causes.append(Cause(finding.code, self.lines.caption(line), code))
        return list(dict.fromkeys(causes))[:_MOST_CAUSES]

    def _concerns_this_graph(self, finding: Finding) -> bool:
        values, weights = (*finding.subject.roots, *finding.subject.marks), set(finding.subject.weights)
        if not (values or weights):  # it is about the whole run
            return True
        has_value = any(value in self._parents for value in values)
        return has_value or any(value.leaf in weights for value in self._parents)

    def _remarks(self) -> list[str]:
        """The sentences under the picture."""
        remarks = []
        if bare := [root for root in self._roots if not root.requires_grad and not root.lost_graph]:
            names = ", ".join(name_in(self._snapshot, root) for root in bare[:3])
            remarks.append(f"{shorten(names, 60)} has no graph: {why_no_graph(bare[0])}")
        if self._freed_in_remark:
            remarks.append("Backward has run, and freed the saved tensors.")
        if any(value.forgotten and value.requires_grad for value in self._parents):
            remarks.append("Cut short: the graph goes back further than is shown.")
        if self._snapshot.has_unseen_function and not self._material.traced:
            remarks.append(_HIDDEN_INSIDE)
        return remarks


def _recorded_from(leaves: list[Value], children: dict[Value, list[Value]]) -> set[Value]:
    """What was computed from `leaves`, as far as the first results that have no graph."""
    return set(
        upstream(leaves, lambda value: children[value] if value.requires_grad or value.in_function else ())
    )


def _lines_of(finding: Finding) -> list[Line]:
    return [line for line in (finding.cause, finding.related, finding.surfaced) if line]


def _pin_first_cut_of_each_fault(arrows: list[Arrow]) -> None:
    """Keep one box behind each faulty cut out of every fold. A loop may make the same cut many times."""
    seen = set()
    for arrow in reversed(arrows):  # nearest to the output first
        if arrow.fault:
            arrow.target.signature = arrow.target.signature, arrow.label
            # Where recording was off, each weight has a cut of its own, and no one box is the culprit.
            if arrow.label not in seen and not (arrow.source.leaf_state and arrow.source.scopes):
                arrow.target.pinned = True
                seen.add(arrow.label)
