"""Numbers that leave PyTorch, as through `.item()` or `.numpy()`, and come back in a new tensor.

Python floats and NumPy arrays cannot be watched, so the way between is read from the source.
"""

from __future__ import annotations

import ast
import re

from ..record import Line, Source, Stack, Value, span_of
from ..record.source_flow import FUNCTIONS, feeding

# These make a tensor without PyTorch telling the recorder, which first meets it where it is used.
_UNSEEN_CONSTRUCTOR = re.compile(r"(Parameter|Variable|Tensor|from_numpy|from_pretrained)\(")
_LOOK_AHEAD = 5  # lines


class Escapes:
    """The tensors that were turned into plain numbers since the last backward pass."""

    def __init__(self) -> None:
        self.pending: dict[ast.AST, tuple[Value, ...]] = {}  # the last two of each expression
        # The recorder adds each expression that made a tensor, under its `id`. The search through the source
        # stops at those, since the record knows the rest.
        self.lines_that_made_tensors: dict[int, Line | None] = {}
        self._tensor_nodes: set[ast.AST | None] = set()
        self._latest: Value | None = None
        self._feeds_constructor: dict[Line, bool] = {}
        self._origins: dict[ast.AST, list[ast.Call]] = {}

    def add(self, value: Value) -> None:
        if value.line and (node := value.line.node):
            self.pending[node] = (*self.pending.get(node, ())[-1:], value)
            self._latest = value

    def reaching(self, use: Line | None) -> tuple[Value, ...]:
        """Those whose numbers the expression `use` can contain."""
        if use is None or use.node is None:
            return ()
        if (origins := self._origins.get(use.node)) is None:
            self._tensor_nodes.update(line.node for line in self.lines_that_made_tensors.values() if line)
            self.lines_that_made_tensors.clear()
            origins = self._origins[use.node] = self._calls_feeding(use.source, use.node)
        return tuple([value for node in origins for value in self.pending.get(node, ())])

    def made_into_a_tensor(self) -> tuple[Value, ...]:
        """The latest one, if its own function passes it to a constructor that no trace sees."""
        latest, self._latest = self._latest, None
        if latest is None or (line := latest.line) is None:
            return ()
        if line not in self._feeds_constructor:
            source = line.source
            scope = source.enclosing(line.node, FUNCTIONS) or source.enclosing(line.node, ast.stmt)
            calls = [node for node in ast.walk(scope) if isinstance(node, ast.Call)]
            self._feeds_constructor[line] = any(
                line.node in self._calls_feeding(source, call)
                for call in calls
                if _UNSEEN_CONSTRUCTOR.search(ast.unparse(call.func) + "(")
            )
        return (latest,) if self._feeds_constructor[line] else ()

    def _calls_feeding(self, source: Source, use: ast.AST) -> list[ast.Call]:
        nodes = feeding(source, use, lambda node: node in self._tensor_nodes or node in self.pending)
        return sorted((node for node in nodes if isinstance(node, ast.Call)), key=span_of)


def where_constructed(numbers_made: Stack, first_use: Stack) -> Stack:
    """The line of a constructor that no trace sees. It lies between the two lines that were seen."""
    start, end = numbers_made.line, first_use.line or numbers_made.line
    if start and end:
        is_used_below = end.file == start.file and end.line > start.line
        last = end.line if is_used_below else start.line + _LOOK_AHEAD
        for line in (start, *map(start.at_line, range(start.line + 1, last + 1))):
            names_them = set(start.targets) & set(re.findall(r"[\w.]+", line.text))
            if (is_used_below or line is start or names_them) and _UNSEEN_CONSTRUCTOR.search(line.text):
                return numbers_made._replace(line=line, is_direct=False)
    return first_use._replace(is_direct=False) if first_use.line else numbers_made
