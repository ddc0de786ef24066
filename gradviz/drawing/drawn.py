"""One graph, taken through the steps that the still picture and the explorer share."""

from __future__ import annotations

from .boxes import GraphBuilder
from .fold import Folding, fold
from .material import Material


class Drawn:
    """`whole` has a box for every tensor. `still` is folded, as the SVG and the text show it."""

    def __init__(self, material: Material, folding: Folding) -> None:
        builder = GraphBuilder(material)
        self.material, self.lines = material, builder.lines
        self.whole = builder.graph()
        self.still, self.foldable = fold(self.whole, folding)
