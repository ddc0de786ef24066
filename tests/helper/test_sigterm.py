"""On SIGTERM the reports are written, the job's own handler runs, and the job ends as it would have."""

import json
import os
import signal
import textwrap
from pathlib import Path

import pytest
from jobs import CUT, HEALTHY, TRACED, python, run_job, write_script

from gradviz.recording.shortcut import record_simply
from gradviz.rules import catalogue

TERMINATE = "signal.raise_signal(signal.SIGTERM)\n"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def handled_by(body):
    return (
        f"import os, signal, sys\ndef own(number, frame):\n    {body}\nsignal.signal(signal.SIGTERM, own)\n"
    )


def test_without_a_handler_the_signal_ends_the_job():
    write_script("import signal\n" + CUT + TERMINATE + "print('survived')")
    traced = python(*TRACED, "--json", "report.json", "--html", "report.html", "main.py")
    plain = python("-c", "import signal\n" + TERMINATE)
    report = json.loads(Path("report.json").read_text())
    assert (traced.returncode, traced.stdout) == (plain.returncode, "") and plain.returncode
    assert [finding["code"] for finding in report["findings"]] == ["graph-cut"]
    assert report["verdict"].endswith("Then came SIGTERM.") and "Then came SIGTERM." in " ".join(
        traced.stderr.split()
    )
    assert "graph-cut" in Path("report.html").read_text(encoding="utf-8")


def test_the_reports_are_there_before_a_handler_that_exits(capfd):
    own = handled_by("print(number == signal.SIGTERM, os.path.exists('report.json')); sys.exit(143)")
    job = run_job(capfd, own + CUT + TERMINATE, "--strict")
    assert (job.status, job.out, job.codes) == (143, "True True\n", ["graph-cut"])
    assert job.verdict.endswith("Then came SIGTERM.")
    assert job.err.count("gradviz warning") == job.err.count("SIGTERM.") == 1


def test_a_job_that_goes_on_gets_a_last_report(capfd):
    job = run_job(capfd, handled_by("print('noted')") + HEALTHY + TERMINATE + HEALTHY)
    assert (job.status, job.out) == (0, "noted\n") and "30 steps" in job.err
    assert job.verdict.startswith("gradviz watched 60 steps. All 4 trainable weights")


def test_the_signal_may_come_in_the_middle_of_gradviz_s_own_work(capfd):
    source = f"""
        seen, unreported = set(), []
        def interrupt(frame, event, _):
            if event == "call" and frame.f_code not in seen and "recording" in frame.f_code.co_filename:
                seen.add(frame.f_code)
                {TERMINATE}
                os.remove("report.json") if os.path.exists("report.json") else unreported.append(frame.f_code)
        sys.setprofile(interrupt)
        for step in range(12):
            train(mse(model(x), y))
        sys.setprofile(None)
    """
    job = run_job(capfd, handled_by("pass") + textwrap.dedent(source))
    assert len(job.variables["seen"]) > 50 and job.variables["unreported"] == []
    assert job.verdict.startswith("gradviz watched 12 steps. All 4 trainable weights")
    assert "warning" not in job.err


def test_the_job_sees_only_its_own_handlers(capfd):
    source = """
        import signal
        def first(*_): calls.append("first")
        def second(*arguments): calls.append("second"); before(*arguments)
        calls, start = [], signal.signal(signal.SIGTERM, first)
        before = signal.signal(signal.SIGTERM, second)
        assert before is first and signal.getsignal(signal.SIGTERM) is second
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.raise_signal(signal.SIGTERM)
    """
    job = run_job(capfd, source)
    assert job.variables["calls"] == ["second", "first"] and job.status == 0
    assert job.variables["start"] == signal.getsignal(signal.SIGTERM)


@pytest.mark.parametrize("interrupted", ["the recorder", "a rule"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_what_a_handler_raises_inside_gradviz_reaches_the_job(capfd, monkeypatch, name, interrupted):
    signals = [getattr(signal, name)]

    def interrupt(*_):
        while signals:
            signal.raise_signal(signals.pop())
        return ()

    if interrupted == "a rule":
        monkeypatch.setattr("gradviz.rules.diagnosis.SILENT_RULES", [*catalogue.SILENT_RULES, interrupt])
    else:

        def record(registry, operation, *rest):
            if operation.name == "tanh":
                interrupt()
            return record_simply(registry, operation, *rest)

        monkeypatch.setattr("gradviz.recording.recorder.record_simply", record)
    source = f"""
        import signal
        def own(*_): raise TimeoutError
        before = signal.signal(signal.{name}, own)
        try:
            for step in range(30):
                train(mse(model(x), y))
        except TimeoutError:
            print("preempted")
        finally:
            signal.signal(signal.{name}, before)
    """
    job = run_job(capfd, source)
    assert (job.out, job.codes) == ("preempted\n", [])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_has_the_handler_that_it_would_have(capfd):
    source = """
        import _signal, os, signal
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not (child := os.fork()):
            os._exit(_signal.getsignal(signal.SIGTERM) != signal.SIG_DFL)
        print(os.waitpid(child, 0)[1])
    """
    assert run_job(capfd, source).out == "0\n"
