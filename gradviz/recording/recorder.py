"""Stand between the program and PyTorch: pass every call on unchanged, and note what it did.

PyTorch calls a `TorchFunctionMode` in place of each of its functions. This one sorts each call by its kind
(operations.py), and hands it to the part that records that kind: forward.py, writes.py, passes.py or
updates.py.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from ..record import NO_STACK, Event, Failure, Module, Optimizer, Record, Stack, Write
from ..signals import is_from_signal_handler
from . import failures, fastpath, live, probe
from .forward import Forward
from .measuring import Readings
from .node_hooks import flows_of
from .operations import Kind, Operation, asks_to_write, classify
from .passes import Passes, RunningPass
from .registry import Registry
from .shortcut import record_simply
from .stack import CodeInfo, Role, StackReader, role_of, user_frames
from .updates import Updates
from .writes import RunningWrite, Writes

_EVALUATIONS = 10  # calls of a model in evaluation mode, before gradviz looks whether their graphs pile up
_operations: dict[Any, Operation] = {}
running: list[Recorder] = []


class Recorder(TorchFunctionMode):
    is_transparent = True  # fastpath.py looks for this

    def __init__(
        self, record: Record, listen: Callable[[Event], None], after_pass_or_step: Callable[[], None]
    ) -> None:
        """`listen` is given each event."""
        super().__init__()
        self.record, self.after_pass_or_step = record, after_pass_or_step
        self.registry, self.readings = Registry(record), Readings(listen)
        self.passes = Passes(self.registry, self.readings)
        self.forward, self.updates = Forward(self.passes), Updates(self.passes)
        self.node_hooks = self.passes.node_hooks
        self.writes = Writes(self.forward, self.updates)
        self.stack_reader = StackReader(self._module_called)
        self.failure: Failure | None = None  # the last exception of an operation, even if it was caught
        self.internal_error = ""  # an exception in gradviz itself, which ends the recording and nothing else
        self.taper: Any = None  # under `why=True`, an `experiments.Taper`, which stores calls to replay
        self.thread = 0
        self._evaluations = 0  # since the last backward pass
        self._optimizer_without_model: Optimizer | None = None  # no variable holds its model
        self._step_scopes: list[Any] = []  # weak references to the profiler's blocks around running steps
        self._step_hooks: list[Any] = []

    @property
    def is_running(self) -> bool:
        return self in running

    def start(self) -> None:
        self.thread = threading.get_ident()
        self._step_hooks = [
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ]
        fastpath.keep()
        running.append(self)
        probe.set_mode(self, True)

    def stop(self) -> None:
        probe.set_mode(self, False)
        if self.is_running:
            running.remove(self)
            for hook in self._step_hooks:
                hook.remove()
            self._step_hooks = []
            if not running:
                fastpath.restore()
            self._step_scopes.clear()
            self.updates.stepping.clear()
            self.stack_reader.release()
            self.catch_up()

    def catch_up(self) -> None:
        """Bring the record up to date, before it is studied."""
        self.guarded(self.readings.flush)
        if self.record.passes:  # older modules may have gone only because the program's function returned
            self.guarded(self.registry.models.drop_deleted, self.record.last_pass)

    def start_afresh(self) -> None:
        """The user may have changed the code, as between two cells of a notebook."""
        self.passes.start_afresh()
        self.updates.start_afresh()
        self.record.empty_reads.clear()
        self.record.blind_spots.clear()

    def withdraw(self, stop: Callable[[], object]) -> None:
        """Call `stop` as soon as that is safe.

        It is not safe now: PyTorch puts this mode back after each call, and is going through its step hooks.
        """

        def on_return(frame: FrameType, event: str, _: Any) -> None:
            # Never in the user's own frame. `stop` reads its variables and then empties Python's copy of
            # them (see `probe.variables`), and after a profile function Python writes that copy back.
            if (
                event == "return"
                and role_of(frame.f_code.co_filename) is not Role.USER
                and frame.f_back
                and role_of(frame.f_back.f_code.co_filename) in (Role.USER, Role.LIBRARY)
                and any(mode is self for mode in probe.modes())
            ):
                sys.setprofile(None)
                stop()

        if sys.getprofile() is None:  # under a profiler, the trace runs on
            sys.setprofile(on_return)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        operation = _operations.get(func) or _operations.setdefault(func, classify(func))
        kind = operation.kind
        if kind is Kind.IGNORED or (kind is Kind.OPENS_PROFILER_SCOPE and not probe.is_step_scope(args)):
            return func(*args, **kwargs)
        frame, caller, relay = self.stack_reader.caller(sys._getframe(1))
        if caller.is_update_code:
            reads_used_gradient = kind is Kind.GETS_GRAD and not self.passes.awaiting_update
            if reads_used_gradient or kind is Kind.SETS_GRAD:
                return relay(func, args, kwargs)  # the usual `zero_grad`, after a step
        # Most operations leave their operands as they were, so one look afterwards is enough.
        is_plain = (kind is Kind.COMPUTES or kind is Kind.ESCAPES) and not (
            caller.is_update_code or (kwargs and asks_to_write(kwargs)) or _is_out_of_sight()
        )
        begun = None if is_plain else self.guarded(self._before, operation, args, kwargs, frame, caller)
        if not (is_plain or begun):
            return relay(func, args, kwargs)
        taped = self.taper and self.taper.before_call(operation.name, func, args, kwargs, frame)
        first_node = probe.next_sequence_number()
        try:
            result = relay(func, args, kwargs)
        except BaseException as error:
            begun = begun or self.guarded(self._before, operation, args, kwargs, frame, caller)
            self.guarded(self._raised, error, operation, begun, frame)
            raise
        nodes = range(first_node, probe.next_sequence_number())
        if taped:
            self.taper.after_call(taped, result)
        if begun:
            self.guarded(self._after, operation, args, kwargs, begun, result, nodes)
        elif not self.internal_error:
            try:  # this is `guarded`, written out because it runs for every operation
                stack = self.stack_reader.locate(frame)
                value = record_simply(self.registry, operation, args, kwargs, result, stack, nodes)
                if value is None:
                    with probe.unobserved():
                        operands = self.forward.operands(args, kwargs, stack)
                        self.forward.ran(operation, args, operands, result, stack, nodes)
                elif self.node_hooks.is_wanted(operation, value, args):
                    with probe.unobserved():
                        self.node_hooks.add([*self.forward.operands(args, kwargs, stack), (result, value)])
            except Exception as error:
                self._give_up(error)
        return result

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """Run some of gradviz's own work, unseen by tensor subclasses and modes, and harmless if it fails."""
        try:
            with probe.unobserved(), probe.undispatched():
                return None if self.internal_error else work(*args)
        except Exception as error:
            self._give_up(error)
            return None

    def _give_up(self, error: Exception) -> None:
        if is_from_signal_handler(error):
            raise error
        self.internal_error = f"{type(error).__name__}: {error}"

    def _before(
        self, operation: Operation, args: tuple[Any, ...], kwargs: Any, frame: FrameType, caller: CodeInfo
    ) -> RunningPass | RunningWrite | None:
        """Returns what `_after` needs, or None if there is nothing to do afterwards."""
        kind, code, locate = operation.kind, frame.f_code, self.stack_reader.locate
        if kind is Kind.SETS_GRAD_MODE:
            stack = self.stack_reader.locate_grad_mode(frame)
            self.forward.note_grad_mode(args[0], stack, is_restoring=code.co_name == "__exit__")
        elif kind is Kind.ASKS_IF_LEAF:
            if code is probe.ADDS_GROUP:
                self._note_given_to_optimizer(args[0], frame)
        elif kind is Kind.OPENS_PROFILER_SCOPE:
            if (scope := probe.step_scope(frame)) is not None:
                self._step_scopes.append(weakref.ref(scope, self._step_raised))
        elif kind is Kind.UNSCALES:
            self.passes.note_unscale(args[0])
        elif caller.is_update_code and code is not probe.SCALES_LOSS:
            if kind is Kind.GETS_GRAD and not self.updates.stepping:
                self._note_clearing_or_clipping(args[0], frame)
        elif _is_out_of_sight():
            where = "torch.jit" if probe.is_jit_tracing() else "torch.func"
            if where not in self.record.blind_spots:
                self.record.blind_spots[where] = locate(frame)
        elif kind is Kind.DIFFERENTIATES:
            return self.passes.begin(operation.name, args, kwargs, locate(frame), bool(self.updates.stepping))
        elif kind is not Kind.MAY_WARN:
            self.record.has_hooks |= kind is Kind.ADDS_HOOK
            begun = self.writes.begin(operation, args, kwargs, locate(frame))
            if code is probe.SCALES_LOSS and len(begun.operands) == 2 and begun.operands[0][1].requires_grad:
                self.passes.note_scale(begun.operands[0][1], args[1])
            return begun
        return None

    def _after(
        self,
        operation: Operation,
        args: tuple[Any, ...],
        kwargs: Any,
        begun: RunningPass | RunningWrite,
        result: Any,
        nodes: range,
    ) -> None:
        if isinstance(begun, RunningPass):
            self.passes.finish(begun, result)
            self._evaluations = 0
            if operation.name == "backward":
                self.registry.escapes.pending.clear()
            self.after_pass_or_step()
        elif operation.kind is Kind.GETS_GRAD:
            self.passes.note_grad_read(*begun.operands[0], result, begun.stack)
        elif operation.kind is Kind.SETS_GRAD:
            if leaf := begun.operands[0][1].leaf:
                leaf.gradient_changed = Write(self.record.tick(), ".grad", begun.stack)
        elif operation.kind is Kind.SETS_REQUIRES_GRAD:
            tensor, value = begun.operands[0]
            if tensor.requires_grad != value.requires_grad:
                self.registry.switch(tensor, value, begun.stack)
        else:
            self.writes.finish(operation, args, kwargs, begun, result, nodes)

    def _raised(
        self, error: BaseException, operation: Operation, begun: RunningPass | RunningWrite, frame: FrameType
    ) -> None:
        flows = flows_of(self.passes.abandon()) if isinstance(begun, RunningPass) else {}
        if isinstance(error, Exception):
            self.failure = failures.of_operation(error, operation.name, begun, flows, frame, self.registry)

    def _note_given_to_optimizer(self, tensor: torch.Tensor, frame: FrameType) -> None:
        stack = self.stack_reader.locate(frame)
        leaf = self.updates.note_held(probe.owner(frame, "self"), tensor, stack)
        # The module may get other weights before its first call, as from `weight_norm`, so look at it now.
        if (
            leaf
            and leaf.is_parameter
            and not leaf.module
            and self._optimizer_without_model is not leaf.optimizer
        ):
            live.register_owner(tensor, failures.variables_of(user_frames(frame)), self.registry)
            self._optimizer_without_model = None if leaf.module else leaf.optimizer

    def _note_clearing_or_clipping(self, tensor: torch.Tensor, frame: FrameType) -> None:
        """PyTorch is about to clear or clip a gradient. Where matters only if no update has used it yet."""
        leaf = value.leaf if (value := self.registry.peek(tensor)) else None
        if not (leaf and leaf.last_pass) or (
            leaf.last_update and leaf.last_update.serial > leaf.last_pass.serial
        ):
            return
        op, earlier = probe.clears_or_clips(frame), leaf.gradient_changed
        if op and not (earlier and earlier.op in (op, probe.CLEARS)):
            leaf.gradient_changed = Write(self.record.tick(), op, self.stack_reader.locate(frame))

    def _module_called(self, instance: torch.nn.Module, caller: Callable[[], Any], stack: Stack) -> Module:
        module = self.registry.models.note_call(instance, caller, stack)
        if not (module.training or module.parent or self.passes.running) and torch.is_grad_enabled():
            self._evaluations += 1
            if self._evaluations == _EVALUATIONS:
                self.updates.note_live_graphs(evaluating=True)
                self.readings.flush()
        return module

    def _is_own_step(self) -> bool:
        # On a GPU, backward runs its hooks on another thread while this one waits, and a hook may step.
        return threading.get_ident() == self.thread or bool(self.passes.running)

    def _before_step(self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: Any) -> None:
        if is_compiling():
            return
        if not self._is_own_step():
            self.record.blind_spots.setdefault("thread", NO_STACK)
            return
        has_closure = any(argument is not None for argument in (*args[1:], *kwargs.values()))
        if self.taper:
            self.taper.before_step(optimizer)
        self.guarded(self.updates.before_step, optimizer, has_closure)
        if len(self._step_scopes) == len(self.updates.stepping) > 0 and not has_closure:
            probe.set_mode(self, False)  # the step runs none of the model, and watching would double its cost

    def _after_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if is_compiling() or not self._is_own_step():
            return
        self.guarded(self._note_step, optimizer, sys._getframe(1))
        if len(self._step_scopes) > len(self.updates.stepping) and not self.passes.running:
            self._step_scopes.pop()
            probe.set_mode(self, True)
            self.guarded(self.after_pass_or_step)

    def _note_step(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        self.updates.after_step(optimizer, self.stack_reader.locate(frame))

    def _step_raised(self, scope: Any) -> None:
        """No hook runs after a step that raises. But the profiler's block around it dies, and calls this."""
        self._step_scopes = [other for other in self._step_scopes if other is not scope]
        del self.updates.stepping[len(self._step_scopes) :]
        if self.is_running and threading.get_ident() == self.thread:
            probe.set_mode(self, True)


for _called_by_pytorch in (Recorder.__torch_function__, Recorder._before_step, Recorder._after_step):
    probe.never_compile(_called_by_pytorch)


def _is_out_of_sight() -> bool:
    return probe.inside_func_transform() or probe.is_jit_tracing()


def current() -> Recorder | None:
    """The innermost recorder that is watching this thread."""
    here = [r for r in running if r.thread == threading.get_ident() and not r.internal_error]
    return here[-1] if here else None


def _stop_in_child() -> None:
    for recorder in running:  # a forked DataLoader worker inherits them
        recorder.internal_error = "this is a forked process"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
