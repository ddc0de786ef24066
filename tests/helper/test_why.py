"""`why=True` names the line that keeps a model from learning, and blames none where none is at fault."""

import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from jobs import run_job
from learning_faults import BLAMELESS, CLASSIFIER, FAULTS, HEALTHY, START, edited
from programs import assert_names_cause, assert_silent, execute

from gradviz.report.experiments import UNEXAMINED
from gradviz.report.plot import as_svg

CASES = sorted((Path(__file__).parent / "learning").iterdir())
SOFTMAX = FAULTS["softmax before cross entropy"].source


def each(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def report_of(source, **options):
    return " ".join(str(execute(source, start=START, why=True, **options).run).split())


@pytest.mark.parametrize("name", each(FAULTS, {fault.code: name for name, fault in FAULTS.items()}.values()))
def test_a_fault_is_named(name):
    code, source = FAULTS[name]
    run = assert_names_cause(source, code, start=START, why=True).run
    (finding,) = run.findings
    assert finding.fix and re.search(r"\d", finding.why)
    if finding.plot:
        assert ElementTree.fromstring(as_svg(finding.plot)).findall(".//{*}polyline")
        assert html.escape(finding.plot.title) in run._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    "name", each(HEALTHY | BLAMELESS, {"classifier", "images", "labels that are noise", "soft targets"})
)
def test_a_program_without_a_fault_gets_no_warning(name):
    report = " ".join(str(assert_silent((HEALTHY | BLAMELESS)[name], start=START, why=True).run).split())
    assert "found no cause" in report and report.endswith(UNEXAMINED)
    assert "a replay failed" not in report


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_rebuilt_public_report(case):
    """The lines of each are model-labelled."""
    lines = json.loads((case / "expect.json").read_text())["lines"]
    (finding,) = execute((case / "case.py").read_text(), start="", why=True).run.findings
    assert finding.cause.line in lines
    assert_silent((case / "fixed.py").read_text(), start="", why=True)


def test_the_floor_is_the_one_that_arithmetic_gives():
    """Probabilities of 1, 0, 0, 0, 0 taken as logits give log(e + 4) - 1."""
    assert "cannot go below 0.905, because of `softmax`" in report_of(SOFTMAX)


def test_the_advised_rate_mends_the_program():
    source = FAULTS["sgd too high"].source
    rate = re.search(r"`lr=(.*?)`", execute(source, start=START, why=True).run.findings[0].fix)[1]
    assert execute(edited(source, "lr=3", f"lr={rate}"), start=START, traced=False).variables["loss"] < 0.2


def test_without_why_no_experiment_runs():
    assert "xperiment" not in str(assert_silent(SOFTMAX, start=START).run)


def test_a_finding_can_be_ignored():
    assert_silent(SOFTMAX, start=START, why=True, ignore="loss-has-floor")


def test_what_was_ruled_out_and_what_was_not_tried_are_kept_apart():
    ruled_out, not_tried = report_of(CLASSIFIER, steps=3).split("They could not test")
    assert "a floor under the loss" in ruled_out and "a rate far too high" not in ruled_out
    assert "a rate far too high" in not_tried and "fewer than 10 steps" in not_tried


def test_a_fault_in_the_loop_is_not_blamed_on_the_rate():
    source = edited(CLASSIFIER, "        optimizer.zero_grad()\n", "", "lr=0.1", "lr=1")
    codes = [finding.code for finding in execute(source, start=START, why=True).run.findings]
    assert codes == ["gradients-not-cleared"]


def test_the_command_line_stops_after_its_steps_and_writes_json(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = run_job(
        capfd, START + SOFTMAX + "print(epoch)", "--why", "--steps", "20", "--strict", "--html", "a.html"
    )
    assert (job.status, job.codes, job.out) == (1, ["loss-has-floor"], "5\n")
    assert "loss-has-floor" in job.err and "the job runs on" in job.err
    written = json.loads(Path("report.json").read_text())
    assert written["experiments"]["steps"] == 20
    assert written["findings"][0]["plot"]["curves"]["mended"][-1][1] < 0.01
    assert "set freely" in Path("a.html").read_text()


def test_every_code_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "why.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\S+)` \|", manual, re.MULTILINE)) == {
        fault.code for fault in FAULTS.values()
    }
