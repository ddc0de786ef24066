"""The words on boxes and arrows."""

from __future__ import annotations

from ..analysis.naming import name_of
from ..analysis.numbers import is_floating
from ..record import NO_STACK, Cut, Line, Saved, Snapshot, Value
from ..text import counted, shorten
from .lines import Lines

_LONGEST_LINE = 52
_LONGEST_LIST = 36


def name_in(snapshot: Snapshot, value: Value, *, ends_its_line: bool = True) -> str:
    """The tensor's name, given the names that the user passed and the variables that hold it now."""
    variable = snapshot.variables.get(value, "")
    return name_of(value, snapshot.names, ends_its_line=ends_its_line, variable=variable)


def saved_caption(value: Value, saved: Saved | None, lines: Lines) -> str:
    """What the operation that made `value` has saved for backward."""
    if value.forgotten and value.requires_grad:
        return "what came before is not shown"
    if saved is None:
        return ""
    if saved.freed:
        stack = value.freed_by.stack if value.freed_by else NO_STACK
        line = stack.line if stack.is_direct or stack.library_line else None
        return "saved tensors freed" + lines.caption(line, " by ")
    if saved.version_error:
        return "a saved tensor has changed"
    if saved.packed:
        in_checkpoint = value.stack.call and value.stack.call.checkpoint
        return "saves nothing: recomputed" if in_checkpoint else "saved through a hook or checkpoint"
    if not saved.tensors:
        return ""
    names = list(dict.fromkeys(name for name, _ in saved.tensors if name))
    unnamed = sum(not name for name, _ in saved.tensors)
    text = ", ".join([*names, f"{unnamed} more"] if unnamed else names)
    if names and len(text) <= _LONGEST_LIST:
        return f"saves {text}"
    return f"saves {counted(len(saved.tensors), 'tensor')}"


def conversion_caption(value: Value) -> str:
    """What `.to()` or a cast has changed. Its result is often taken for the leaf that it came from."""
    if value.grad_fn != "ToCopyBackward0" or not value.parents:
        return ""
    source = value.parents[0]
    changes = [
        f"{verb} to {str(new).removeprefix('torch.')}"
        for verb, old, new in (("moved", source.device, value.device), ("cast", source.dtype, value.dtype))
        if old and new and old != new
    ]
    copy = "a copy, standing in for a move" if str(value.device) == "cpu" else "a copy"
    words = ", ".join(changes) or copy
    return f"not a leaf: {words}" if source.leaf else words


def cut_caption(value: Value, blamed: bool, lines: Lines) -> tuple[tuple[str, ...], Line | None]:
    """The label of a cut (a heading, then its code if that is known), and the line that it speaks of."""
    line, heading, joint = value.line, "cut", " at "
    if value.cut is Cut.INSIDE and (call := value.in_function):
        kind = "checkpoint" if call.is_checkpoint else call.kind
        return (f"{kind}: no input requires a gradient", *_code(call.line)), call.line
    if value.cut is Cut.INFERENCE:
        heading = "inference mode"
    elif value.cut is Cut.GRADIENT:
        line = value.cut_by.line  # most gradients are meant to have no graph
        heading, joint = ("no create_graph", joint) if blamed else ("a plain gradient", ", from ")
    elif value.cut is Cut.NO_GRAD and value.cut_by.library_line:
        heading = f"recording off (by {value.cut_by.library_line.package})"
    elif value.cut is Cut.NO_GRAD:
        line, heading = value.cut_by.line or line, "recording off"
    return (heading + lines.caption(line, joint), *_code(line)), line


def _code(line: Line | None) -> list[str]:
    return [shorten(line.text, _LONGEST_LINE)] if line and line.text else []


def why_no_graph(root: Value) -> str:
    """Why a tensor has no graph, as far as can be told."""
    if root.dtype and not is_floating(root):
        return f"it is {str(root.dtype).removeprefix('torch.')}, and only floating point has gradients."
    if root.inference:
        return "it was made in inference mode."
    if root.line:
        return "nothing that it was made from requires a gradient."
    return (
        "requires_grad is False. It may be plain data, come from frozen weights, have been computed under "
        "no_grad, or have been cut off (detach, .data, item, NumPy, torch.tensor). "
        "Compute it inside gradviz.trace() to see which."
    )
