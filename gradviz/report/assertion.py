"""`run.assert_trains`, for tests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ..record import Line
from ..text import counted
from .findings import where
from .weight_rows import Weight
from .weights import Weights

_MOST_REASONS, _MOST_NAMES = 10, 4


def assert_trains(weights: Weights, things: Iterable[Any]) -> None:
    __tracebackhide__ = True

    def is_trainable(tensor: Tensor) -> bool:  # freezing a weight after the run hides nothing
        return tensor.requires_grad or (tensor in weights and weights[tensor].fate != "frozen")

    def require_trainable(what: str, tensors: Sequence[Tensor]) -> None:
        __tracebackhide__ = True
        if not any(map(is_trainable, tensors)):
            count = counted(len(tensors), "tensor")
            raise AssertionError(f"{what} has nothing trainable: {count}, and none requires a gradient.")

    rows: dict[int, Weight] = {}
    for number, thing in enumerate(things, 1):
        parts = list(_parts(thing))
        for part in parts:
            if isinstance(part, nn.Module) and (parameters := list(part.parameters())):
                require_trainable(f"The {type(part).__name__} in argument {number}", parameters)
        named = [pair for part in parts for pair in _named_tensors(part)]
        require_trainable(f"Argument {number}", [tensor for _, tensor in named])
        for name, tensor in named:
            if is_trainable(tensor):
                rows[id(tensor)] = weights[tensor] if tensor in weights else _unseen(name, tensor)
    failed = [row for row in rows.values() if row.fate != "trains" and row.name not in weights._cancelling]
    if failed:
        heading = f"{len(failed):,} of {counted(len(rows), 'trainable weight')} did not train."
        raise AssertionError("\n".join([heading, *_reasons(failed)]))


def _parts(thing: Any) -> Iterator[Tensor | nn.Module]:
    if isinstance(thing, Tensor | nn.Module):
        yield thing
    elif isinstance(thing, Iterable) and not isinstance(thing, str):
        for part in thing.values() if isinstance(thing, dict) else thing:
            yield from _parts(part)
    else:
        raise TypeError(f"assert_trains() takes modules and tensors, not {type(thing).__name__}.")


def _named_tensors(part: Tensor | nn.Module) -> Iterable[tuple[str, Tensor]]:
    if isinstance(part, nn.Module):
        return part.named_parameters()
    return [(f"a tensor of shape {tuple(part.shape)}", part)]


def _unseen(name: str, tensor: Tensor) -> Weight:
    why = "The run never saw it as a weight."
    if not tensor.is_leaf:
        why += " It is not a leaf, so it cannot be one."
    return Weight(name, "unseen", why, cause=None, gradient=None)


def _reasons(failed: list[Weight]) -> Iterator[str]:
    by_reason: dict[tuple[str, str, Line | None], list[str]] = defaultdict(list)
    for row in failed:
        by_reason[row.fate, row.why, row.cause].append(row.name)
    for (fate, why, cause), names in list(by_reason.items())[:_MOST_REASONS]:
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        yield f"  {fate}: {', '.join(names[:_MOST_NAMES])}{more}"
        yield f"    {why}"
        if cause:
            yield f"    {where(cause)}:  {cause.text}"
    if len(by_reason) > _MOST_REASONS:
        yield "  `run.weights` has the rest."
