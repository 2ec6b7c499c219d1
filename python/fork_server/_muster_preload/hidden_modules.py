"""Keeps the preloaded modules out of a worker's sys.modules until its script imports them.

So the script sees the modules that it would see in a fresh worker, and each import can be checked
against what the script has done up to then.
"""

from __future__ import annotations

import _imp
import gc
import os
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from .learner import Learner
from .records import Record
from .replay import Difference, FileCheck, Replay
from .tracer import PATH_FINDER, Tracer


def compile_hook(folder: str) -> dict[str, CodeType]:
    """Compiles the watcher's hook, which each attempt has in a new folder, once for all workers."""
    code = {}
    for file in os.scandir(folder + "/_muster_watch"):
        with open(file, "rb") as source:
            name = "_muster_watch." + file.name[: -len(".py")]
            code[name] = compile(source.read(), file.path, "exec", dont_inherit=True)
    return code


class Loader:
    """Hands over a preloaded module. In all else it acts as that module's own loader."""

    # The watcher's hook then leaves this loader alone, and is told by reveal() instead.
    name = None

    def __init__(self, hidden: HiddenModules, record: Record) -> None:
        self._hidden, self._record = hidden, record
        self._module = hidden.modules[record.name]
        self._attributes = dict(getattr(self._module, "__dict__", {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_record"].spec.loader, name)

    def create_module(self, spec: Any) -> Any:
        self._hidden.reveal(self._record.name)
        return self._module

    def exec_module(self, module: Any) -> None:
        """Puts back what the import has replaced."""
        for name in {"__spec__", "__loader__"} & self._attributes.keys():
            vars(module)[name] = self._attributes[name]


class HiddenModules:
    """The server makes one after its imports, and each worker calls hide() on its own copy."""

    def __init__(
        self, tracer: Tracer, modules_at_start: set[str], hook_code: dict[str, CodeType]
    ) -> None:
        self.hook_code = hook_code
        self.randomness, self.loggers = tracer.randomness, tracer.loggers
        self.records = dict(tracer.records.by_name)
        self.modules = {n: m for n, m in sys.modules.items() if n not in modules_at_start}
        self.positions = {name: position for position, name in enumerate(self.modules)}
        self.file_check = FileCheck(self.records.values(), tracer.records.stamps)
        # The submodules that are attributes of their packages only because they were preloaded.
        self.attributes: dict[str, tuple[dict[str, Any], str]] = {}
        for name, record in self.records.items():
            package, _, last = name.rpartition(".")
            record.needs.add(package)
            contents = getattr(sys.modules.get(package), "__dict__", {})
            if record.follows_package and contents.get(last, self) is self.modules.get(name):
                self.attributes[name] = contents, last
        for name in modules_at_start:
            self.records.pop(name, None)
        self.replay: Replay
        self.learner: Learner
        self.on_difference: Callable[[Record, str], NoReturn]

    def hide(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)
        for contents, last in self.attributes.values():
            del contents[last]
        sys.meta_path.insert(0, self)

    def rehearse(self) -> None:
        """Touches what reveal() will, so that the kernel copies those pages before the attempt."""
        for record in self.records.values():
            _ = [*record.needs], [[*arguments] for _, _, arguments in record.events]

    def let_go(self) -> None:
        """At the worker's exit, leaves every object for Python to finalise in its usual order."""
        sys.modules.update(
            {n: m for n, m in self.modules.items() if n not in sys.modules and n in self.records}
        )
        for table in (self.records, self.modules, self.attributes, self.loggers.states):
            table.clear()
        gc.unfreeze()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self.hook_code and (spec := PATH_FINDER.find_spec(name, path)):
            spec.loader.get_code = self.hook_code.get
            return spec
        record = self.records.get(name)
        if record is None or record.spec is None or name not in self.modules:
            self.learner.note_search(name, path)
            return None
        # copy.copy() would import a module.
        spec = object.__new__(type(record.spec))
        vars(spec).update(vars(record.spec), loader=Loader(self, record))
        return spec

    def take_with_needs(self, name: str) -> dict[str, Record]:
        taken = {}
        names = {name}
        while names := self.records.keys() & names:
            level = {each: self.records.pop(each) for each in names}
            taken.update(level)
            names = set().union(*[record.needs for record in level.values()])
        return taken

    def reveal(self, name: str) -> None:
        """Does for a module and all that it needs what importing them would do."""
        _imp.acquire_lock()
        try:
            taken = self.take_with_needs(name)
            # Python finalises modules in the reverse of their order in sys.modules.
            names = sorted(filter(self.modules.__contains__, taken), key=self.positions.__getitem__)
            modules = {each: self.modules[each] for each in names}
            self.learner.note_imports(taken)
            self.check_and_replay(taken, modules)
            sys.modules.update(modules)
            for each in taken.keys() & self.attributes.keys():
                contents, last = self.attributes[each]
                contents[last] = modules[each]
            self.randomness.reseed(modules)
            self.loggers.restore(taken.values())
        finally:
            _imp.release_lock()
        for finder in list(sys.meta_path):
            if tell := getattr(type(finder), "note_modules_run_by_muster", None):
                tell(finder, modules)

    def check_and_replay(self, taken: dict[str, Record], modules: dict[str, Any]) -> None:
        try:
            for name in modules.keys() & sys.modules.keys():
                if taken[name].spec is not None and sys.modules[name] is not modules[name]:
                    raise Difference(taken[name], "is replaced by the script")
            self.file_check.check(taken.values())
            self.replay.run(taken.values())
        except Difference as difference:
            # The script may go on, in a `finally` clause for one, and must not load a second copy.
            self.records.update(taken)
            self.on_difference(*difference.args)
