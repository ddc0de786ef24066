"""What holds for every exercise. The answers to try are in answers/lessonNN.py.

For each exercise, that file gives part of the feedback on the starter (`as_given`), other `right` answers,
and `costly` and `wrong` ones with part of their feedback.
"""

import ast
import runpy
import textwrap
from functools import cache
from pathlib import Path

import nbformat
import pytest
import torch

from gradviz import course
from gradviz.course.exercises import every_exercise
from gradviz.course.grading import grade, run_checker
from gradviz.course.running import run_source

HERE = Path(__file__).parent
EXERCISES = every_exercise()
SEEDS = (0, 1)
each_exercise = pytest.mark.parametrize("exercise", EXERCISES.values(), ids=list(EXERCISES))


@cache
def lesson_cells(number):
    (path,) = (HERE.parents[1] / "notebooks").glob(f"{number}-*.ipynb")
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@cache
def lesson_imports(number):
    cells = [cell for cell in lesson_cells(number) if "setup" not in cell.metadata.get("tags", [])]
    statements = [statement for cell in cells for statement in ast.parse(cell.source).body]
    return "\n".join(ast.unparse(s) for s in statements if isinstance(s, ast.Import | ast.ImportFrom))


def answers_to(exercise):
    return runpy.run_path(str(HERE / "answers" / f"lesson{exercise.name[:2]}.py"))["ANSWERS"][exercise.name]


def define(exercise, answer):
    """Run an answer after the lesson's imports. It is whole source, or a dict of edits to the starter."""
    source = exercise.starter if isinstance(answer, dict) else textwrap.dedent(answer)
    for old, new in answer.items() if isinstance(answer, dict) else ():
        assert source.count(old) == 1, f"{old!r} should be in the starter once"
        source = source.replace(old, new)
    variables = run_source(lesson_imports(exercise.name[:2]), {"__name__": "__main__"})
    variables["device"] = course.device()
    return run_source(source, variables, "cell")[exercise.answer_name], variables


def verdict_on(exercise, answer, seed=0):
    return grade(exercise, *define(exercise, answer), seed)


@each_exercise
def test_the_lesson_has_the_starter_and_gives_nothing_away(exercise):
    cells = lesson_cells(exercise.name[:2])
    (cell,) = [cell for cell in cells if f'course.check("{exercise.name}"' in cell.source]
    assert ast.dump(ast.parse(cell.source)) == ast.dump(ast.parse(exercise.cell))
    assert "exercise" in cell.metadata.tags
    assert cell.outputs[0].data["text/plain"].startswith("Not attempted yet.")
    assert not any(call in cell.source for cell in cells for call in ("course.hint(", "course.solution("))
    assert len(exercise.hints) >= 2 and exercise.reason


@pytest.mark.parametrize("number", sorted({name[:2] for name in EXERCISES}))
def test_a_lesson_has_at_least_three_exercises_with_distinct_names(number):
    checks = [cell for cell in lesson_cells(number) if "course.check(" in cell.source]
    assert len(checks) == sum(name.startswith(f"{number}-") for name in EXERCISES) >= 3


@each_exercise
def test_the_starter_is_not_attempted_in_a_cell_or_a_script(exercise):
    script = f"{lesson_imports(exercise.name[:2])}\n\n# Pasted from the lesson\n{exercise.starter}"
    assert verdict_on(exercise, exercise.starter).status == "not attempted"
    assert verdict_on(exercise, script).status == "not attempted"


@each_exercise
def test_it_fails_as_given(exercise):
    answer, _ = define(exercise, exercise.starter)
    verdict = run_checker(exercise, answer, seed=0)
    assert verdict.status == "not yet"
    assert answers_to(exercise)["as_given"] in verdict.feedback


@each_exercise
def test_the_solution_and_other_right_answers_pass(exercise):
    others = answers_to(exercise)["right"]
    assert others
    for seed, answer in [*((seed, exercise.solution) for seed in SEEDS), *enumerate(others, len(SEEDS))]:
        verdict = verdict_on(exercise, answer, seed)
        assert verdict.status == "passed", f"{answer}\n{verdict.feedback}"
        assert verdict.feedback and "What it costs" not in verdict.feedback, f"{answer}\n{verdict.feedback}"


@pytest.mark.parametrize("name", [name for name in EXERCISES if "costly" in answers_to(EXERCISES[name])])
def test_a_band_aid_with_the_right_numbers_passes_and_is_told_what_it_costs(name):
    for seed, (answer, cost) in enumerate(answers_to(EXERCISES[name])["costly"]):
        verdict = verdict_on(EXERCISES[name], answer, seed)
        assert verdict.status == "passed", f"{answer}\n{verdict.feedback}"
        assert cost in verdict.feedback.partition("What it costs:")[2], f"{answer}\n{verdict.feedback}"


def test_a_flag_that_some_call_needs_is_not_called_needless():
    edits = {"chunk, h, use_reentrant": "chunk, h.requires_grad_(), use_reentrant"}  # a leaf at first only
    feedback = verdict_on(EXERCISES["05-long-sequence"], edits).feedback
    assert "the reentrant kind" in feedback and "has a graph already" not in feedback


@each_exercise
def test_band_aids_fail_and_are_told_why(exercise):
    band_aids = answers_to(exercise)["wrong"]
    assert band_aids
    for seed, (answer, feedback) in enumerate(band_aids):
        verdict = verdict_on(exercise, answer, seed)
        assert verdict.status == "not yet", answer
        assert feedback in verdict.feedback, answer


def raises(*args, **kwargs):
    raise KeyError("a slip")


@each_exercise
def test_nonsense_gets_feedback_and_leaves_the_session_alone(exercise):
    random_state = torch.get_rng_state()
    for answer in (None, 7, raises, lambda *a, **k: None, lambda *a, **k: torch.zeros(7, 1, 3)):
        verdict = run_checker(exercise, answer, seed=0)
        assert verdict.status == "not yet" and verdict.feedback
    assert torch.equal(torch.get_rng_state(), random_state) and torch.is_grad_enabled()
