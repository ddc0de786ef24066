"""Where something ran: the user's line, and the calls of modules and Functions around it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, NamedTuple

from .source import Line


@dataclass(slots=True, eq=False)
class Module:
    """What is known about one `nn.Module`."""

    classes: Final[tuple[str, ...]]  # the name of its class, then those of its base classes
    own_name: str = ""  # its attribute in its parent or, if it has no parent, the user's name for it
    is_held: bool = False  # `own_name` is a variable that holds it, and not just what a call spelled
    parent: Module | None = None
    unregistered: bool = False  # its parent keeps it in a plain list or dict, where PyTorch does not look
    has_children: bool = False
    training: bool = True  # the module's own flag, when it was last seen
    called: int = -1  # the serial of its last call
    is_deleted: bool = False  # the program has let go of it while training went on

    @property
    def kind(self) -> str:
        return self.classes[0]

    @property
    def path(self) -> list[Module]:
        """From the whole model down to this module."""
        return [*(self.parent.path if self.parent else ()), self]


@dataclass(slots=True, eq=False)
class Call:
    """One call of a module, of an `autograd.Function`, or of a non-reentrant checkpoint."""

    stack: Final[Stack]  # where the call was made
    module: Module | None = None
    kind: str = ""  # the name of the Function's class, or "checkpoint"
    function: Call | None = None  # the innermost call of a Function, which may be this call
    checkpoint: Call | None = None  # the innermost call of a non-reentrant checkpoint, likewise
    input_requires_grad: bool = False  # this is a Function, and one of its arguments requires a gradient
    recorded: bool = False  # this is a Function, and its output got a grad_fn
    backward_line: Line | None = None  # the last line of the Function's `backward`, if the user wrote it

    @property
    def parent(self) -> Call | None:
        return self.stack.call

    @property
    def line(self) -> Line | None:
        return self.stack.line

    @property
    def path(self) -> list[Call]:
        """From the outermost call down to this one."""
        return [*(self.parent.path if self.parent else ()), self]

    @property
    def is_checkpoint(self) -> bool:
        return self.kind in ("checkpoint", "CheckpointFunction")


class Stack(NamedTuple):
    """What matters of Python's call stack at the moment when something happened."""

    line: Line | None = None  # the innermost line of the user's own code
    library_line: Line | None = None  # the line of a library that it led into, if any
    call: Call | None = None  # the innermost module, Function or checkpoint that was running
    is_direct: bool = False  # `line` called PyTorch's operation itself, with no function in between
    callers: tuple[Line, ...] = ()  # the user's lines further out, as far as `call`

    @property
    def user_lines(self) -> list[Line]:
        """All the user's lines that were running, the outermost first."""
        outer = self.call.stack.user_lines if self.call else []
        own = [*reversed(self.callers), self.line] if self.line else []
        return outer if outer and own == outer[-1:] else outer + own


NO_STACK = Stack()  # gradviz did not see where it happened
