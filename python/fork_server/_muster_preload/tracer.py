"""Imports a module, and keeps a Record of it and of each module that it loads."""

from __future__ import annotations

import builtins
import os
import sys

from .file_use import watch_file_use
from .hazards import Resources
from .loggers import Loggers
from .randomness import Randomness
from .records import Records, is_users, location_of
from .variables import VariableTracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BOOTSTRAP: Any = sys.modules["_frozen_importlib"]
PATH_FINDER: Any = sys.modules["_frozen_importlib_external"].PathFinder
REAL_IMPORT: Any = builtins.__import__
REAL_FIND_AND_LOAD = BOOTSTRAP._find_and_load
REAL_LOAD = BOOTSTRAP._load_unlocked
# Warnings skip the frames of a file with such a name, as they skip those of importlib itself.
INTERNAL_FILE = "<muster's importlib._bootstrap>"


def internal(function: Any) -> Any:
    function.__code__ = function.__code__.replace(co_filename=INTERNAL_FILE)
    return function


def is_lazy(module: Any) -> bool:
    return "__getattr__" in getattr(module, "__dict__", ()) or hasattr(type(module), "__getattr__")


class Tracer:
    def __init__(self, folder: str, native_log: int) -> None:
        self.records = Records()
        self.variables = VariableTracer(self.records, native_log)
        self.randomness = Randomness(self.records)
        self.loggers = Loggers(self.records)
        # Why each of these modules must not be loaded.
        self.banned: dict[str, str] = {}
        self.allows_users_code = True
        self.known_names = set(sys.modules)
        self.known_path: list[str] = []
        # What each module prints is kept in these, by the descriptor that it is meant for.
        self.outputs = {
            stream: os.open(f"{folder}/output-{stream}", os.O_RDWR | os.O_CREAT)
            for stream in (1, 2)
        }
        # The packages that load their contents on first use, with the names that they began with.
        self.lazy_packages: dict[str, set[str]] = {}
        # What wrap() has replaced: the owner, the name and the function.
        self.wrapped: list[tuple[Any, str, Any]] = []

    def run(self, name: str, find_change: Callable[[], str | None]) -> None:
        """Imports `name`, and refuses it if `find_change` then gives a reason."""
        records = self.records
        streams = {stream: os.dup(stream) for stream in self.outputs}
        self.known_path = list(sys.path)
        for stream, file in self.outputs.items():
            os.dup2(file, stream)
        self.randomness.start(self.wrap)
        self.variables.start()
        self.wrap(sys.modules["atexit"], "register", self.register_exit_handler)
        builtins.__import__ = self.traced_import
        BOOTSTRAP._find_and_load, BOOTSTRAP._load_unlocked = self.find_and_load, self.load
        sys.meta_path.insert(0, self)
        records.running.append(records.get(name))
        try:
            REAL_IMPORT(name)
            self.drop_lazy_attributes()
            self.known_names &= sys.modules.keys()
            self.collect()
        finally:
            sys.meta_path.remove(self)
            builtins.__import__ = REAL_IMPORT
            BOOTSTRAP._find_and_load, BOOTSTRAP._load_unlocked = REAL_FIND_AND_LOAD, REAL_LOAD
            self.variables.stop()
            while self.wrapped:
                setattr(*self.wrapped.pop())
            for stream, saved in streams.items():
                os.dup2(saved, stream)
                os.close(saved)
            records.running.clear()
            watch_file_use(records)
        if reason := self.randomness.find_change() or find_change():
            records.on_hazard(records.get(name), reason, "")

    def wrap(self, owner: Any, name: str, wrapper: Any) -> None:
        """Has `wrapper` called in place of a function, with that function as its first argument.
        A module that keeps what it finds there gets the plain function's effect after the trace."""
        real = getattr(owner, name)

        def call(*arguments: Any, **options: Any) -> Any:
            if self.records.running:
                return wrapper(real, *arguments, **options)
            return real(*arguments, **options)

        self.wrapped.append((owner, name, real))
        setattr(owner, name, call)

    @internal
    def traced_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = REAL_IMPORT(name, globals, locals, fromlist, level)
        if not self.records.running:
            return module
        if level > 0:
            name = BOOTSTRAP._resolve_name(name, BOOTSTRAP._calc___package__(globals), level)
        needs = self.records.running[-1].needs
        needs.add(name)
        if fromlist and "__path__" in (contents := getattr(module, "__dict__", {})):
            for each in contents.get("__all__", ()) if "*" in fromlist else fromlist:
                if f"{name}.{each}" in sys.modules:
                    needs.add(f"{name}.{each}")
                elif each in contents and each not in self.lazy_packages.get(name, contents):
                    needs.add(str(getattr(contents[each], "__module__", name)))
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Notes a module that asks whether another exists, as in `importlib.util.find_spec()`."""
        if path is None and self.records.running and name not in self.records.running[-1].needs:
            self.records.running[-1].searches[name] = location_of(PATH_FINDER.find_spec(name))

    @internal
    def find_and_load(self, name: str, import_: Any) -> Any:
        self.records.running[-1].needs.add(name)
        self.records.get(name)
        return REAL_FIND_AND_LOAD(name, import_)

    @internal
    def load(self, spec: Any) -> Any:
        records = self.records
        self.collect()
        record = records.get(spec.name)
        package = spec.name.rpartition(".")[0]
        record.spec = spec
        record.follows_package = bool(package) and records.get(package) not in records.running
        records.running.append(record)
        self.known_names.add(spec.name)
        self.check_source(spec)
        resources = None if package else Resources()
        try:
            watch_file_use(records)
            module = REAL_LOAD(spec)
            if is_lazy(module) and spec.submodule_search_locations is not None:
                self.lazy_packages[spec.name] = set(getattr(module, "__dict__", ()))
            self.randomness.finish_module(record)
            return module
        finally:
            if spec.name not in sys.modules:
                self.known_names.discard(spec.name)
            self.collect()
            self.variables.finish_module()
            if reason := resources and resources.find_new():
                records.refuse(reason)
            records.running.pop()
            watch_file_use(records)

    def check_source(self, spec: Any) -> None:
        if spec.name in self.banned:
            self.records.refuse(self.banned[spec.name])
        if location := location_of(spec):
            if not self.allows_users_code and is_users(location):
                self.records.refuse("is your own code")
            # A module in a zip file changes with that file.
            self.records.watch_file(getattr(spec.loader, "archive", None) or location)

    def collect(self) -> None:
        """Gives the running module whatever has happened since the last call."""
        records = self.records
        self.variables.read_native_log()
        self.variables.find_kept_streams()
        self.loggers.collect()
        for stream, file in self.outputs.items():
            if size := os.lseek(file, 0, os.SEEK_CUR):
                records.add_event("output", stream, os.pread(file, size, 0))
                os.lseek(file, 0, os.SEEK_SET)
        if sys.path != self.known_path:
            for index, entry in enumerate(sys.path):
                if entry not in self.known_path:
                    records.add_event("path", entry, index == 0)
            for entry in self.known_path:
                if entry not in sys.path:
                    records.add_event("path_removed", entry)
            self.known_path = list(sys.path)
        if len(sys.modules) != len(self.known_names):
            for name in sys.modules.keys() - self.known_names:
                records.running[-1].needs.add(records.get(name).name)
                self.known_names.add(name)
            self.known_names &= sys.modules.keys()

    def register_exit_handler(self, real: Any, /, *arguments: Any, **options: Any) -> Any:
        """Puts off a handler that a module registers itself until a worker imports that module."""
        caller = sys._getframe(2).f_globals.get("__name__")
        record = next((each for each in self.records.running if each.name == caller), None)
        if record is None:
            return real(*arguments, **options)
        self.records.add_event("call", real, arguments, options, record=record)
        return arguments[0]

    def drop_lazy_attributes(self) -> None:
        """Makes lazy packages forget what they have loaded, so that a worker's first use of such a
        name is an import, as it is in a fresh worker."""
        for package, first_names in self.lazy_packages.items():
            module = sys.modules.get(package)
            contents = getattr(module, "__dict__", {})
            for name in contents.keys() - first_names:
                if f"{package}.{name}" in sys.modules:
                    continue
                value = contents.pop(name)
                try:
                    is_loaded_again = getattr(module, name) is value
                except Exception:
                    is_loaded_again = False
                if is_loaded_again:
                    contents.pop(name, None)
                else:
                    contents[name] = value
