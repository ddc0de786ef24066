"""What the site records of widgets and exercises, and when it records them again."""

import dataclasses

import pytest

from gradviz.course import exercises
from gradviz.course.exercises import Exercise
from gradviz.course.exercises.checks import Wrong
from gradviz.course.widgets import Choice, View, Widget
from tools import ToolError
from tools.site import cache, play, recording

BLANKS = [each for each in exercises.every_exercise().values() if ": ...," in each.starter]


@pytest.mark.parametrize("exercise", BLANKS, ids=lambda exercise: exercise.name)
def test_a_starters_comment_lists_the_choices_that_its_checker_takes(exercise):
    quiz = exercise.multiple_choice
    if quiz is None:
        assert "number" in exercise.starter.splitlines()[0]
        return
    with pytest.raises(Wrong, match="write one of") as refusal:
        exercise.checker(dict.fromkeys(quiz.right, ...))
    taken = str(refusal.value).partition("write one of ")[2].removesuffix(".").split(", ")
    assert taken == [f"`{choice!r}`" for choice in quiz.choices]
    assert all(str(choice) in exercise.starter.splitlines()[0] for choice in quiz.choices)


def colours(feedback):
    def checker(answer):
        if answer != {"<sky>": "blue"}:
            raise Wrong(feedback.format(*answer.values()))
        return "It is."

    return Exercise(
        name="99-colours",
        kind="diagnose",
        starter='colours = {  # "red", "green" or "blue"\n"<sky>": ...}',
        hints=["<up>"],
        solution='colours = {"<sky>": "blue"}',
        reason="<air>",
        checker=checker,
        choices=("red", "green", "blue"),
    )


def test_an_exercises_text_stays_text():
    html = play.exercise("99-colours", recording.of_exercise(colours("</script>")), [], "")
    assert not any(text in html for text in ("<sky>", "<up>", "<air>"))
    assert html.count("</script>") == 1


def test_feedback_that_the_site_could_not_repeat_is_refused():
    with pytest.raises(ToolError, match="which wrong choice"):
        recording.of_exercise(colours("Not {}."))
    with pytest.raises(ToolError, match="disagree"):
        recording.of_exercise(dataclasses.replace(colours("No."), solution='colours = {"<sky>": "red"}'))


def test_a_state_that_is_only_an_error_is_not_published():
    widget = Widget(
        controls={"by": Choice("By", [1, 0])}, code=lambda by: f"1 / {by}", view=lambda _, by: View({})
    )
    with pytest.raises(ToolError, match="'by': 0.*ZeroDivisionError"):
        recording.of_widget(widget)


def test_a_recording_is_made_again_only_when_stale_or_damaged(tmp_path, monkeypatch):
    made = []

    def record(key, files):
        made.extend(files)
        recording.record(key, files)

    monkeypatch.setattr(cache, "record", record)
    name = "exercise-02-descend"
    for key, damaged, runs in [("a", False, 1), ("a", False, 1), ("b", False, 2), ("b", True, 3)]:
        monkeypatch.setattr(cache, "fingerprint", lambda key=key: key)
        if damaged:
            made[0].write_text('{"key": "b", "cont')
        assert cache.recordings([name], tmp_path)[name]["solution"] == exercises.find("02-descend").solution
        assert len(made) == runs


def test_the_fingerprint_follows_the_sources_and_the_packages(tmp_path, monkeypatch):
    source = tmp_path / "gradviz" / "course" / "widget.py"
    source.parent.mkdir(parents=True)
    source.write_text("one")
    first = cache.fingerprint(tmp_path)
    assert cache.fingerprint(tmp_path) == first
    source.write_text("two")
    second = cache.fingerprint(tmp_path)
    newer = tmp_path / "torch-99.dist-info"
    newer.mkdir()
    (newer / "METADATA").write_text("Name: torch\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert len({first, second, cache.fingerprint(tmp_path)}) == 3


def test_a_lesson_that_names_no_real_widget_gets_a_clear_error(tmp_path):
    with pytest.raises(ToolError, match="There is no widget 'nonleaf'") as error:
        cache.recordings(["widget-nonleaf"], tmp_path)
    assert "Traceback" not in str(error.value)
