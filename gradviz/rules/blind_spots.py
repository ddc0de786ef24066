"""Say what gradviz could not watch, so that its silence is not taken for health."""

from __future__ import annotations

from collections.abc import Iterator

from ..analysis.study import Study
from ..record import NO_STACK
from .catalogue import CLINIC, Code
from .finding import Finding

NOT_VISIBLE = Code("not-visible", lesson=CLINIC, fix="")

_WHY = {
    "torch.compile": "gradviz cannot see inside compiled code. To look, run once without `torch.compile`.",
    "torch.func": "gradviz cannot see inside `torch.func` transforms. Their results count as plain data.",
    "torch.jit": "gradviz does not watch while `torch.jit.trace` runs.",
    "thread": "Another thread made a graph or took a step, and gradviz watches only its own.",
    "process": "This line starts other processes, which gradviz did not trace. Put `with gradviz.trace():` "
    "in the worker's function, or start the workers with `torchrun -m gradviz run SCRIPT`.",
}


def blind_spots(study: Study, internal_error: str) -> Iterator[Finding]:
    for name, stack in study.record.blind_spots.items():
        yield NOT_VISIBLE(stack, _WHY[name], severity="note")
    if internal_error:
        why = f"gradviz stopped watching after a fault of its own ({internal_error}). Your program ran on."
        yield NOT_VISIBLE(NO_STACK, why, severity="note")
