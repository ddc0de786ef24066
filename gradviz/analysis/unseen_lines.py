"""Find lines that run no tensor operation, such as `losses.append(loss)`. A trace cannot see those.

The measurements have already shown that something is wrong. The source only helps to say where.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from itertools import takewhile

from ..record import NO_STACK, BackwardPass, Line, Module, Record, Stack, Value
from ..record.source_flow import feeding
from .naming import naming_line


def _only_line(near: Line, matches: Callable[[ast.AST], object]) -> Stack | None:
    """The line that matches in the same function as `near`, if there is just one."""
    source = near.source
    function = source.enclosing(near.node, ast.FunctionDef)
    found = {
        node.lineno
        for node in ast.walk(function or source.tree)
        if isinstance(node, ast.expr)
        and source.enclosing(node, ast.FunctionDef) is function
        and matches(node)
    }
    return Stack(near.at_line(found.pop())) if near.node and len(found) == 1 else None


def _in_running_functions(stack: Stack, matches: Callable[[ast.AST], object]) -> Stack | None:
    """Search each of the user's functions on the stack, the innermost first."""
    return next(filter(None, (_only_line(line, matches) for line in reversed(stack.user_lines))), None)


def where_rate_is_set(step: Stack) -> Stack | None:
    def sets_rate(node: ast.AST) -> bool:
        is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        return is_store and ast.unparse(node).endswith("['lr']")

    return _in_running_functions(step, sets_rate)


def where_autocast_is_entered(step: Stack) -> Stack | None:
    return _in_running_functions(
        step, lambda node: isinstance(node, ast.Call) and ast.unparse(node.func).endswith("autocast")
    )


def where_stored(value: Value) -> Stack:
    """The line that puts this result into a list or a dict."""
    if (line := naming_line(value)) is None:
        return value.stack
    names, parent = (*line.targets, value.name), line.source.parent

    def stores(node: ast.AST) -> bool:
        outer = parent[node]
        while isinstance(outer, ast.Tuple | ast.List | ast.Dict):
            outer = parent[outer]
        is_appended = isinstance(outer, ast.Call) and getattr(outer.func, "attr", "") == "append"
        is_keyed = isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Subscript)
        return (is_appended or is_keyed) and (node is line.node or getattr(node, "id", None) in names)

    is_own = value.stack.is_direct or line.targets  # otherwise a hook may have kept it
    return _only_line(line, stores) or (value.stack if is_own else NO_STACK)


def where_kept(value: Value, backward: BackwardPass) -> Stack:
    """The line that keeps a result for a later step. A function that only returns it is not at fault."""
    return _where_assigned(value.stack, value.stack.user_lines, backward)


def where_made(made: Stack, backward: BackwardPass) -> Stack:
    """The line that asked for a weight, and not the inside of the constructor that it called."""
    outside = list(takewhile(lambda line: line.function != "__init__", made.user_lines))
    return _where_assigned(made, outside, backward)


def _where_assigned(stack: Stack, lines: list[Line], backward: BackwardPass) -> Stack:
    """Of `lines`, the innermost that keeps its result, or else the outermost that the loop does not share."""
    pairs = zip(lines, backward.stack.user_lines, strict=False)
    shared = list(takewhile(lambda pair: pair[0].same_line(pair[1]), pairs))
    inner = lines[len(shared) :] or lines[-1:]
    line = next(filter(_outlives_its_function, reversed(inner)), inner[0] if inner else stack.line)
    return stack if line == stack.line else Stack(line)


def _outlives_its_function(line: Line) -> bool:
    """Whether the line's result is stored in an attribute, a global variable or a closure."""
    function = line.source.enclosing(line.node, ast.FunctionDef)
    if function is None or function.name == "__init__":
        return True
    statement = line.source.enclosing(line.node, ast.stmt)
    names = {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    for other in ast.walk(function):
        if isinstance(other, ast.Global | ast.Nonlocal) and names & set(other.names):
            return True
        is_closure = other is not function and isinstance(other, ast.FunctionDef | ast.Lambda)
        is_statement = isinstance(other, ast.Assign | ast.AugAssign | ast.Expr)
        keeps = is_closure or (is_statement and any(map(_stores_in_attribute, ast.walk(other))))
        if keeps and (other is statement or any(getattr(n, "id", "") in names for n in ast.walk(other))):
            return True
    return False


def _stores_in_attribute(node: ast.AST) -> bool:
    """`self.a = ...`, `self.a[key] = ...` or `self.a.append(...)`."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store) and isinstance(node.value, ast.Attribute)
    if isinstance(node, ast.Attribute):
        return isinstance(node.ctx, ast.Store) or (
            node.attr == "append" and isinstance(node.value, ast.Attribute)
        )
    return False


def where_listed(module: Module, made: Stack) -> Stack:
    """For a module in a plain list: the line that assigns the list, though several may fill it."""
    name = module.own_name.partition("[")[0]

    def assigns(node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == name

    return _in_running_functions(made, assigns) or made


def where_made_in_place(module: Module, call: Stack, record: Record) -> Stack | None:
    """The `inplace=True` of a module that a container calls, so that no line of the user's does."""
    # Making such a module runs no operation, so look in the function that made the weights beside it.
    beside = (
        leaf.value.line for leaf in record.weights if leaf.module and leaf.module.parent is module.parent
    )
    if (line := next(filter(None, beside), call.line)) is None:
        return None

    def is_in_place(node: ast.AST) -> bool:
        is_its_class = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == module.kind
        return is_its_class and bool(re.search(r"inplace=(?!False)|\bTrue\)", ast.unparse(node)))

    def is_at_its_index(node: ast.AST) -> bool:
        arguments = getattr(line.source.parent[node], "args", [])
        return is_in_place(node) and node in arguments and str(arguments.index(node)) == module.own_name

    return _only_line(line, is_in_place) or _only_line(line, is_at_its_index)


def expects_none(read: Line | None) -> bool:
    """Whether the program compares this `.grad` with None, or hands it to a test such as `is_tensor`."""
    if not (read and read.node):
        return False
    outer = read.source.parent[read.node]
    is_test = isinstance(outer, ast.Call) and getattr(read.source.parent[outer], "test", None) is outer
    return is_test or isinstance(outer, ast.Compare)


def flows_into(made: Line | None, used: Line | None) -> bool:
    """Whether the Python value that one expression made can end up in the other."""
    return bool(made and used and made.file == used.file and made.node in feeding(used.source, used.node))
