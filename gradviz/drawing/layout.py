"""Run Graphviz: the copy inside pygraphviz if there is one, else a `dot` program."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator

ADVICE = "No Graphviz was found, so there is no picture. To get one: pip install pygraphviz"
_SECONDS = 60
_lock = threading.Lock()  # Graphviz has global state


class LayoutError(RuntimeError):
    pass


def render(dot: str, file_format: str) -> bytes:
    try:
        return _render(dot, file_format)
    except (ValueError, OSError, subprocess.TimeoutExpired) as error:
        raise LayoutError(f"Graphviz could not make the {file_format}: {error}") from error


def _render(dot: str, file_format: str) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        return _render_with_program(dot, file_format)
    with _lock, _silenced_stderr(), contextlib.closing(pygraphviz.AGraph(string=dot)) as graph:
        return bytes(graph.draw(format=file_format, prog="dot"))


def _render_with_program(dot: str, file_format: str) -> bytes:
    if not (program := shutil.which("dot")):
        raise LayoutError(ADVICE)
    command = [program, f"-T{file_format}"]
    done = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=_SECONDS)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace"))
    return done.stdout


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    """The bundled Fontconfig complains on file descriptor 2, which JupyterLab shows in red."""
    try:
        original = os.dup(2)
    except OSError:
        yield
        return
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
