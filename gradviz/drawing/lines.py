"""How one picture refers to lines of source, which may lie in many files and cells."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePath

from ..record import Line
from ..text import shorten
from .text import printable

CELL = re.compile(r"^<|ipykernel_\d+|ipython-input-")  # the file name of a notebook's cell
_LONGEST_SOURCE = 200


class Lines:
    def __init__(self, home: Line | None, mentioned: Iterable[Line | None]) -> None:
        """`home` made the output, and `mentioned` are all that the picture may mention."""
        files = {line.file for line in (home, *mentioned) if line}
        paths = {file: PurePath(file) for file in files if not CELL.search(file)}
        self._names = {file: _shortest_name(path, set(paths.values())) for file, path in paths.items()}
        self._several, self._home = len(files) > 1, home and home.file
        self._in_full: dict[tuple[str, int], str] = {}

    def caption(self, line: Line | None, words: str = "") -> str:
        """`words`, then the line. A bare number is in the only file, or in the cell that made the output."""
        if line is None:
            return ""
        if line.file in self._names:
            return words + (self.place(line) if self._several else f"line {line.line}")
        if self._home in (None, line.file):
            return f"{words}line {line.line}"
        return words + self.place(line) + ("" if line.function else " elsewhere")

    def hover(self, line: Line | None) -> str:
        return f"{self.place(line)}\n{shorten(line.text, _LONGEST_SOURCE)}".strip() if line else ""

    def place(self, line: Line) -> str:
        """The line with its file. A notebook's cell has no name, so there the function says where it is."""
        if line.file in self._names:
            return f"{self._names[line.file]}:{line.line}"
        if not CELL.search(line.file):
            return f"{PurePath(line.file).name}:{line.line}"
        if (key := (line.file, line.line)) not in self._in_full:  # finding the function is slow
            self._in_full[key] = f"line {line.line}" + (f" in {line.function}" if line.function else "")
        return self._in_full[key]


def same_line(one: Line | None, other: Line | None) -> bool:
    """Unlike `==`, this is also true of two expressions on one line."""
    return one is not None and one.same_line(other)


def source_around(line: Line, margin: int) -> dict[int, str]:
    """The text of the line and of `margin` lines on each side, by their numbers."""
    first = max(line.line - margin, 1)
    texts = enumerate(line.file_lines[first - 1 : line.line + margin], first)
    return {number: printable(text.rstrip().expandtabs(4)) for number, text in texts}


def _shortest_name(path: PurePath, paths: set[PurePath]) -> str:
    """The file's name, with as many folders as it takes to tell it from the others."""
    parts, others = path.parts[bool(path.anchor) :], paths - {path}
    length = 1 + (path.stem == "__init__")
    while length < len(parts) and any(other.parts[-length:] == parts[-length:] for other in others):
        length += 1
    return "/".join(parts[-length:])
