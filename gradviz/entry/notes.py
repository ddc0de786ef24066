"""Put a report on an exception, so that it is shown with the traceback, once."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..report.findings import HEADING


def has_note(error: BaseException | None) -> bool:
    return any(map(_reports_on, _shown_with(error)))


def is_printed(error: BaseException | None) -> bool:
    """Whether `sys.excepthook` is known to print a report with this exception."""
    hook = sys.excepthook
    return has_note(error) and (hook is sys.__excepthook__ or isinstance(hook, _Python310Hook))


def attach(error: BaseException, report: str) -> None:
    if _reports_on(error) or any(report in _reports_on(shown) for shown in _shown_with(error)):
        return  # an inner trace has explained it
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), report]
    ipython: Any = sys.modules.get("IPython")
    if shell := ipython and ipython.get_ipython():
        if not _prints_notes(shell):
            _after_the_cell(shell, error, report)
    elif sys.version_info < (3, 11) and not isinstance(sys.excepthook, _Python310Hook):
        sys.excepthook = _Python310Hook(sys.excepthook)


def _reports_on(error: BaseException) -> list[str]:
    return [note for note in getattr(error, "__notes__", None) or () if str(note).startswith(f"{HEADING} ")]


def _shown_with(error: BaseException | None) -> list[BaseException]:
    """The exceptions that its traceback shows."""
    chain: list[BaseException] = []
    while error is not None and not any(error is other for other in chain):
        chain.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return chain


def _prints_notes(shell: Any) -> bool:
    """Try it, since that depends on IPython's version, and on who has replaced its tracebacks."""
    sample = Exception()
    vars(sample)["__notes__"] = [HEADING]
    return HEADING in "".join(shell.InteractiveTB.structured_traceback(Exception, sample, None))


def _after_the_cell(shell: Any, error: BaseException, report: str) -> None:
    def show(result: Any = None) -> None:
        shell.events.unregister("post_run_cell", show)
        if any(error is shown for shown in _shown_with(getattr(result, "error_in_exec", None))):
            print(report, file=sys.stderr)

    shell.events.register("post_run_cell", show)


class _Python310Hook:
    """For Python 3.10, which prints no notes. It finds the report on the exception, so keeps none alive."""

    def __init__(self, before: Any) -> None:
        self.before = before

    def __call__(self, kind: Any, error: BaseException, traceback: Any) -> None:
        with _taken_off(error) as reports:  # the hook of the `exceptiongroup` package would print them too
            self.before(kind, error, traceback)
        for report in reports:
            print(report, file=sys.stderr)


@contextmanager
def _taken_off(error: BaseException) -> Iterator[list[str]]:
    """Take the reports off the exception and its causes, and put them back afterwards."""
    notes = [(shown, vars(shown)["__notes__"]) for shown in _shown_with(error) if _reports_on(shown)]
    reports = [report for shown, _ in notes for report in _reports_on(shown)]
    for shown, its in notes:
        vars(shown)["__notes__"] = [note for note in its if note not in reports]
    try:
        yield reports
    finally:
        for shown, its in notes:
            vars(shown)["__notes__"] = its
