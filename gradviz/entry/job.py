"""A script under the command line: report while it runs, when it is told to stop, and at its end."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any
from unittest.mock import patch

from torch.multiprocessing import ProcessContext

from ..recording import probe
from ..report.findings import as_text
from ..rules.finding import Finding
from ..text import counted
from . import notes
from .live_reports import LiveReports, identity
from .report_files import ReportFiles, rank_of_this_process
from .termination import before_sigterm
from .tracing import Tracing


class Job:
    def __init__(self, tracing: Tracing, files: Mapping[str, str | None], script: str, strict: bool) -> None:
        """`files` has the name to write the "json", "picture" and "html" to, or None."""
        self.tracing, self.strict, self.process = tracing, strict, os.getpid()
        self.rank = rank_of_this_process()
        self.files, self.live = ReportFiles(files, script, self.rank), LiveReports(tracing)
        self.variables: dict[str, Any] = {}  # the script's globals
        self.patches = ExitStack()
        self._standard_error = 2
        self._printed: set[object] = set()  # the findings that need not be printed again
        self._printed_verdict: str | None = None
        self._is_reported = self._is_unwritten = self._is_terminated = False

    def start(self, variables: dict[str, Any]) -> None:
        self.variables, self.tracing.on_progress = variables, self._progress
        with suppress(OSError):  # there may be no standard error
            # A job may replace `sys.stderr`, or capture its file as pytest does.
            self._standard_error = os.dup(2)
            self.patches.callback(self._release_standard_error)
        self.patches.enter_context(before_sigterm(self._terminated))
        self.patches.enter_context(self._watching_for_workers())
        self.tracing.start()

    def _watching_for_workers(self) -> AbstractContextManager[object]:
        """Processes that `torch.multiprocessing.spawn` starts are not traced, and the report must say so."""
        original = ProcessContext.__init__

        def note_workers(*args: Any, **kwargs: Any) -> None:
            stack = self.tracing.recorder.stack_reader.locate(sys._getframe())
            self.tracing.record.blind_spots["process"] = stack
            original(*args, **kwargs)

        return patch.object(ProcessContext, "__init__", note_workers)

    def stop(self, error: BaseException | None) -> None:
        tracing, has_exited = self.tracing, isinstance(error, SystemExit)
        tracing.stop(error, lambda: self.variables)
        if self._is_terminated and has_exited and not tracing.failure:
            tracing.ending = "SIGTERM"  # the job's own handler has exited
        if not has_exited and notes.is_printed(error):  # by a `with gradviz.trace()` in the script
            self._printed.update(identity(f) for f in tracing.report().findings if f.severity == "error")

    def finish(self) -> bool:
        """Make the last report, and say whether a status of 0 should become 1."""
        if os.getpid() != self.process:  # a forked child ends here too
            return False
        if not self._is_reported:
            self._report()
        self.patches.close()
        has_alarm = any(finding.severity != "note" for finding in self.tracing.report().findings)
        return self._is_unwritten or (self.strict and has_alarm)

    def _progress(self) -> None:
        if not self.tracing.is_running:  # it has seen its steps
            self._is_reported = True
            self._report("It has stopped watching, and the job runs on.")
            self.patches.close()
        elif text := self.live.news():
            self._say(text if self.rank is None else f"Rank {self.rank}. {text}")

    def _terminated(self) -> None:
        self._is_terminated = True
        ending, self.tracing.ending = self.tracing.ending, "SIGTERM"
        with suppress(Exception), probe.unobserved():  # the job's own handler must get its turn
            self.tracing.learn_names()
            self._report()
        self.tracing.ending = ending

    def _report(self, postscript: str = "") -> None:
        report = self.tracing.report()
        self._printed.update(map(identity, self.tracing.told))
        news = [finding for finding in report.findings if identity(finding) not in self._printed]
        if news or report.verdict != self._printed_verdict:  # SIGTERM may have brought this very report
            remarks = [report.closing, *self._about_earlier(report.findings), postscript]
            closing = "\n".join(filter(None, remarks))
            self._say(as_text(news, closing if self.rank is None else f"Rank {self.rank}. {closing}"))
        self._printed.update(map(identity, news))
        self._printed_verdict = report.verdict
        problems = self.files.write(self.tracing, self.variables)
        self._is_unwritten = any(problem.is_failure for problem in problems)
        for problem in problems:
            self._say(f"gradviz: {problem.words}", gap=False)

    def _about_earlier(self, findings: list[Finding]) -> list[str]:
        """What has become of the warnings that were printed while the job ran."""
        if self.tracing.report().diagnosis.has_error:
            return []
        remarks = []
        if above := sum(f.severity == "warning" and identity(f) in self._printed for f in findings):
            remarks.append(f"{counted(above, 'warning')} above still {'stands' if above == 1 else 'stand'}.")
        if passed := len(self.live.noted - set(map(identity, findings))):
            remarks.append(f'{passed:,} of the {len(self.live.noted):,} noted "so far" above did not last.')
        return remarks

    def _say(self, text: str, gap: bool = True) -> None:
        """Unbuffered, since a signal may come while the job itself is printing."""
        encoding = getattr(sys.__stderr__, "encoding", None) or "utf-8"
        with suppress(OSError), open(self._standard_error, "wb", closefd=False) as stream:
            stream.write((f"\n{text}\n" if gap else f"{text}\n").encode(encoding, "backslashreplace"))

    def _release_standard_error(self) -> None:
        with suppress(OSError):
            os.close(self._standard_error)
        self._standard_error = 2
