"""How often a trace makes a healthy step wait for its device."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any
from unittest import mock

import torch

import gradviz
from gradviz.recording import changes, measuring

from . import Row

_STEPS = 20
_READERS = ("item", "tolist", "equal", "numpy", "cpu")


def on_a_gpu(work: Callable[[], None]) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("synchronizing" in str(warning.message) for warning in caught)


def on_a_pretended_gpu(work: Callable[[], None]) -> int:
    """Take the paths for a distant device, and count gradviz's calls that read a tensor's numbers."""
    reads = 0

    def count(frame: FrameType, event: str, called: Any) -> None:
        nonlocal reads
        if event == "c_call" and called.__name__ in _READERS:
            reads += frame.f_globals.get("__name__", "").startswith("gradviz")

    with ExitStack() as stack:
        for module in (changes, measuring):
            stack.enter_context(mock.patch.object(module, "is_on_cpu", lambda device: False))
        stack.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(count)
        work()
    return reads


def waits_per_step(roots: int, device: str = "cpu") -> float:
    """For a step of one backward pass and one update, with so many `sqrt`s."""
    weights = [torch.rand(4, device=device).requires_grad_() for _ in range(roots)]
    optimizer = torch.optim.SGD(weights, lr=0.01)

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            torch.stack([(weight.square() + 1).sqrt().sum() for weight in weights]).sum().backward()
            optimizer.step()

    with gradviz.trace():
        train(2)
        return (on_a_gpu if device == "cuda" else on_a_pretended_gpu)(lambda: train(_STEPS)) / _STEPS


def rows() -> Iterator[Row]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    waits = waits_per_step(50, device)
    work = "waits in a step with 50 `sqrt`s, " + ("on a GPU" if device == "cuda" else "counted on the CPU")
    yield Row(work, f"{waits:g}", "one for backward and one for the update", waits <= 2)
