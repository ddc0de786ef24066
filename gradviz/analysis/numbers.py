"""Where the numbers went wrong: the operation that made the first NaN, or that let only zeros through."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from ..record import BackwardPass, Flow, Leaf, Saves, Stack, Value, upstream
from ..record.operations import SINGULAR


def is_floating(value: Value) -> bool:
    return any(word in str(value.dtype) for word in ("float", "complex"))


def where_cast(leaf: Leaf) -> Stack:
    """Where it got its dtype."""
    return leaf.cast if leaf.cast.line else leaf.value.stack


def forward_origins(backward: BackwardPass, contents: Mapping[Value, str]) -> tuple[Value, list[Value]]:
    """For a loss that is not finite: the earliest value that was seen to be so, and what can have made it so.

    Results that nothing saved are gone by then, so more than one operation may be in question.
    """

    def is_not_finite(value: Value) -> bool:
        state = contents.get(value)
        is_mask = state == "-infinity" and value.op not in SINGULAR
        return value in backward.roots or (bool(state) and not is_mask)

    def parents_in_question(value: Value) -> Iterable[Value]:
        is_from_earlier_step = value.freed_by not in (None, backward)
        return () if contents.get(value) == "" or value.leaf or is_from_earlier_step else value.parents

    seen = min(filter(is_not_finite, upstream(backward.roots, parents_in_question)), key=lambda v: v.serial)
    unchecked = [v for v in upstream([seen], parents_in_question) if v not in contents or v is seen]
    able = [v for v in unchecked if v.op.rstrip("_") in SINGULAR or (v.op.endswith("softmax") and v is seen)]
    data = [value for value in unchecked if not (value.parents or value.line) and value is not seen]
    # What saves nothing for backward only adds or moves numbers. Any other operation may have a pole.
    curved = [v for v in unchecked if v.grad_fn and v.saves is not Saves.NOTHING and 0 not in (v.shape or ())]
    return seen, able or data or curved or [seen]


def makes_it_not_finite(flow: Flow) -> bool:
    return math.isfinite(flow.arriving) and not math.isfinite(flow.leaving)


def backward_origins(flows: Mapping[Value, Flow]) -> list[Value]:
    """The operations that made a finite gradient NaN or infinite, unless the next one dropped that again."""

    def drops_it(parent: Value) -> bool:
        return parent in flows and math.isfinite(flows[parent].leaving)

    origins = (value for value, flow in flows.items() if makes_it_not_finite(flow))
    return [value for value in origins if not all(map(drops_it, value.next_values()))]


def flat_spots(flows: Mapping[Value, Flow]) -> list[tuple[Value, list[Value]]]:
    """Each operation that a gradient reached, with the operands to which it passed only zeros."""
    spots = []
    for value, flow in flows.items():
        zeroed = [
            p for p in value.next_values() if not flow.leaving or (p in flows and not flows[p].arriving)
        ]
        if flow.arriving and zeroed:
            spots.append((value, zeroed))
    return sorted(spots, key=lambda spot: -spot[0].serial)  # the one nearest to the loss first
