"""What a value was computed from, and which cuts lie between it and the weights.

A *cut* is an operation whose input had a graph and whose result has none: a `detach`, an `item`, anything
under `no_grad`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..record import Cut, Leaf, Line, Saves, Value, graph_of, is_cut, leaves_of, upstream
from ..record.operations import DETACHING

MOST_CUTS = 200  # that are looked behind, since each look walks a graph


class Blockage(NamedTuple):
    """The cuts that one line made. Under `no_grad`, there is one for each use of a weight."""

    cuts: list[Value]
    leaves: list[Leaf]  # a gradient would have reached these without them

    @property
    def cut(self) -> Value:
        """The one to show."""
        is_unrecorded = self.cuts[0].cut in (Cut.NO_GRAD, Cut.INFERENCE)
        return min(self.cuts, key=lambda cut: cut.serial) if is_unrecorded else self.cuts[0]


def is_constant_anyway(value: Value) -> bool:
    """The user detached it when it had no graph already, so what lies behind it is not meant to learn."""
    return value.op in DETACHING and not value.cut


def is_recorded_gradient(value: Value) -> bool:
    """A gradient that has a graph of its own. Backward made its nodes, and no forward operation did."""
    return value.from_gradient and bool(value.grad_fn) and not (value.sequence or value.function)


def is_unrecorded_checkpoint(cut: Value) -> bool:
    """No input of a reentrant checkpoint requires a gradient. Unlike a `detach`, that is never meant."""
    return bool(cut.cut is Cut.INSIDE and cut.in_function and cut.in_function.is_checkpoint)


def ancestry(roots: Iterable[Value], stop: Callable[[Value], bool] | None = None) -> Iterator[Value]:
    """What `roots` were computed from, across cuts too, but not on into earlier rounds of a loop."""
    roots = list(roots)
    in_graph = set(graph_of(roots))
    trains_nothing = all(value.leaf.is_rewrap for value in in_graph if value.leaf and value.requires_grad)
    step_of_line: dict[int, int] = {}  # the step at which each line was first met

    def parents(value: Value) -> Iterable[Value]:
        if (value.leaf and value.leaf.is_weight) or (stop and stop(value)):
            return ()
        if value not in in_graph:
            if value.freed_by or step_of_line.setdefault(id(value.line), value.step) > value.step:
                return ()
            if trains_nothing and value.cut in (Cut.GRADIENT, Cut.CONSTANT):
                in_graph.update(graph_of(value.parents))  # the loss is made of this gradient, so go on
        return value.parents

    return upstream(roots, parents)


def cuts_above(roots: Iterable[Value]) -> list[Value]:
    """The cuts behind `roots`, the likeliest to be a mistake first."""
    roots = list(roots)
    cuts = list(filter(is_cut, ancestry(roots, is_constant_anyway))) or list(filter(is_cut, ancestry(roots)))
    if not cuts:
        return []
    newest, nearest = max(cut.step for cut in cuts), set(ancestry(roots, is_cut))

    def unlikeliness(cut: Value) -> tuple[bool, bool, bool]:
        is_old = cut.step < newest - 1
        is_behind_another = cut not in nearest  # to mend it would change nothing
        is_index_or_mask = cut.cut is Cut.DISCRETE  # those are mostly meant to be constant
        return is_old, is_behind_another, is_index_or_mask

    return sorted(cuts, key=unlikeliness)


def blockages(roots: Iterable[Value]) -> Iterator[Blockage]:
    """The same cuts, grouped by the line that caused them."""
    by_cause: dict[tuple[Cut | None, Line | None], list[Value]] = defaultdict(list)
    for cut in cuts_above(roots):
        unrecorded_call = cut.in_function if cut.in_function and not cut.in_function.recorded else None
        by_cause[cut.cut, cut.cut_by.line or (unrecorded_call or cut).line].append(cut)
    for cuts in list(by_cause.values())[:MOST_CUTS]:
        leaves = leaves_of(parent for cut in cuts for parent in cut.cut_from())
        yield Blockage(cuts, sorted(leaves, key=lambda leaf: (leaf.is_parameter, leaf.value.serial)))


def first_blockage(roots: Iterable[Value], is_wanted: Callable[[Leaf], object]) -> Blockage | None:
    return next((blockage for blockage in blockages(roots) if any(map(is_wanted, blockage.leaves))), None)


def is_straight_through(cut: Value, roots: list[Value]) -> bool:
    """As in `x + (y - x).detach()`: an operand of the sum before the cut is added again after it."""
    sums = (parent for parent in cut.parents if parent.saves is Saves.NOTHING and len(parent.parents) > 1)
    taken_out = {operand for total in sums for operand in total.parents}
    return any(cut in value.parents and not taken_out.isdisjoint(value.parents) for value in graph_of(roots))
