"""Read the state of a live graph, and the user's names for its tensors, without changing either."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from ..record import Saved, Saves, Snapshot, Value, upstream
from . import probe
from .registry import Registry, anchor_of
from .unseen_graphs import MOST_NODES

_LONGEST_LIST = 64
_SLOTS = {"result": "its result", "self": "its input"}


def nodes_of(tensors: Iterable[Tensor]) -> Iterator[probe.Node]:
    level = list(dict.fromkeys(node for tensor in tensors if (node := probe.grad_fn_of(tensor))))
    seen = set(level)
    for _ in range(probe.SAFE_DEPTH):
        yield from level
        following = (source for node in level for source, _ in node.next_functions if source is not None)
        level = [node for node in dict.fromkeys(following) if node not in seen]
        seen.update(level)
        if not level or len(seen) > MOST_NODES:
            return


def leaves_in(nodes: Iterable[probe.Node]) -> Iterator[Tensor]:
    return (node.variable for node in nodes if type(node).__name__ == "AccumulateGrad")


def what_is_saved(result: Tensor, sequence: range) -> Saves | None:
    """What the operation that has just made `result` saved for backward, or None if that is hidden."""
    if result.layout is not torch.strided:  # to unpack a sparse tensor can make PyTorch warn
        return None
    nodes, saves = [probe.grad_fn_of(result)], Saves.NOTHING
    for node in nodes:  # one operation can make several nodes; `sequence` has their numbers
        if node is None or not probe.shows_what_it_saves(node) or probe.sequence_number(node) not in sequence:
            return None
        with probe.undispatched():
            for _, tensor, packed in probe.saved_tensors(node):
                if packed or tensor is None:
                    return None
                if tensor.requires_grad:
                    return Saves.VARIABLES
                saves = Saves.CONSTANTS
        sources = (source for source, _ in node.next_functions if source and source not in nodes)
        nodes += [source for source in sources if probe.sequence_number(source) in sequence]
    return saves


def saved_by_value(
    tensors: Iterable[Tensor], registry: Registry, names: Mapping[int, tuple[str, Tensor]] | None = None
) -> dict[Value, Saved]:
    states: dict[Value, Saved] = {}
    for node in nodes_of(tensors):
        value = registry.recorded_value(node)
        if value is None or value.leaf:
            continue
        if value not in states:
            states.update(dict.fromkeys(value.siblings or (value,), Saved()))
        saved = states[value]
        saved.nodes.append(type(node).__name__)
        try:
            for slot, tensor, packed in probe.saved_tensors(node):
                if packed or tensor is None:
                    saved.packed = True
                    continue
                name, whole = (names or {}).get(id(anchor_of(tensor)), ("", tensor))
                named = name and not tensor.is_nested and whole.numel() == tensor.numel()
                storage = registry.storage_of(tensor)
                is_number = (
                    slot == "other" and storage is None and tensor.dim() == 0 and not tensor.requires_grad
                )
                entry = name if named else "a constant" if is_number else _SLOTS.get(slot, ""), storage
                saved.tensors.insert(0 if slot == "self" else len(saved.tensors), entry)
        except RuntimeError as error:
            if "inplace" in str(error):
                saved.version_error = str(error)
            else:
                saved.freed = True
    return states


def named_things(variables: Mapping[str, Any]) -> Iterator[tuple[str, Tensor | nn.Module]]:
    """The tensors and modules in `variables`, then those one level down."""
    visible = [(name, thing) for name, thing in list(variables.items()) if _is_visible(name)]
    # By type, since isinstance would wake lazy proxies.
    yield from ((name, t) for name, t in visible if issubclass(type(t), Tensor | nn.Module))
    for name, thing in visible:
        inner: Iterable[tuple[str, Any]] = ()
        if type(thing) in (list, tuple, dict):
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
            inner = ((f"{name}[{k!r}]", v) for k, v in islice(items, _LONGEST_LIST) if type(k) in (int, str))
        elif issubclass(type(thing), nn.Module):
            inner = ((f"{name}.{k}", v) for k, v in vars(thing).items() if type(v) is Tensor)
        yield from ((label, t) for label, t in inner if issubclass(type(t), Tensor | nn.Module))


def _is_visible(name: object) -> bool:
    return isinstance(name, str) and not name.startswith("_") and name != "Out"  # IPython's own


def known_value(tensor: Tensor, registry: Registry) -> Value | None:
    value = registry.peek(tensor)
    if value is None and (node := probe.grad_fn_of(tensor)):
        return registry.recorded_value(node)
    return value


def tensors_for(values: list[Value], variables: Mapping[str, Any], registry: Registry) -> list[Tensor]:
    """The live tensors behind `values`, if the variables still hold them all."""
    held = {registry.peek(thing): thing for _, thing in named_things(variables) if isinstance(thing, Tensor)}
    return [held[value] for value in values] if all(value in held for value in values) else []


def learn_names(variables: Mapping[str, Any], registry: Registry) -> None:
    """Name what the variables hold, while they still do."""
    for name, thing in named_things(variables):
        if isinstance(thing, Tensor):
            if value := registry.peek(thing):
                value.name = value.name or name
        elif any(registry.peek(parameter) for parameter in thing.parameters()):
            module = registry.models.register(thing)
            is_better = not module.parent and name.isidentifier() and name != "self" and not module.is_held
            module.own_name = name if is_better else module.own_name or name
            module.is_held |= is_better


def register_owner(weight: Tensor, variables: Mapping[str, Any], registry: Registry) -> None:
    """Register the model that has this weight, if a variable holds it."""
    for _, thing in named_things(variables):
        if isinstance(thing, nn.Module) and any(parameter is weight for parameter in thing.parameters()):
            registry.models.register(thing)


def take_snapshot(
    roots: list[Value],
    tensors: list[Tensor],
    registry: Registry,
    variables: Mapping[str, Any],
    given: Iterable[tuple[str, Tensor | nn.Module]] = (),
) -> Snapshot:
    """Everything about the graph of `roots` that only live tensors can tell."""
    snapshot, given = Snapshot(), list(given)
    relevant = set(upstream(roots, lambda value: value.parents))
    things = _name_things(snapshot, given, variables, relevant, registry)
    alive = [
        *tensors,
        *(t for _, t in things if not probe.is_leaf(t) and known_value(t, registry) in relevant),
    ]
    nodes = list(nodes_of(tensors))
    below = leaves_in(nodes_of(alive) if len(alive) > len(tensors) else nodes)
    for tensor in (*(tensor for _, tensor in things), *below):
        if probe.is_leaf(tensor) and (value := registry.peek(tensor)) and value.leaf:
            snapshot.has_gradient[value.leaf] = tensor.grad is not None
    snapshot.has_unseen_function = any(
        probe.is_function(node) and not _seen_inside(node, registry) for node in nodes
    )
    too_deep = any(value.forgotten or value.depth >= probe.SAFE_DEPTH - 1 for value in relevant)
    if tensors and not too_deep and len(nodes) <= MOST_NODES // 2:
        leaves = (*leaves_in(nodes), *(tensor for tensor in tensors if tensor.requires_grad))
        snapshot.reached = {value.leaf for t in leaves if (value := registry.peek(t)) and value.leaf}
    storages = {id(anchor_of(tensor)): (name, tensor) for name, tensor in reversed(things) if name}
    snapshot.saved = saved_by_value(alive, registry, storages)
    return snapshot


def _name_things(
    snapshot: Snapshot,
    given: list[Any],
    variables: Mapping[str, Any],
    relevant: set[Value],
    registry: Registry,
) -> list[tuple[str, Tensor]]:
    """Note the names of what the user gave or holds, and return the tensors among that."""
    found = []
    for index, (name, thing) in enumerate((*given, *named_things(variables))):
        explicit = index < len(given)
        if isinstance(thing, Tensor):
            value = registry.value_of(thing) if explicit else known_value(thing, registry)
            if value and explicit:
                snapshot.names[value.leaf or value] = name
                snapshot.weights += [value] if value.leaf else []
            elif value:
                snapshot.variables.setdefault(value, name)
            found.append((name, thing))
        elif explicit or any(registry.peek(weight) in relevant for weight in thing.parameters()):
            module = registry.models.register(thing)
            if name and (explicit or (not module.parent and (name.isidentifier() or not module.own_name))):
                snapshot.names.setdefault(module, name)
            found += thing.named_parameters()
            (snapshot.weights if explicit else snapshot.neighbours).extend(
                map(registry.value_of, thing.parameters())
            )
    return found


def _seen_inside(node: probe.Node, registry: Registry) -> bool:
    value = registry.recorded_value(node)
    return bool(value and value.function) or type(node).__name__.startswith("CompiledFunction")
