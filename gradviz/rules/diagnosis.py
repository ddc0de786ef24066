"""Run every rule on a study, and keep one finding for each fault."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..analysis.study import Study
from ..passages import passage_for
from ..record import NO_STACK, Failure, Leaf
from ..signals import is_from_signal_handler
from .blind_spots import NOT_VISIBLE, blind_spots
from .catalogue import CODES, ERROR_RULES, SILENT_RULES, ErrorRule
from .finding import Finding, Reason
from .learning import with_experiments

Result = TypeVar("Result")

_SEVERITIES = ("error", "warning", "note")
_IGNORE_COMMENT = re.compile(r"#\s*gradviz:\s*ignore\b(?:\s*\[([^\]]*)\])?")


class Diagnosis:
    """What the rules make of a run at one moment."""

    def __init__(
        self,
        study: Study,
        internal_error: str = "",
        ignore: Collection[str] = (),
        told: Collection[Finding] = (),
    ) -> None:
        """`internal_error` is what made gradviz stop watching. `told` was printed, and so stands."""
        self.study = study
        self._notes = list(blind_spots(study, internal_error))
        error, results = None, []
        if not internal_error:  # half a record would give wrong lines
            error = self._explain(study.failure) if study.failure else None
            results = [result for rule in SILENT_RULES for result in self._attempt(partial(rule, study))]
        found = _one_for_each_fault([*(result for result in results if isinstance(result, Finding)), *told])
        found = with_experiments(found, study)
        reasons = [result for result in results if isinstance(result, Reason)]
        if error:  # the run was cut short, so whatever else looks wrong is most likely a consequence
            found, reasons = [error, *told], [*(finding.as_reason() for finding in found), *reasons]
        found = [_with_passage(finding, study) for finding in (*found, *self._notes)]

        self.findings = [finding for finding in found if not _is_silenced(finding, ignore)]
        self.silenced = [finding for finding in found if _is_silenced(finding, ignore)]
        self.is_blind = bool(self._notes)  # gradviz did not see the whole run
        self.at_fault = {x for f in found if f.severity != "note" for x in f.subject.weights}
        self.reasons: dict[Leaf, Reason] = {}  # for each weight that a rule spoke of, the first that did
        for reason in (*(finding.as_reason() for finding in found), *reasons):
            for leaf in reason.weights:
                self.reasons.setdefault(leaf, reason)

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def _explain(self, failure: Failure) -> Finding | None:
        def answer(rule: ErrorRule) -> list[Finding]:
            return [finding] if (finding := rule(self.study, failure)) else []

        fitting = [rule for rule, fragments in ERROR_RULES.items() if failure.says(*fragments)]
        answers = [finding for rule in fitting for finding in self._attempt(partial(answer, rule))]
        if not answers:
            return None
        best = min(answers, key=lambda finding: (_follows_from_any(finding, answers), finding.cause is None))
        error = replace(best, severity="error").noticed_at(failure.stack)
        return error.about(roots=best.subject.roots or tuple(failure.roots))

    def _attempt(self, rule: Callable[[], Iterable[Result]]) -> list[Result]:
        """A rule with a bug must not take the other rules, or the user's program, down with it."""
        try:
            return list(rule())
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            why = f"One of gradviz's rules met a fault of its own ({error!r}), and said nothing."
            self._notes.append(NOT_VISIBLE(NO_STACK, why, severity="note"))
            return []


def _one_for_each_fault(findings: list[Finding]) -> list[Finding]:
    """The likeliest cause comes first: a cause before its consequences, then what affects most weights."""

    def order(finding: Finding) -> tuple[int, bool, int]:
        is_consequence = _follows_from_any(finding, findings)
        return _SEVERITIES.index(finding.severity), is_consequence, -len(finding.subject.weights)

    kept: list[Finding] = []
    for finding in sorted(findings, key=order):
        index = next((i for i, earlier in enumerate(kept) if _is_same_fault(earlier, finding)), None)
        if index is None:
            kept.append(finding)
        else:
            weights = tuple(dict.fromkeys((*kept[index].subject.weights, *finding.subject.weights)))
            kept[index] = kept[index].about(weights=weights)
    return kept


def _follows_from_any(finding: Finding, others: list[Finding]) -> bool:
    return any(finding.code in CODES[other.code].supersedes for other in others)


def _is_same_fault(earlier: Finding, later: Finding) -> bool:
    if later.code != earlier.code and later.code not in CODES[earlier.code].supersedes:
        return False
    has_same_line = later.cause == earlier.cause if later.cause else later.why == earlier.why
    weights = later.subject.weights
    return has_same_line or (bool(weights) and set(weights) <= set(earlier.subject.weights))


def _with_passage(finding: Finding, study: Study) -> Finding:
    message = study.failure.message if study.failure and finding.severity == "error" else ""
    return replace(finding, passage=passage_for(finding.code, finding.lesson, message))


def _is_silenced(finding: Finding, ignore: Collection[str]) -> bool:
    if finding.severity == "error":
        return False
    comment = _IGNORE_COMMENT.search(finding.cause.text) if finding.cause else None
    if comment and (comment[1] is None or finding.code in re.split(r"[\s,]+", comment[1])):
        return True
    return finding.code in ignore
