"""Why weights got no gradient. The numbers say that they got none, and the record says where it stopped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..record import NO_STACK, BackwardPass, Leaf, Record, Stack, Value, graph_of, leaves_of, upstream
from .cuts import Blockage, ancestry, blockages


class GapKind(Enum):
    CUT = auto()  # the way from the weights to the loss was not all recorded
    COPIED = auto()  # their result was copied into another leaf, which the loss uses
    WITHHELD = auto()  # a Function's `backward` returned None for them
    IN_CHECKPOINT = auto()  # a reentrant checkpoint uses them, and its second run did not reach them
    RETURNED = auto()  # `autograd.grad` returned their gradients, and stored none
    INTERRUPTED = auto()  # the backward pass raised
    IRRELEVANT = auto()  # they are in the graph, but PyTorch knows that the gradient does not depend on them
    EVAL_MODE = auto()  # their module used them until it was put into evaluation mode
    DROPPED = auto()  # a result was computed from them, and no loss from that result
    UNUSED = auto()  # nothing was computed from them
    FORGOTTEN = auto()  # it happened too long ago to tell


@dataclass(frozen=True, eq=False)
class Gap:
    """One reason, with the weights that it keeps from getting a gradient."""

    kind: GapKind
    leaves: list[Leaf]
    backward: BackwardPass | None
    stack: Stack = NO_STACK  # where the gradient stops
    value: Value | None = None  # and at which tensor
    blockage: Blockage | None = None  # for a cut


def gaps(record: Record, without_gradient: Collection[Leaf], passes: list[BackwardPass]) -> Iterator[Gap]:
    """Give each of these weights the first reason that fits it."""
    left = dict.fromkeys(without_gradient)
    for gap in _possible_gaps(record, left, passes) if left else ():
        if leaves := [leaf for leaf in dict.fromkeys(gap.leaves) if leaf in left]:
            yield replace(gap, leaves=leaves)
            for leaf in leaves:
                del left[leaf]
            if not left:
                return


def _possible_gaps(record: Record, left: Collection[Leaf], passes: list[BackwardPass]) -> Iterator[Gap]:
    """The most telling first. `left` shrinks while this runs."""
    for backward in passes:
        for blockage in blockages(backward.roots):
            yield Gap(GapKind.CUT, blockage.leaves, backward, blockage.cut.stack, blockage.cut, blockage)
    for backward in passes:
        if backward.serial > record.last_pass:
            yield Gap(GapKind.INTERRUPTED, leaves_of(backward.roots), backward)
        yield from _gaps_in_graph(backward)
    last = record.passes[-1] if record.passes else None
    if last and last.op == "grad":
        yield Gap(GapKind.RETURNED, [value.leaf for value in last.inputs if value.leaf], last, last.stack)
    for backward in passes:
        yield from _gaps_in_checkpoints(backward)
        yield Gap(GapKind.IRRELEVANT, _never_reached(backward.roots), backward)
    last = passes[0] if passes else last
    for end, leaves in _dropped_results(record, passes, set(left)):
        yield Gap(GapKind.DROPPED, leaves, last, end.stack, end)
    by_optimizer: dict[object, list[Leaf]] = defaultdict(list)
    for leaf in left:
        by_optimizer[leaf.optimizer].append(leaf)
    yield from (Gap(GapKind.UNUSED, leaves, last) for leaves in by_optimizer.values())


def _gaps_in_graph(backward: BackwardPass) -> Iterator[Gap]:
    for value in graph_of(backward.roots):
        if value.leaf and (filling := value.leaf.filled_from):
            # A weight that has been replaced by a copy of itself is not meant to get a gradient through it.
            sources = [v.leaf for v in ancestry(filling.sources) if v.leaf and not v.leaf.is_replaced]
            yield Gap(GapKind.COPIED, sources, backward, filling.stack, value)
        if value.function and (line := value.function.backward_line):
            yield Gap(GapKind.WITHHELD, _never_reached([value]), backward, Stack(line), value)


def _gaps_in_checkpoints(backward: BackwardPass) -> Iterator[Gap]:
    """Recording is off inside a reentrant checkpoint, so a `no_grad` or an `argmax` there leaves no trace."""
    for value in graph_of(backward.roots):
        if value.in_function and value.in_function.is_checkpoint:
            used = [parent.leaf for parent in value.parents if parent.leaf and not parent.leaf.last_pass]
            yield Gap(GapKind.IN_CHECKPOINT, used, backward, value.in_function.stack)


def _never_reached(roots: list[Value]) -> list[Leaf]:
    return [leaf for leaf in leaves_of(roots) if not leaf.last_pass]


def _dropped_results(
    record: Record, passes: list[BackwardPass], weights: set[Leaf]
) -> list[tuple[Value, list[Leaf]]]:
    """The last results that were computed from these weights and reach no loss, each with its weights."""
    results = _results_outside_losses(record, passes, weights) if passes else {}
    continued = {parent for value in results for parent in value.parents}
    by_line: dict[object, list[Value]] = defaultdict(list)
    for value in results:
        if value not in continued and continued.isdisjoint(value.siblings):
            by_line[value.line].append(value)

    def weights_behind(ends: list[Value]) -> list[Leaf]:
        behind = upstream(ends, lambda value: value.parents if value in results else ())
        return [value.leaf for value in behind if value.leaf and value.leaf in weights]

    dropped = [(ends[0], weights_behind(ends)) for ends in by_line.values()]
    return sorted(dropped, key=lambda pair: -len(pair[1]))


def _results_outside_losses(
    record: Record, passes: list[BackwardPass], weights: set[Leaf]
) -> dict[Value, None]:
    """In the forward passes that led to `passes`: all that was computed from `weights` and is in no loss."""
    in_losses = set(graph_of(root for backward in passes for root in backward.roots))
    start = min((value.serial for value in in_losses if not value.leaf), default=passes[-1].serial)
    pass_before = max((backward.serial for backward in record.passes if backward.serial < start), default=0)
    results: dict[Value, None] = {}
    for value in record.recent(pass_before):
        is_outside = value.requires_grad and not value.leaf and value not in in_losses
        is_from_weights = any(parent in results or parent.leaf in weights for parent in value.parents)
        if is_outside and is_from_weights and value.serial < passes[0].serial:
            results[value] = None
    return results
