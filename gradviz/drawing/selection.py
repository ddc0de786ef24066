"""Which tensors get a box. A `Value` is the record of one tensor, and its parents are its operands."""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.cuts import ancestry, is_constant_anyway
from ..record import Value
from .chains import VIEWS
from .fold import COMFORTABLE
from .material import Material

Parents = dict[Value, list[Value]]


def select(material: Material, marked: Collection[Value]) -> Parents:
    """The values in the order in which they ran, each with its parents among them.

    `marked` are those that a finding has something to say about.
    """
    snapshot, wanted = material.snapshot, {*material.roots, *marked}
    shown = _without_plain_data(_history(material, marked), wanted)
    if len(shown) > COMFORTABLE:
        shown = _without_views(shown, {*wanted, *snapshot.names, *snapshot.variables})
    return _with_weights(shown, material, marked)


def _history(material: Material, marked: Collection[Value]) -> list[Value]:
    """What the roots were computed from. The way back stops at a harmless cut, unless more is needed."""
    near = dict.fromkeys(ancestry(material.roots, is_constant_anyway))
    misses_the_fault = any(value.cut and value not in near for value in marked)
    has_new_leaf = any(value.leaf and value.leaf.is_rewrap for value in near)
    must_go_on = misses_the_fault or has_new_leaf or not any(value.requires_grad for value in near)
    # A weight that was asked about would otherwise float beside the graph.
    unreached = {value for value in material.snapshot.weights if value.requires_grad} - near.keys()
    whole = dict.fromkeys(ancestry(material.roots)) if must_go_on or unreached else near
    chosen = whole if must_go_on or not unreached.isdisjoint(whole) else near
    return sorted(chosen, key=lambda value: value.serial)


def _without_plain_data(history: list[Value], wanted: Collection[Value]) -> Parents:
    """Leave out inputs and constants, and all that was computed from them alone."""
    shown: Parents = {}
    for value in history:
        parents = [parent for parent in dict.fromkeys(value.parents) if parent in shown]
        if parents or value.requires_grad or value.lost_graph or value.leaf or value in wanted:
            shown[value] = parents
    if any(value.requires_grad or value.leaf for value in shown):
        return shown
    everything = set(history)  # there is nothing but plain data, so that is the picture
    return {value: [p for p in dict.fromkeys(value.parents) if p in everything] for value in history}


def _without_views(shown: Parents, wanted: Collection[object]) -> Parents:
    """Leave out the views that the user neither wrote nor named."""
    kept: Parents = {}
    stand_in: dict[Value, Value] = {}
    for value, parents in shown.items():
        parents = list(dict.fromkeys(stand_in.get(parent, parent) for parent in parents))
        stands_out = value.stack.is_direct or value.name or value.cut or value.leaf or value.forgotten
        if value.op in VIEWS and len(parents) == 1 and not stands_out and value not in wanted:
            stand_in[value] = parents[0]
        else:
            kept[value] = parents
    return kept


def _with_weights(shown: Parents, material: Material, marked: Collection[Value]) -> Parents:
    """Add the weights that matter although the graph does not reach them."""
    snapshot, leaves = material.snapshot, {value.leaf for value in shown}
    asked = [*snapshot.weights, *(value for value in marked if value.leaf)]
    asked += [leaf.value for leaf, fate in (material.fates_at_fault or {}).items() if fate == "unused"]
    asked += [value for value in snapshot.neighbours if not material.traced and not value.requires_grad]
    extra: Parents = {value: [] for value in asked if value.leaf not in leaves}
    # Autograd keeps no edge to a frozen weight, but the operation that used it may have saved it.
    frozen = {value.storage: value for value in extra if not value.requires_grad}
    for value, saved in snapshot.saved.items() if frozen else ():
        if value in shown:
            shown[value] += dict.fromkeys(frozen[m] for _, m in saved.tensors if m and m in frozen)
    return extra | shown
