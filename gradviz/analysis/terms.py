"""Split a loss into the terms that were added up to make it.

A sum is known by its graph and not by its spelling: it is an operation that saves nothing for backward.
So `a + b`, `torch.stack([a, b]).sum()` and `torch.cat([a.view(1), b.view(1)]).double().mean()` are alike.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..record import Saves, Value, upstream


def is_one_number(value: Value) -> bool:
    return math.prod(value.shape or ()) == 1


def is_sum(value: Value) -> bool:
    """Whether it adds up, or lines up, several single numbers."""
    return value.saves is Saves.NOTHING and len(value.parents) > 1 and all(map(is_one_number, value.parents))


def linear_part(losses: list[Value]) -> Iterator[Value]:
    """The values on which these losses depend linearly, up to where the model begins."""
    return upstream(losses, _linear_parents)


def summands_of(loss: Value) -> list[Value]:
    """The operands of every sum on which the loss depends linearly. Some are sums themselves."""
    sums = filter(is_sum, linear_part([loss]))
    return list(dict.fromkeys(parent for total in sums for parent in total.parents))


def terms_of(loss: Value) -> list[Value]:
    """The summands that cannot be split further. A loss that is no sum has none."""
    sums = {(value.line, value.op) for value in linear_part([loss]) if is_sum(value)}
    # Python's `sum` and `total += x` begin with `0 + x`, where `x` is the term.
    terms = [
        value.parents[0] if (value.line, value.op) in sums and len(value.parents) == 1 else value
        for value in summands_of(loss)
        if not any(map(is_sum, linear_part([value])))
    ]
    return sorted(terms, key=lambda term: term.serial)


def by_expression(terms: Iterable[Value]) -> list[list[Value]]:
    """A loop adds many results of one expression. To the user, those are one term."""
    groups: dict[object, list[Value]] = defaultdict(list)
    for term in terms:
        groups[tuple(term.stack.user_lines), term.op, term.requires_grad].append(term)
    return list(groups.values())


def _linear_parents(value: Value) -> Iterable[Value]:
    """The parents of which this value is a linear function, as far as they can hold a loss's terms."""
    if value.leaf or value.saves is Saves.VARIABLES:
        return ()
    parents = [parent for parent in value.parents if parent.requires_grad]
    # Once tensors are combined, as in a residual connection, this is the model and no longer the loss.
    return parents if len(parents) == 1 or all(map(is_one_number, parents)) else ()
