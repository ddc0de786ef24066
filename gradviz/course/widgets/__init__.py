"""The widgets. Each module here declares one as `WIDGET`; `non_leaf.py` is `course.widget("non-leaf")`.

Nothing here needs ipywidgets or a browser: `state()` computes all that a widget shows.
"""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from typing import Any

import torch

import gradviz

from ..devices import device
from ..running import file_name_for, frames_of, isolated, recorded_warnings, run_source


@dataclass(frozen=True)
class Choice:
    """A drop-down list. It starts at `start`, or else at the first value."""

    label: str
    values: Sequence[Any]
    start: Any = None

    @property
    def first(self) -> Any:
        return self.values[0] if self.start is None else self.start


class Steps(Choice):
    """A slider with Back and Next buttons. Its values are the steps' captions, or numbers."""


@dataclass(frozen=True)
class Switch(Choice):
    """A check box."""

    values: Sequence[Any] = (False, True)


@dataclass(frozen=True)
class Outcome:
    """What running a widget's lines left behind."""

    variables: dict[str, Any]
    error: Exception | None
    warnings: list[Warning]
    run: Any  # the trace: `run.draw(...)` also shows what autograd did not record


@dataclass(frozen=True)
class View:
    """What to show beside the code: short answers to a few questions, and a picture."""

    facts: Mapping[str, str]
    picture: "gradviz.Picture | None" = None
    line: int | None = None  # the line to point at, from 1; by default the one that raised


@dataclass(frozen=True, kw_only=True)
class Widget:
    """`code`, `given` and `view` are called with each control's value as a keyword argument.

    Errors and warnings are shown without the help of `view`. To step through a backward pass, have a node's
    hook draw the picture at the chosen step, and point at the running line with `View.line`.
    """

    controls: Mapping[str, Choice]
    code: Callable[..., str]  # the lines that are shown, and executed under a trace; about 50 columns wide
    view: Callable[..., View]  # takes the Outcome first
    given: Callable[..., dict[str, Any]] = field(default=lambda **options: {})  # besides torch, nn and device
    height: int = 460  # in pixels. Only a picture that would be unreadable at this height adds to it

    def every_setting(self) -> Iterator[dict[str, Any]]:
        for values in product(*(control.values for control in self.controls.values())):
            yield dict(zip(self.controls, values, strict=True))


@dataclass(frozen=True)
class State:
    code: str
    outcome: Outcome
    view: View
    failed_line: int | None

    @property
    def marked_line(self) -> int | None:
        return self.view.line or self.failed_line


def names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def find(name: str) -> Widget:
    if name not in names():
        raise ValueError(f"There is no widget {name!r}. The widgets are: {', '.join(names())}.")
    return import_module(f"{__name__}.{name.replace('-', '_')}").WIDGET


def state(widget: Widget, **chosen: Any) -> State:
    """Run a widget's lines for the chosen options; the other controls stay as they start."""
    for key, value in chosen.items():
        if key not in widget.controls or value not in widget.controls[key].values:
            raise ValueError(f"This widget has no setting {key}={value!r}.")
    options = {key: control.first for key, control in widget.controls.items()} | chosen
    code = widget.code(**options).strip()
    error = None
    with isolated(seed=0):
        variables = {"torch": torch, "nn": torch.nn, "device": device(), **widget.given(**options)}
        try:
            with recorded_warnings() as caught, gradviz.trace() as run:
                run_source(code, variables, "widget")
        except Exception as raised:
            error = raised
        distinct = {str(item.message): item.message for item in caught}.values()
        outcome = Outcome(variables, error, [item for item in distinct if isinstance(item, Warning)], run)
        view = widget.view(outcome, **options)
    file = file_name_for(code, "widget")
    lines = [frame.lineno for frame in frames_of(error) if frame.filename == file] if error else []
    return State(code, outcome, view, lines[0] if lines else None)
