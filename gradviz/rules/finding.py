"""What a rule has to say, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ..passages import Passage
from ..record import NO_STACK, Leaf, Line, Stack, Value, whole_line
from ..record.measurements import Plot

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Subject:
    """The part of the record that a finding is about."""

    weights: tuple[Leaf, ...] = ()  # the weights that suffer from the fault, which get marked
    roots: tuple[Value, ...] = ()  # the tensors whose graph its picture draws
    marks: Mapping[Value, str] = field(default_factory=dict)  # labels for boxes; an empty one marks a cut
    stack: Stack = NO_STACK  # the calls that led to the line at fault


class Reason(NamedTuple):
    """Why some weights have their fate. The table of weights shows it, and the report does not.

    A rule gives one in place of a finding when the user probably wants that fate, as for a frozen backbone.
    """

    weights: tuple[Leaf, ...]
    why: str
    cause: Line | None


@dataclass(frozen=True)
class Finding:
    """One fault. `cause` is None when gradviz is not sure which line it is."""

    code: str
    severity: Severity
    cause: Line | None
    surfaced: Line | None  # where it was noticed
    why: str
    fix: str
    band_aid: str
    lesson: str
    library: Line | None = None  # the library's line, if the user's line led into one
    related: Line | None = None  # a second line that `why` speaks of
    passage: Passage | None = None  # the section of a lesson that teaches it; a `Diagnosis` fills it in
    plot: Plot | None = None  # of the experiment that shows it
    subject: Subject = field(default_factory=Subject, repr=False, compare=False)
    # Nothing that the program does later can undo it. A NaN is final; a layer's turn may be yet to come.
    is_final: bool = field(default=False, repr=False, compare=False)

    def noticed_at(self, stack: Stack) -> Finding:
        line = whole_line(stack.line)
        return replace(self, surfaced=line, related=None if self.related == line else self.related)

    def about(self, **changes: Any) -> Finding:
        """A copy with these fields of its `Subject` changed."""
        return replace(self, subject=replace(self.subject, **changes))

    def as_reason(self) -> Reason:
        return Reason(self.subject.weights, self.why, self.cause)
