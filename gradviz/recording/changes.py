"""Did an update change a weight, and by how much? No copy of a large weight is made to find out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..record import Change, Leaf
from .measuring import Reading, is_on_cpu, norms_of_numbers, numbers_of

_SMALL, _SAMPLE = 4_096, 1_024  # numbers. A small weight is copied whole
_STEPS_BETWEEN_LOOKS = 7  # for a weight that moved. One that did not is looked at in every step
_AT_REST = Change(False, 0.0)
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size in bytes


class Before(NamedTuple):
    sample: Tensor
    checksum: Tensor | None  # of the whole weight, unless the sample is the whole


class Comparison(NamedTuple):
    """Each table has a number for each weight that was compared."""

    update_norms: dict[Leaf, Reading]  # in the sample
    weight_norms: dict[Leaf, Reading]  # in the sample, unless that is known to be unchanged
    checksum_differs: dict[Leaf, Reading]


def _sample(numbers: Tensor) -> Tensor:
    if numbers.numel() <= _SMALL:
        return numbers
    stride = numbers.numel() // _SAMPLE | 1  # odd, so that it does not stay in one column
    return numbers.reshape(-1)[::stride]


def _checksum(numbers: Tensor) -> Tensor:
    """It changes with any bit of the tensor, short of changes that cancel within every row."""
    bits = numbers.view(_INTEGERS[numbers.element_size()])
    return bits.sum(tuple(range(1, bits.dim())), dtype=bits.dtype) if bits.dim() > 1 else bits.clone()


class Changes:
    def __init__(self) -> None:
        self._next_look: dict[Leaf, int] = {}  # a step

    def before(
        self, weights: Mapping[Leaf, Tensor], rates: Mapping[Leaf, Reading], step: int
    ) -> dict[Leaf, Before]:
        """Note the state of those weights whose turn it is, and of those whose learning rate is zero."""
        states = {}
        for leaf, tensor in weights.items():
            rate = rates.get(leaf)  # one that is still a tensor is on a GPU, and cannot be read yet
            is_due = self._next_look.get(leaf, 0) <= step or (type(rate) is not Tensor and rate == 0)
            if is_due and (numbers := numbers_of(tensor)) is not None and numbers.numel():
                checksum = _checksum(numbers) if numbers.numel() > _SMALL else None
                states[leaf] = Before(_sample(numbers).clone(), checksum)
        return states

    def compare(self, states: dict[Leaf, Before], weights: Mapping[Leaf, Tensor]) -> Comparison:
        if not states:
            return Comparison({}, {}, {})
        now, samples, at_rest = {}, {}, []
        for leaf, (old, _) in states.items():
            if (numbers := numbers_of(weights[leaf])) is not None:
                sample = _sample(numbers)
                if (sample.shape, sample.device, sample.dtype) == (old.shape, old.device, old.dtype):
                    now[leaf] = numbers
                    # A converged model has weights at rest in every step, and this is quicker than a norm.
                    if is_on_cpu(sample.device) and sample.equal(old):
                        at_rest.append(leaf)
                    else:
                        samples[leaf] = sample
        update_norms = norms_of_numbers(
            {leaf: sample - states[leaf].sample for leaf, sample in samples.items()}
        )
        update_norms |= dict.fromkeys(at_rest, 0.0)
        differs = {}
        for leaf, numbers in now.items():
            # The update may have missed the sample, as when it changes a few rows of an embedding.
            has_moved = is_on_cpu(numbers.device) and update_norms[leaf]
            if not has_moved and (old_checksum := states[leaf].checksum) is not None:
                differs[leaf] = (_checksum(numbers) != old_checksum).any().float()
        return Comparison(update_norms, norms_of_numbers(samples), differs)

    def conclude(self, comparison: Comparison, step: int) -> dict[Leaf, Change]:
        """Call this once the comparison's numbers have been fetched."""
        changes = {}
        for leaf, update in comparison.update_norms.items():
            moved = bool(update or comparison.checksum_differs.get(leaf))
            weight = comparison.weight_norms.get(leaf)
            ratio = update / weight if weight and update else math.nan
            changes[leaf] = Change(True, ratio if math.isfinite(ratio) else None) if moved else _AT_REST
        if len(changes) > 1:  # let go of weights that are no longer updated
            self._next_look = {leaf: due for leaf, due in self._next_look.items() if due > step}
        self._next_look |= {leaf: step + _STEPS_BETWEEN_LOOKS for leaf, c in changes.items() if c.moved}
        return changes
