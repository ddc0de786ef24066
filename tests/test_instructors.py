"""The instructor's plans add up, run as written, and set only what they have shown."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby

import nbformat
import pytest
import torch
from plans import BLOCKS, LINK, PLANS, parts, tables
from test_any_order import Learner

from gradviz.course.exercises import find
from tools.handout.documents import tasks
from tools.handout.markup import fenced_code
from tools.refresh import client_for, kernel_options

TORCH_NAMES = {*dir(torch), *dir(torch.Tensor), *dir(torch.nn), *dir(torch.nn.Module), "+="}
TORCH_NAMES |= {"use_reentrant", "create_graph", "retain_graph", "unscale_", "update"}
# Ordinary layers and arithmetic, which the course takes as known.
EVERYDAY = {"LayerNorm", "ModuleList", "clamp", "masked_fill", "randn", "sum"}


def quotes(text):
    return [" ".join(quote.split()) for quote in re.findall(r"`([^`]+)`", text)]


def says(text, quote):
    """Whole numbers only: "0 of 32" is not in "30 of 32"."""
    return bool(re.search(rf"(?<!\d){re.escape(quote)}(?!\d)", " ".join(text.split())))


@pytest.mark.parametrize(
    ("name", "total"), [("90 minutes", 90), ("Two hours", 120), ("Half a day", 240), ("Six hours", 360)]
)
def test_a_plan_adds_up_and_prints_its_lessons(name, total):
    text, clock = parts("The plans")[name], 0
    for start, minutes, _ in tables(text)[0][1:]:
        assert start == f"{clock // 60}:{clock % 60:02}"
        clock += int(minutes or 0)
    assert clock == total
    printed = re.search(r"start\.py handout ([\d ]+)", text)[1].split()
    assert printed == sorted({block.number for block in PLANS[name] if block.exercises})


@pytest.mark.parametrize("name", PLANS)
def test_each_block_has_the_minutes_that_its_words_cells_and_exercises_take(name):
    timetable = tables(parts("The plans")[name.partition(", with ")[0]])[0]
    given = [int(minutes) for _, minutes, block in timetable if LINK.search(block)]
    timed = zip(PLANS[name], given, strict=True)
    assert [(block.name, block.minutes) for block, minutes in timed if block.minutes > minutes] == []


def test_every_block_is_in_a_plan_and_every_exercise_has_a_question_before_it():
    assert {block.name for plan in PLANS.values() for block in plan} == set(BLOCKS)
    assert all(block.ask and block.answer for block in BLOCKS.values() if block.exercises)


def turns_on(name, lesson):
    """PyTorch's words in the program to diagnose, or those that the solution adds or takes away."""

    def words(code):
        return Counter(re.findall(r"(?<=\.)\w+|\w+=(?:True|False)|\w+(?==[^=])|\+=", re.sub("#.*", "", code)))

    exercise, (task,) = find(name), [task for task in tasks(lesson) if task.name == name]
    starter, solution = words(exercise.starter), words(exercise.solution)
    program = words("\n".join(fenced_code(task.prompt)))
    changed = {*(starter - solution), *(solution - starter), *program}
    return {re.sub("=(True|False)", "", word) for word in changed} & TORCH_NAMES - EVERYDAY


def unshown(plan):
    shown = set()
    for block in plan:
        shown.update(re.findall(r"\w+|\+=", block.text.lower()))
        for name in block.exercises:
            yield from ((name, word) for word in turns_on(name, block.lesson) if word.lower() not in shown)


@pytest.mark.parametrize("name", PLANS)
def test_an_exercise_turns_only_on_what_the_plan_has_shown(name):
    assert list(unshown(PLANS[name])) == []


def test_an_exercise_that_is_set_too_early_is_noticed():
    early = replace(BLOCKS["Cuts"], learners="work `03-what-arrives`")
    assert ("03-what-arrives", "eval") in unshown([early])
    clinic = replace(BLOCKS["The clinic"], learners="work `10-program-e`")
    assert ("10-program-e", "use_reentrant") in unshown([*PLANS["Half a day"], clinic])


class Projector:
    """The instructor's kernel. It is emptied whenever a plan opens a lesson."""

    def __init__(self, client):
        self.client, self.walked = client, set()

    def walk(self, plan):
        for _, blocks in groupby(plan, lambda block: block.number):
            visit = tuple(blocks)
            route = tuple(replace(block, learners=" ".join(block.widgets)) for block in visit)
            if route not in self.walked:  # the plans share most of their routes
                self.open(visit[0].lesson)
                for block in visit:
                    self.teach(block)
                self.walked.add(route)

    def open(self, lesson):
        self.learner, self.on_screen = Learner(lesson, self.client), ""
        self.learner.type("%reset -f")
        self.run([self.learner.cells[index] for index in self.learner.code[:2]], "the first two cells")

    def run(self, cells, where):
        shown = " ".join(self.learner.type(cell.source) for cell in cells if cell.cell_type == "code")
        assert "RAISED" not in shown, f"{where} raises: {shown[shown.find('RAISED') :]}"
        return shown

    def teach(self, block):
        output = " ".join(
            self.run(block.cells(heading), f"{block.name}, {heading!r}") for heading in block.sections
        )
        self.on_screen += f" {block.text} {output}"
        unseen = [quote for quote in quotes(block.ask + block.answer) if not says(self.on_screen, quote)]
        assert not unseen, f"{block.name}: the question rests on {unseen}, which the room has not seen"
        proven = any(says(output, quote) for quote in quotes(block.answer))
        assert proven or not block.answer, f"{block.name}: no output of the block proves the answer"
        for name in block.widgets:
            cells = [cell for cell in block.lesson.cells("widget") if f'"{name}"' in cell.source]
            assert self.run(cells, f"the widget {name}"), f"lesson {block.number} has no widget {name}"


@pytest.fixture(scope="module")
def projector(tmp_path_factory):
    client = client_for(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()]), allow_errors=True)
    with client.setup_kernel(cleanup_kc=True, **kernel_options(tmp_path_factory.mktemp("projector"))):
        yield Projector(client)


@pytest.mark.slow
def test_every_plan_runs_and_its_outputs_answer_its_questions(projector):
    for plan in PLANS.values():
        projector.walk(plan)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"sections": ("See the cut",)}, "raises: RAISED NameError"),
        ({"sections": ("See the graph",)}, "has no section"),
        ({"sections": ("Break it",)}, "the room has not seen"),
        ({"sections": ("Break it",), "answer": "Look at `make_model`."}, "no output of the block"),
    ],
)
def test_a_plan_that_would_fail_in_the_room_is_noticed(projector, change, complaint):
    with pytest.raises(AssertionError, match=complaint):
        projector.walk([replace(BLOCKS["Cuts"], **change)])
