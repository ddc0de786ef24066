"""Which graphs of a run to draw, and with which findings.

A graph is given by its roots: the tensors, usually one loss, that backward starts from.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..drawing.fold import NEIGHBOURHOOD, Folding
from ..drawing.leaves import NOT_LEARNING
from ..drawing.material import Material
from ..drawing.picture import Picture
from ..drawing.scene import Surroundings
from ..record import BackwardPass, Failure, Snapshot, Value, leaves_of
from ..recording import live, probe
from ..report.explorer_panel import finding_facts, weight_table
from ..rules.finding import Finding
from .draw import Names, callers_variables, capture, folding_for, given_names
from .tracing import Tracing

_MOST_OTHER_GRAPHS = 7


class RunPictures:
    def __init__(self, tracing: Tracing) -> None:
        self._tracing, self._recorder, self._report = tracing, tracing.recorder, tracing.report()
        self._study, self._findings = self._report.study, self._report.findings
        self._failure = self._last_failure()

    def as_asked(self, tensors: Any, names: Names, depth: int | None, expand: str | Iterable[str]) -> Picture:
        """For `run.draw`."""
        folding = folding_for(depth, expand)
        if tensors is not None:
            roots, snapshot = capture(tensors, names, self._recorder.registry)
        elif roots := self._main_roots():
            snapshot = self._snapshot(roots, callers_variables(), names)
        else:
            raise ValueError("No backward pass ran in this trace. Pass the tensor to draw: run.draw(loss).")
        return self._picture(self._material(roots, snapshot, self._findings), folding, self._findings)

    def of_first_fault(self, findings: list[Finding], variables: dict[str, Any]) -> Picture | None:
        """For a report in a notebook: the neighbourhood of the first of `findings`, if it has a graph."""
        roots = self._roots_of(findings[0]) if findings else []
        return self._around_first_fault(roots, findings, variables)

    def for_file(self, variables: dict[str, Any]) -> Picture | None:
        """For `--picture`: the neighbourhood of the first fault, or else the last backward pass."""
        return self._around_first_fault(self._fault_or_main_roots(), self._findings, variables)

    def for_page(self, variables: dict[str, Any]) -> Picture | None:
        """For `--html`: the same graph as `for_file`, with every finding."""
        if not (roots := self._fault_or_main_roots()):
            return None
        material = self._material(roots, self._snapshot(roots, variables), self._findings)
        return self._picture(material, Folding(), self._findings)

    def _around_first_fault(
        self, roots: list[Value], findings: list[Finding], variables: dict[str, Any]
    ) -> Picture | None:
        if not roots:
            return None
        material = self._material(roots, self._snapshot(roots, variables), findings[:1])
        return self._picture(material, Folding(around_fault=NEIGHBOURHOOD), findings)

    def _fault_or_main_roots(self) -> list[Value]:
        return (self._roots_of(self._findings[0]) if self._findings else []) or self._main_roots()

    def _last_failure(self) -> Failure | None:
        """The error that ended the run, or else one that the program caught in its last backward pass."""
        caught, passes = self._recorder.failure, self._recorder.record.passes
        if caught and caught.backward and not (passes and passes[-1].serial > caught.backward.serial):
            return self._tracing.failure or caught
        return self._tracing.failure

    def _main_roots(self) -> list[Value]:
        """What an error or a NaN is about, or else the last backward pass."""
        if self._findings:
            first = self._findings[0]
            if first.subject.roots and (first.severity == "error" or first.code == "gradient-not-finite"):
                return list(first.subject.roots)
        if self._failure and self._failure.roots:
            return self._failure.roots
        passes = self._recorder.record.passes
        return passes[-1].roots if passes else []

    def _roots_of(self, finding: Finding) -> list[Value]:
        """Of several losses, prefer one that gives the weights at fault their gradient, if they get one."""
        roots, fates = list(finding.subject.roots), self._study.fates
        weights = {leaf for leaf in finding.subject.weights if fates.get(leaf) in NOT_LEARNING}
        if not (roots and weights and all(value.leaf for value in finding.subject.marks)):
            return roots
        choices = (roots, *(backward.roots for backward in reversed(self._recorder.record.passes)))
        return next((choice for choice in choices if weights.intersection(leaves_of(choice))), roots)

    def _snapshot(self, roots: list[Value], variables: dict[str, Any], names: Names = None) -> Snapshot:
        """What the live tensors tell about this graph. `variables` are the user's, which name the boxes."""
        registry = self._recorder.registry
        with probe.unobserved():
            tensors = live.tensors_for(roots, variables, registry)
            now = live.take_snapshot(roots, tensors, registry, variables, given_names(names))
        if self._failure and self._failure.roots == roots:  # show it as it was when it failed
            then = self._failure.snapshot
            return replace(now, saved=then.saved, has_gradient=then.has_gradient, reached=then.reached)
        return now

    def _passes(self) -> list[BackwardPass]:
        """The last pass of each loss, and the one that failed, in the order in which they ran."""
        record = self._recorder.record
        latest = {p.lines: p for p in (*record.latest_passes.values(), *record.passes) if p.roots}
        failed = [self._failure.backward] if self._failure and self._failure.backward else []
        return sorted({*latest.values(), *failed}, key=lambda backward: backward.serial)

    def _material(self, roots: list[Value], snapshot: Snapshot, findings: list[Finding]) -> Material:
        study = self._study
        at_fault = (leaf for finding in findings for leaf in finding.subject.weights)
        fates = {leaf: study.fates.get(leaf, "cut") for leaf in at_fault}
        failed = self._failure.backward if self._failure else None
        passes = (*self._passes(), *self._recorder.record.passes, failed)
        from_here = [backward for backward in passes if backward and backward.roots == roots]
        return Material(
            roots,
            snapshot,
            findings=findings,
            fates_at_fault=fates if study.training.passes or findings else None,
            not_optimized=set(study.with_fate("not-optimized")) if study.with_fate("trains") else (),
            failed=failed,
            backward=from_here[-1] if from_here else None,
        )

    def _other_graphs(self, first: Material) -> Iterator[Material]:
        """One for each other loss, and for each finding that is about yet another tensor."""
        names = Snapshot(names=first.snapshot.names, variables=first.snapshot.variables)
        drawn = [first.roots]
        for backward in self._passes()[-_MOST_OTHER_GRAPHS:]:
            if backward is first.backward or not backward.roots:
                continue
            drawn.append(backward.roots)
            if self._failure and backward is self._failure.backward:
                yield self._material(backward.roots, self._failure.snapshot, self._findings)
            else:  # it ended well, so an error that came later is not its business
                warnings = [finding for finding in self._findings if finding.severity != "error"]
                yield replace(self._material(backward.roots, names, warnings), failed=None, backward=backward)
        for finding in self._findings:
            roots = self._roots_of(finding)
            if roots and roots not in drawn and len(drawn) <= _MOST_OTHER_GRAPHS:
                drawn.append(roots)
                yield self._material(roots, names, [finding])

    def _picture(self, material: Material, folding: Folding, findings: list[Finding]) -> Picture:
        def surroundings() -> Surroundings:
            return Surroundings(
                other_graphs=list(self._other_graphs(material)),
                findings=[(finding, finding_facts(finding)) for finding in findings],
                verdict=self._report.closing.replace("\n", " "),
                weights=weight_table(self._report.weights),
            )

        return Picture(material, folding, surroundings)
