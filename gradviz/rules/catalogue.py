"""How a code and its rules are declared.

    RATE_IS_NEGATIVE = Code("rate-is-negative", lesson=SILENT, fix="Give it a rate above zero.")

    @watches
    def negative_rate(study: Study) -> Iterator[Finding]:
        for leaf in study.weights:
            update = study.history_of(leaf).update
            if update and (update.rates[leaf] or 0) < 0:
                yield RATE_IS_NEGATIVE(update.write.stack, "This step climbs the loss.", weights=[leaf])

`weights` are those that suffer from the fault: the table and the picture mark them.
Findings with one code and one line become one. CONTRIBUTING.md lists what else a new code needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ..analysis.study import Study
from ..record import NO_STACK, Failure, Leaf, Line, Stack, Value, whole_line
from .finding import Finding, Reason, Severity, Subject

ErrorRule = Callable[[Study, Failure], Finding | None]
SilentRule = Callable[[Study], Iterable[Finding | Reason]]
Rule = TypeVar("Rule", bound=SilentRule)

CODES: dict[str, Code] = {}
ERROR_RULES: dict[ErrorRule, tuple[str, ...]] = {}  # each with the messages that it explains
SILENT_RULES: list[SilentRule] = []

# The lessons, by the names of their notebooks.
GRAPH, NON_LEAF, NO_GRAD_FN = "01-reading-the-graph", "02-non-leaf", "03-no-grad-fn"
TWICE, CHECKPOINT, HIGHER = "04-backward-twice", "05-checkpointing", "06-gradients-of-gradients"
LIGHTNING, IN_PLACE, SILENT, CLINIC = "07-lightning", "08-in-place", "09-nothing-raised", "10-clinic"
NUMBERS, PRECISION = "12-nan-and-vanishing", "13-mixed-precision"
FUNCTIONS, PROCESSES = "14-your-own-backward", "15-two-processes"

UPDATE_IN_PLACE = "Update the leaf in place under `torch.no_grad()`: `w -= lr * w.grad`."

# Band-aids that several codes warn against.
REWRAP = (
    "Setting `requires_grad=True` on the result: that starts a new graph, and the weights still get nothing."
)
RETAIN = "`retain_graph=True`: backward then runs through stale values, and memory can grow at every step."
GUARD = "Skipping gradients that are `None`: the error goes, and the tensor is never trained."
RATE = "Tuning the learning rate or training for longer: neither touches this fault."


@dataclass(frozen=True)
class Code:
    """A kind of fault. Its name is public and never changes. Call it to make a finding."""

    name: str
    lesson: str
    fix: str  # a Fix is a claim about the user's program: a rule that knows better gives its own
    band_aid: str = ""
    # The codes of faults that this one causes. Such a finding is dropped if it is about the same line or the
    # same weights as this one, and otherwise comes after it.
    supersedes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        CODES[self.name] = self

    def __call__(
        self,
        cause: Stack,
        why: str,
        *,
        surfaced: Stack = NO_STACK,
        related: Line | None = None,
        weights: Iterable[Leaf] = (),
        roots: Iterable[Value] = (),
        marks: Mapping[Value, str] | None = None,
        fix: str | None = None,
        band_aid: str | None = None,
        lesson: str | None = None,
        severity: Severity = "warning",
        is_final: bool = False,
    ) -> Finding:
        """`Finding` and `Subject` explain the arguments. Pass `NO_STACK` as the cause if you are not sure."""
        is_repeat = related and (related.same_line(cause.line) or related.same_line(surfaced.line))
        return Finding(
            self.name,
            severity,
            whole_line(cause.line),
            whole_line(surfaced.line),
            why,
            self.fix if fix is None else fix,
            self.band_aid if band_aid is None else band_aid,
            lesson or self.lesson,
            library=whole_line(cause.library_line),
            related=None if is_repeat else whole_line(related),
            subject=Subject(tuple(weights), tuple(roots), marks or {}, cause),
            is_final=is_final,
        )


def explains(*fragments: str) -> Callable[[ErrorRule], ErrorRule]:
    """Try this rule on an exception whose message has one of these in it. Its finding becomes an error."""

    def register(rule: ErrorRule) -> ErrorRule:
        ERROR_RULES[rule] = fragments
        return rule

    return register


def watches(rule: Rule) -> Rule:
    """Try this rule on every run. It is for a fault that raises nothing."""
    SILENT_RULES.append(rule)
    return rule
