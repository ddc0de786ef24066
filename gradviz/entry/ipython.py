"""%load_ext gradviz: one record runs through every cell, and each report is about the code as it now is."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from ..record import Line
from ..report import findings as report
from ..rules.blind_spots import NOT_VISIBLE
from ..rules.finding import Finding
from ..rules.non_leaf import NON_LEAF_GRAD
from . import notes
from .run_pictures import RunPictures
from .tracing import Tracing

_watchers: dict[int, _Watcher] = {}
_FEW_PASSES = 3  # a cell with more holds a whole training loop, and not one step of it
_WHY_USAGE = "%why takes no arguments. Put it alone on the first line of the cell that trains."


class _Watcher:
    """It uses IPython's events, since Colab keeps the custom exception handler for itself."""

    def __init__(self, shell: Any) -> None:
        self.shell, self.tracing = shell, _new_tracing()
        self.events = {"pre_run_cell": self.before_cell, "post_run_cell": self.after_cell}
        self.cells: list[str] = []  # the source of those that have run since the last backward pass
        self.last_round: list[str] = []  # the same, for the cells that led up to that pass
        self.serial = self.step = 0  # how far the record's two counters were when this cell began

    def before_cell(self, info: Any = None) -> None:
        if not self.tracing.is_running:
            self.cells = [*self.cells[-20:], getattr(info, "raw_cell", "")]
            self.serial, self.step = self.tracing.record.serial, self.tracing.record.step
            # Only someone who takes steps by running the same cells again is still training the same code.
            self.tracing.start_cell(is_same_code=self.cells == self.last_round[-len(self.cells) :])

    def after_cell(self, result: Any = None) -> None:
        if not self.tracing.is_running:  # this is the cell that loaded the extension
            return
        try:
            self._report_on_cell(getattr(result, "error_in_exec", None))
        except Exception as fault:
            warnings.warn(f"gradviz could not make its report: {fault!r}", stacklevel=1)

    def _report_on_cell(self, error: BaseException | None) -> None:
        tracing, record = self.tracing, self.tracing.record
        tracing.stop(error, lambda: self.shell.user_ns)
        passes = [p for p in record.passes if p.serial > self.serial and p.op == "backward"]
        if passes:
            self.last_round, self.cells = self.cells if len(passes) <= _FEW_PASSES else [], []
        findings = self._findings_for_cell(has_trained=bool(passes) or record.step > self.step, error=error)
        if (findings or record.experiments) and not notes.has_note(error):
            closing = tracing.report().closing if record.experiments else ""
            findings = [self._with_old_class_noted(finding) for finding in findings]
            picture = RunPictures(tracing).of_first_fault(findings, self.shell.user_ns)
            self.shell.display_pub.publish(report.as_bundle(findings, closing, picture, self._where), {})
        if tracing.recorder.internal_error:
            self.tracing = _new_tracing()

    def _findings_for_cell(self, has_trained: bool, error: BaseException | None) -> list[Finding]:
        tracing = self.tracing
        if has_trained:
            return tracing.report().findings
        if not (error or tracing.record.empty_reads or tracing.recorder.internal_error):
            return []
        # Any warning about the training has been shown under an earlier cell.
        about_this_cell = (NOT_VISIBLE.name, NON_LEAF_GRAD.name)
        return [f for f in tracing.report().findings if f.severity == "error" or f.code in about_this_cell]

    def why(self, line: str) -> None:
        """Put `%why` at the top of a cell that trains, to find out why its model does not learn."""
        if line.strip():
            raise TypeError(_WHY_USAGE)
        self.before_cell()  # this cell may have just loaded the extension
        self.tracing.start_taping()

    def _with_old_class_noted(self, finding: Finding) -> Finding:
        """Running a class's cell again does not change the objects that were built from it."""
        if not (name := self._old_class_at_fault(finding)):
            return finding
        why = f"This model was built from an older class `{name}`, which you have since redefined."
        fix = "Build the model and its optimizer again, so that they use the class as it now is."
        fix += f" If that has this line too: {finding.fix}"
        return replace(finding, why=f"{finding.why} {why}", fix=fix)

    def _old_class_at_fault(self, finding: Finding) -> str | None:
        stack = finding.subject.stack
        involved = {call.module for call in stack.call.path} if stack.call else set()
        involved |= {module for leaf in finding.subject.weights if leaf.module for module in leaf.module.path}
        at_fault = {line.class_name for line in stack.user_lines}
        for module, instance in self.tracing.recorder.registry.models.modules():
            for built_from in type(instance).__mro__ if module in involved else ():
                if built_from.__name__ in at_fault and self._is_redefined(built_from):
                    return built_from.__name__
        return None

    def _is_redefined(self, old: type) -> bool:
        now = self.shell.user_ns.get(old.__name__)
        return isinstance(now, type) and now is not old and now.__module__ == old.__module__

    def _where(self, line: Line) -> str:
        cell = getattr(self.shell.compile, "_filename_map", {}).get(line.file)
        return report.where(line) if cell is None else f"cell [{cell}], line {line.line}"


def _new_tracing() -> Tracing:
    return Tracing(how_to_ask_why="`%why` at the top of the cell")


def load(shell: Any) -> None:
    if id(shell) not in _watchers:
        watcher = _watchers[id(shell)] = _Watcher(shell)
        for event, callback in watcher.events.items():
            shell.events.register(event, callback)
        shell.register_magic_function(watcher.why, "line", "why")


def unload(shell: Any) -> None:
    if watcher := _watchers.pop(id(shell), None):
        watcher.tracing.recorder.stop()
        shell.magics_manager.magics["line"].pop("why", None)
        for event, callback in watcher.events.items():
            shell.events.unregister(event, callback)
