"""A picture as plain data: boxes and the arrows between them.

A fold is one box that stands for several. A cut is an arrow along which no gradient passes, as at `detach`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from ..record import Line, Value
from ..text import shorten

if TYPE_CHECKING:
    from .groups import Group

LONGEST_NAME = 120


class Look(Enum):
    """How a box is drawn. The values are the entries of the legend."""

    LEAF = "rounded: leaf"
    FROZEN = "rounded, grey: frozen"
    RECORDED = "solid: recorded by autograd"
    UNRECORDED = "dashed: ran, but not recorded"
    FOLDED = "double border: folded"


class LeafState(Enum):
    """The values are how a fold counts its weights: "3 trainable, 2 frozen"."""

    TRAINABLE = "trainable"
    FROZEN = "frozen"
    NOT_OPTIMIZED = "that no step changes"  # frozen by being left out of the optimizer
    NO_GRADIENT = "without a gradient"  # and that is a fault
    NOT_LEARNING = "not learning"  # although backward reaches it
    NOT_REACHED = "not reached from here"  # and that is no fault
    HIDDEN = "perhaps hidden in a Function"


class Note(NamedTuple):
    """A line of text in a box."""

    text: str
    fault: bool = False
    code: bool = False  # it is set in a typewriter face
    consequence: bool = False  # it tells of weights that suffer from a fault elsewhere


class Scope(NamedTuple):
    """One call of a module, of a checkpoint or of an autograd.Function."""

    key: Hashable  # tells two calls of one module apart
    name: str
    kind: str
    frame: str = ""  # the caption of the dotted frame around it; a module gets none
    line: Line | None = None  # of the call


@dataclass(eq=False, slots=True)
class Box:
    """A tensor, or a fold that stands for several."""

    name: str
    look: Look
    details: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    scopes: tuple[Scope, ...] = ()  # the calls that it ran in, the outermost first
    leaf_state: LeafState | None = None  # set for a leaf, and for nothing else
    signature: Hashable = None  # equal for boxes that are the same step of a loop
    root: bool = False  # it is the tensor that was asked for, or holds it
    pinned: bool = False  # the fault is here, so it stays out of every fold
    blamed: bool = False  # it ran on the line of a finding's cause
    recorded: bool = True
    freed: bool = False
    frozen: bool = False  # a fold whose weights are all frozen
    lines: tuple[Line, ...] = ()  # its line; for a fold, the first and the last
    value: Value | None = None  # None for a fold
    group: Group | None = None  # what a fold, or a chain of trivial operations, stands for

    @property
    def framed_scope(self) -> Scope | None:
        """The outermost checkpoint or autograd.Function that it ran in. It is drawn as a dotted frame."""
        return next((scope for scope in self.scopes if scope.frame), None)

    @property
    def is_greyed(self) -> bool:
        """Its saved tensors were freed, and it is a single operation."""
        return self.freed and self.look is Look.RECORDED

    @property
    def fault(self) -> bool:
        """It is at a fault, or suffers from one."""
        return any(note.fault for note in self.notes)

    @property
    def is_at_fault(self) -> bool:
        """Many boxes can suffer from one fault. Only those at the fault are filled with the warm colour."""
        return any(note.fault and not note.consequence for note in self.notes)


@dataclass(eq=False, slots=True)
class Arrow:
    source: Box
    target: Box
    recorded: bool = True
    cut: bool = False
    fault: bool = False
    label: tuple[str, ...] = ()  # of a cut: a heading, then a line of code
    line: Line | None = None  # of a cut

    @property
    def importance(self) -> tuple[bool, ...]:
        """Of several arrows between two folds, the most important is drawn."""
        return self.fault, self.recorded, self.cut


class Cause(NamedTuple):
    """The line that a finding blames."""

    finding: str  # its code
    line: str  # as boxes and cuts would write it
    code: str

    @property
    def heading(self) -> str:
        return f"cause of {self.finding}, {self.line}"


@dataclass
class Graph:
    boxes: list[Box]  # in the order in which they ran
    arrows: list[Arrow]
    remarks: list[str] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    prefix: str = ""  # the start of the modules' names that is left out, and said once in a remark

    def sources(self) -> dict[Box, list[Box]]:
        """For each box, those that have an arrow to it."""
        sources: dict[Box, list[Box]] = {box: [] for box in self.boxes}
        for arrow in self.arrows:
            sources[arrow.target].append(arrow.source)
        return sources

    def names(self) -> dict[Box, str]:
        """A name of its own for each box: namesakes are numbered in the order in which they ran."""
        names = {box: shorten(self.short_name(box), LONGEST_NAME) for box in self.boxes}
        taken = Counter(names.values())
        numbers = {name: count(1) for name in taken if taken[name] > 1}
        for box, name in names.items():
            while name in numbers and names[box] in taken:
                names[box] = f"{name} #{next(numbers[name])}"
        return names

    def short_name(self, box: Box) -> str:
        """Without the `prefix`."""
        return box.name.replace(self.prefix, "") if self.prefix else box.name

    def short_notes(self, box: Box) -> list[Note]:
        return [n._replace(text=n.text.removeprefix(self.prefix)) if n.consequence else n for n in box.notes]
