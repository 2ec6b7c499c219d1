"""Gives each forked worker the random seeds of its own that a fresh one has, and finds the modules
that keep a random number or a process id, which every worker would then have in common."""

from __future__ import annotations

import _weakref
import os
import sys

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
# reseed() renews what the first two draw. The rest draw only a name that is private to a process,
# or an id for usage statistics.
MAY_DRAW = (
    "numpy.random.",
    "multiprocessing.process.",
    "torch.distributed._composable.contract.",
    "transformers.utils.hub.",
)


class Randomness:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.states: dict[str, Any] = {}
        # The instances of random.Random that were seeded by the system, by their ids.
        self.unseeded: dict[int, Any] = {}
        self.asked_for_pid: set[Record] = set()
        self.temporary_files: list[str] = []

    def start(self, wrap: Wrap) -> None:
        """server.py imports `random` and `tempfile`, so those are here for every later import."""
        running = self.records.running

        def urandom(real: Any, size: int) -> Any:
            if not (running[-1].name + ".").startswith(MAY_DRAW):
                self.records.refuse("draws a random number while it is imported")
            return real(size)

        def getpid(real: Any) -> Any:
            self.asked_for_pid.add(running[-1])
            return real()

        def seed(real: Any, generator: Any, a: Any = None, *more: Any, **options: Any) -> None:
            self.unseeded[id(generator)] = _weakref.ref(generator) if a is None else lambda: None
            real(generator, a, *more, **options)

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

    def note_generator(self, name: str) -> None:
        self.states[name] = STATE_READERS[name](sys.modules[name])

    def finish_module(self, record: Record) -> None:
        if record.name in STATE_READERS:
            self.note_generator(record.name)
        if record in self.asked_for_pid:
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
        return None

    def reseed(self) -> None:
        """Python itself reseeds the generator of the `random` module after a fork."""
        modules: Any = sys.modules
        for generator in filter(None, (each() for each in self.unseeded.values())):
            generator.seed()
        if "numpy.random" in modules:
            modules["numpy.random"].seed()
        if "torch" in modules:
            # torch.seed() would give the GPUs' generators the same seed.
            modules["torch"].default_generator.seed()
        if process := modules.get("multiprocessing.process"):
            process.current_process().authkey = os.urandom(32)
        if tempfile := modules.get("tempfile"):
            # The script may yet set TMPDIR.
            tempfile.tempdir = None
