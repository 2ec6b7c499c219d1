"""Gives each forked worker the random seeds of its own that a fresh one has, and finds the modules
that keep a random number or a process id, which every worker would then have in common."""

from __future__ import annotations

import _weakref
import os
import sys
import time

from .records import Record, Records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Wrap = Callable[[Any, str, Any], None]

# How to read the state of each global generator.
STATE_READERS: dict[str, Callable[[Any], Any]] = {
    "random": lambda random: random.getstate(),
    "numpy.random": lambda random: [repr(random.get_state()[1].tolist()), random.get_state()[2:]],
    "torch": lambda torch: torch.default_generator.get_state().tolist(),
}
# reseed() renews what the first two draw. The rest draw only a name that no other process uses,
# an id for usage statistics, or the order in which to try some rules.
MAY_DRAW = (
    "numpy.random.",
    "multiprocessing.process.",
    "joblib._multiprocessing_helpers.",
    "sympy.core.",
    "torch.distributed._composable.contract.",
    "transformers.utils.hub.",
)
DRAWS = "draws a random number while it is imported"
UNITS_IN_A_SECOND = (1, 10**3, 10**6, 10**9)


def may_draw(module: str) -> bool:
    return (module + ".").startswith(MAY_DRAW)


def is_time_of_day(seed: Any) -> bool:
    """Returns whether a seed is the present time, in seconds or in a fraction of them."""
    is_number = type(seed) in (int, float)
    return is_number and any(abs(seed - int(time.time()) * n) < 60 * n for n in UNITS_IN_A_SECOND)


class Randomness:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.states: dict[str, Any] = {}
        # The instances of random.Random that were seeded by the system, by their ids. Each has a
        # weak reference, the module that made it, and its first state.
        self.unseeded: dict[int, tuple[Any, str, Any]] = {}
        self.asked_for_pid: set[Record] = set()
        self.temporary_files: list[str] = []

    def start(self, wrap: Wrap) -> None:
        """server.py imports `random` and `tempfile`, so those are here for every later import."""
        running = self.records.running

        def urandom(real: Any, size: int) -> Any:
            if not may_draw(running[-1].name):
                self.records.refuse(DRAWS)
            return real(size)

        def getpid(real: Any) -> Any:
            self.asked_for_pid.add(running[-1])
            return real()

        def seed(real: Any, generator: Any, a: Any = None, *more: Any, **options: Any) -> None:
            if is_time_of_day(a):
                self.records.refuse("seeds a generator with the time while it is imported")
            real(generator, a, *more, **options)
            self.unseeded.pop(id(generator), None)
            # tempfile makes a new generator for each process by itself.
            if a is None and sys._getframe(3).f_globals.get("__name__") != "tempfile":
                made = _weakref.ref(generator), running[-1].name, generator.getstate()
                self.unseeded[id(generator)] = made

        def make_file(real: Any, *arguments: Any, **options: Any) -> Any:
            made = real(*arguments, **options)
            self.temporary_files.append(made[1] if isinstance(made, tuple) else made)
            return made

        wrap(os, "urandom", urandom)
        wrap(os, "getpid", getpid)
        if "random" in sys.modules and "tempfile" in sys.modules:
            wrap(sys.modules["random"], "_urandom", urandom)
            wrap(sys.modules["random"].Random, "seed", seed)
            wrap(sys.modules["tempfile"], "mkdtemp", make_file)
            wrap(sys.modules["tempfile"], "_mkstemp_inner", make_file)
        for name in STATE_READERS.keys() & sys.modules.keys():
            self.note_generator(name)
        # A module may have had its generator seeded again at the last fork.
        for key, (reference, owner, _) in self.unseeded.items():
            if (generator := reference()) is not None:
                self.unseeded[key] = reference, owner, generator.getstate()

    def note_generator(self, name: str) -> None:
        self.states[name] = STATE_READERS[name](sys.modules[name])

    def finish_module(self, record: Record) -> None:
        if record.name in STATE_READERS:
            self.note_generator(record.name)
        if record in self.asked_for_pid and not may_draw(record.name):
            pid = os.getpid()
            for value in list(getattr(sys.modules.get(record.name), "__dict__", {}).values()):
                if (type(value) is int and value == pid) or (
                    type(value) is str and str(pid) in value
                ):
                    self.records.refuse("keeps the id of the process that imports it")

    def find_change(self) -> str | None:
        if any(map(os.path.exists, self.temporary_files)):
            return "makes a temporary file or folder while it is imported"
        for name, state in self.states.items():
            if STATE_READERS[name](sys.modules[name]) != state:
                return f"seeds or draws from {name}'s generator while it is imported"
        for reference, owner, state in self.unseeded.values():
            generator = None if may_draw(owner) else reference()
            if generator is not None and generator.getstate() != state:
                self.records.on_hazard(self.records.get(owner), DRAWS, "")
        return None

    def reseed(self, modules: dict[str, Any]) -> None:
        """Call it when a process first imports these modules, which may be a worker's child. Python
        itself reseeds the generator of the `random` module after a fork."""
        for reference, owner, _ in self.unseeded.values():
            if owner in modules and (generator := reference()) is not None:
                generator.seed()
        if "numpy.random" in modules:
            modules["numpy.random"].seed()
        if "torch" in modules:
            # torch.seed() would give the GPUs' generators the same seed.
            modules["torch"].default_generator.seed()

    def reset_library(self) -> None:
        """Call it in each new worker."""
        modules: Any = sys.modules
        if process := modules.get("multiprocessing.process"):
            process.current_process().authkey = os.urandom(32)
        if tempfile := modules.get("tempfile"):
            # The script may yet set TMPDIR.
            tempfile.tempdir = None
