"""The scene: all that the explorer shows, as data for JSON. The explorer's script reads it, and adds nothing.

graphs      one for each loss. Each has
  boxes       every tensor and every fold, a fold before its parts. `in` is the index of the fold around it
  arrows      [source, target, kind] between tensors, then the gradient's size if that was measured
  start       the box to open at
  walk        the words and the scale of "Step through backward", if the pass can be stepped through
cards       what boxes say. Repeated layers share them, which keeps a large model's scene small
arrowKinds  how arrows look, shared likewise
sources     lines of source, each with the lines around it
findings, verdict, weights    the panel beside the picture
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..rules.finding import Finding
from .drawn import Drawn
from .fold import Folding
from .material import Material
from .scene_graph import SceneGraph
from .scene_rows import Data, SharedRows, WeightTable
from .text import printable

FORMAT = 1
MOST_TENSORS = 30_000  # in all the graphs of one scene
_OPENS_AT_ONCE = 100  # tensors; a smaller graph is shown as an SVG, with a button

Facts = list[tuple[str, str]]  # the rows of a finding's report, such as ("Why", "...")


@dataclass(frozen=True)
class Surroundings:
    """What a run adds to one of its pictures."""

    other_graphs: Sequence[Material] = ()
    findings: Sequence[tuple[Finding, Facts]] = ()
    verdict: str = ""
    weights: WeightTable | None = None


def scene_of(first: Drawn, surroundings: Surroundings) -> Data:
    size = len(first.whole.boxes)
    if size > MOST_TENSORS:
        refusal = (
            f"This graph has {size:,} tensors, and the explorer opens up to {MOST_TENSORS:,}. "
            "Use draw(..., expand=...) to look inside a fold."
        )
        return {"format": FORMAT, "refusal": refusal}
    drawn, verdict = [first], surroundings.verdict
    for material in surroundings.other_graphs:
        other = Drawn(material, Folding())
        size += len(other.whole.boxes)
        if size > MOST_TENSORS:
            verdict += f" Other losses are left out: the explorer opens up to {MOST_TENSORS:,} tensors."
            break
        drawn.append(other)
    drawn.sort(key=lambda one: one.material.backward.serial if one.material.backward else math.inf)

    rows = SharedRows()
    graphs = [SceneGraph(one, rows, surroundings.weights) for one in drawn]
    main = graphs[drawn.index(first)]
    is_measured = bool(main.walk and first.material.backward and first.material.backward.visits)
    scene = {
        "format": FORMAT,
        "opens": is_measured or len(first.whole.boxes) > _OPENS_AT_ONCE,
        "stepping": is_measured,
        "first": graphs.index(main),
        "graphs": [graph.as_data() for graph in graphs],
        "findings": [_finding(*pair, main, graphs, rows) for pair in surroundings.findings],
        "verdict": printable(verdict.strip()),
    }
    if table := surroundings.weights:
        scene["weights"] = {"rows": table.rows, "ticks": table.ticks, "caption": table.caption}
    return scene | {"cards": rows.cards.rows, "arrowKinds": rows.kinds.rows, "sources": rows.sources.rows}


def _finding(
    finding: Finding, facts: Facts, main: SceneGraph, graphs: list[SceneGraph], rows: SharedRows
) -> Data:
    data: Data = {
        "title": f"{finding.severity}: {finding.code}",
        "fault": finding.severity != "note",
        "facts": [(label, printable(words)) for label, words in facts],
    }
    if finding.cause:
        data["source"] = rows.source(finding.cause, main.lines)
    for graph in (main, *graphs):
        if finding in graph.drawn.material.findings and (box := graph.box_of(finding)) is not None:
            return data | {"graph": graphs.index(graph), "box": box}
    return data
