"""Measure tensors without disturbing them, and without making the program wait for its GPU each time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..record import UNKNOWN, Event, Value
from . import probe

Key = TypeVar("Key")
Reading = Any  # a float, or a tensor with one number that is still on its device

SMALLEST_NORM = 1e-12  # below this, some of the squares in a float32 norm may have vanished

_HALF = (torch.float16, torch.bfloat16)
_FLOATS = frozenset({torch.float32, torch.float64, *_HALF})
_MOST_WAITING = 1_000  # events


@cache  # `device.type` is slow
def is_on_cpu(device: torch.device) -> bool:
    """Whether a number can be read from there without waiting."""
    return device.type == "cpu"


def numbers_of(tensor: Tensor) -> Tensor | None:
    """Its numbers as a dense, real tensor without a graph, or None if they cannot be read.

    For a sharded tensor they are those of this process's shard.
    """
    if type(tensor) is not Tensor and type(tensor) is not nn.Parameter:
        if (inner := probe.unwrapped(tensor)) is None:
            return None
        tensor = inner
    if tensor.is_nested or tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return None
    if tensor.layout is not torch.strided:
        return numbers_of(tensor.detach().coalesce().values()) if tensor.is_sparse else None
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not _is_in_memory(tensor):
        return None
    if tensor.dtype.is_complex:
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.dtype in _FLOATS else None


def _is_in_memory(tensor: Tensor) -> bool:
    """FSDP and offloading shrink the storage under a tensor. To read such a tensor would crash Python."""
    try:
        room = tensor.untyped_storage().nbytes() // tensor.element_size() - int(tensor.storage_offset())
    except RuntimeError:  # it has no storage, as inside `torch.func`
        return False
    if tensor.is_contiguous():
        return tensor.numel() <= room
    return sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) < room


def total_of(tensor: Tensor) -> Reading | None:
    """The sum of its numbers, such as the value of a loss."""
    if (numbers := numbers_of(tensor)) is None:
        return None
    if is_on_cpu(numbers.device) and not numbers.dim():
        return numbers.item()
    return numbers.sum(dtype=torch.float32)


def norms_of(tensors: Mapping[Key, Tensor]) -> dict[Key, Reading]:
    """The norm of each tensor, or UNKNOWN."""
    if not tensors:
        return {}
    found: dict[Key, Reading] = dict.fromkeys(tensors, UNKNOWN)
    readable, shards = {}, []
    for key, tensor in tensors.items():
        if (numbers := numbers_of(tensor)) is not None:
            if numbers.numel():
                readable[key] = numbers
            else:
                found[key] = 0.0
            if type(tensor) is not Tensor and probe.is_wrapper(tensor):
                shards.append(key)
    found |= norms_of_numbers(readable)
    for key in shards:  # zeros in this process's shard say nothing about the other shards
        found[key] = found[key] + (found[key] == 0) * UNKNOWN
    return found


def norms_of_numbers(tensors: Mapping[Key, Tensor]) -> dict[Key, Reading]:
    """For tensors that `numbers_of` has given, and that are not empty."""
    groups: dict[tuple[Any, Any], dict[Key, Tensor]] = {}
    for key, tensor in tensors.items():
        groups.setdefault((tensor.device, tensor.dtype), {})[key] = tensor
    found: dict[Key, Reading] = {}
    for group in groups.values():
        found.update(zip(group, _norms(list(group.values())), strict=True))
    return found


def _norms(tensors: list[Tensor]) -> list[Reading]:
    """For tensors of one device and dtype.

    Squares overflow or vanish long before the numbers do. On the CPU the norm is then taken again, scaled.
    Elsewhere that would mean waiting, so the largest absolute value stands in.
    """
    dtype = torch.float32 if tensors[0].dtype in _HALF else None
    norms = probe.norms(tensors, 2, dtype=dtype)
    if is_on_cpu(tensors[0].device):
        pairs = zip(map(Tensor.item, norms), tensors, strict=True)
        return [norm if SMALLEST_NORM < norm < math.inf else scaled_norm(tensor) for norm, tensor in pairs]
    stacked, largest = torch.stack(norms), torch.stack(probe.norms(tensors, math.inf, dtype=dtype))
    return list(torch.where(stacked.isinf() | (stacked == 0), largest, stacked).unbind())


def scaled_norm(tensor: Tensor) -> float:
    """Slower, but right whatever the size of the numbers. It is infinite only if one of them is."""
    largest = tensor.abs().max().item()
    if not 0 < largest < math.inf:
        return largest
    return min(largest * (tensor.double() / largest).norm().item(), torch.finfo(torch.float64).max)


def contents(storage: Any, value: Value) -> str | None:
    """What is not finite in `value`, such as "NaN"; "" if all is finite; None if its storage cannot tell."""
    if not isinstance(storage, torch.UntypedStorage) or value.dtype not in _FLOATS or value.shape is None:
        return None
    if not probe.has_memory(storage):
        return None
    whole = torch.empty(0, dtype=value.dtype, device=storage.device).set_(storage)  # type: ignore[arg-type]
    if whole.isfinite().all():
        return ""
    if whole.numel() != math.prod(value.shape):  # it is a view, and the bad numbers may lie outside it
        return None
    if whole.isnan().any():
        return "NaN"
    return "infinity" if whole.isposinf().any() else "-infinity"


class Readings:
    """Events whose numbers may still be on a GPU. One transfer fetches all, and they follow in order."""

    def __init__(self, listen: Callable[[Event], None]) -> None:
        self._listen = listen
        self._waiting: list[tuple[Callable[[], Event], tuple[dict[Any, Reading], ...]]] = []

    def add(self, make_event: Callable[[], Event], *tables: dict[Any, Reading]) -> None:
        """`make_event` is called once the tensors in `tables` have been replaced by their numbers."""
        self._waiting.append((make_event, tables))
        if len(self._waiting) > _MOST_WAITING:
            self.flush()

    def send(self, event: Event) -> None:
        """For an event whose numbers have been fetched. Call `flush` first, to keep the order."""
        self._listen(event)

    def flush(self, *more: dict[Any, Reading]) -> None:
        """Replace the tensors in all waiting tables and in `more` by numbers, and send the events."""
        waiting, self._waiting = self._waiting, []
        by_device: dict[Any, list[tuple[dict[Any, Reading], Any]]] = defaultdict(list)
        for table in chain(more, *(tables for _, tables in waiting)):
            if Tensor not in map(type, table.values()):
                continue  # as always on the CPU
            for key, reading in table.items():
                if type(reading) is Tensor:
                    by_device[reading.device].append((table, key))
        for unread in by_device.values():
            numbers = torch.stack([table[key] for table, key in unread]).tolist()
            for (table, key), number in zip(unread, numbers, strict=True):
                table[key] = number
        for make_event, _ in waiting:
            self._listen(make_event())
