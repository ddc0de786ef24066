"""What was measured around each backward pass and each update. An event never changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .values import BackwardPass, Leaf, Optimizer, Value, Write

Norms = Mapping[Leaf, float]  # the norm of each leaf's gradient. A leaf whose gradient is None is left out
UNKNOWN = -1.0  # stands for the norm of a tensor that exists and cannot be read


class BeforeBackward(NamedTuple):
    """A `backward()` is about to run."""

    backward: BackwardPass
    loss: float  # still multiplied by `scale`
    scale: float  # the GradScaler's, or 1
    root_gradient: float | None  # the sum of its argument `gradient`, if it has one
    norms: Norms  # of what is in `.grad` already
    largest_weight: float  # a norm. It is measured at the first pass, and when the loss stops being finite
    constants: Mapping[Value, float]  # the numbers without a graph that were added to something with one
    # If the loss is not finite: what each value behind it holds, such as "NaN". "" means that it is finite.
    contents: Mapping[Value, str]
    gradient_used_at: int  # the serial at which the program last computed something from a gradient


class Flow(NamedTuple):
    """The norm of the gradient before and after it went back through an operation."""

    arriving: float
    leaving: float


class Overwritten(NamedTuple):
    """Backward used a tensor that had changed since it was saved, and PyTorch raised nothing."""

    saver: Value  # the operation that had saved it
    saved: Value
    write: Write
    packed: bool  # a saved-tensor hook had it, as in a checkpoint


class AfterBackward(NamedTuple):
    """A `backward()` or `autograd.grad` has run."""

    backward: BackwardPass
    loss: float | None  # the number that it differentiated, if there was just one. Still scaled
    norms: Norms  # of the gradients that it added to or returned
    flows: Mapping[Value, Flow]  # for the operations whose nodes had a hook
    overwritten: Sequence[Overwritten]
    old_casts: Sequence[Leaf]  # it went through copies of these that autocast made before their last update
    in_eval_mode: frozenset[Leaf]  # the weights whose modules were in evaluation mode


class Unscaling(NamedTuple):
    """A GradScaler is about to unscale these gradients, which `write` has changed since backward."""

    norms: Norms
    write: Write


class Change(NamedTuple):
    """What one update did to one weight."""

    moved: bool
    ratio: float | None  # the norm of the update over that of the weight, if a sample could tell


class Update(NamedTuple):
    """An optimizer's step, or the program's own write of a gradient into a weight."""

    write: Write
    step: int  # counted from 1
    optimizer: Optimizer | None
    rates: Mapping[Leaf, float | None]  # the learning rate of every weight that it covers
    norms: Norms
    changes: Mapping[Leaf, Change]  # not every weight is compared with its earlier self at every step


class LiveGraphs(NamedTuple):
    """The results that are still in memory with their graphs."""

    values: Sequence[Value]
    evaluating: bool  # a model in evaluation mode has run many times, with recording on and no backward


Event = BeforeBackward | AfterBackward | Unscaling | Update | LiveGraphs
