"""The recent values and backward passes. Old ones are forgotten, so that its size is bounded."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from .calls import Stack
from .measurements import Experiments
from .source import Line
from .values import BackwardPass, EmptyRead, Leaf, Value

KEPT_PASSES = 8  # values that are older than this many backward passes are forgotten...
KEPT_VALUES = 2_000  # ...unless there are this few in all
KEPT_DEPTH = 40  # a tensor that is still in use keeps a graph this short for good
MOST_VALUES_PER_PASS = 60_000


class Record:
    def __init__(self) -> None:
        self.serial = 0
        self.step = 0
        self.last_write = 0  # the serial of the last change in place
        self.by_sequence: dict[int, Value] = {}  # from an autograd node's sequence number to its value
        self.passes: deque[BackwardPass] = deque(maxlen=KEPT_PASSES)
        # The latest `backward()` of each loss, however long ago it ran. A GAN has two.
        self.latest_passes: dict[object, BackwardPass] = {}
        self.weights: dict[Leaf, None] = {}  # a set that keeps its order
        self.empty_reads: dict[Line | None, EmptyRead] = {}  # the latest of each line
        # Each line that adds up many results, with its total; None once a backward pass has used the total.
        self.running_totals: dict[Line | None, Value | None] = {}
        self.blind_spots: dict[str, Stack] = {}  # what gradviz could not watch, such as "torch.compile"
        self.has_hooks = False  # the program may run a backward pass only for what its hooks see
        self.experiments: Experiments | None = None  # what `why=True` measured, once the run is over
        # A generation is the values that were made between two backward passes.
        self._generations: deque[list[Value]] = deque([[]])
        self._kept: dict[BackwardPass, list[Value]] = {}  # older values, spared for the sake of that pass

    @property
    def last_pass(self) -> int:
        """The serial of the last backward pass that finished."""
        return self.passes[-1].serial if self.passes else 0

    def tick(self) -> int:
        """Hand out the next serial."""
        self.serial += 1
        return self.serial

    def add(self, value: Value) -> Value:
        for number in value.sequence:
            self.by_sequence[number] = value
        newest = self._generations[-1]
        newest.append(value)
        if len(newest) > MOST_VALUES_PER_PASS:
            self._forget(newest[: MOST_VALUES_PER_PASS // 3])
            del newest[: MOST_VALUES_PER_PASS // 3]
        return value

    def add_pass(self, backward: BackwardPass) -> None:
        self.passes.append(backward)
        self._generations.append([])
        if backward.op == "backward":
            self.latest_passes.pop(backward.lines, None)
            self.latest_passes[backward.lines] = backward
            if len(self.latest_passes) > KEPT_PASSES:
                del self.latest_passes[next(iter(self.latest_passes))]
        while len(self._generations) > KEPT_PASSES + 1 and self._is_over_budget():
            self._retire(self._generations.popleft())

    def keep_recent(self) -> None:
        """Spare the last few passes from being forgotten: something has just begun to go wrong."""
        for generation in list(self._generations)[-4:-1]:
            self._keep(self.passes[-1], generation)
            generation.clear()

    def remembers(self, backward: BackwardPass) -> bool:
        return backward in self._kept or backward in self.passes

    def recent(self, after: int = 0) -> Iterator[Value]:
        """The values that are still known, and that came after this serial."""
        for values in (*self._kept.values(), *self._generations):
            if values and values[-1].serial > after:
                yield from (value for value in values if value.serial > after)

    def _is_over_budget(self) -> bool:
        return len(self._generations) > 8 * KEPT_PASSES or sum(map(len, self._generations)) > KEPT_VALUES

    def _retire(self, generation: list[Value]) -> None:
        """Forget these values, unless the latest pass of some loss began at one of them."""
        for backward in self.latest_passes.values() if generation else ():
            if backward.roots and generation[0].serial <= backward.roots[0].serial <= generation[-1].serial:
                return self._keep(backward, generation)
        return self._forget(generation)

    def _keep(self, backward: BackwardPass, values: list[Value]) -> None:
        self._kept.setdefault(backward, []).extend(values)
        if len(self._kept) > KEPT_PASSES:  # the first faults and the latest matter most
            self._forget(self._kept.pop(list(self._kept)[KEPT_PASSES // 2]))

    def _forget(self, values: list[Value]) -> None:
        for value in values:
            value.siblings = ()
            if value.requires_grad and not value.leaf and value.depth <= KEPT_DEPTH:
                value.parents = tuple([parent for parent in value.parents if parent.requires_grad])
            elif value.parents:
                value.parents, value.forgotten = (), not value.leaf
            for number in value.sequence:
                self.by_sequence.pop(number, None)
