"""Read Python's call stack: which line of the user's is running, and inside which modules and Functions."""

from __future__ import annotations

import inspect
import linecache
import os
import weakref
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache, partial
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

import torch

from ..record import Call, Line, Module, Stack, line_at
from . import probe
from .registry import tensors_in

Relay = Callable[[Callable[..., Any], Any, Any], Any]

_MOST_CODES, _MOST_FRAMES = 20_000, 200
_BOUNDARIES = {id(probe.MODULE_CALL), id(probe.FUNCTION_APPLY), id(probe.CHECKPOINT)}
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_GRADVIZ = os.path.dirname(os.path.dirname(__file__)) + os.sep
_UPDATERS = tuple(_TORCH + os.path.normpath(p) for p in ("optim/", "nn/utils/clip_grad", "amp/grad_scaler"))
_HAND_OVER = torch.overrides.handle_torch_function.__code__
_RELAY = (lambda gradviz_relay, args, kwargs: gradviz_relay(*args, **kwargs)).__code__


class Role(Enum):
    """Whose code a file is."""

    USER = auto()
    LIBRARY = auto()
    TORCH = auto()
    UPDATER = auto()  # PyTorch's code that changes weights and gradients, and is no part of a model
    PLUMBING = auto()  # gradviz, IPython, pytest and the standard library


@cache
def role_of(file: str) -> Role:
    if file.startswith(_TORCH):
        return Role.UPDATER if file.startswith(_UPDATERS) else Role.TORCH
    if file.startswith((_GRADVIZ, "<frozen", "<eval_with_key")):
        return Role.PLUMBING
    parts = set(file.split(os.sep))
    if parts & {"site-packages", "dist-packages"}:
        return Role.PLUMBING if parts & {"IPython", "ipykernel", "_pytest", "pluggy"} else Role.LIBRARY
    is_standard = os.path.isabs(file) and os.path.realpath(file).startswith(_STANDARD_LIBRARY)
    return Role.PLUMBING if is_standard else Role.USER


def is_relay(code: CodeType) -> bool:
    """A relay is gradviz's own function under the caller's file and line; see `CodeInfo.relay`."""
    return code.co_argcount == 3 and code.co_varnames[0] == "gradviz_relay"


def _past_hand_over(frame: FrameType) -> FrameType:
    """One of PyTorch's Python functions hands over to a mode, which then calls it again."""
    if frame.f_code is _HAND_OVER and frame.f_back and frame.f_back.f_back:
        return frame.f_back.f_back
    return frame


def user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if role_of(frame.f_code.co_filename) is Role.USER and not is_relay(frame.f_code):
            yield frame
        frame = frame.f_back


def entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback:
        yield traceback
        traceback = traceback.tb_next


def hide_own_frames(traceback: TracebackType | None) -> None:
    """Unlink the recorder's frames, so that a traceback reads as it does without gradviz."""
    kept: list[TracebackType] = []
    for entry in list(entries(traceback)):
        code = entry.tb_frame.f_code
        if code.co_name == "__torch_function__" and code.co_filename.startswith(_GRADVIZ):
            if len(kept) > 2 and kept[-1].tb_frame.f_code.co_name == "handle_torch_function":
                del kept[-2:]  # the function that handed over to the recorder is about to be called again
        elif not is_relay(code):
            kept.append(entry)
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following


class CodeInfo:
    """What is known about one code object. It holds the code, so that the code's id stays taken."""

    __slots__ = (
        "code",
        "function",
        "is_boundary",
        "is_library",
        "is_top_level",
        "is_user",
        "is_update_code",
        "passes_on",
        "relays",
        "lines",
    )

    def __init__(self, code: CodeType) -> None:
        role, relay = role_of(code.co_filename), is_relay(code)
        self.code = code
        self.is_user, self.is_library = role is Role.USER and not relay, role is Role.LIBRARY and not relay
        self.is_top_level = code.co_name == "<module>"  # a script or a cell: no frame beyond it matters
        # Another mode that only passes the call on.
        self.passes_on = relay or code.co_name == "__torch_function__"
        # PyTorch's own work on weights and gradients is no part of a model.
        self.is_update_code = role is Role.UPDATER or (role is Role.TORCH and code.co_name == probe.CLEARS)
        # Where `Function.apply` has no frame, that of the Function's `forward` stands for the call.
        self.function = None if probe.FUNCTION_APPLY else probe.function_with_forward(code)
        # A frame of this code is one call of a module, a Function or a checkpoint.
        self.is_boundary = id(code) in _BOUNDARIES or self.function is not None
        self.lines: dict[int, Line] = {}  # this and `relays` are keyed by a frame's `f_lasti`
        self.relays: dict[int, Relay] = {}

    def line(self, frame: FrameType) -> Line:
        line = self.lines[frame.f_lasti] = line_at(self.code, frame.f_lasti, frame.f_lineno or 0)
        return line

    def relay(self, frame: FrameType) -> Relay:
        """A function that makes a call as if from `frame`, so that a warning keeps its file and line."""
        real, line = self.code, frame.f_lineno or 1
        code = _RELAY.replace(co_filename=real.co_filename, co_name=real.co_name, co_firstlineno=line)
        relay = self.relays[frame.f_lasti] = FunctionType(code, frame.f_globals)
        return relay


class _RunningCall:
    """This is put among a frame's variables, so it lives exactly as long as that call.

    Module hooks would be simpler, but they slow every call and make torch.compile warn.
    """

    __slots__ = ("__weakref__", "call")

    def __init__(self, call: Call) -> None:
        self.call = call


