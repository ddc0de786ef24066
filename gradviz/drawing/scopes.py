"""Which modules, checkpoints and Functions each operation ran in. Folds follow these."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from itertools import takewhile

from ..analysis.naming import Given, module_name
from ..record import Call, Module, Value
from .graph import Box, Scope
from .lines import Lines

Scopes = tuple[Scope, ...]
_LONGEST_PREFIX = 16


class RecordedScopes:
    """The scopes that a trace saw. A weight lies in the module that owns it."""

    def __init__(self, names: Given, lines: Lines) -> None:
        self._names, self._lines = names, lines
        self._known: dict[Call | Module | None, Scopes] = {None: ()}

    def of(self, value: Value) -> Scopes:
        if value.leaf and value.leaf.module:
            return self._of_module(value.leaf.module)
        return self._of_call(value.stack.call)

    def _of_module(self, module: Module | None) -> Scopes:
        if module and module not in self._known:
            self._known[module] = (*self._of_module(module.parent), self._scope(module))
        return self._known[module]

    def _of_call(self, call: Call | None) -> Scopes:
        if call and call not in self._known:
            self._known[call] = (*self._of_call(call.parent), *self._entered_by(call))
        return self._known[call]

    def _scope(self, module: Module) -> Scope:
        return Scope(module, module_name(module, self._names), module.kind)

    def _entered_by(self, call: Call) -> list[Scope]:
        if call.module:
            # Containers such as ModuleList are never called, but their names can be opened too.
            outer = next((c.module for c in reversed(call.path[:-1]) if c.module), None)
            path = call.module.path
            containers = path[path.index(outer) + 1 : -1] if outer and outer in path else []
            called = self._scope(call.module)._replace(key=call, line=call.line)
            return [*map(self._scope, containers), called]
        where = self._lines.caption(call.line, ", ")
        if call.kind == "checkpoint":
            name, kind, frame = "checkpoint", "non-reentrant", f"checkpoint{where}: recorded, recomputed"
        elif call.is_checkpoint:
            name, kind, frame = "checkpoint", "reentrant", f"reentrant checkpoint{where}: not recorded"
        else:
            name, kind, frame = call.kind, "autograd.Function", f"inside {call.kind}{where}"
        return [Scope(call, name, kind, frame, call.line)] if call.kind else []


def guess_scopes(boxes: Mapping[Value, Box], parents: Mapping[Value, list[Value]]) -> None:
    """Where no trace saw an operation, the weights that it used give its module away."""
    unseen = [value for value in boxes if not value.line and not value.leaf]
    certain: dict[Value, Scopes] = {}
    from_weights_alone: dict[Value, Scopes] = {}  # such as a weight's transpose
    for value in unseen:
        owners = [
            boxes[p].scopes if p.leaf else from_weights_alone[p]
            for p in parents[value]
            if (p.leaf and p.leaf.module and p in boxes) or p in from_weights_alone
        ]
        if owners:
            certain[value] = owners[0]
            if value.grad_fn in ("TBackward0", "ToCopyBackward0") and len(parents[value]) == 1:
                from_weights_alone[value] = owners[0]
    # Whatever ran between two of those lies in the smallest module that holds both.
    before: Scopes = ()
    between: list[Value] = []
    for value in unseen:
        if value in certain:
            around = shared_scopes(before, certain[value]) if between else ()
            for other in between:
                boxes[other].scopes = around
            before = boxes[value].scopes = certain[value]
            between = []
        else:
            between.append(value)


def shared_scopes(one: Scopes, other: Scopes) -> Scopes:
    """The calls that both lie in."""
    if one is other:
        return one
    return tuple(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def shared_prefix(boxes: list[Box]) -> str:
    """The long start, such as "net.base_model.model.", that wrappers give to every name. Else ""."""
    models = {box.scopes[0].name.partition(".")[0] for box in boxes if box.scopes}
    names = [box.name for box in boxes if re.split("[. ]", box.name)[0] in models]
    prefix = os.path.commonprefix([name.partition(" ")[0] for name in names]).rpartition(".")[0] + "."
    while "." in prefix[:-1] and any(name.removeprefix(prefix)[:1].isdecimal() for name in names):
        prefix = prefix[:-1].rpartition(".")[0] + "."  # a bare index is no name
    return prefix if len(names) > 2 and len(prefix) > _LONGEST_PREFIX else ""
