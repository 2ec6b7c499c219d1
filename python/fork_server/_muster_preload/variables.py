"""Records which environment variables each module reads and sets while it is imported. A few other
things that a script may change before an import are treated as variables too.

Python's reads go through os.environ. Those of native code are logged by the library that is built
from launcher/preload/getenv_log/.
"""

from __future__ import annotations

import _weakref
import os
import sys

from .records import Records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

ENVIRON: Any = type(os.environ)
REAL_METHODS = {
    name: getattr(ENVIRON, name)
    for name in ("__getitem__", "__setitem__", "__delitem__", "__iter__")
}
# These copy the environment only to pass it to a program such as `ldconfig`.
RUN_PROGRAMS = ("subprocess", "platform", "ctypes.util")
# An OpenMP runtime asks for a few of its variables by name, and searches `environ` for the rest.
OPENMP_PREFIXES = ("OMP_", "GOMP_", "KMP_")
# A loop may leave this many names in its variables.
NAMES_LEFT_BY_LOOPS = 2
SET_EARLIER = "the script or another module sets"
AFFINITY = "the CPU affinity"
STREAMS = ("stdout", "stderr")
# How to read each of those other things.
SETTINGS: dict[str, Callable[[], str]] = {
    "sys.stdout": lambda: str(id(sys.stdout)),
    "sys.stderr": lambda: str(id(sys.stderr)),
    "sys.argv": lambda: repr(list.copy(sys.argv)[1:] if isinstance(sys.argv, list) else None),
    AFFINITY: lambda: repr(sorted(os.sched_getaffinity(0))),
}


def describe_read(name: str, which: str) -> str:
    return f"reads {name}, which {which}, while it is imported"


def value_of(name: str) -> str | None:
    if name in SETTINGS:
        return SETTINGS[name]()
    value = os.environ._data.get(os.fsencode(name))  # type: ignore[attr-defined]
    return None if value is None else os.fsdecode(value)


def with_prefix(prefix: str) -> dict[str, str | None]:
    names = REAL_METHODS["__iter__"](os.environ)
    return {name: value_of(name) for name in names if name.startswith(prefix)}


def count_stream_references() -> dict[str, int]:
    return {"sys." + name: sys.getrefcount(getattr(sys, name)) for name in STREAMS}


class Search:
    """One loop over the environment. The usual kind keeps only the names with some prefix."""

    def __init__(self) -> None:
        self.prefixes: set[str] = set()
        self.names: set[str] = set()
        self.given: list[Any] = []

    def is_selective(self) -> bool:
        kept = (name for name in (each() for each in self.given) if name is not None)
        others = [name for name in kept if not str.startswith(name, tuple(self.prefixes))]
        return bool(self.prefixes) and len(others) <= NAMES_LEFT_BY_LOOPS


class Name(str):
    """A variable's name that tells its Search what it was compared with."""

    search: Search
    __hash__ = str.__hash__

    def startswith(self, prefix: Any, *positions: Any) -> bool:
        self.search.prefixes.update([prefix] if isinstance(prefix, str) else prefix)
        return str.startswith(self, prefix, *positions)

    def __eq__(self, other: object) -> bool:
        if type(other) is str:
            self.search.names.add(other)
        return str.__eq__(self, other)


class VariableTracer:
    def __init__(self, records: Records, native_log: int) -> None:
        self.records = records
        self.native_log = native_log
        self.log_position = os.fstat(native_log).st_size
        if self.log_position == 0:
            raise RuntimeError("the library that logs calls of getenv() could not be loaded")
        # Those that differ between workers, and those that the script sets before this import.
        self.varying: set[str] = set()
        self.set_by_script: set[str] = set()
        self.set_by_modules: set[str] = set()
        self.searches: list[tuple[int, Search]] = []
        self.stream_references: dict[str, int] = {}

    def start(self) -> None:
        self.stream_references = count_stream_references()
        self.log_position = os.fstat(self.native_log).st_size

        def get(environ: Any, name: Any) -> Any:
            if type(name) is not Name and isinstance(name, (str, bytes)):
                self.note_read(os.fsdecode(name))
            return REAL_METHODS["__getitem__"](environ, name)

        def put(environ: Any, name: Any, value: Any) -> None:
            self.read_native_log()
            REAL_METHODS["__setitem__"](environ, name, value)
            self.note_write(os.fsdecode(name))

        def delete(environ: Any, name: Any) -> None:
            get(environ, name)
            self.read_native_log()
            REAL_METHODS["__delitem__"](environ, name)
            self.note_write(os.fsdecode(name))

        ENVIRON.__getitem__, ENVIRON.__setitem__, ENVIRON.__delitem__ = get, put, delete
        ENVIRON.__iter__ = lambda environ: self.search(environ)

    def stop(self) -> None:
        for name, method in REAL_METHODS.items():
            setattr(ENVIRON, name, method)

    def search(self, environ: Any) -> Iterator[str]:
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__") in (__name__, "os", "collections.abc"):
            caller = caller.f_back
        search = Search()
        if environ is not os.environ:
            self.records.refuse("reads the whole environment while it is imported")
        if caller.f_globals.get("__name__") not in RUN_PROGRAMS:
            self.searches.append((len(self.records.running), search))
        for text in REAL_METHODS["__iter__"](environ):
            name = Name(text)
            name.search = search
            search.given.append(_weakref.ref(name))
            yield name

    def finish_module(self) -> None:
        """Judges the loops over the environment that the running module has made."""
        while self.searches and self.searches[-1][0] >= len(self.records.running):
            _, search = self.searches.pop()
            if not search.is_selective():
                self.records.refuse("reads the whole environment while it is imported")
            for name in search.names:
                self.note_read(name)
            for prefix in search.prefixes:
                self.note_prefix(prefix)

    def read_native_log(self) -> None:
        prefixes: set[str] = set()
        while text := os.pread(self.native_log, 1 << 16, self.log_position):
            text = text[: text.rfind(b"\0") + 1] or text
            self.log_position += len(text)
            for name in set(os.fsdecode(text).split("\0")[:-1]):
                self.note_read(name)
                prefixes.update(filter(name.startswith, OPENMP_PREFIXES))
                # A library that asks for this also counts the CPUs that it may use.
                if name.endswith("_NUM_THREADS"):
                    self.note_read(AFFINITY)
        for prefix in prefixes:
            self.note_prefix(prefix)

    def find_kept_streams(self) -> None:
        """Notes a module that keeps sys.stdout or sys.stderr, as a logging handler does."""
        earlier, self.stream_references = self.stream_references, count_stream_references()
        for name, count in self.stream_references.items():
            # A Thread keeps sys.stderr only in case that is gone when it has an error to print.
            if count > earlier[name] and self.records.running[-1].name != "threading":
                self.check(name)
                self.records.add_event("stream", name, value_of(name))

    def check(self, name: str) -> None:
        if name in self.varying:
            self.records.refuse(describe_read(name, "differs between ranks or attempts"))
        if name in self.set_by_script and name not in self.set_by_modules:
            self.records.refuse(describe_read(name, SET_EARLIER), name)

    def note_read(self, name: str) -> None:
        self.check(name)
        self.records.add_event("read", name, value_of(name))

    def note_prefix(self, prefix: str) -> None:
        for name in sorted(self.varying | self.set_by_script):
            if name.startswith(prefix):
                self.check(name)
        self.records.add_event("search", prefix, with_prefix(prefix))

    def note_write(self, name: str) -> None:
        self.set_by_modules.add(name)
        self.records.add_event("write", name, value_of(name))
