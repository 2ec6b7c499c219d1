"""Tells the launcher which installed modules a worker imports, through which lines of the user's
code, and which variables its script has changed by then. No values are sent."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Container, Iterator
from typing import Any

from . import launcher
from .opening_imports import SAFE_PACKAGES, key_of_line, read_source
from .records import is_installed, is_users, location_of
from .tracer import PATH_FINDER
from .variables import SETTINGS

# A later import is no part of the script's start.
LEARNING_SECONDS = 300


def package_of(frame: Any) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def list_frames() -> Iterator[Any]:
    """Yields the stack from the inside out, without the frames of muster and of importlib."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        is_ours = package_of(frame).startswith(("_muster", "sitecustomize"))
        if not is_ours and not frame.f_code.co_filename.startswith("<"):
            yield frame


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
    return package_of(frame) if frame.f_code.co_name == "<module>" else ""


class Learner:
    def __init__(self, request: dict[str, Any], command: list[str]) -> None:
        self.pipe = request["report_pipe"]
        self.learns_new_modules = request.get("learns", False)
        self.wanted = set(request.get("wanted", ()))
        self.known = {module["name"]: module for module in request.get("known", ())}
        # A package that is run with -m is the user's own, even if it is installed.
        self.own_package = command[3].partition(".")[0] if command[2] == "-m" else None
        self.environment = self.read_environment()
        self.pid = os.getpid()
        self.deadline = time.monotonic() + LEARNING_SECONDS
        self.sources: dict[str, list[bytes]] = {}
        # The lines that led to the first import of each package.
        self.lines_of_packages: dict[str, list[str]] = {}

    @staticmethod
    def read_environment() -> dict[bytes, Any]:
        settings = {name.encode(): read() for name, read in SETTINGS.items()}
        return {**getattr(os.environ, "_data", {}), **settings}

    def is_learning(self) -> bool:
        return time.monotonic() < self.deadline and os.getpid() == self.pid

    def is_users_frame(self, frame: Any) -> bool:
        is_own = package_of(frame) in ("__main__", self.own_package)
        return is_own or is_users(frame.f_code.co_filename)

    def find_lines(self) -> list[str]:
        """Returns the keys of the user's lines that are running, or none if a function is."""
        keys = []
        for frame in filter(self.is_users_frame, list_frames()):
            file = os.path.abspath(frame.f_code.co_filename)
            if file not in self.sources:
                self.sources[file] = read_source(file).splitlines()
            if frame.f_code.co_name != "<module>" or frame.f_lineno > len(self.sources[file]):
                return []
            keys.append(key_of_line(file, self.sources[file][frame.f_lineno - 1]))
        return keys

    def find_caller(self) -> str | None:
        """Returns the innermost package on the stack, other than Python's own library."""
        callers = (
            package_of(frame)
            for frame in list_frames()
            if self.is_users_frame(frame) or is_installed(frame.f_code.co_filename)
        )
        return next(callers, None)

    def note_search(self, name: str, path: Any) -> None:
        """Call it from a finder, for a module that was not preloaded."""
        package = name.partition(".")[0]
        if not self.is_learning() or package == self.own_package:
            return
        # Learning must never fail the script.
        with contextlib.suppress(Exception):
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
        if self.is_learning() and (wanted := sorted(filter(names.__contains__, self.wanted))):
            with contextlib.suppress(Exception):
                self.report(wanted)

    def report(self, names: list[str]) -> None:
        changed = self.read_environment().items() ^ self.environment.items()
        variables = {os.fsdecode(name) for name, _ in changed}
        running, caller = self.find_lines(), self.find_caller()
        for name in names:
            package, known = name.partition(".")[0], self.known.get(name, {})
            lines = []
            if self.learns_new_modules and package not in SAFE_PACKAGES:
                first_lines = self.lines_of_packages.setdefault(package, running)
                # A part that a package loads for itself on first use counts as imported with it.
                lines = first_lines if caller == package else running
                if not lines and not known:
                    continue
            is_known = known and variables <= set(known.get("variables", ()))
            if not is_known or lines != known.get("lines", []):
                module = {"name": name, "variables": sorted(variables), "lines": lines}
                launcher.report(self.pipe, imported=module)
