"""The findings and the table of weights, as the plain data that the explorer's panel shows."""

from __future__ import annotations

from typing import Any

from ..drawing.scene_rows import WeightTable
from ..drawing.text import printable
from ..rules.finding import Finding
from . import table
from .findings import rows_of, where
from .weight_tree import Branch, tree_of
from .weights import Weights


def finding_facts(finding: Finding) -> list[tuple[str, str]]:
    """The rows of its report. The panel shows the cause above them, among the lines around it."""
    return [
        (label, f"{words}: `{code}`" if code else words)
        for label, words, code in rows_of(finding, where)
        if not (label == "Cause" and code)
    ]


def weight_table(weights: Weights) -> WeightTable | None:
    rows = list(weights)
    if not rows:
        return None
    numbers = {row.name: number for number, row in enumerate(rows)}
    scale = table.Scale.of(rows)

    def as_data(branch: Branch) -> dict[str, Any]:
        row = {
            "name": printable(branch.name),
            "fates": branch.fates,
            "size": table.figure(branch.gradient),
            "share": round(scale.share(branch.gradient), 2),
        }
        if branch.at_fault:
            row["fault"] = True
        if branch.parts:
            return row | {"parts": [as_data(part) for part in branch.parts], "open": branch.is_open}
        return row | {"weight": numbers[branch.rows[0].name]}

    return WeightTable(
        rows=[as_data(branch) for branch in tree_of(rows, weights._at_fault).parts],
        ticks=[f"1e{power}" for power in scale],
        caption=table.caption(rows, scale),
        weights={leaf: (numbers[row.name], row.fate, row.gradient) for leaf, row in weights._rows.items()},
    )
