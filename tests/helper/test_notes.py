"""A report is shown with its traceback exactly once, whether or not that prints an exception's notes."""

import sys

import pytest
from jobs import run_job
from programs import execute

from gradviz.entry import notes

BROKEN = "import gradviz\nwith gradviz.trace():\n    train(model(x).detach().sum())\n"
WRAPPED = (
    "import gradviz\ntry:\n    with gradviz.trace():\n        train(model(x).detach().sum())\n"
    "except RuntimeError as error:\n    raise OSError('the job failed') from error\n"
)
HEADING = "gradviz error: graph-cut"


def without_notes(kind, error, trail):
    print(error, file=sys.stderr)


def with_notes(kind, error, trail):
    """As the `exceptiongroup` package's hook on Python 3.10."""
    for shown in (error.__cause__, error):
        print(shown, *getattr(shown, "__notes__", ()), file=sys.stderr)


@pytest.mark.parametrize("source", [BROKEN, WRAPPED], ids=["plain", "wrapped"])
def test_at_the_end_of_a_program(source, monkeypatch, capfd):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    execute(source, traced=False)  # an error that was caught
    error = execute(source, traced=False).error
    assert HEADING not in capfd.readouterr().err
    sys.excepthook(type(error), error, error.__traceback__)
    assert capfd.readouterr().err.count(HEADING) == 1
    sys.excepthook(KeyError, KeyError("other"), None)
    assert capfd.readouterr().err.strip() == "KeyError: 'other'"


@pytest.mark.parametrize("source", [BROKEN, WRAPPED], ids=["plain", "wrapped"])
@pytest.mark.parametrize("hook", [without_notes, with_notes])
def test_the_hook_for_python_3_10(source, hook, monkeypatch, capfd):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    error = execute(source, traced=False).error
    notes._Python310Hook(hook)(type(error), error, None)
    assert capfd.readouterr().err.count(HEADING) == 1 and notes.has_note(error)


@pytest.mark.parametrize("source", [BROKEN, WRAPPED], ids=["plain", "wrapped"])
def test_a_script_with_its_own_trace_under_the_command_line(source, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    job = run_job(capfd, source)
    assert (job.status, job.codes, job.err.count(HEADING)) == (1, ["graph-cut"], 1)
