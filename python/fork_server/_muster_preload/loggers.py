"""Keeps what a script does to logging before an import from reaching that import's loggers.

They exist from the start in a forked worker, so `logging.config.dictConfig()` would disable them.
"""

from __future__ import annotations

import sys

from .records import Record, Records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def list_loggers() -> dict[str, Any]:
    root = getattr(sys.modules.get("logging"), "Logger", None)
    loggers: dict[str, Any] = getattr(getattr(root, "manager", None), "loggerDict", {})
    return loggers


class Loggers:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.owners: dict[str, Record] = {}
        # Each module's loggers, with their settings as the imports have left them.
        self.states: dict[Record, list[tuple[Any, ...]]] = {}

    def collect(self) -> None:
        """Gives the running module the loggers that have been made since the last call."""
        loggers = list_loggers()
        if len(loggers) != len(self.owners):
            self.owners.update(
                dict.fromkeys(loggers.keys() - self.owners, self.records.running[-1])
            )

    def save(self) -> None:
        self.states.clear()
        for name, logger in list_loggers().items():
            if name in self.owners and hasattr(logger, "handlers"):
                state = logger, logger.disabled, logger.level, logger.propagate, logger.handlers[:]
                self.states.setdefault(self.owners[name], []).append(state)

    def restore(self, records: Iterable[Record]) -> None:
        """Does to the modules' loggers what their imports did, and leaves other settings alone."""
        for record in self.states.keys() & records:
            for logger, disabled, level, propagate, handlers in self.states[record]:
                logger.disabled = disabled
                logger.propagate = logger.propagate and propagate
                if level and logger.level != level:
                    logger.setLevel(level)
                logger.handlers += [each for each in handlers if each not in logger.handlers]
