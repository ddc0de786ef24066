"""Tape some steps of a running program. The recorder shows it each call, and it changes none."""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ..record import Stack, Write
from ..recording import probe
from ..recording.recorder import Recorder
from ..signals import is_from_signal_handler
from . import memory
from .origins import Origins, picks_rows
from .tape import (
    Call,
    CannotReplay,
    Constant,
    Node,
    Tape,
    Unseen,
    Weight,
    has_storage,
    is_plain,
    random_state,
    replaced,
)

FIRST_STEPS = 32  # these are all taped. From then on, each taped step lies a quarter further into the run
KEPT_STEPS = 48
KEPT_BYTES = 256 * 2**20  # of batches, beyond those of the first two steps and the last two
MOST_PASSES = 256  # in one step
CPU = torch.device("cpu")


class Update(NamedTuple):
    """An optimizer as it was set at one step."""

    kind: type[torch.optim.Optimizer]
    groups: list[tuple[dict[str, Any], list[Weight]]]  # each group's options and weights


@dataclass(eq=False)
class Step:
    number: int  # how many updates came before it
    tapes: list[Tape] = field(default_factory=list)  # one for each backward pass
    updates: list[Update] = field(default_factory=list)  # none if the program updates by hand
    scalars: deque[Call] = field(default_factory=lambda: deque(maxlen=32))  # the latest that have a graph
    gradient_edit: Write | None = None  # what changed the gradients between backward and the update
    gradient_norm: float = 0.0  # after that edit
    weight_edit: Stack | None = None  # where the program itself wrote to a weight
    size: int = 0  # the bytes of its constants


class Pending(NamedTuple):
    """A call that is about to run."""

    name: str
    function: Callable[..., Any]
    frame: FrameType
    tensors: list[Tensor]
    versions: list[int]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    nodes: dict[int, Node]  # by the id of each of `tensors`; empty if the call stays off the tape
    random_states: dict[torch.device, Tensor]


