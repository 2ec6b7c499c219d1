"""Tells from a thread's Python frames where it is, and whether it is inside a call to PyTorch."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

# PyTorch's C++ code makes collective calls of its own under these files.
FILES_THAT_MAY_COMMUNICATE = (
    "/torch/autograd/graph.py",
    "/torch/autograd/__init__.py",
    "/torch/distributed/utils.py",
    "/torch/nn/parallel/distributed.py",
)
MAKERS_OF_GROUPS = ("init_process_group", "new_group", "_new_group_with_tag", "split_group")
IMPLICIT = "a collective of PyTorch's own"


def thread_frames() -> list[FrameType]:
    """Returns the innermost frame of every thread, the main thread's first."""
    frames = sys._current_frames()
    main = frames.pop(threading.main_thread().ident or 0, None)
    return [*filter(None, [main]), *frames.values()]


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def distance_from_user(file: str) -> int:
    """Returns 0 for the user's own code, 1 for another package, and 2 for PyTorch or Python."""
    if file.startswith("<") or "/_muster_watch/" in file or "-packages/torch/" in file:
        return 2
    if "/site-packages/" in file or "/dist-packages/" in file:
        return 1
    return 2 if "/lib/python3" in file else 0


def choose_site(frames: Iterable[tuple[str, int, str]]) -> dict[str, Any]:
    """Returns, as a Frame, the innermost of those that are nearest to the user's own code.
    ChooseSite() in watch/describe_rank.cc does the same for a stack that is read from outside."""
    chosen = min(frames, key=lambda frame: distance_from_user(frame[0]), default=None)
    if chosen is None:
        return {}
    return {"file": chosen[0][-200:], "line": max(chosen[1], 0), "function": chosen[2][:80]}


def site_of(frame: FrameType) -> dict[str, Any]:
    return choose_site(
        (each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_name)
        for each in callers(frame)
    )


def skip_hook(frame: FrameType) -> FrameType:
    """Returns the caller of the hook's wrapper, if `frame` is that wrapper's."""
    is_wrapper = frame.f_code.co_filename.endswith("/_muster_watch/counters.py")
    return frame.f_back if is_wrapper and frame.f_back else frame


def blocking_call(c10d: Any, frame: FrameType) -> str | None:
    """Returns the name of the function of torch.distributed that `frame` runs, IMPLICIT if it may
    be in a collective that Python cannot see, or None."""
    frame = skip_hook(frame)
    if frame.f_globals is vars(c10d):
        return None if frame.f_code.co_name.startswith(("_", "get_")) else frame.f_code.co_name
    return IMPLICIT if frame.f_code.co_filename.endswith(FILES_THAT_MAY_COMMUNICATE) else None


def maker_of_group(c10d: Any, frame: FrameType) -> FrameType | None:
    """Returns the frame of the function that is making a group, if `frame` is inside one."""
    own = (each for each in callers(frame) if each.f_globals is vars(c10d))
    return next((each for each in own if each.f_code.co_name in MAKERS_OF_GROUPS), None)


def may_be_blocked(frame: FrameType) -> bool:
    """Returns whether the thread may be waiting for a call to a group, and not doing other work."""
    return "/torch/" in skip_hook(frame).f_code.co_filename or calls_wait(frame)


def callback_frame() -> FrameType | None:
    """Returns the innermost frame of a native thread, such as gloo's, that is running Python code
    other than PyTorch's. The collective whose callback that is does not count as finished."""
    known = {
        thread.ident for thread in threading.enumerate() if type(thread).__name__ != "_DummyThread"
    }
    known.add(threading.get_ident())
    frames = (frame for ident, frame in sys._current_frames().items() if ident not in known)
    return next((frame for frame in frames if not may_be_blocked(frame)), None)


def calls_wait(frame: FrameType) -> bool:
    """Returns whether `frame` is inside a native method called `wait`, as in `work.wait()`."""
    name = None
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            break
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_NAME"):
            name = instruction.argval
    return name == "wait"
