"""Keep track of the program's modules and optimizers, and of the weights that each of them has now."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..record import NO_STACK, Leaf, Module, Optimizer, Stack, Value
from . import probe
from .measuring import Reading, total_of

if TYPE_CHECKING:
    from .registry import Registry

_LONGEST_CONTAINER = 1_000  # a longer list is data, and is not searched for modules


@dataclass(slots=True, eq=False)
class _Known:
    """A live `nn.Module`, and what it held when it was last looked at."""

    module: Module
    instance: weakref.ref[nn.Module]
    weights: dict[str, tuple[int, Leaf]] = field(default_factory=dict)  # each with the `id` of its tensor
    children: list[_Known] = field(default_factory=list)
    parent: _Known | None = None

    def leaves(self) -> Iterator[Leaf]:
        yield from (leaf for _, leaf in self.weights.values() if leaf.module is self.module)
        for child in self.children:
            if child.parent is self:
                yield from child.leaves()


def held_by(optimizer: Any) -> list[Tensor]:
    return [tensor for group in getattr(optimizer, "param_groups", ()) for tensor in group["params"]]


def rate_of(group: dict[str, Any]) -> Reading | None:
    rate = group.get("lr")
    if isinstance(rate, Tensor):
        return total_of(rate)
    return rate if isinstance(rate, int | float) else None


class Models:
    def __init__(self, registry: Registry) -> None:
        self._registry = weakref.proxy(registry)  # a cycle would keep the graph of a `draw` alive
        self._record = registry.record
        self._modules: dict[int, _Known] = {}  # these three are by the `id` of PyTorch's object
        self._optimizers: dict[int, tuple[Optimizer, weakref.ref[Any]]] = {}
        self._owners: dict[int, tuple[_Known, str]] = {}  # of each weight: its module, and its name there
        self._with_weights: dict[_Known, None] = {}
        self._room = 1_000  # for modules, before the dead ones are dropped
        self.has_shards = False  # some weight is split over processes, as by FSDP

    def modules(self) -> list[tuple[Module, nn.Module | None]]:
        return [(known.module, known.instance()) for known in self._modules.values()]

    def _known(self, instance: nn.Module) -> _Known | None:
        known = self._modules.get(id(instance))
        return known if known and known.instance() is instance else None

    def note_call(self, instance: nn.Module, caller: Callable[[], nn.Module | None], stack: Stack) -> Module:
        """`instance` is being called. `caller` finds the module whose `forward` is calling it."""
        known = self._known(instance)
        if known is None and (outer := caller()) is not None:
            self.register(outer)  # it may have got this child since it was first seen
            known = self._known(instance)
        module = known.module if known else self.register(instance)
        module.training, module.called = instance.training, self._record.serial + 1
        if stack.is_direct and stack.line and not (module.parent or module.own_name):
            callee = stack.line.callee
            module.own_name = callee if callee.replace(".", "").isidentifier() else ""
        return module

    def register(self, instance: nn.Module) -> Module:
        """Learn the names of the modules and weights in `instance`."""
        if len(self._modules) > self._room:
            self.drop_deleted()
        return self._register(instance, ()).module

    def _register(self, instance: nn.Module, ancestors: tuple[nn.Module, ...]) -> _Known:
        if (known := self._known(instance)) is None:
            classes = tuple(kind.__name__ for kind in type(instance).__mro__)
            known = _Known(Module(classes, training=instance.training), weakref.ref(instance))
            self._modules[id(instance)] = known
        if probe.is_compiled(instance):
            self._record.blind_spots.setdefault("torch.compile", NO_STACK)
        self._read_weights(known, instance)
        self._read_plain_tensors(known, instance)
        ancestors, before, known.children = (*ancestors, instance), known.children, []
        for name, child_instance, is_registered in _submodules(instance):
            if not any(child_instance is ancestor for ancestor in ancestors):
                child = self._register(child_instance, ancestors)
                known.children.append(child)
                # A parent that has gone may have been a slice of this one, as in `model[:2](x)`.
                is_free = child.parent is None or child.parent.instance() is None
                if is_free and child.module not in known.module.path:
                    child.parent, child.module.parent, child.module.own_name = known, known.module, name
                    child.module.unregistered = not is_registered
        known.module.has_children = bool(known.children)
        for child in set(before).symmetric_difference(known.children) if before else ():
            for leaf in child.leaves() if child.parent is known else ():
                leaf.replaced_after = self._record.last_pass if child in before else None
        return known

    def _read_weights(self, known: _Known, instance: nn.Module) -> dict[Leaf, Tensor]:
        """Bring `known.weights` up to date, and return the parameters that the module has now."""
        found, now = {}, {}
        for name, tensor in probe.own_parameters(instance).items():
            if tensor is None or not probe.is_leaf(tensor):
                continue
            value, before = self._registry.value_of(tensor), known.weights.get(name)
            if before and before[1] is not value.leaf and self._is_gathered(value, tensor, before[1]):
                self._record.weights.pop(value.leaf or before[1], None)
                value.leaf = before[1]
            if leaf := value.leaf:
                found[leaf], now[name] = tensor, (id(tensor), leaf)
        has_moved_here = any(x.replaced_after is not None and x.module is not known.module for x in found)
        if has_moved_here or now != known.weights:
            self._note_new_weights(known, now)
            self.has_shards = self.has_shards or any(leaf.is_sharded for leaf in found)
        return found

    def _is_gathered(self, value: Value, tensor: Tensor, shard: Leaf) -> bool:
        """FSDP puts a whole copy in a sharded weight's place while the module runs. They are one weight."""
        return shard.is_sharded and not probe.is_wrapper(tensor) and value.shape == shard.value.shape

    def _note_new_weights(self, known: _Known, now: dict[str, tuple[int, Leaf]]) -> None:
        for tensor_id, leaf in known.weights.values():
            if leaf.module is known.module:
                leaf.replaced_after = self._record.last_pass
            self._owners.pop(tensor_id, None)
        for name, (tensor_id, leaf) in now.items():
            self._owners[tensor_id] = known, name
            if leaf.module in (None, known.module) or leaf.replaced_after is not None:
                leaf.module, leaf.attribute, leaf.replaced_after = known.module, name, None
                self._registry.count_as_weight(leaf)
        known.weights, self._with_weights[known] = now, None

    def _read_plain_tensors(self, known: _Known, instance: nn.Module) -> None:
        """An attribute that requires a gradient is meant as a weight, although `parameters()` omits it."""
        for name, tensor in vars(instance).items():
            if type(tensor) is Tensor and tensor.requires_grad and probe.is_leaf(tensor):
                leaf = self._registry.value_of(tensor).leaf
                if leaf and not leaf.module:
                    leaf.module, leaf.attribute = known.module, name
                    self._registry.count_as_weight(leaf)

    def known_weight(self, tensor: Tensor) -> Value | None:
        """Recognise a weight by its place in its module, whatever has become of its storage."""
        if owner := self._owners.get(id(tensor)):
            known, name = owner
            instance = known.instance()
            if instance is not None and probe.own_parameters(instance).get(name) is tensor:
                return known.weights[name][1].value
        return None

    def optimizer_of(self, instance: torch.optim.Optimizer, stack: Stack = NO_STACK) -> Optimizer:
        """`stack` is where it is being made, if that is now."""
        optimizer, reference = self._optimizers.get(id(instance), (None, None))
        if optimizer is None or reference is None or reference() is not instance:
            rate = rate_of(getattr(instance, "defaults", {}))
            rate = None if isinstance(rate, Tensor) else rate  # to read it from a GPU would cost a wait
            optimizer = Optimizer(type(instance).__name__, stack, self._record.tick(), rate)
            self._optimizers[id(instance)] = optimizer, weakref.ref(instance)
        return optimizer

    def weights(self) -> dict[Leaf, Tensor]:
        """The weights of every module and optimizer that has been seen and is still alive."""
        found: dict[Leaf, Tensor] = {}
        for known in list(self._with_weights):
            if (instance := known.instance()) is not None:
                found.update(self._read_weights(known, instance))
                if known.module.called < self._record.last_pass:  # else its mode at that call counts
                    known.module.training = instance.training
        in_modules = set(map(id, found.values()))
        for key, (_, reference) in list(self._optimizers.items()):
            if (optimizer := reference()) is None:
                del self._optimizers[key]
            for tensor in held_by(optimizer):
                if id(tensor) not in in_modules and (leaf := self._registry.value_of(tensor).leaf):
                    found[leaf] = tensor
        return found

    def drop_deleted(self, made_after: int = -1) -> None:
        """Forget the modules that the program has let go of, if their weights were made after that serial.

        The weights of a throw-away copy, which took no part in training, are no longer counted.
        """
        dead = [known for known in self._with_weights if known.instance() is None]
        if not dead and len(self._modules) <= self._room:
            return
        dead = [k for k in dead if all(leaf.value.serial > made_after for _, leaf in k.weights.values())]
        leaves = [leaf for known in dead for _, leaf in known.weights.values() if leaf.module is known.module]
        took_part = {leaf.model for leaf in leaves if leaf.last_pass or leaf.is_trained or leaf.grad_was_read}
        for leaf in leaves:
            if leaf.model not in took_part:
                self._record.weights.pop(leaf, None)
        for known in dead:
            known.module.is_deleted = True
            del self._with_weights[known]
            for tensor_id, _ in known.weights.values():
                if self._owners.get(tensor_id, (None,))[0] is known:
                    del self._owners[tensor_id]
        if len(self._modules) > self._room:
            self._modules = {
                key: known for key, known in self._modules.items() if known.instance() is not None
            }
            self._room = 1_000 + 2 * len(self._modules)


def _submodules(module: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """Its children, then the modules in its plain lists and dicts, where PyTorch does not look."""
    for name, child in probe.children(module):
        yield name, child, True
    for name, held in vars(module).items():
        if type(held) in (list, tuple, dict) and name != "_modules" and len(held) <= _LONGEST_CONTAINER:
            for key, item in held.items() if isinstance(held, dict) else enumerate(held):
                if isinstance(item, nn.Module):
                    yield f"{name}[{key!r}]", item, False
