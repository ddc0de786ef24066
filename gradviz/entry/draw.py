"""From what the user passes to `draw` to a picture."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch import Tensor, nn

from ..drawing.fold import Folding
from ..drawing.material import Material
from ..drawing.picture import Picture, gc_paused
from ..record import UNKNOWN, Leaf, Record, Snapshot, Value
from ..recording import live, probe, recorder
from ..recording.failures import variables_of
from ..recording.measuring import SMALLEST_NORM, norms_of, numbers_of, scaled_norm
from ..recording.registry import Registry
from ..recording.stack import user_frames

Names = nn.Module | Mapping[str, Any] | None


def draw(
    tensors: Any, names: Names = None, *, depth: int | None = None, expand: str | Iterable[str] = ()
) -> Picture:
    """Draw the autograd graph behind `tensors`: a tensor, or a list, tuple or dict of them, nested at will.

    Boxes are named after your variables. `names`, a module or a dict of name -> tensor or module,
    overrides that, and its weights are shown even if the graph does not reach them.
    A large graph is folded: `depth` opens that many levels of modules, and `expand` the ones named.
    Inside `trace()`, the picture also shows what autograd did not record.
    """
    folding = folding_for(depth, expand)
    tracing = recorder.current()
    registry = tracing.registry if tracing else Registry(Record(), keep_nodes=True)
    with gc_paused():
        roots, snapshot = capture(tensors, names, registry)
        norms = _gradient_norms(tensors, registry) if any(snapshot.has_gradient.values()) else {}
        if registry.nodes:
            registry.nodes.clear()  # let go of the user's graph now, and not when the collector gets to it
        return Picture(Material(roots, snapshot, traced=bool(tracing), gradient_norms=norms), folding)


def folding_for(depth: int | None, expand: str | Iterable[str]) -> Folding:
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ValueError(f"depth must be a whole number from 0 up, not {depth!r}.")
    return Folding(depth, [expand] if isinstance(expand, str) else [str(name) for name in expand])


def _gradient_norms(tensors: Any, registry: Registry) -> dict[Leaf, float]:
    """The norm of each leaf's `.grad`, as it is now."""
    with probe.unobserved():
        found = [tensor for _, tensor in _walk(tensors, "", set())]
        found += live.leaves_in(live.nodes_of(found[:]))
        for _, module in registry.models.modules():  # a checkpoint hides its weights from the graph
            if module is not None:
                found += module.parameters(recurse=False)
        gradients = {}
        for tensor in filter(probe.is_leaf, found):
            if tensor.grad is not None and (value := registry.peek(tensor)) and value.leaf:
                gradients[value.leaf] = tensor.grad
        return {
            leaf: _exact_norm(gradients[leaf], float(estimate))
            for leaf, estimate in norms_of(gradients).items()
            if estimate != UNKNOWN
        }


def _exact_norm(gradient: Tensor, estimate: float) -> float:
    """On a GPU, `norms_of` only estimates a norm that is very large or small. A picture has time to wait."""
    if SMALLEST_NORM < estimate < 1 / SMALLEST_NORM or (numbers := numbers_of(gradient)) is None:
        return estimate
    return scaled_norm(numbers.cpu()) if estimate else 0.0


def capture(tensors: Any, names: Names, registry: Registry) -> tuple[list[Value], Snapshot]:
    """The records of `tensors`, and what their live graph shows now."""
    found = list(_walk(tensors, "", set()))
    if not found:
        hint = "Call the module on some input, and pass the output or the loss first: draw(loss, model)."
        if not isinstance(tensors, nn.Module):
            hint = "Pass a tensor such as your loss (not loss.item()), or a list, tuple or dict of tensors."
        raise TypeError(f"draw() found no tensor in this {type(tensors).__name__}. {hint}")
    with probe.unobserved():
        roots = [registry.value_of(tensor) for _, tensor in found]
        given = [*((name, tensor) for name, tensor in found if name), *given_names(names)]
        live_roots = [tensor for _, tensor in found]
        return roots, live.take_snapshot(roots, live_roots, registry, callers_variables(), given)


def callers_variables() -> dict[str, Any]:
    return variables_of(islice(user_frames(sys._getframe()), 1))


def given_names(names: Names) -> list[tuple[str, Tensor | nn.Module]]:
    if names is None:
        return []
    if isinstance(names, nn.Module):
        return [("", names)]
    if not isinstance(names, Mapping):
        raise TypeError(
            f"The names must be a module, or a dict of name -> tensor, not {type(names).__name__}. "
            "To draw several tensors, put them in a list: draw([a, b])."
        )
    return [(str(name), thing) for name, thing in names.items() if isinstance(thing, Tensor | nn.Module)]


def _walk(thing: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """The tensors in `thing`, named by their keys where they have any."""
    if isinstance(thing, Tensor):
        yield name, thing
    elif id(thing) not in seen:
        if isinstance(thing, Mapping):
            parts = [(f"{name}.{key}" if name else str(key), part) for key, part in thing.items()]
        elif isinstance(thing, list | tuple):
            parts = [(f"{name}[{index}]" if name else "", part) for index, part in enumerate(thing)]
        elif dataclasses.is_dataclass(thing):
            parts = [(field.name, getattr(thing, field.name, None)) for field in dataclasses.fields(thing)]
        else:
            return
        seen.add(id(thing))
        for label, part in parts:
            yield from _walk(part, label, seen)
