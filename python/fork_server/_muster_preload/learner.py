"""Tells the launcher which installed modules a worker imports, and which variables its script has
changed by then. Only names are sent."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Container
from typing import Any

from . import launcher
from .records import is_installed, location_of
from .replay import PATH_FINDER

# A later import is no part of the script's start.
LEARNING_SECONDS = 300


def find_importer() -> str | None:
    """Returns the package whose code is making the current import. Returns None if a finder is only
    being asked whether a module exists."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    if frame.f_back.f_code.co_name != "_find_and_load_unlocked":
        return None
    while frame.f_back is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_module = frame.f_code.co_name == "<module>"
    return str(frame.f_globals.get("__name__")).partition(".")[0] if is_module else ""


class Learner:
    def __init__(self, request: dict[str, Any], command: list[str]) -> None:
        self.pipe = request["report_pipe"]
        self.learns_new_modules = request.get("learns", False)
        self.wanted = set(request.get("wanted", ()))
        self.known = {m["name"]: set(m.get("variables", ())) for m in request.get("known", ())}
        # A package that is run with -m is the user's own, even if it is installed.
        self.own_package = command[3].partition(".")[0] if command[2] == "-m" else None
        self.environment = self.read_environment()
        self.pid = os.getpid()
        self.deadline = time.monotonic() + LEARNING_SECONDS

    @staticmethod
    def read_environment() -> dict[bytes, bytes]:
        return dict(getattr(os.environ, "_data", {}))

    def is_learning(self) -> bool:
        return time.monotonic() < self.deadline and os.getpid() == self.pid

    def note_search(self, name: str, path: Any) -> None:
        """Call it from a finder, for a module that was not preloaded."""
        package = name.partition(".")[0]
        if not self.is_learning() or package == self.own_package:
            return
        importer = find_importer()
        if importer is None:
            return
        # A module that its own package imports comes with that package.
        if name in self.wanted or (
            self.learns_new_modules
            and importer != package
            and is_installed(location_of(PATH_FINDER.find_spec(name, path)) or "")
        ):
            self.report([name])

    def note_imports(self, names: Container[str]) -> None:
        if self.is_learning():
            self.report([name for name in self.wanted if name in names])

    def report(self, names: list[str]) -> None:
        if not names:
            return
        changed = self.read_environment().items() ^ self.environment.items()
        variables = {os.fsdecode(name) for name, _ in changed}
        for name in names:
            if name not in self.known or not variables <= self.known[name]:
                launcher.report(self.pipe, imported={"name": name, "variables": sorted(variables)})