class StackReader:
    def __init__(self, module_of: Callable[[Any, Any, Stack], Module]) -> None:
        self._module_of = module_of
        self._codes: dict[int, CodeInfo] = {}  # by id, since hashing code is slow
        self._stacks: dict[int, Stack] = {}  # the latest of each line, which a loop can share
        self._key = f".gradviz{id(self)}"  # not an identifier, so it cannot meet a variable
        # By the id of the frame, since reading its variables is slow. A dead reference means it has returned.
        self._running: dict[int, weakref.ref[_RunningCall]] = {}

    def release(self) -> None:
        """Let go of the user's globals."""
        for info in self._codes.values():
            info.relays.clear()

    def _learn(self, code: CodeType) -> CodeInfo:
        if len(self._codes) > _MOST_CODES:
            self._codes.clear()
            self._stacks.clear()
        info = self._codes[id(code)] = CodeInfo(code)
        return info

    def caller(self, frame: FrameType) -> tuple[FrameType, CodeInfo, Relay]:
        """The frame that called PyTorch, past any modes that have passed the call on, and how to go on."""
        if frame.f_code is _HAND_OVER:
            frame = _past_hand_over(frame)
        info = self._codes.get(id(frame.f_code)) or self._learn(frame.f_code)
        relay = info.relays.get(frame.f_lasti) or info.relay(frame)
        while info.passes_on and frame.f_back:
            frame = _past_hand_over(frame.f_back)
            info = self._codes.get(id(frame.f_code)) or self._learn(frame.f_code)
        return frame, info, relay

    def locate(self, frame: FrameType | None) -> Stack:
        """Walk outwards from `frame` as far as the innermost call, which stores the stack beyond it."""
        line = library_line = call = None
        callers: tuple[Line, ...] = ()
        first, is_direct, codes = frame, False, self._codes
        while frame is not None:
            info = codes.get(id(frame.f_code)) or self._learn(frame.f_code)
            if info.is_user:
                here = info.lines.get(frame.f_lasti) or info.line(frame)
                if line is None:
                    line, is_direct = here, frame is first
                else:
                    callers += (here,)
                if info.is_top_level:
                    break
            elif info.is_library and line is None and library_line is None:
                library_line = info.lines.get(frame.f_lasti) or info.line(frame)
            if info.is_boundary:
                seen = self._running.get(id(frame))
                call = ((seen and seen()) or self._call_in(frame, info)).call
                if line is None:
                    line, library_line = call.stack.line, library_line or call.stack.library_line
                break
            frame = frame.f_back
        known = self._stacks.get(id(line))
        if known is None or known.call is not call or known != (line, library_line, call, is_direct, callers):
            known = self._stacks[id(line)] = Stack(line, library_line, call, is_direct, callers)
        return known

    def locate_grad_mode(self, frame: FrameType) -> Stack:
        """Like `locate`, but a switch of grad mode that a decorator makes is placed at the decorator."""
        stack, function = self.locate(frame), probe.decorated_function(frame)
        if function is None:
            return stack
        code = getattr(inspect.unwrap(function), "__code__", None)
        role = role_of(code.co_filename) if code else None
        if code is None or role not in (Role.USER, Role.LIBRARY):
            return stack
        top = Line(code.co_filename, code.co_firstlineno, None, linecache.getlines(code.co_filename))
        lines = (top.at_line(top.line + below) for below in range(4))
        line = next((near for near in lines if near.text.startswith("@") and "grad" in near.text), top)
        return (
            stack._replace(line=line, library_line=None)
            if role is Role.USER
            else stack._replace(library_line=line)
        )

    def _call_in(self, frame: FrameType, info: CodeInfo) -> _RunningCall:
        variables = frame.f_locals
        running: _RunningCall | None = variables.get(self._key)
        if running is None:
            with probe.unobserved():
                running = variables[self._key] = _RunningCall(self._new_call(frame, variables, info))
        if len(self._running) > _MOST_FRAMES:
            self._running.clear()
        self._running[id(frame)] = weakref.ref(running)
        return running

    def _new_call(self, frame: FrameType, variables: dict[str, Any], info: CodeInfo) -> Call:
        outer = frame.f_back
        if outer and frame.f_code is probe.MODULE_CALL and outer.f_code.co_name == probe.MODULE_ENTRY:
            outer = outer.f_back  # past Module.__call__
        call = Call(self.locate(outer))
        parent = call.parent
        if parent:
            call.function, call.checkpoint = parent.function, parent.checkpoint
        if frame.f_code is probe.MODULE_CALL:
            call.module = self._module_of(variables["self"], partial(self._calling_module, frame), call.stack)
        elif frame.f_code is not probe.CHECKPOINT:
            function = info.function or variables["cls"]
            call.kind, call.function = function.__name__, call
            call.input_requires_grad = any(
                tensor.requires_grad for tensor in tensors_in(list(variables.values()), levels=2)
            )
            code = getattr(function.backward, "__code__", None)
            if code and role_of(code.co_filename) is Role.USER:
                call.backward_line = line_at(code, 0, max(line or 0 for *_, line in code.co_lines()))
        elif variables.get("use_reentrant") is False:
            call.kind, call.checkpoint = "checkpoint", call
        return call

    def _calling_module(self, frame: FrameType) -> Any:
        outer = frame.f_back
        while outer and outer.f_code is not probe.MODULE_CALL:
            outer = outer.f_back
        return outer and outer.f_locals["self"]
