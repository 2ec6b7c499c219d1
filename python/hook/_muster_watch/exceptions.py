"""Finds and describes the exception that a rank is handling, or has died of."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

from .frames import choose_site


def current_exception(exiting: bool) -> BaseException | None:
    """Returns the exception that the main thread is handling, or that has ended it."""
    ended: BaseException | None = getattr(sys, "last_value", None)
    if ended is not None or exiting or not hasattr(sys, "_current_exceptions"):
        return ended
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident)
    error = handled[1] if isinstance(handled, tuple) else handled
    return error if isinstance(error, (Exception, SystemExit)) else None


def raising_frame(error: BaseException) -> FrameType | None:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace.tb_frame if trace else None


def describe_exceptions(error: BaseException | None) -> list[dict[str, Any]]:
    """Returns the chain that led to `error`, oldest first."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < 4:
        # str() would run the script's own code on this thread.
        words = [each[:400] for each in error.args if type(each) is str]
        frames = []
        trace = error.__traceback__
        while trace is not None:
            code = trace.tb_frame.f_code
            frames.append((code.co_filename, trace.tb_lineno or 0, code.co_name))
            trace = trace.tb_next
        text = ": ".join([type(error).__name__, *words[:1]])
        chain.insert(0, {"text": text, "site": choose_site(reversed(frames))})
        error = error.__cause__ or error.__context__
    return chain
