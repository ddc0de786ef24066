"""The user's own name for a value, for pictures and reports alike."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from ..record import THROUGH_VIEW, Call, Leaf, Line, Module, Value
from ..text import joined, shorten

_LONGEST_EXPRESSION = 34
_LONGEST_PATH = 48


Given = Mapping[Any, str]  # the names that one picture was given, for values, leaves and modules
_NONE: Given = {}


def dotted_name(module: Module | None, given: Given = _NONE) -> str:
    if module is None or given.get(module):
        return given.get(module, "")
    return ".".join(filter(None, (dotted_name(module.parent, given), module.own_name)))


def module_name(module: Module, given: Given = _NONE) -> str:
    return dotted_name(module, given) or module.kind


def naming_line(value: Value) -> Line | None:
    """The line that made it or, if functions only return it from there, the caller's line that assigns it."""
    stack = value.stack
    # The Function's own output takes the caller's name.
    is_in_recorded_function = value.in_function and value.in_function.recorded
    if stack.line and stack.line.is_returned and not is_in_recorded_function:
        chain = stack.user_lines
        while len(chain) > 1 and chain[-1].is_returned and _calls(chain[-2], chain[-1], stack.call):
            chain.pop()
        if len(chain[-1].targets) == 1:
            return chain[-1]
    return value.line


def _calls(caller: Line, inner: Line, call: Call | None) -> bool:
    """Whether `caller` gets what `inner` returns, with no container or library in between."""
    function = inner.source.enclosing(inner.node, ast.FunctionDef)
    if function and function.name == "forward" and call:
        at_caller = [outer for outer in call.path if outer.line == caller]
        return len(at_caller) == 1 and at_caller[0].stack.is_direct
    return function is not None and caller.callee.rpartition(".")[2] == function.name


def assigned_name(value: Value, variable: str = "") -> str:
    line = naming_line(value)
    targets = line.targets if line else []
    if len(targets) > 1:
        # A lone result from inside a module, such as a GRU's state, may be any of the unpacked ones.
        is_in_order = (value.stack.is_direct or value.siblings or value.index) and value.index < len(targets)
        return value.name or variable or (targets[value.index] if is_in_order else "")
    return targets[0] if targets else ""


def name_of(value: Value, given: Given = _NONE, *, ends_its_line: bool = True, variable: str = "") -> str:
    """`ends_its_line`: no later operation of the same expression took this value further.

    `variable` is the name of one that holds it now.
    """
    if name := given.get(value.leaf) or given.get(value):
        return name
    if value.leaf and value.leaf.module:
        return ".".join(filter(None, (dotted_name(value.leaf.module, given), value.leaf.attribute)))
    while value.op == THROUGH_VIEW and value.parents:
        value = value.parents[0]
    stack, variable = value.stack, value.name or variable
    if value.leaf and variable:
        return variable
    own_line = stack.is_direct or (ends_its_line and not (value.leaf and value.leaf.is_parameter))
    if name := (own_line and assigned_name(value, variable)) or variable:
        return name
    if stack.is_direct and stack.line and stack.line.expression:
        return _abridged(stack.line.expression, value.op)
    if value.function and value.function.is_checkpoint:
        return "checkpoint output"
    module = stack.call.module if stack.call and stack.call.line == stack.line else None
    if module and not module.has_children and not (value.leaf and value.leaf.is_parameter):
        return f"{module_name(module, given)} output" if value.leaf else module_name(module, given)
    if value.leaf and value.leaf.is_parameter and stack.line:
        return f"a weight of {assigned_name(value) or f'line {stack.line.line}'}"
    return "leaf" if value.leaf else value.op


def _abridged(expression: str, op: str) -> str:
    """In a long chain of methods, the last one is what tells the boxes apart."""
    start, dot, rest = expression.rpartition(f".{op}(")
    if len(expression) > _LONGEST_EXPRESSION and start.endswith((")", "]")) and len(dot + rest) < 20:
        return shorten(start, _LONGEST_EXPRESSION - len(dot + rest)) + " " + dot + rest
    return shorten(expression, _LONGEST_EXPRESSION)


def quoted(thing: Value | Leaf | Module) -> str:
    """Its name in backticks, for a sentence."""
    if isinstance(thing, Module):
        name = module_name(thing)
    else:
        name = name_of(thing.value if isinstance(thing, Leaf) else thing)
    if len(name) > _LONGEST_PATH and "." in name[-_LONGEST_PATH:]:
        name = "..." + name[-_LONGEST_PATH:].partition(".")[2]
    return f"`{name}`"


def listed(things: Iterable[Value | Leaf | Module], most: int = 3) -> str:
    """Such as "`a`, `b` and 3 more"."""
    things = list(dict.fromkeys(things))  # several can share a name, and each counts
    names = list(dict.fromkeys(map(quoted, things[: most if len(things) <= most else most - 1])))
    if len(things) > len(names):
        names.append(f"{len(things) - len(names):,} more")
    return joined(names)


def shape_text(shape: tuple[int, ...] | None) -> str:
    if shape is None:
        return ""
    return str(tuple(shape)) if shape else "scalar"
