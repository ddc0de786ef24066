"""What it costs to leave a trace on."""

from __future__ import annotations

import compileall
import contextlib
import gc
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import gradviz

from . import Row
from .models import Solver, tiny_mlp, tokens, transformer
from .timing import duration, medians

_IMPORTS = """
import time
start = time.perf_counter()
import torch
middle = time.perf_counter()
import gradviz
imported = time.perf_counter()
gradviz.trace
print(middle - start, imported - middle, time.perf_counter() - imported)
"""


def trainer(model: nn.Module, inputs: Tensor) -> Callable[..., None]:
    optimizer = torch.optim.Adam(model.parameters())
    target = torch.randn_like(model(inputs))

    def train(count: int, context: Callable[[], Any] = contextlib.nullcontext) -> None:
        with context():
            for _ in range(count):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(inputs), target).backward()
                optimizer.step()

    return train


def anomaly() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
        return torch.autograd.detect_anomaly()


def transformer_step(width: int, rounds: int) -> Row:
    big = trainer(transformer(12, width), tokens())
    plain, traced = medians(rounds, lambda: big(3), lambda: big(3, gradviz.trace))
    measured = f"{traced / plain:.3f} times (plain {duration(plain / 3)})"
    work = f"a traced step, 12-layer transformer of width {width}"
    return Row(work, measured, "at most 1.1 times", traced / plain <= 1.1)


def steps() -> Iterator[Row]:
    # A trace costs the same for each operation, so the ratio falls as the operations grow.
    yield transformer_step(128, 45)
    yield transformer_step(256, 21)

    tiny = trainer(tiny_mlp(), torch.randn(16, 8))
    plain, traced, checked = medians(
        9, lambda: tiny(300), lambda: tiny(300, gradviz.trace), lambda: tiny(300, anomaly)
    )
    measured = f"{traced / plain:.2f} times (plain {duration(plain / 300)}; "
    measured += f"`detect_anomaly` {checked / plain:.1f} times)"
    yield Row("a traced step, tiny MLP with Adam", measured, "at most 2.5 times", traced <= 2.5 * plain)
    yield from solver_steps()
    yield step_after_the_trace(tiny)


def solver_steps() -> Iterator[Row]:
    short, long = (trainer(Solver(operations), torch.randn(4, 4)) for operations in (2_000, 20_000))
    plain, traced, tenth = medians(
        7, lambda: long(3), lambda: long(3, gradviz.trace), lambda: short(3, gradviz.trace)
    )
    measured = f"{traced / plain:.2f} times (plain {duration(plain / 3)})"
    yield Row("a traced step, solver of 20,000 operations", measured, "at most 3 times", traced <= 3 * plain)
    measured = f"{traced / tenth:.1f} times the time"
    yield Row("the same, against 2,000 operations", measured, "at most 12 times", traced <= 12 * tenth)


def step_after_the_trace(train: Callable[..., None]) -> Row:
    """The trace has seen its steps, and its block is still open."""

    def timed() -> float:
        start = time.perf_counter()
        train(50)
        return time.perf_counter() - start

    ratios = []
    for _ in range(101):
        train(3)
        plain = timed()
        with gradviz.trace(steps=2):
            train(3)
            ratios.append(timed() / plain)
    ratio = statistics.median(ratios)
    return Row("a step of the MLP after `steps` has ended", f"{ratio:.2f} times", "1.00 times", ratio < 1.005)


def memory() -> Iterator[Row]:
    def held() -> tuple[int, int]:
        gc.collect()
        return tracemalloc.get_traced_memory()[0], sum(type(thing) is Tensor for thing in gc.get_objects())

    train = trainer(tiny_mlp(), torch.randn(16, 8))
    train(1, gradviz.trace)  # this loads the package, which is no part of a trace's memory
    tracemalloc.start()
    _, tensors = held()
    with gradviz.trace():
        train(1_000)
        early, _ = held()
        train(9_000)
        late, tensors_after = held()
    tracemalloc.stop()
    kept = tensors_after - tensors
    measured = f"{early / 1e6:.2f} MB after 1,000, {late / 1e6:.2f} MB after 10,000; {kept} tensors kept"
    yield Row(
        "10,000 traced steps",
        measured,
        "flat (within 10%), no tensor kept",
        late <= 1.1 * early and kept <= 0,
    )


def importing() -> Iterator[Row]:
    compileall.compile_dir(Path(gradviz.__file__).parent, quiet=2)  # as an installer does for torch
    outputs = [subprocess.check_output([sys.executable, "-c", _IMPORTS], text=True).split() for _ in range(5)]
    base, ours, rest = (statistics.median(float(output[i]) for output in outputs) for i in (0, 1, 2))
    measured = f"{ours / base:.1%} ({duration(ours)}, torch {duration(base)}); "
    measured += f"its first use loads the rest, {rest / base:.1%} ({duration(rest)})"
    yield Row("`import gradviz`, after torch", measured, "at most 5%", ours / base <= 0.05)