class Taper:
    """Nodes hang on to their parents and tensors to their nodes, so what leads to no loss is let go."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.steps: list[Step] = []
        self.rates: list[tuple[int, float]] = []  # the learning rate at each taped step, kept or not
        self.devices = {CPU}
        self.trouble = ""
        self._step: Step | None = Step(0)
        self._start = recorder.record.step  # in a notebook, earlier cells have taken steps
        self._number = self._due = 0
        self._serials = itertools.count()
        self._nodes: Any = WeakIdKeyDictionary()  # tensor -> its node and version, in this step
        self._weights: Any = WeakIdKeyDictionary()  # tensor -> Weight
        self._copies: Any = WeakIdKeyDictionary()  # tensor -> its copy, which later steps may share
        self._origins = Origins()
        self._weight_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._scaled: tuple[Node, Node, Tensor, Tensor] | None = None

    @property
    def steps_taken(self) -> int:
        return self.recorder.record.step - self._start

    def before_call(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, frame: FrameType
    ) -> Pending | None:
        if self._number != self.steps_taken:
            self._begin_step()
        pending: Pending | None = self._guarded(self._before, name, function, args, kwargs, frame)
        return pending

    def after_call(self, pending: Pending, result: Any) -> None:
        self._guarded(self._after, pending, result)

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._guarded(self._note_update, optimizer)

    def finish(self) -> None:
        self._keep_step()
        self._step = None

    def _guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        if self._step is None or self.recorder.internal_error:
            return None
        try:
            with probe.unobserved(), probe.undispatched():
                return work(*args)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            self.trouble = str(error) if isinstance(error, CannotReplay) else f"taping failed ({error!r})"
            self._step, self.steps, self._weights = None, [], WeakIdKeyDictionary()
            self._nodes.clear()
            self._copies.clear()
            return None

    def _begin_step(self) -> None:
        self._keep_step()
        self._number = number = self.steps_taken
        self._step = Step(number) if number >= self._due and not self.trouble else None
        if self._step:
            self._due = number + 1 if number < FIRST_STEPS else number + number // 4

    def _keep_step(self) -> None:
        step, steps = self._step, self.steps
        self._nodes.clear()
        self._scaled = None
        if step and step.tapes:
            steps.append(step)
            rates = [float(options["lr"]) for u in step.updates for options, _ in u.groups if "lr" in options]
            self.rates += [(step.number, max(rates))] if rates else []
        while len(steps) > 4 and (len(steps) > KEPT_STEPS or sum(s.size for s in steps) > KEPT_BYTES):
            del steps[max(2, len(steps) * 2 // 3 - 1)]

    def _before(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, frame: FrameType
    ) -> Pending | None:
        tensors = _tensors_in((args, kwargs))
        if name == "backward":
            self._note_backward(args, kwargs, frame)
            return None
        if name == ".grad" or probe.inside_func_transform():
            return None
        nodes, states = {}, {}
        if tensors and self._belongs_on_tape(tensors, frame):
            nodes = {id(tensor): self._node_of(tensor, frame) for tensor in tensors}
            states = {device: random_state(device) for device in self.devices}
        versions = [probe.version_of(tensor) for tensor in tensors]
        return Pending(name, function, frame, tensors, versions, (args, kwargs), nodes, states)

    def _belongs_on_tape(self, tensors: list[Tensor], frame: FrameType) -> bool:
        call = self._locate(frame).call
        if not torch.is_grad_enabled():  # a reentrant checkpoint records nothing now, and runs again later
            return bool(
                call and call.function and call.function.is_checkpoint and call.function.input_requires_grad
            )
        return call is not None or any(
            tensor.requires_grad
            or self._origins.is_batch(tensor, self._number)
            or isinstance(self._known(tensor), Call)
            for tensor in tensors
        )

    def _after(self, pending: Pending, result: Any) -> None:
        pairs = zip(pending.tensors, pending.versions, strict=True)
        written = [tensor for tensor, version in pairs if probe.version_of(tensor) != version]
        result = written[0] if written and result is None else result
        results = [result] if isinstance(result, Tensor) else _tensors_in(_as_tuple(result))
        if not results or (not written and any(result is tensor for tensor in pending.tensors)):
            return
        stack = self._locate(pending.frame)
        if written and is_plain(written[0]):
            self._note_write(written[0], stack)
        call = self._call_for(pending, written, stack) if pending.nodes else None
        needs_gradient = any(tensor.requires_grad or not is_plain(tensor) for tensor in results)
        if call is None or (not needs_gradient and (_obstacle(call) or _is_sampling(call, results))):
            self._note_constants(pending, results, stack)
        elif not needs_gradient and any(isinstance(parent, Unseen) for parent in call.parents):
            for tensor in results:  # a state that is carried over from the last step, and detached
                self._bind(tensor, replace(self._constant_of(tensor, pending.frame), is_buffer=True))
        elif reason := _obstacle(call):
            for tensor in results:
                self._bind(tensor, Unseen(reason=reason, stack=stack))
        elif isinstance(result, Tensor):
            self._note_result(call, result, pending)
        else:
            for index, tensor in enumerate(results):
                self._bind(tensor, self._derived(call, partial(_nth_tensor, index), call))

    def _call_for(self, pending: Pending, written: list[Tensor], stack: Stack) -> Call:
        drawn = {d: s for d, s in pending.random_states.items() if not torch.equal(s, random_state(d))}
        args, kwargs = replaced(pending.arguments, Tensor, lambda tensor: pending.nodes[id(tensor)])
        return Call(
            name=pending.name,
            function=pending.function,
            args=args,
            kwargs=kwargs,
            parents=tuple(pending.nodes.values()),
            written=tuple(pending.nodes[id(tensor)] for tensor in written),
            autocast={d.type: torch.get_autocast_dtype(d.type) for d in self.devices if _is_autocast(d)},
            random_states=drawn,
            serial=next(self._serials),
            stack=stack,
        )

    def _note_write(self, tensor: Tensor, stack: Stack) -> None:
        assert self._step
        if not self._number:
            self._origins.note_write(tensor, stack)
        elif tensor.untyped_storage() in self._weight_storages:
            self._step.weight_edit = stack

    def _note_result(self, call: Call, result: Tensor, pending: Pending) -> None:
        assert self._step
        self._bind(result, call)
        if pending.frame.f_code is probe.SCALES_LOSS and len(call.parents) == 2:
            self._scaled = call, call.parents[0], *(tensor.detach().clone() for tensor in pending.tensors)  # type: ignore[assignment]
        elif call.has_gradient and not result.dim():
            self._step.scalars.append(call)
        base = probe.base_of(result) if call.written else None
        if base is not None and base.is_contiguous() and (known := self._nodes.get(base)):
            # A write through a view, as in `a[i][j] = b`, changes the view's base too.
            region = result.shape, result.stride(), result.storage_offset() - base.storage_offset()
            self._bind(base, self._derived(call, _scatter, known[0], call, *region))

    def _derived(self, call: Call, function: Callable[..., Any], *args: Any) -> Call:
        """A call of gradviz's own, which stands for a part of what `call` did."""
        parents = tuple(arg for arg in args if isinstance(arg, Node))
        serial = next(self._serials)
        return Call(
            name=call.name, function=function, args=args, parents=parents, serial=serial, stack=call.stack
        )

    def _note_constants(self, pending: Pending, results: list[Tensor], stack: Stack) -> None:
        """These results stay off the tape. A step that reads one copies it."""
        source = pending.tensors[0] if pending.tensors else None
        is_collated = pending.frame.f_code.co_filename == probe.COLLATE_FILE
        for tensor in filter(is_plain, results):
            self._nodes.pop(tensor, None)
            is_batch = not stack.call and (is_collated or picks_rows(pending.arguments[0], tensor))
            self._origins.note_result(tensor, source, stack, self._number, is_batch)

    def _note_backward(self, args: Any, kwargs: Any, frame: FrameType) -> None:
        assert self._step
        roots, stack = _tensors_in(args[0]), self._locate(frame)
        gradients = _tensors_in((args[1:], kwargs.get("gradient"), kwargs.get("grad_tensors")))
        if len(roots) != 1 or gradients or roots[0].numel() != 1:
            raise CannotReplay("backward is not called on one loss alone")
        if len(self._step.tapes) == MOST_PASSES:
            raise CannotReplay(f"{MOST_PASSES} backward passes ran without an update")
        tape = Tape(self._node_of(roots[0], frame), roots[0].detach().clone(), stack)
        if self._scaled and self._scaled[0] is tape.loss:
            tape = Tape(self._scaled[1], self._scaled[2], stack, self._scaled[3])
        if unseen := next((node for node in tape.nodes if isinstance(node, Unseen)), None):
            line = f" (line {unseen.stack.line.line})" if unseen.stack.line else ""
            raise CannotReplay(unseen.reason + line)
        for weight in tape.weights:
            if weight.step != self._number:
                self._copy_weight(weight)
        self._step.tapes.append(tape)

    def _note_update(self, optimizer: torch.optim.Optimizer) -> None:
        assert self._step
        groups, gradients = [], []
        for group in optimizer.param_groups:
            options = {key: value for key, value in group.items() if key not in ("params", "param_names")}
            tensors = [tensor for tensor in group["params"] if tensor in self._weights]
            tensors = [tensor for tensor in tensors if self._weights[tensor].copies]
            groups.append((replaced(options, Tensor, torch.clone), [self._weights[t] for t in tensors]))
            gradients += [tensor.grad for tensor in tensors if tensor.grad is not None]
        self._step.updates.append(Update(type(optimizer), groups))
        edits = (weight.leaf.gradient_changed for _, weights in groups for weight in weights if weight.leaf)
        if (edit := next(filter(None, edits), None)) and gradients and all(map(is_plain, gradients)):
            self._step.gradient_edit = edit
            self._step.gradient_norm = float(nn.utils.get_total_norm(gradients))

    def _node_of(self, tensor: Tensor, frame: FrameType) -> Node:
        if not is_plain(tensor) and not (tensor.is_sparse and not tensor.requires_grad):
            reason = f"the step uses a {type(tensor).__name__} that gradviz cannot copy"
            return Unseen(reason=reason, stack=self._locate(frame))
        if tensor.requires_grad and probe.is_leaf(tensor):
            return self._weight_of(tensor)
        if known := self._known(tensor):
            return known
        if not tensor.requires_grad:
            return self._bind(tensor, self._constant_of(tensor, frame))
        if tensor in self._nodes:  # it has changed through an alias; the replay's loss tells if that matters
            return self._nodes[tensor][0]  # type: ignore[no-any-return]
        reason = (
            "part of the graph comes from an earlier step, from compiled code or from an autograd.Function"
        )
        return Unseen(reason=reason, stack=self._locate(frame))

    def _weight_of(self, tensor: Tensor) -> Weight:
        if tensor not in self._weights:
            self._weights[tensor] = Weight(
                live=weakref.ref(tensor),
                is_parameter=isinstance(tensor, nn.Parameter),
                serial=next(self._serials),
            )
        self.devices.add(tensor.device)
        return self._weights[tensor]  # type: ignore[no-any-return]

    def _copy_weight(self, weight: Weight) -> None:
        tensor = weight.live()
        if tensor is None or not has_storage(tensor):
            raise CannotReplay("a weight is not in memory when backward starts, as in sharded training")
        if not weight.copies:
            value = self.recorder.registry.peek(tensor)
            weight.leaf, weight.stack = value.leaf if value else None, self._origins.stack_of(tensor)
            weight.shape, weight.size = tuple(tensor.shape), tensor.nbytes
            self._weight_storages.add(tensor.untyped_storage())
        del weight.copies[2:]
        weight.copies.append(self._copy(tensor))
        weight.step = self._number

    def _constant_of(self, tensor: Tensor, frame: FrameType) -> Constant:
        assert self._step
        is_frozen = isinstance(tensor, nn.Parameter)
        copy = tensor.detach() if is_frozen else self._copies.get(tensor)
        if copy is None or not (is_frozen or _are_equal(copy, tensor)):
            copy = self._copies[tensor] = self._copy(tensor)
            self._step.size += _bytes_of(tensor)
        module = None if is_frozen else probe.owner(frame, "self")
        attributes = vars(module) if isinstance(module, nn.Module) else {}
        return Constant(
            tensor=copy,
            is_batch=self._origins.is_batch(tensor, self._number),
            is_frozen=is_frozen,
            is_buffer=isinstance(module, nn.Module)
            and any(b is tensor for b in module.buffers(recurse=False)),
            attribute=next((name for name, value in attributes.items() if value is tensor), ""),
            stack=self._origins.stack_of(tensor),
            serial=next(self._serials),
        )

    def _copy(self, tensor: Tensor) -> Tensor:
        self.devices.add(tensor.device)
        if _bytes_of(tensor) > 2**20:
            memory.require(_bytes_of(tensor), tensor.device, "copies of a step's tensors")
        return tensor.detach().clone()

    def _bind(self, tensor: Tensor, node: Node) -> Node:
        if not tensor.is_nested:
            node.shape, node.size = tuple(tensor.shape), _bytes_of(tensor)
        if isinstance(node, Call):
            node.has_gradient = tensor.requires_grad or (
                tensor.is_floating_point() and not torch.is_grad_enabled()
            )
        self.devices.add(tensor.device)
        self._nodes[tensor] = node, probe.version_of(tensor)
        return node

    def _known(self, tensor: Tensor) -> Node | None:
        node, version = self._nodes.get(tensor, (None, 0))
        return node if version == probe.version_of(tensor) else None

    def _locate(self, frame: FrameType) -> Stack:
        return self.recorder.stack_reader.locate(frame)


