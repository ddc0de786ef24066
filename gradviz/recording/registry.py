"""Find the record's `Value` for a live tensor, without keeping the tensor alive or leaving a mark on it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..record import NO_STACK, Cut, Filling, Leaf, Record, Stack, Storage, Value
from . import probe
from .escapes import Escapes, where_constructed
from .models import Models
from .unseen_graphs import add_unseen_graph

# Each of these tables is cleared of dead entries when it passes its limit, and the limit then doubles.
_MOST_WEIGHTS, _MOST_ENTRIES, _MOST_ALIASES = 10_000, 256, 4_096
_shape = Tensor.shape.__get__  # type: ignore[attr-defined]


class Entry(weakref.ref):  # type: ignore[type-arg]
    """A weak reference to one storage, with the values of the tensors that live in it.

    A weak reference to the tensor itself would make `torch.utils.swap_tensors` raise.
    """

    __slots__ = ("latest", "latest_id", "others")
    latest: Value
    latest_id: int  # the `id` of that value's tensor
    others: dict[int, Value] | None  # by the `id` of their tensors. Most storages have no others

    def value_for(self, tensor: Tensor) -> Value | None:
        if self.latest_id == id(tensor):
            return self.latest
        return self.others.get(id(tensor)) if self.others else None


def anchor_of(tensor: Tensor) -> Any:
    """The object by which a tensor is recognised: its storage, if it has one."""
    try:
        return tensor.untyped_storage()
    except (RuntimeError, ValueError):  # sparse, and other layouts without one storage
        return tensor


def tensors_in(thing: Any, levels: int = 8) -> Iterator[Tensor]:
    """The tensors in nested lists and tuples."""
    if isinstance(thing, Tensor):
        yield thing
    elif levels and isinstance(thing, list | tuple):
        for item in thing:
            if not isinstance(item, float | int):
                yield from tensors_in(item, levels - 1)


class Registry:
    def __init__(self, record: Record, *, keep_nodes: bool = False) -> None:
        self.record = record
        self.models, self.escapes = Models(self), Escapes()
        # Holding autograd's nodes keeps the user's graph alive, so only `draw` without a trace does that.
        self.nodes: dict[probe.Node, Value] | None = {} if keep_nodes else None
        # Each thread numbers its nodes from zero, so another thread's cannot be looked up by number.
        self.has_foreign_graph = False
        self.entries: dict[int, Entry] = {}  # by the `id` of the storage
        self._room_for_weights = _MOST_WEIGHTS
        self._room_for_entries = _MOST_ENTRIES
        self._room_for_aliases = _MOST_ALIASES

    @property
    def size(self) -> int:
        """About how many storages are alive."""
        return len(self.entries)

    def _entry(self, tensor: Tensor) -> Entry | None:
        anchor = anchor_of(tensor)
        entry = self.entries.get(id(anchor))
        return entry if entry is not None and entry() is anchor else None

    def peek(self, tensor: Tensor) -> Value | None:
        """The tensor's value, if it has one already."""
        entry = self._entry(tensor)
        return (entry and entry.value_for(tensor)) or self.models.known_weight(tensor)

    def add(self, tensor: Tensor, op: str, parents: tuple[Value, ...], stack: Stack, **facts: Any) -> Value:
        """Add a value to the record, to stand for `tensor`. `facts` are further fields of `Value`."""
        shape = None if tensor.is_nested else _shape(tensor)  # a lazy parameter refuses `.shape`
        facts = {"requires_grad": tensor.requires_grad, "step": self.record.step} | facts
        facts["serial"] = facts.get("serial") or self.record.tick()
        value = Value(op, parents, stack, shape, tensor.dtype, tensor.device, **facts)
        return self.bind(tensor, self.record.add(value))

    def value_of(self, tensor: Tensor, stack: Stack = NO_STACK) -> Value:
        """The tensor's value. One that gradviz has not seen before is added, as first used at `stack`."""
        entry = self._entry(tensor)
        known = entry.value_for(tensor) if entry else None
        if known is None and (known := self.models.known_weight(tensor)):
            self.bind(tensor, known)  # code in C++ has moved it to another storage, as cuDNN's RNNs do
        # A new Parameter can take over the `id` of the dead tensor that it was made from.
        if known and (known.leaf or type(tensor) is not nn.Parameter):
            if known.requires_grad == tensor.requires_grad:
                return known
            if known.cut is Cut.INSIDE and not torch.is_grad_enabled() and probe.is_leaf(tensor):
                return known  # a view inside a Function says that it requires a gradient, and has no graph
            if known.leaf and probe.is_leaf(tensor):
                return self.switch(tensor, known, NO_STACK)
        return self._add_unseen(tensor, known or (entry.latest if entry else None), stack)

    def recorded_value(self, node: probe.Node) -> Value | None:
        """The value of the operation that made this autograd node."""
        if self.nodes is not None:
            return self.nodes.get(node)
        return None if self.has_foreign_graph else self.record.by_sequence.get(probe.sequence_number(node))

    def storage_of(self, tensor: Tensor) -> Storage | None:
        if (entry := self._entry(tensor)) is None:
            return None
        return _storage_of(entry.value_for(tensor) or entry.latest)

    def living(self) -> list[tuple[Any, list[Value]]]:
        """Each of PyTorch's storages that is alive, with the values that have shared it, the latest last."""
        self._drop_dead_entries()
        return [(entry(), [*(entry.others or {}).values(), entry.latest]) for entry in self.entries.values()]

    def _drop_dead_entries(self) -> None:
        self.entries = {key: entry for key, entry in self.entries.items() if entry() is not None}
        self._room_for_entries = _MOST_ENTRIES + 2 * len(self.entries)

    def bind(self, tensor: Tensor, value: Value) -> Value:
        """From now on, `value` stands for `tensor`."""
        return self.bind_in(anchor_of(tensor), tensor, value)

    def bind_in(self, anchor: Any, tensor: Tensor, value: Value) -> Value:
        entry = self.entries.get(id(anchor))
        if entry is None or entry() is not anchor:
            if len(self.entries) > self._room_for_entries:
                self._drop_dead_entries()
            entry = self.entries[id(anchor)] = Entry(anchor)
            entry.others = None
            value.storage = Storage() if value.leaf or value.from_gradient else None
        else:
            value.storage = _shared_storage(value, entry)
            if entry.latest_id != id(tensor):
                self._make_room_in(entry, tensor)
        entry.latest, entry.latest_id = value, id(tensor)
        if value.leaf and value.storage and not value.storage.leaf:
            value.storage.leaf = value.leaf
        return value

    def _make_room_in(self, entry: Entry, tensor: Tensor) -> None:
        others = entry.others = entry.others or {}
        others[entry.latest_id] = entry.latest
        others.pop(id(tensor), None)
        if len(others) > self._room_for_aliases:  # most are views that died long ago
            entry.others = {key: value for key, value in others.items() if value.leaf}
            self._room_for_aliases = _MOST_ALIASES + 2 * len(entry.others)

    def leaf_of(self, tensor: Tensor, value: Value) -> Leaf:
        """The value's leaf, which is made if it has none."""
        if value.leaf is None:
            value.leaf = Leaf(value, isinstance(tensor, nn.Parameter), probe.is_wrapper(tensor))
            if value.leaf.is_parameter:
                self.count_as_weight(value.leaf)
            self.bind(tensor, value)
        return value.leaf

    def count_as_weight(self, leaf: Leaf) -> None:
        weights = self.record.weights
        weights[leaf] = None
        if len(weights) > self._room_for_weights:
            alive = {value.leaf for _, values in self.living() for value in values}
            self.record.weights = {leaf: None for leaf in weights if leaf in alive}
            self._room_for_weights = _MOST_WEIGHTS + 2 * len(self.record.weights)

    def switch(self, tensor: Tensor, before: Value, stack: Stack) -> Value:
        """The tensor's `requires_grad` has changed. It gets a new value, and old graphs keep the old one."""
        # A result that is made to require a gradient again becomes a new leaf, which hides that it was cut.
        is_rewrap = not before.leaf and (before.lost_graph or (bool(before.parents) and before.shape == ()))
        op, made_at = "requires_grad", stack
        gets_new_name = not before.leaf and stack.line and stack.line.targets
        if before.line and not (is_rewrap or gets_new_name):
            op, made_at = before.op, before.stack  # it is still the tensor that was made there
        if is_rewrap:
            value = self.add(tensor, op, (before,), made_at, name=before.name)
            leaf = self.leaf_of(tensor, value)
        else:
            leaf = self.leaf_of(tensor, before)
            leaf.value = self.add(tensor, op, (), made_at, name=before.name, leaf=leaf, serial=before.serial)
        leaf.requires_grad_set_at = stack
        return leaf.value

    def assign_data(self, tensor: Tensor, before: Value, source: Value) -> None:
        """`tensor.data = source`. If that makes it another kind of tensor, old graphs keep the old value."""
        value = before
        if (before.shape, before.dtype, before.device) != (source.shape, source.dtype, source.device):
            value = self.record.add(
                replace(before, shape=source.shape, dtype=source.dtype, device=source.device)
            )
            if value.leaf:
                value.leaf.value = value
        self.bind(tensor, value)

    def _add_unseen(self, tensor: Tensor, alias: Value | None, use: Stack) -> Value:
        """Add a tensor whose making was not seen. `alias` is the last value in the same storage."""
        if node := probe.grad_fn_of(tensor):
            return self.bind(tensor, self._add_unseen_result(tensor, node, alias, use))
        is_parameter = isinstance(tensor, nn.Parameter)
        sources, stack = self._origin(alias, is_parameter, use)
        is_copy = alias is not None and alias in sources
        value = self.add(
            tensor,
            "Parameter" if is_parameter else "tensor",
            sources,
            stack,
            lost_graph=bool(sources) and not tensor.requires_grad,
            cut=Cut.COPIED if is_copy and sources[0].requires_grad else None,
            from_gradient=bool(sources) and not is_copy and sources[-1].from_gradient,
            inference=tensor.is_inference(),
        )
        if is_parameter or value.requires_grad:
            leaf = self.leaf_of(tensor, value)
            if alias and alias.lost_graph and not sources:
                leaf.filled_from = Filling((alias,), alias.stack)
        return value

    def _origin(self, alias: Value | None, is_parameter: bool, use: Stack) -> tuple[tuple[Value, ...], Stack]:
        """For a tensor that an unseen constructor made: the values with a graph behind it, and where."""
        if alias:  # `Parameter(t)`, `Variable(t)` and `Tensor(t)` share t's storage
            is_deep_copy = is_parameter and not alias.stack.is_direct
            if (alias.lost_graph and not is_deep_copy) or (alias.requires_grad and not alias.leaf):
                return (alias,), where_constructed(alias.stack, use)
        # `Parameter(t)` is most often on the line that made t, unless t is an older parameter.
        stack = alias.stack if alias and not (alias.leaf and alias.leaf.is_parameter) else NO_STACK
        # `from_numpy` and `Tensor([...])` may be given plain numbers that once had a graph.
        may_hold_them = self.escapes.pending and use is not NO_STACK and not (is_parameter or stack.line)
        if may_hold_them and (
            sources := self.escapes.reaching(use.line) or self.escapes.made_into_a_tensor()
        ):
            return sources, where_constructed(sources[-1].stack, use)
        return (), stack

    def _add_unseen_result(self, tensor: Tensor, node: probe.Node, alias: Value | None, use: Stack) -> Value:
        if self.nodes is None and not (alias or self.has_foreign_graph):
            number = probe.sequence_number(node)
            if number in self.record.by_sequence or number >= probe.next_sequence_number():
                self.has_foreign_graph = True
                self.record.blind_spots.setdefault("thread", use)
        # A Function's output gets its grad_fn out of sight, after `forward` has returned it.
        function = alias.in_function if alias and probe.is_function(node) else None
        value = add_unseen_graph(node, self, tensor.device, function)
        if alias and function:
            function.recorded, value.parents = True, (alias, *value.parents)
        return value


def _storage_of(value: Value) -> Storage:
    """Made on demand: most tensors are never shared or written to, and each object costs the collector."""
    value.storage = value.storage or Storage()
    return value.storage


def _shared_storage(value: Value, entry: Entry) -> Storage:
    """For a value whose tensor lives in a storage that is known already.

    One buffer can hold many weights, as for cuDNN's RNNs. A write to one is no write to the others, so each
    weight gets a `Storage` of its own, which its views share.
    """
    storage = _storage_of(entry.latest)
    if not (storage.leaf and storage.leaf.is_parameter):
        return storage
    if value.leaf and value.leaf.is_parameter and value.leaf is not storage.leaf:
        return value.storage if value.storage and value.storage.leaf is value.leaf else Storage()
    viewed = value.parents[0].storage if value.parents else None
    return viewed if viewed and viewed.leaf else storage
