"""Checks that an import in this worker would have gone as it did in the server, and then does what
it did there: it sets variables, prints, and registers exit handlers."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .records import Record, is_installed, is_users, location_of, stamp_of
from .tracer import PATH_FINDER
from .variables import SET_EARLIER, describe_read, value_of, with_prefix


class Difference(Exception):
    """Its arguments are the module that would have been imported differently, and why."""


class FileCheck:
    """Finds a module whose file has changed, or that the worker's sys.path leads to another file
    than the server's did."""

    def __init__(self, records: Iterable[Record], stamps: dict[str, Any]) -> None:
        self.installed = [entry for entry in sys.path if not is_users(entry)]
        self.stamps = stamps
        self.folders = [folder for folder in self.installed if is_installed(folder)]
        self.locations = {each.name: location_of(each.spec) for each in records if each.spec}
        self.users = {name for name, file in self.locations.items() if file and is_users(file)}

    def has_changed(self, path: str) -> bool:
        return path in self.stamps and stamp_of(path) != self.stamps[path]

    def find_doubtful_names(self) -> set[str] | None:
        """Returns the top-level names that may lead elsewhere now, or None if any may."""
        is_reordered = [entry for entry in sys.path if entry in self.installed] != self.installed
        if is_reordered or any(map(self.has_changed, self.folders)):
            return None
        names = set(self.users)
        for entry in (entry for entry in sys.path if entry not in self.installed):
            try:
                names.update(name.partition(".")[0] for name in os.listdir(entry or "."))
            except NotADirectoryError:
                return None
            except (OSError, TypeError):
                continue
        return names

    def check(self, records: Iterable[Record]) -> None:
        doubtful = self.find_doubtful_names()

        def find_other_file(name: str, location: str | None) -> str | None:
            found = PATH_FINDER.find_spec(name) if doubtful is None or name in doubtful else None
            # A folder that merely has the name of a missing module is not that module.
            is_other = found is not None and found.has_location and found.origin != location
            return found.origin if found and is_other else None

        for record in records:
            location = self.locations.get(record.name)
            # The folder of a namespace package changes whenever Python caches bytecode in it.
            if location and record.spec.has_location and self.has_changed(location):
                raise Difference(record, "has changed since the fork server imported it")
            # Python finds its built-in modules first, whatever the path.
            is_built_in = record.name in self.locations and location is None
            is_searched_for = "." not in record.name and not is_built_in
            if other := is_searched_for and find_other_file(record.name, location):
                raise Difference(record, f"is another file for the script, {other}")
            for name, found_before in record.searches.items():
                if other := find_other_file(name, found_before):
                    raise Difference(record, f"looks for {name}, which the script has as {other}")


class Replay:
    """Each method but run() handles one kind of a Record's events."""

    def __init__(self, on_old_stream: Callable[[Record, str], None]) -> None:
        self.on_old_stream = on_old_stream
        self.added_paths: set[str] = set()

    def run(self, records: Iterable[Record]) -> None:
        events = sorted((*event, record) for record in records for event in record.events)
        # Nothing is printed or registered for an import that may turn out to differ.
        for kinds in (("read", "search", "write"), ("output", "path", "path_removed", "call")):
            for _, kind, arguments, record in events:
                if kind in kinds and (name := getattr(self, kind)(*arguments)):
                    raise Difference(record, describe_read(name, SET_EARLIER))
        for _, kind, arguments, record in events:
            if kind == "stream" and (name := self.read(*arguments)):
                return self.on_old_stream(record, describe_read(name, SET_EARLIER))
        return None

    def read(self, name: str, value: str | None) -> str | None:
        """Returns `name` if the variable has another value here."""
        return None if value_of(name) == value else name

    def search(self, prefix: str, found: dict[str, str]) -> str | None:
        names = sorted(found.keys() | with_prefix(prefix).keys())
        return next((name for name in names if self.read(name, found.get(name))), None)

    def write(self, name: str, value: str | None) -> None:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    def output(self, stream: int, text: bytes) -> None:
        with contextlib.suppress(OSError), open(stream, "wb", closefd=False) as file:
            file.write(text)

    def path(self, entry: str, is_first: bool) -> None:
        if entry not in sys.path:
            sys.path.insert(0 if is_first else len(sys.path), entry)
            self.added_paths.add(entry)

    def path_removed(self, entry: str) -> None:
        if entry in self.added_paths and entry in sys.path:
            sys.path.remove(entry)

    def call(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        function(*arguments, **options)
