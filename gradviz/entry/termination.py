"""Write the reports on SIGTERM, ahead of whatever handler the job has then.

Python keeps one handler for each signal, so the job's own would replace ours. Nor may the job find ours
there: Lightning, for one, calls the handler that it finds. So the two functions behind `signal.signal` and
`signal.getsignal` are wrapped while the job runs.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from collections.abc import Callable
from contextlib import ExitStack
from signal import SIG_DFL, SIG_IGN, SIGTERM
from typing import Any
from unittest.mock import patch


def before_sigterm(action: Callable[[], None]) -> ExitStack:
    """Until the stack is closed, SIGTERM runs `action` first."""
    install, look_up = _signal.signal, _signal.getsignal
    own = look_up(SIGTERM)

    def handle(number: int, frame: Any) -> None:
        action()
        if callable(own):
            own(number, frame)
        else:
            install(number, SIG_DFL.value)
            _signal.raise_signal(number)

    def get_handler(number: int) -> Any:
        return own if number == SIGTERM else look_up(number)

    def set_handler(number: int, handler: Any) -> Any:
        nonlocal own
        before = install(number, handler)  # so that it refuses what it always does
        if number == SIGTERM:
            before, own = own, handler
            if handler != SIG_IGN:
                install(number, handle)
        return before

    def restore_handler() -> None:
        if look_up(SIGTERM) is handle:
            install(SIGTERM, own)

    undo = ExitStack()
    if own is not None:  # a handler from C cannot be passed on
        set_handler(SIGTERM, own)
        undo.callback(restore_handler)
        undo.enter_context(patch.multiple(_signal, signal=set_handler, getsignal=get_handler))
    if hasattr(os, "register_at_fork"):  # a worker has nothing to report, and should end at once
        os.register_at_fork(after_in_child=undo.close)
    return undo
