"""Fold the rows of the table of weights by module, and open the way to the first faults."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count, groupby
from statistics import median_low

from ..text import shorten
from .weight_rows import Weight

_ROOM = 32  # rows that are in view at first
_MOST_RANGES = 20  # that a longer list of layers is folded into


@dataclass
class Branch:
    """One weight, a module, or a range of layers."""

    name: str
    rows: list[Weight]  # all the weights in it
    parts: list[Branch] = field(default_factory=list)
    at_fault: bool = False
    is_open: bool = False

    @property
    def fates(self) -> str:
        """Such as "frozen" for one weight, or "6 train, 2 cut" for several."""
        if not self.parts:
            return self.rows[0].fate
        counts = Counter(row.fate for row in self.rows).items()
        return ", ".join(f"{n:,} {'train' if fate == 'trains' and n > 1 else fate}" for fate, n in counts)

    @property
    def gradient(self) -> float | None:
        norms = [row.gradient for row in self.rows if row.gradient is not None]
        return math.hypot(*norms) if norms else None

    @property
    def update(self) -> float | None:
        """The median, since a bias that starts at zero has a ratio near 1."""
        ratios = [row.update for row in self.rows if row.update is not None]
        return median_low(ratios) if ratios else None


def tree_of(rows: list[Weight], at_fault: Collection[str]) -> Branch:
    """Open the way to the first faults, then whole levels for as long as there is room."""
    tree = _branch("", rows, 0, at_fault)
    in_view, level = len(tree.parts), tree.parts
    while level:
        with_modules = [part for part in level if any(inner.parts for inner in part.parts)]
        has_room = in_view + sum(len(part.parts) for part in with_modules) <= _ROOM
        faulty = [part for part in level if part.at_fault and part.parts]
        partly_faulty = [part for part in faulty if len({row.fate for row in part.rows}) > 1]
        for part in (*(with_modules if has_room else ()), *partly_faulty[:3], *faulty[:1]):
            if not part.is_open:
                part.is_open = True
                in_view += len(part.parts)
        level = [inner for part in level if part.is_open for inner in part.parts]
    return tree


def _branch(name: str, rows: list[Weight], start: int, at_fault: Collection[str]) -> Branch:
    """The rows' names are the same up to the character at `start`."""
    branch = Branch(name, rows, at_fault=any(row.name in at_fault for row in rows))
    if len(rows) == 1 and start:
        branch.name = name + rows[0].name[start - 1 :]
        return branch
    groups: dict[str, list[Weight]] = defaultdict(list)
    for row in rows:
        rest = row.name[start:]
        first_part = rest.partition(".")[0]
        groups[rest if " " in first_part else first_part].append(row)  # an expression's dots are no path
    keys = sorted(groups, key=int) if all(map(str.isdecimal, groups)) else list(groups)
    # A bare tensor may have the name of a module.
    parts = [Branch(row.name, [row], [], row.name in at_fault) for row in groups.get("", ())]
    parts += [_branch(key, groups[key], start + len(key) + 1, at_fault) for key in keys if key]
    branch.parts = _in_ranges(parts)
    if len(branch.parts) == 1 and start:
        branch.parts[0].name = f"{name}.{branch.parts[0].name}"
        return branch.parts[0]
    return branch


def _in_ranges(parts: list[Branch]) -> list[Branch]:
    """Fold a long list into round ranges. Faults stand apart from their neighbours, if there is room."""
    if len(parts) <= _ROOM:
        return parts
    round_sizes = (size for power in count() for size in (5 * 10**power, 10 ** (power + 1)))
    size = next(size for size in round_sizes if size * _MOST_RANGES >= len(parts))
    ranges = [parts[start : start + size] for start in range(0, len(parts), size)]
    split = [list(alike) for some in ranges for _, alike in groupby(some, lambda part: part.at_fault)]
    return [_range(some) for some in (split if len(split) <= _ROOM else ranges)]


def _range(parts: list[Branch]) -> Branch:
    if len(parts) == 1:
        return parts[0]
    name = f"{shorten(parts[0].name, 22)} to {shorten(parts[-1].name, 22)}"
    rows = [row for part in parts for row in part.rows]
    return Branch(name, rows, _in_ranges(parts), any(part.at_fault for part in parts))
