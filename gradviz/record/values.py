"""Tensors, and what was done to them.

A *serial* puts everything in a record in order: what happened later has a higher one.
A *step* is the number of weight updates that came before.

What an operation did is given whole when its `Value` is made. Those fields are `Final`, and mypy refuses a
write to them. Only `gradviz.recording` fills in the others, as later events tell it more.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple

from .calls import NO_STACK, Call, Module, Stack
from .source import Line

if TYPE_CHECKING:
    from .visits import Visits

# Writing to a view gives its base a new grad_fn. The record shows that as an operation of this name.
THROUGH_VIEW = "written through a view"


class Cut(Enum):
    """How a result lost its history. The values complete the sentence "The graph ends here: ..."."""

    DETACHED = "it keeps the numbers and drops their history"
    COPIED = "it builds a new tensor from the numbers alone"
    ESCAPED = "it turns a tensor into plain numbers, which autograd cannot follow"
    DISCRETE = "its result is integer or boolean, and has no gradient"
    NO_GRAD = "it ran while recording was switched off"
    INFERENCE = "it ran in inference mode, where nothing is recorded"
    GRADIENT = "a gradient has no history unless it is computed with create_graph=True"
    CONSTANT = "this gradient depends on nothing that requires a gradient"
    INSIDE = "the inside of a checkpoint or autograd.Function runs without recording"


class Saves(Enum):
    """What an operation saved for backward. That tells what its slope depends on, whatever its name is."""

    NOTHING = "the slope is fixed, as for a sum, a cast or a view"
    CONSTANTS = "the slope is made of tensors that do not learn, as for `0.1 * x`"
    VARIABLES = "the slope changes with the input, as for `x ** 2`; or gradviz could not look"


@dataclass(slots=True, eq=False)
class Optimizer:
    """What is known about one `torch.optim.Optimizer`."""

    kind: Final[str]  # the name of its class
    stack: Final[Stack]  # where it was made
    serial: Final[int]
    rate: Final[float | None]  # the learning rate that it was made with
    has_scheduler: bool = False


@dataclass(slots=True, eq=False)
class Leaf:
    """A parameter, or another tensor that was asked to collect a gradient, over its whole life."""

    value: Value  # a new one takes over whenever `requires_grad` changes
    is_parameter: Final[bool]  # it is an `nn.Parameter`
    is_sharded: Final[bool]  # it wraps another tensor, as a DTensor wraps this process's part of it
    module: Module | None = None
    attribute: str = ""  # its name in that module
    replaced_after: int | None = None  # its module has let go of it: the serial of the last pass before that
    optimizer: Optimizer | None = None
    requires_grad_set_at: Stack = NO_STACK  # the last time that it changed
    cast_at: Stack = NO_STACK  # where its dtype was last changed
    last_pass: BackwardPass | None = None  # the last one that added to its `.grad`
    last_update: Write | None = None
    gradient_changed: Write | None = None  # the program's last change to its `.grad` since `last_pass`
    grad_was_read: bool = False  # the program read its `.grad`, or named it in `autograd.grad`
    overwritten: bool = False  # the program loaded or averaged numbers into it, without using a gradient
    filled_from: Filling | None = None

    @property
    def model(self) -> Module | None:
        """The outermost module that it is part of."""
        return self.module.path[0] if self.module else None

    @property
    def is_trained(self) -> bool:
        """The program means to train it: an optimizer holds it, or it has been updated by hand."""
        return bool(self.optimizer or self.last_update)

    @property
    def is_weight(self) -> bool:
        """It lasts from step to step, so where its first numbers came from does not matter."""
        return self.is_trained or bool(self.last_pass and self.last_pass.step > self.value.step)

    @property
    def is_rewrap(self) -> bool:
        """A result that lost its graph, and was made to require a gradient that nothing uses."""
        return bool(self.value.parents) and not (self.is_trained or self.grad_was_read)

    @property
    def is_replaced(self) -> bool:
        """Its model has another weight in its place, or none, and no gradient has come since."""
        if self.replaced_after is None:
            return False
        return self.last_pass is None or self.last_pass.serial <= self.replaced_after


class Filling(NamedTuple):
    """Numbers that were copied into a leaf from tensors with a graph."""

    sources: tuple[Value, ...]
    stack: Stack


class Write(NamedTuple):
    """A change in place."""

    serial: int
    op: str
    stack: Stack
    through_data: bool = False  # through `.data`, so PyTorch's version counter does not know of it
    region: tuple[int, tuple[int, ...], tuple[int, ...]] | None = None  # storage offset, shape and strides


@dataclass(slots=True, eq=False)
class Storage:
    """The memory that a tensor shares with its views and detached aliases."""

    writes: tuple[Write, ...] = ()  # the last few
    leaf: Leaf | None = None  # the leaf whose numbers it holds
    gradient_of: Leaf | None = None  # the leaf whose `.grad` it holds

    def writes_after(self, serial: int) -> list[Write]:
        stepped = [self.leaf.last_update] if self.leaf and self.leaf.last_update else []
        return sorted((w for w in (*self.writes, *stepped) if w.serial > serial), key=lambda w: w.serial)


@dataclass(slots=True, eq=False)
class Value:
    """A tensor as one operation left it, or the plain numbers that a tensor was turned into."""

    # What made it, and what it is.
    op: Final[str]
    parents: tuple[Value, ...]  # the operands, whether or not autograd followed them. See `forgotten`
    stack: Final[Stack]
    shape: Final[tuple[int, ...] | None]  # None for plain numbers
    dtype: Final[object]
    device: Final[object]
    requires_grad: Final[bool]
    serial: Final[int]
    step: Final[int]

    # If autograd recorded it.
    grad_fn: Final[str] = ""  # the name of its class
    sequence: Final[range] = range(0)  # the sequence numbers of the autograd nodes that the operation made
    saves: Final[Saves] = Saves.VARIABLES
    depth: Final[int] = 0  # the nodes on the longest way from it to a leaf
    oldest_step: Final[int] = 0  # the step of the oldest operation in its graph
    summands: Final[int] = 0  # if it is a running total: how many results have been added to it
    function: Final[Call | None] = None  # the `autograd.Function` whose output it is

    # If autograd did not.
    lost_graph: Final[bool] = False  # it was computed from something that had a graph
    cut: Final[Cut | None] = None  # this very operation ended that graph
    cut_by: Final[Stack] = NO_STACK  # the line that caused the cut, if it is another, such as `no_grad():`
    through_data: Final[bool] = False  # it is the `.data` of a tensor, or a view of that
    inference: Final[bool] = False  # it was made in inference mode

    # In both cases.
    index: Final[int] = 0  # its position among the operation's results
    from_gradient: Final[bool] = False  # it is a gradient, or was computed from one

    # What is learnt only later.
    siblings: tuple[Value, ...] = ()  # all the operation's results, if there are several with one grad_fn
    name: str = ""  # a variable that was seen to hold it
    leaf: Leaf | None = None
    storage: Storage | None = None  # once it is shared or written to
    freed_by: BackwardPass | None = None
    forgotten: bool = False  # its parents are no longer known, or never were

    @property
    def line(self) -> Line | None:
        return self.stack.line

    @property
    def in_function(self) -> Call | None:
        """The `autograd.Function` inside which this ran. A reentrant checkpoint is one."""
        return self.stack.call.function if self.stack.call else None

    def next_values(self) -> Iterable[Value]:
        """The parents to which backward passes this value's gradient, like a node's `next_functions`."""
        if self.leaf:
            return ()
        if self.requires_grad and not self.function:
            return [parent for parent in self.parents if parent.requires_grad]
        function = self.function or self.in_function
        if not (function and function.recorded) or (self.cut is Cut.DETACHED and function.is_checkpoint):
            return ()
        # Nothing inside a Function has a graph, but the Function's backward takes the gradient through it.
        return [
            p for p in self.parents if p.requires_grad or (p.stack.call and function in p.stack.call.path)
        ]

    def cut_from(self) -> list[Value]:
        """For a cut: the parents that would have had a gradient from it."""
        return [p for p in self.parents if p.requires_grad or (p.in_function and p.in_function.recorded)]


class EmptyRead(NamedTuple):
    """The program read a `.grad`, and it was None."""

    owner: Value
    stack: Stack
    serial: int


@dataclass(slots=True, eq=False)
class BackwardPass:
    """One call of `backward` or `autograd.grad`."""

    op: Final[str]  # "backward" or "grad"
    roots: Final[list[Value]]  # what was differentiated: usually one loss
    inputs: Final[list[Value]]  # the argument `inputs`
    root_gradients: Final[list[Value]]  # the argument `gradient`, `grad_tensors` or `grad_outputs`
    stack: Final[Stack]
    retain_graph: Final[bool]
    create_graph: Final[bool]
    serial: Final[int]
    step: Final[int]
    in_step: Final[bool]  # an optimizer's closure ran it
    scaled: bool = False  # a GradScaler has multiplied its loss
    gave_none: bool = False  # `allow_unused` let it return None for an input
    visits: Visits | None = None  # under `trace(every_gradient=True)`

    @property
    def lines(self) -> tuple[Line | None, Line | None]:
        """The line that called it and the line that made its loss. The passes of one loop share them."""
        return self.stack.line, self.roots[0].line if self.roots else None
