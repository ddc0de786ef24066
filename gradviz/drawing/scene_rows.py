"""The lists that the graphs of one scene share. Boxes and arrows refer to their rows by number."""

from __future__ import annotations

from collections.abc import Hashable
from textwrap import dedent
from typing import Any, NamedTuple

from ..record import Leaf, Line
from ..text import shorten
from .lines import Lines, source_around

_LINES_AROUND = 3
_LONGEST_LINE = 200

Data = dict[str, Any]


class WeightTable(NamedTuple):
    rows: list[Data]
    ticks: list[str]  # under the bars
    caption: str
    weights: dict[Leaf, tuple[int, str, float | None]]  # the number that its row has, its fate, its gradient


def without_defaults(data: Data) -> Data:
    """Leaves out None, False and "", to keep the scene small. 0 stays: it is the number of a row."""
    return {key: item for key, item in data.items() if item is not None and item is not False and item != ""}


class _Table:
    """A list in which equal rows are kept once."""

    def __init__(self) -> None:
        self.rows: list[Data] = []
        self.numbers: dict[Hashable, int] = {}

    def add(self, row: Data, key: Hashable = None) -> int:
        number = self.numbers.setdefault(key or repr(row), len(self.rows))
        if number == len(self.rows):
            self.rows.append(without_defaults(row))
        return number


class SharedRows:
    def __init__(self) -> None:
        self.cards, self.kinds, self.sources = _Table(), _Table(), _Table()

    def source(self, line: Line | None, lines: Lines) -> int | None:
        if line is None or not line.text:
            return None
        if (key := (line.file, line.line)) in self.sources.numbers:
            return self.sources.numbers[key]
        around = source_around(line, _LINES_AROUND)
        texts = [shorten(text, _LONGEST_LINE) for text in dedent("\n".join(around.values())).split("\n")]
        row = {"place": lines.place(line), "first": min(around), "line": line.line, "lines": texts}
        return self.sources.add(row, key)
