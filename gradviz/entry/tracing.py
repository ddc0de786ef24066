"""One trace, from the recorder to the report. The `with` block, the extension and the command line use it.

While the program runs, the `Recorder` fills a `Record` and sends events to a `TrainingHistory`. When someone
asks, those two become a `Study`, the rules turn that into a `Diagnosis`, and a `Report` puts it into words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from ..analysis.study import Study
from ..analysis.training_history import TrainingHistory
from ..experiments import Taper, run_experiments
from ..record import BeforeBackward, Event, Failure, Leaf, Record
from ..recording import failures, live, probe
from ..recording.recorder import Recorder
from ..recording.stack import hide_own_frames
from ..report.report import Report
from ..rules.catalogue import CODES
from ..rules.diagnosis import Diagnosis
from ..rules.finding import Finding
from .draw import callers_variables


class Tracing:
    def __init__(
        self,
        steps: int | None = None,
        ignore: str | Iterable[str] = (),
        why: bool = False,
        every_gradient: bool = False,
        how_to_ask_why: str = "`trace(why=True)`",
    ) -> None:
        if steps is not None and (type(steps) is not int or steps < 1):
            raise ValueError(f"steps must be a whole number from 1 up, not {steps!r}.")
        self._ignore = [ignore] if isinstance(ignore, str) else list(ignore)
        for code in self._ignore:
            if code not in CODES:
                codes = ", ".join(sorted(CODES))
                raise ValueError(f"There is no code {code!r} to ignore. The codes are: {codes}.")
        self._steps, self._why, self._how_to_ask_why = steps, why, how_to_ask_why

        self.record = Record()
        self.training = TrainingHistory(self.record)
        self.recorder = Recorder(self.record, self._listen, self._after_pass_or_step)
        self.recorder.passes.measures_every_gradient = every_gradient
        self.failure: Failure | None = None  # the exception that ended it
        self.ending = ""  # what to call that, such as "KeyError" or "SIGTERM"
        self.told: list[Finding] = []  # warnings that were printed while it ran
        self.on_progress: Callable[[], None] = lambda: None  # called after each backward pass and step

        self._sees_the_end = steps is None  # no more of the same training follows the trace
        self._next_training: TrainingHistory | None = None  # takes over at the next backward pass
        self._final_report: Report | None = None

    @property
    def is_running(self) -> bool:
        return self.recorder.is_running

    def start(self) -> None:
        if self.is_running:
            raise RuntimeError("This trace is already running. Call gradviz.trace() again for another.")
        self.failure = self.recorder.failure = self.record.experiments = self._final_report = None
        self.ending = ""
        if self._why:
            self.start_taping()
        self.recorder.start()

    def start_cell(self, is_same_code: bool) -> None:
        """Go on in a notebook's next cell. If the code has changed, its training is judged by itself."""
        self._next_training = None if is_same_code else TrainingHistory(self.record)
        self._sees_the_end = False
        self.recorder.start_afresh()
        self.start()

    def start_taping(self) -> None:
        """Tape some steps from now on, for the experiments that run when the trace stops."""
        self.recorder.taper = Taper(self.recorder)

    def stop(self, error: BaseException | None, variables: Callable[[], dict[str, Any]]) -> None:
        """`variables` fetches the user's, which name the tensors and modules."""
        recorder = self.recorder
        if not self.is_running:  # it has seen its steps
            return
        recorder.stop()
        for raised in failures.causes(error):
            hide_own_frames(raised.__traceback__)
        ending = recorder.guarded(failures.ending, error, recorder.failure, recorder.registry)
        self.failure, self.ending = ending or (None, "")
        self.learn_names(variables)
        taper, recorder.taper = recorder.taper, None
        # After Ctrl-C or `sys.exit`, which are not Exceptions, the user still wants to know why.
        if taper and not isinstance(error, Exception):
            self.record.experiments = run_experiments(taper)

    def learn_names(self, variables: Callable[[], dict[str, Any]] = callers_variables) -> None:
        self.recorder.guarded(lambda: live.learn_names(variables(), self.recorder.registry))

    def report(self) -> Report:
        """Once the trace has stopped, this is made once and stays the same."""
        if self._final_report:
            return self._final_report
        self.recorder.catch_up()
        study = Study(self.record, self.training, self.failure, self._sees_the_end and not self.is_running)
        diagnosis = Diagnosis(study, self.recorder.internal_error, self._ignore, self.told)
        report = Report(diagnosis, self.ending, self._how_to_ask_why, self._leaf_of)
        self._final_report = None if self.is_running else report
        return report

    def _leaf_of(self, tensor: Tensor) -> Leaf | None:
        with probe.unobserved():
            return value.leaf if (value := self.recorder.registry.peek(tensor)) else None

    def _listen(self, event: Event) -> None:
        if self._next_training and isinstance(event, BeforeBackward):
            self.training, self._next_training = self._next_training, None
        faults = self.training.new_faults
        self.training.add(event)
        self.recorder.passes.node_hooks.everywhere = self.training.wants_hooks_everywhere
        if self.training.new_faults > faults:  # the record drops old passes, and a report will need these
            self.record.keep_recent()

    def _after_pass_or_step(self) -> None:
        if self._steps and self.record.step >= self._steps:
            self.recorder.withdraw(self._leave)
        else:
            self.on_progress()

    def _leave(self) -> None:
        self.stop(None, callers_variables)
        self.on_progress()
