"""What is known of each preloaded module: what it imported, what it depended on and what it did."""

from __future__ import annotations

import os

# Importing typing would load it outside the trace.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def is_installed(path: str) -> bool:
    return "/site-packages/" in path + "/" or "/dist-packages/" in path + "/"


def is_users(path: str) -> bool:
    return not is_installed(path) and not (path + "/").startswith(STANDARD_LIBRARY)


def location_of(spec: Any) -> str | None:
    """Returns a module's file, or the first folder of a namespace package."""
    if spec is None:
        return None
    location: str | None = spec.origin if spec.has_location else None
    return location or next(iter(spec.submodule_search_locations or ()), None)


def stamp_of(path: str) -> tuple[int, int, int] | None:
    """Returns a value that changes whenever the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Record:
    def __init__(self, name: str) -> None:
        self.name = name
        # None for a module that was not found, or that another one put into sys.modules.
        self.spec: Any = None
        # The modules that it imported, whether or not they were loaded already.
        self.needs: set[str] = set()
        # The top-level modules that it looked for, each with the file that was found.
        self.searches: dict[str, str | None] = {}
        # Each is a sequence number, a kind, and the arguments of Replay's method for that kind.
        self.events: list[tuple[Any, ...]] = []
        # Whether it was loaded after its package had been, and not by it.
        self.follows_package = False


class Records:
    def __init__(self) -> None:
        self.by_name: dict[str, Record] = {}
        # The modules that are being imported, outermost first.
        self.running: list[Record] = []
        self.stamps: dict[str, tuple[int, int, int] | None] = {}
        self.event_count = 0
        # Gives up the import, with the module at fault, the reason, and the variable if it is one.
        self.on_hazard: Callable[[Record, str, str], NoReturn] = self.raise_hazard

    def get(self, name: str) -> Record:
        if name not in self.by_name:
            self.by_name[name] = Record(name)
        return self.by_name[name]

    def add_event(self, kind: str, *arguments: Any, record: Record | None = None) -> None:
        self.event_count += 1
        (record or self.running[-1]).events.append((self.event_count, kind, arguments))

    def watch_file(self, path: str) -> None:
        if path not in self.stamps:
            self.stamps[path] = stamp_of(path)

    def find_changed_file(self) -> str | None:
        return next((path for path, stamp in self.stamps.items() if stamp_of(path) != stamp), None)

    def refuse(self, reason: str, variable: str = "") -> NoReturn:
        """Gives up the import because of the module that is running. `reason` follows its name."""
        self.on_hazard(self.running[-1], reason, variable)

    @staticmethod
    def raise_hazard(record: Record, reason: str, variable: str) -> NoReturn:
        raise RuntimeError(f"{record.name} {reason}")
