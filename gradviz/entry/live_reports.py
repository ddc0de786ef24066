"""What the command line says while the job still runs.

A warning is printed only if nothing that follows can undo it, and it is never taken back. Anything else may
be a phase of the training, such as a head that joins the loss later. That is only noted, as seen so far.
"""

from __future__ import annotations

from ..analysis.fates import PATIENCE
from ..report.findings import as_text, as_text_so_far
from ..rules.finding import Finding
from ..text import counted
from .tracing import Tracing

_STEPS, _PASSES = 10, 16  # between two reviews. The recorder looks for graphs that pile up at the same steps


def identity(finding: Finding) -> object:
    """The same for one fault at different times, although the numbers in its explanation change."""
    return finding.severity, finding.code, finding.cause or finding.related or finding.subject.weights[:1]


class LiveReports:
    def __init__(self, tracing: Tracing) -> None:
        self.tracing = tracing
        self.noted: set[object] = set()  # the identities of what was seen "so far"
        self._steps = self._passes = 0  # at the last review

    def news(self) -> str:
        """Call this after each backward pass and step. Mostly there is nothing to say."""
        training = self.tracing.training
        if not self._is_due(training.steps - self._steps, training.passes - self._passes):
            return ""
        self._steps, self._passes = training.steps, training.passes
        if not self._untold():
            return ""
        self.tracing.learn_names()  # which takes time, so only once there is something to name
        findings = self._untold()
        final, so_far = [f for f in findings if f.is_final], [f for f in findings if not f.is_final]
        self.tracing.told += final
        self.noted.update(map(identity, so_far))
        watched = counted(self._steps, "step") if self._steps else counted(self._passes, "backward pass")
        closing = f"gradviz has watched {watched}, and the job runs on."
        if so_far:
            closing += ' What it has seen "so far" may be a phase of the training: the last report will tell.'
        return "\n\n".join(filter(None, [as_text(final), as_text_so_far(so_far), as_text([], closing)]))

    def _untold(self) -> list[Finding]:
        told = self.noted.union(map(identity, self.tracing.told))
        warnings = (finding for finding in self.tracing.report().findings if finding.severity == "warning")
        return [finding for finding in warnings if identity(finding) not in told]

    def _is_due(self, new_steps: int, new_passes: int) -> bool:
        training = self.tracing.training
        has_passed_a_tenth_step = training.steps % _STEPS < new_steps
        if has_passed_a_tenth_step or new_passes >= (_PASSES + _STEPS if new_steps else _PASSES):
            return True
        # A weight that has failed PATIENCE times in a row gets a warning, which should not wait for a review.
        return max(new_steps, new_passes) >= 2 and any(
            0 <= history.streak - PATIENCE < new_steps or 0 <= history.wasted - PATIENCE < new_passes
            for history in training.of.values()
        )
