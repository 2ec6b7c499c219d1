"""Stands in for sys.argv during an import, to find the modules that use the arguments."""

from __future__ import annotations

import sys
from typing import Any

from .tracer import Tracer
from .variables import describe_read


class Arguments(list):  # type: ignore[type-arg]
    def __init__(self, tracer: Tracer, differ_between_ranks: bool) -> None:
        super().__init__(sys.argv)
        self.tracer = tracer
        self.differ_between_ranks = differ_between_ranks
        self.real = sys.argv
        sys.argv = self
        self.references = 0

    def count_references(self) -> None:
        """Call it just before the import."""
        self.references = sys.getrefcount(self)

    def note_read(self) -> None:
        if not self.tracer.records.running:
            return
        if self.differ_between_ranks:
            self.tracer.records.refuse(describe_read("sys.argv", "differs between ranks"))
        self.tracer.variables.note_read("sys.argv")

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.note_read()
        return super().__getitem__(index)

    def put_back(self) -> str | None:
        """Returns words that follow the name of a module that has changed or kept this list."""
        is_changed = sys.argv is not self or list.__ne__(self, self.real)
        is_kept = sys.getrefcount(self) > self.references
        sys.argv = self.real
        return "changes or keeps sys.argv while it is imported" if is_changed or is_kept else None


def traced(name: str) -> Any:
    def method(self: Arguments, *arguments: Any) -> Any:
        self.note_read()
        return getattr(list, name)(self, *arguments)

    return method


for _name in ("__iter__", "__contains__", "__repr__", "index", "count", "copy"):
    setattr(Arguments, _name, traced(_name))
