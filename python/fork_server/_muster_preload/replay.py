"""Checks that an import in this worker would have gone as it did in the server, and then does what
it did there: it sets variables, prints, and registers exit handlers."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import Any

from .records import Record, is_users, location_of
from .variables import SET_EARLIER, describe_read, value_of, with_prefix

PATH_FINDER: Any = sys.modules["_frozen_importlib_external"].PathFinder


class Difference(Exception):
    """Its arguments are the module that would have been imported differently, and why."""


class PathCheck:
    """Finds a module that the worker's sys.path leads to another file than the server's did."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.installed = [entry for entry in sys.path if not is_users(entry)]
        self.locations = {each.name: location_of(each.spec) for each in records if each.spec}
        self.users = {name for name, file in self.locations.items() if file and is_users(file)}

    def check(self, records: Iterable[Record]) -> None:
        doubtful = set(self.users)
        others = [entry for entry in sys.path if entry not in self.installed]
        doubts_all = [entry for entry in sys.path if entry in self.installed] != self.installed
        for entry in others:
            try:
                doubtful.update(name.partition(".")[0] for name in os.listdir(entry or "."))
            except NotADirectoryError:
                doubts_all = True
            except (OSError, TypeError):
                continue
        for record in records:
            if "." in record.name or not (doubts_all or record.name in doubtful):
                continue
            location = self.locations.get(record.name)
            # Python finds its built-in modules first, whatever the path.
            if record.name in self.locations and location is None:
                continue
            found = PATH_FINDER.find_spec(record.name)
            # A folder that merely has the name of a missing module is not that module.
            if found is not None and found.has_location and found.origin != location:
                raise Difference(record, f"is another file for the script, {found.origin}")


class Replay:
    """Each method but run() handles one kind of a Record's events."""

    def __init__(self, start_environment: dict[str, str]) -> None:
        self.start_environment = start_environment

    def run(self, records: Iterable[Record]) -> None:
        events = sorted((*event, record) for record in records for event in record.events)
        # Nothing is printed or registered for an import that may turn out to differ.
        for kinds in (("read", "search", "write"), ("output", "path", "call")):
            for _, kind, arguments, record in events:
                if kind in kinds and (name := getattr(self, kind)(*arguments)):
                    raise Difference(record, describe_read(name, SET_EARLIER))

    def read(self, name: str, value: str | None, was_set_by_module: bool) -> str | None:
        """Returns `name` if the variable has another value here."""
        now = value_of(name)
        is_same = now == value or (was_set_by_module and now == self.start_environment.get(name))
        return None if is_same else name

    def search(self, prefix: str, found: dict[str, str], set_by_modules: set[str]) -> str | None:
        names = sorted(found.keys() | with_prefix(prefix).keys())
        return next((n for n in names if self.read(n, found.get(n), n in set_by_modules)), None)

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

    def call(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        function(*arguments, **options)