def _obstacle(call: Call) -> str:
    """Why a call must not be made again, if so."""
    home = str(getattr(call.function, "__module__", None) or "torch")
    is_foreign = home.startswith("torch._ops.") and not home.startswith("torch._ops.aten")
    if is_foreign or home.split(".")[0] != "torch" or home.startswith("torch.distributed"):
        return f"the step calls {call.name}, which may do more than compute"
    if any(
        callable(value) or isinstance(value, torch.Generator) for value in (*call.args, *call.kwargs.values())
    ):
        return f"the step hands {call.name} a function or a generator"
    return ""


def _is_sampling(call: Call, results: list[Tensor]) -> bool:
    """Noise that is drawn outside the model, or an action that is sampled, is replayed as data."""
    is_discrete = not any(tensor.is_floating_point() for tensor in results)
    return bool(call.random_states) and (is_discrete or not call.stack.call)


def _tensors_in(thing: Any) -> list[Tensor]:
    found: list[Tensor] = []
    replaced(thing, Tensor, found.append)
    return found


def _as_tuple(result: Any) -> Any:
    return tuple(result) if isinstance(result, tuple) else result  # `max` and the like name their results


def _nth_tensor(index: int, result: Any) -> Tensor:
    return _tensors_in(_as_tuple(result))[index]


def _scatter(base: Tensor, view: Tensor, *region: Any) -> Tensor:
    return base.contiguous().as_strided_scatter(view, *region)


def _is_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def _bytes_of(tensor: Tensor) -> int:
    return tensor.nbytes if is_plain(tensor) else 0


def _are_equal(copy: Tensor, tensor: Tensor) -> bool:
    is_alike = is_plain(tensor) and (copy.dtype, copy.device) == (tensor.dtype, tensor.device)
    return is_alike and torch.equal(copy, tensor)
