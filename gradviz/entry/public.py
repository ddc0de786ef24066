"""The names that `gradviz` offers. It imports this file when one of them is first used."""

from ..drawing.picture import Picture
from ..report.weight_rows import Weight
from ..report.weights import Weights
from ..rules.finding import Finding
from .draw import draw
from .run import Run, trace

__all__ = ["Finding", "Picture", "Run", "Weight", "Weights", "draw", "trace"]
