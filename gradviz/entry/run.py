"""`trace()`, and the `Run` that it hands back."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType
from typing import Any

from ..drawing.picture import Picture
from ..report.assertion import assert_trains
from ..report.findings import as_bundle, as_text
from ..report.weights import Weights
from ..rules.finding import Finding
from . import notes
from .draw import Names, callers_variables
from .run_pictures import RunPictures
from .tracing import Tracing


def trace(
    steps: int | None = None,
    ignore: str | Iterable[str] = (),
    *,
    why: bool = False,
    every_gradient: bool = False,
) -> Run:
    """Record what PyTorch does inside a `with` block, including what autograd leaves out.

    It changes no result and swallows nothing. An autograd error leaves the block as the same exception,
    with the explanation added as a note.

    steps: stop watching after this many updates. The rest of the block runs at full speed.
    ignore: the codes of warnings to silence.
    why: tape some steps, and at the end replay them on copies to find out why the model does not learn.
    every_gradient: measure the gradient along every edge, for the explorer to step through. That is slower.
    """
    return Run(Tracing(steps, ignore, why, every_gradient))


class Run:
    """What `trace()` saw. Print it for the report, or show it in a notebook."""

    def __init__(self, tracing: Tracing) -> None:
        self._tracing = tracing

    def __enter__(self) -> Run:
        self._tracing.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._tracing.stop(error, callers_variables)
        with suppress(Exception):  # whatever happens, it is the program's own exception that leaves
            if error and (explained := [finding for finding in self.findings if finding.severity == "error"]):
                notes.attach(error, as_text(explained))

    @property
    def findings(self) -> list[Finding]:
        """What is wrong, the most likely cause first."""
        return list(self._tracing.report().findings)

    @property
    def weights(self) -> Weights:
        """Every weight that the run saw, with its fate."""
        return self._tracing.report().weights

    def assert_trains(self, *things: Any) -> None:
        """Raise AssertionError unless every trainable weight of these modules or tensors has trained."""
        __tracebackhide__ = True
        if not things:
            raise TypeError("assert_trains() needs a module or a tensor, such as run.assert_trains(model).")
        if internal_error := self._tracing.recorder.internal_error:
            raise AssertionError(f"gradviz cannot tell: it stopped watching ({internal_error}).")
        assert_trains(self.weights, things)

    def draw(
        self,
        tensors: Any = None,
        names: Names = None,
        *,
        depth: int | None = None,
        expand: str | Iterable[str] = (),
    ) -> Picture:
        """Like `gradviz.draw`, with what this run saw. By default, the failed or last backward pass."""
        return RunPictures(self._tracing).as_asked(tensors, names, depth, expand)

    def __repr__(self) -> str:
        report = self._tracing.report()
        return as_text(report.findings, report.closing)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        report = self._tracing.report()
        picture = RunPictures(self._tracing).of_first_fault(report.findings, callers_variables())
        return as_bundle(report.findings, report.closing, picture)
