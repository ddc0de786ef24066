"""Walks over recorded values. None uses recursion, since a graph can be very deep."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from .values import Cut, Leaf, Value


def upstream(roots: Iterable[Value], parents: Callable[[Value], Iterable[Value]]) -> Iterator[Value]:
    """Each value that `parents` leads to from `roots`, once: depth first, and the first operand first."""
    seen: set[Value] = set()
    waiting = list(roots)[::-1]
    while waiting:
        value = waiting.pop()
        if value not in seen:
            seen.add(value)
            yield value
            waiting.extend(reversed(list(parents(value))))


def graph_of(roots: Iterable[Value]) -> list[Value]:
    """What a backward pass from `roots` visits.

    This is `upstream(roots, Value.next_values)`, written out because it runs before every backward pass.
    """
    seen: dict[Value, None] = {}
    waiting = list(roots)[::-1]
    while waiting:
        value = waiting.pop()
        if value not in seen:
            seen[value] = None
            if value.leaf:
                continue
            if value.requires_grad and not value.function:
                for parent in value.parents[::-1]:
                    if parent.requires_grad:
                        waiting.append(parent)
            else:
                waiting += reversed(list(value.next_values()))
    return list(seen)


def leaves_of(roots: Iterable[Value]) -> list[Leaf]:
    """The leaves that a backward pass from `roots` reaches."""
    return list(dict.fromkeys(value.leaf for value in graph_of(roots) if value.leaf and value.requires_grad))


def is_cut(value: Value) -> bool:
    """Whether the gradient stops at this value."""
    function = value.in_function
    if value.cut is None or function is None:
        return value.cut is not None
    if function.is_checkpoint and value.cut is Cut.DETACHED:
        return function.recorded  # backward runs the checkpoint again, and meets the same `detach`
    return not function.recorded  # a Function that got a grad_fn has its own backward for its inside
