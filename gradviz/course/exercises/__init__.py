"""The exercises. Each `lessonNN.py` here lists its own in `EXERCISES`, and is found by its name."""

import ast
import difflib
import pkgutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from gradviz import Picture


@dataclass(frozen=True)
class MultipleChoice:
    choices: list[str | bool]  # the same for every question
    right: dict[str, str | bool]  # by question, in the starter's order


@dataclass(kw_only=True)
class Exercise:
    name: str  # "NN-some-words"; it is stored in progress files, so it never changes
    kind: Literal["mend", "diagnose", "transfer"]
    starter: str  # definitions only; the last one is the answer
    hints: Sequence[str]  # at least two
    solution: str  # takes the starter's place
    reason: str  # why the solution is right
    # It runs under a fresh seed and a trace, and any exception becomes feedback.
    checker: Callable[[Any], str]  # raises Wrong, or says in a sentence what it verified
    exhibit: "Callable[[], Picture] | None" = None  # a picture to diagnose, shown until the answer passes
    choices: Sequence[str | bool] = ()  # if the answer is a dict with one of these for each question

    def __post_init__(self) -> None:
        self.starter = textwrap.dedent(self.starter).strip()
        self.solution = textwrap.dedent(self.solution).strip()

    @property
    def defined_names(self) -> list[str]:
        names = []
        for statement in ast.parse(self.starter).body:
            match statement:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    names.append(name)
                case ast.Assign(targets=[ast.Name(id=name)]):
                    names.append(name)
                case ast.Import() | ast.ImportFrom():
                    pass
                case _:
                    raise ValueError(f"{self.name}: a starter only defines, but has {ast.unparse(statement)}")
        return names

    @property
    def answer_name(self) -> str:
        return self.defined_names[-1]

    @property
    def multiple_choice(self) -> MultipleChoice | None:
        if not self.choices:
            return None
        questions, right = (
            ast.literal_eval(code.partition("=")[2].strip()) for code in (self.starter, self.solution)
        )
        return MultipleChoice(list(self.choices), {question: right[question] for question in questions})

    @property
    def cell(self) -> str:
        """The exercise's code cell, as the lesson has it."""
        return f'{self.starter}\n\n\ncourse.check("{self.name}", {self.answer_name})'


def every_exercise() -> dict[str, Exercise]:
    """All exercises by name, in the order of the course."""
    return {exercise.name: exercise for lesson in _lessons() for exercise in of_lesson(lesson)}


def of_lesson(number: str) -> list[Exercise]:
    return import_module(f"{__name__}.lesson{number}").EXERCISES if number in _lessons() else []


def find(name: str) -> Exercise:
    if not isinstance(name, str):
        raise TypeError('The name of the exercise comes first, as a string such as "02-make-weights".')
    for exercise in of_lesson(name[:2]):
        if exercise.name == name:
            return exercise
    close = difflib.get_close_matches(name, every_exercise(), n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "course.progress() lists them."
    raise ValueError(f"There is no exercise {name!r}. {advice}")


def _lessons() -> list[str]:
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    return sorted(name.removeprefix("lesson") for name in modules if name.startswith("lesson"))
