"""What `why=True` adds to a trace, in time and memory, for a model and for one of ten times its size."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

import gradviz

from . import Row
from .models import tokens, transformer

STEPS = 60
WIDTHS = (64, 212)  # 0.11 and 1.1 million weights
# By the task, and the rate. A run that is stuck for no reason that gradviz can find takes every experiment.
RUNS = {
    "learns": ("copy", 3e-3),
    "has too high a rate": ("copy", 0.3),
    "has labels that are noise": ("noise", 1e-3),
}


def rows() -> Iterator[Row]:
    for width in WIDTHS:
        plain = _in_own_process(width, "learns", why=False)
        for name in RUNS:
            tested = _in_own_process(width, name, why=True)
            steps = (tested["seconds"] - plain["seconds"]) / (plain["seconds"] / STEPS)
            measured = (
                f"{steps:.0f} plain steps more, {tested['memory'] / plain['memory']:.1f} times the memory"
            )
            work = f"`why=True`, {plain['weights'] / 1e6:.2f} million weights, a run that {name}"
            yield Row(work, measured, "about 30 steps", steps <= 35)


def _in_own_process(width: int, name: str, why: bool) -> dict[str, float]:
    """A process's peak memory never falls, so each measurement needs a new one."""
    code = f"from tools.bench.why import measure; measure({width}, {name!r}, {why})"
    result: dict[str, float] = json.loads(
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    )
    return result


def measure(width: int, name: str, why: bool) -> None:
    """Prints the processor time of a run, and how far it raised the peak memory."""
    import resource  # not on Windows

    torch.set_num_threads(1)
    with gradviz.trace():  # gradviz and PyTorch both import much on first use
        _train(transformer(1, 8), *RUNS[name], steps=2)
    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    torch.manual_seed(0)
    model = transformer(2, width)
    if why:
        with gradviz.trace(why=True):
            _train(model, *RUNS[name])
    else:
        _train(model, *RUNS[name])
    seconds, memory = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    print(
        json.dumps(
            {"seconds": seconds, "memory": memory, "weights": sum(map(torch.numel, model.parameters()))}
        )
    )


def _train(model: nn.Module, task: str, rate: float, steps: int = STEPS) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for _ in range(steps):
        inputs = tokens(8, 32)
        labels = inputs if task == "copy" else tokens(8, 32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs).flatten(0, 1), labels.flatten()).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
