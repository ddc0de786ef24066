"""The one box that stands for a group: what it counts and what it says."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from functools import reduce

from ..text import counted
from .graph import Box, LeafState, Look, Note
from .groups import Group
from .scopes import shared_scopes
from .titles import title

_MOST_NAMED = 2  # modules whose weights are at fault
_MOST_FAULTS = 2


def summary(group: Group, leaves_used: Mapping[Box, list[Box]], loose: Collection[Box]) -> Box:
    """`leaves_used` has each operation's leaves, which the fold takes in and counts.

    `loose` leaves keep boxes of their own, and only the module that owns them counts them too.
    """
    name, kind = title(group)
    box = Box(name, Look.FOLDED, scopes=reduce(shared_scopes, (b.scopes for b in group.boxes)), group=group)
    operations = [member for member in group.boxes if not member.leaf_state]
    uses = Counter(leaf for member in group.boxes for leaf in leaves_used.get(member, ()))
    inside = [*(b for b in group.boxes if b.leaf_state), *(leaf for leaf in uses if leaf not in loose)]
    leaves = inside + _own_leaves(group, len(box.scopes), [leaf for leaf in uses if leaf in loose])

    lines = [line for member in operations or leaves for line in member.lines]
    box.lines = (group.scope.line,) if group.scope and group.scope.line else (*lines[:1], *lines[-1:])
    box.root = any(member.root for member in group.boxes)
    box.recorded = any(member.recorded for member in operations) or not operations
    box.frozen = bool(leaves) and all(leaf.leaf_state is LeafState.FROZEN for leaf in leaves)
    box.details = ([kind] if kind and kind != name else []) + _counts(box, operations)
    # Without a trace, the calls of a module run together. Its weights tell how many there were.
    is_one_call = any(scope.line for member in operations for scope in member.scopes[group.level :])
    if group.scope and not is_one_call and (calls := min(uses.values(), default=0)) > 1:
        box.name += f" × {calls:,}"
    box.notes = _weight_notes(name, leaves, inside)
    if any(member.freed for member in operations):
        box.notes.append(Note("saved tensors freed"))
    box.notes += _faults([note for member in operations for note in member.notes])
    return box


def _own_leaves(group: Group, depth: int, leaves: list[Box]) -> list[Box]:
    """Those of `leaves` that belong to a module in the group. `depth` scopes lie around all of its boxes."""
    if not leaves:
        return []
    start = depth - 1 if group.scope else depth
    modules = {scope.name for box in group.boxes for scope in box.scopes[start:]}
    return [leaf for leaf in leaves if leaf.scopes and leaf.scopes[-1].name in modules]


def _counts(fold: Box, members: list[Box]) -> list[str]:
    details = []
    if any(s.frame and s.name == "checkpoint" for box in members for s in box.scopes[len(fold.scopes) :]):
        details.append("checkpointed")
    operations = [box for member in members for box in (member.group.boxes if member.group else [member])]
    if len(operations) > 1:
        details.append(counted(len(operations), "operation"))
    if fold.recorded and (unrecorded := sum(not box.recorded for box in operations)):
        details.append(f"{unrecorded:,} not recorded")
    return details


def _faults(notes: list[Note]) -> list[Note]:
    return list(dict.fromkeys(note for note in notes if note.fault))[:_MOST_FAULTS]


def _weight_notes(fold: str, leaves: list[Box], inside: list[Box]) -> list[Note]:
    """A count of `leaves`, then what is wrong with those that have no box of their own."""
    if not leaves:
        return []
    states = Counter(leaf.leaf_state for leaf in leaves)
    counts = ", ".join(f"{states[state]} {state.value}" for state in LeafState if states[state])
    any_suffers = LeafState.NO_GRADIENT in states or LeafState.NOT_LEARNING in states
    # The count already says "without a gradient", which is such a leaf's first note.
    notes = [n for leaf in inside for n in leaf.notes[1 if leaf.leaf_state is LeafState.NO_GRADIENT else 0 :]]
    count = Note(f"weights: {counts}", fault=any_suffers, consequence=True)
    return [count, *_faults(notes), *_faulty_weights(fold, inside)]


def _faulty_weights(fold: str, leaves: list[Box]) -> list[Note]:
    """Their names, module by module, unless the fold's own name says it all."""
    by_module: dict[str, list[str]] = {}
    faulty = [leaf for leaf in leaves if leaf.fault]
    for leaf in faulty:
        module = leaf.name.rpartition(".")[0] if leaf.scopes else leaf.name
        by_module.setdefault(module, []).append(leaf.name)
    is_the_fold = len(by_module) == 1 and all(f"{module}.".startswith(f"{fold}.") for module in by_module)
    if is_the_fold and len(faulty) == len(leaves):
        return []
    named = [names[:2] for names in list(by_module.values())[:_MOST_NAMED]]
    lines = [" and ".join([first, *(name.rpartition(".")[2] for name in rest)]) for first, *rest in named]
    if more := len(faulty) - sum(map(len, named)):
        lines.append(f"and {more:,} more")
    return [Note(line, fault=True, code=True, consequence=True) for line in lines]
