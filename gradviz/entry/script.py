"""Run an unchanged script or module under a trace, as plain Python would run it."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
import tokenize
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path

from .job import Job
from .report_files import Refusal


def run_program(target: str, is_module: bool, arguments: list[str], job: Job) -> int:
    """Returns the exit status."""
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __cached__=None)
    start = _module(target) if is_module else _script(target, main)
    sys.modules["__main__"], sys.argv = main, [target, *arguments]
    job.start(vars(main))
    error: BaseException | None = None
    try:
        start()
    except BaseException as raised:
        traceback = raised.__traceback__
        while traceback and traceback.tb_frame.f_code.co_filename == __file__:  # hide this file's frames
            traceback = traceback.tb_next
        error = raised.with_traceback(traceback)
    job.stop(error)
    if error and not isinstance(error, SystemExit):
        sys.excepthook(type(error), error, error.__traceback__)
    has_ended_well = error is None or (isinstance(error, SystemExit) and error.code in (None, 0))
    if job.finish() and has_ended_well:
        return 1
    if isinstance(error, SystemExit):
        raise error
    if isinstance(error, KeyboardInterrupt):  # Python then ends by the signal, as the shell expects
        sys.excepthook = lambda *_: None  # the traceback is out already
        raise error
    return int(error is not None)


def _module(name: str) -> Callable[[], object]:
    if not name or name.startswith(".") or find_spec(name.partition(".")[0]) is None:
        raise Refusal(f"there is no module {name!r}")
    # What `python -m` itself calls. Unlike `run_module`, it leaves the module in place as `__main__`.
    return lambda: runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _script(script: str, main: types.ModuleType) -> Callable[[], object]:
    try:
        with tokenize.open(script) as stream:
            source = stream.read()
    except OSError as problem:
        raise Refusal(f"cannot read the script {script!r}: {problem.strerror}") from None
    except (SyntaxError, UnicodeError) as problem:
        raise Refusal(f"cannot read the script {script!r}: {problem}. Save it as UTF-8.") from None
    if Path(script).suffix == ".ipynb":
        raise Refusal(f"{script!r} is a notebook. Put `%load_ext gradviz` in its first cell instead.")
    file = main.__file__ = os.path.abspath(script)
    main.__loader__ = SourceFileLoader("__main__", script)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    return lambda: exec(compile(source, file, "exec", dont_inherit=True), vars(main))
