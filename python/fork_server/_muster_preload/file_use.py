"""Finds a module of the user's that looks at files while it is imported, as one that searches for
the latest checkpoint does. A later attempt would be given the first one's answer."""

from __future__ import annotations

import os
import sys

from .records import Records, is_users, location_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE_FUNCTIONS = (open, os.open, os.stat, os.access, os.listdir, os.scandir)
# These look at the files of modules, whose changes are noticed in another way.
READ_SOURCES = ("_muster_preload", "importlib", "_frozen_importlib", "zipimport", "linecache")


def watch_file_use(records: Records) -> None:
    """Call it whenever another module becomes the running one."""

    def profile(frame: Any, event: str, function: Any) -> None:
        if event != "c_call" or not any(function is each for each in FILE_FUNCTIONS):
            return
        while frame.f_code.co_name != "<module>":
            if str(frame.f_globals.get("__name__")).startswith(READ_SOURCES):
                return
            # pathlib's resolve() only follows links.
            if frame.f_code.co_name == "resolve":
                return
            frame = frame.f_back
        records.refuse("looks at files, which may change between attempts, while it is imported")

    location = location_of(records.running[-1].spec) if records.running else None
    is_watched = location is not None and is_users(location) and "_muster_preload" not in location
    sys.setprofile(profile if is_watched else None)
