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
    return leaf.cast_at if leaf.cast_at.line else leaf.value.stack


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
    behind = upstream([seen], parents_in_question)
    unchecked = [v for v in behind if v is seen or (v not in contents and is_floating(v))]
    poles = list(filter(has_pole, unchecked)) or list(filter(_may_have_pole, unchecked))
    if not poles:
        return seen, unchecked
    return seen, [value for value in unchecked if value in poles or _is_opaque(value)]


def has_pole(value: Value) -> bool:
    """Whether its operation is known to make NaN or infinity out of some numbers of an ordinary size."""
    if value.op == "mean":
        return any(0 in (parent.shape or ()) for parent in value.parents)
    return value.op.endswith("softmax") or (value.op.rstrip("_") in SINGULAR and not _only_scales(value))


def _may_have_pole(value: Value) -> bool:
    """What saves nothing for backward only adds or moves numbers, and a layer with a weight has no pole."""
    is_harmless = value.saves is Saves.NOTHING or _only_scales(value) or any(p.leaf for p in value.parents)
    return bool(value.grad_fn) and not (is_harmless or _is_opaque(value))


def _only_scales(value: Value) -> bool:
    """Such as `loss / 4`."""
    return value.saves is Saves.CONSTANTS and len(value.parents) == 1


def _is_opaque(value: Value) -> bool:
    """It brings in numbers that were not checked, as data and masks do, or it is a whole loss function."""
    is_loss_function = value.shape == () and any(parent.shape for parent in value.parents[1:])
    return is_loss_function or not value.parents or value.op.rstrip("_") == "masked_fill"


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
