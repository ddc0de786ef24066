"""Plain data about a live graph at one moment, and about an exception."""

from __future__ import annotations

from dataclasses import dataclass, field

from .calls import NO_STACK, Module, Stack
from .events import Flow
from .values import BackwardPass, Leaf, Storage, Value


@dataclass
class Saved:
    """The tensors that an operation saved for backward."""

    tensors: list[tuple[str, Storage | None]] = field(default_factory=list)
    packed: bool = False  # a hook has them: a checkpoint, or offloading
    freed: bool = False
    nodes: list[str] = field(default_factory=list)  # the names of the operation's autograd nodes
    version_error: str = ""  # PyTorch's message, if one was changed in place


@dataclass
class Snapshot:
    """What only the live tensors could tell about a graph."""

    saved: dict[Value, Saved] = field(default_factory=dict)
    has_gradient: dict[Leaf, bool] = field(default_factory=dict)
    reached: set[Leaf] | None = None  # by the live graph, if that was there to walk
    has_unseen_function: bool = False  # it has an `autograd.Function` whose inside no trace saw
    names: dict[Value | Leaf | Module, str] = field(default_factory=dict)  # given by the user
    weights: list[Value] = field(default_factory=list)  # the user asked about these
    variables: dict[Value, str] = field(default_factory=dict)  # the names of those that hold them now
    neighbours: list[Value] = field(default_factory=list)  # the other weights of the modules in the graph


@dataclass
class Failure:
    """An exception, with the tensors that it concerns."""

    kind: type[BaseException]
    message: str
    stack: Stack = NO_STACK
    serial: int = 0
    op: str = ""  # the operation that raised, if it was one of PyTorch's
    operands: list[Value] = field(default_factory=list)
    backward: BackwardPass | None = None  # the pass that raised, if one did
    nested_inputs: list[Value] = field(default_factory=list)  # of an autograd.grad inside that pass
    nested_stack: Stack = NO_STACK  # the line inside that pass that raised, such as a Function's backward
    weights: list[Leaf] = field(default_factory=list)  # of the optimizer or module that complained
    flows: dict[Value, Flow] = field(default_factory=dict)  # as far as that pass got
    snapshot: Snapshot = field(default_factory=Snapshot)

    def says(self, *fragments: str) -> bool:
        return any(fragment in self.message for fragment in fragments)

    @property
    def roots(self) -> list[Value]:
        return self.backward.roots if self.backward else self.operands
