"""Imports the modules that the launcher names, and takes back each import that must not be shared.

An import cannot be undone, so each is made in a new child. If all is well that child goes on as the
server and its parent exits. Otherwise the child exits and the parent goes on.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
from typing import Any, NoReturn

from . import launcher
from .arguments import Arguments
from .hazards import ProcessState, mappings
from .opening_imports import OpeningImports, file_of_key
from .records import Record, is_installed, location_of
from .tracer import Tracer

IMPORTED = b"imported"


def script_folder(command: list[str]) -> str | None:
    """Returns what Python will put first on the path when it runs the script."""
    if command[2] != "-m" and (os.path.isdir(command[2]) or command[2].endswith((".zip", ".pyz"))):
        return os.path.abspath(command[2])
    if getattr(sys.flags, "safe_path", False):
        return None
    return os.getcwd() if command[2] == "-m" else os.path.dirname(os.path.realpath(command[2]))


def format_failure(error: BaseException) -> str:
    """Returns the traceback that the script would have got, without the frames of the import."""
    described = traceback.TracebackException.from_exception(error)
    link: Any = described
    while link is not None:
        link.stack[:] = [
            frame
            for frame in link.stack
            if "importlib._bootstrap" not in frame.filename
            and "/_muster_preload/" not in frame.filename
        ]
        link = link.__cause__ or link.__context__
    return "".join(described.format())[-launcher.TEXT_LENGTH_MAX :]


class Importer:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.name = ""
        self.answer = -1
        self.arguments_vary = False
        # A package that is installed later may be one that an import looked for.
        for folder in filter(is_installed, sys.path):
            tracer.records.watch_file(folder)

    def import_all(self, command: dict[str, Any]) -> None:
        tracer = self.tracer
        tracer.records.on_hazard = self.refuse
        tracer.allows_users_code = command.get("allows_users_code", False)
        tracer.variables.varying = set(command["varying_variables"])
        tracer.banned.update({each["culprit"]: each["reason"] for each in command.get("bans", ())})
        if loaded := tracer.banned.keys() & sys.modules.keys():
            name = min(loaded)
            raise RuntimeError(f"it needs {name}, which {tracer.banned[name]}")
        path = list(sys.path)
        sys.path[:0] = filter(None, [script_folder(launcher.words_of(command["worker_command"]))])
        self.arguments_vary = command.get("arguments_vary", False)
        opening_imports = OpeningImports()
        for module in command.get("modules", ()):
            name, lines = module["name"], module.get("lines", [])
            is_wanted = tracer.allows_users_code or opening_imports.lead_to(name, lines)
            if is_wanted and name not in sys.modules:
                launcher.send(importing=name)
                # An edit may take the import away before the next attempt.
                for line in lines:
                    tracer.records.watch_file(file_of_key(line))
                tracer.variables.set_by_script = set(module.get("variables", ()))
                self.import_in_child(name)
        for _, file in mappings():
            if ".so" in file and file.startswith("/"):
                tracer.records.watch_file(file)
        sys.path[:] = path
        tracer.loggers.save()
        # A worker's collections would otherwise copy every page that holds an object.
        gc.freeze()

    def import_in_child(self, name: str) -> None:
        self.name = name
        answers, self.answer = os.pipe()
        child = os.fork()
        os.close(answers if child == 0 else self.answer)
        if child == 0:
            return self.try_import()
        answer = os.read(answers, 4096)
        os.close(answers)
        if answer == IMPORTED:
            os._exit(0)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        if not answer:
            reason = "ends the process that imports it"
            return launcher.send(refusal={"module": name, "culprit": name, "reason": reason})
        culprit, _, reason = os.fsdecode(answer).partition(" ")
        self.tracer.banned[culprit] = reason
        return None

    def try_import(self) -> None:
        state = ProcessState()
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())
        arguments = Arguments(self.tracer, self.arguments_vary)
        arguments.count_references()
        try:
            self.tracer.run(self.name, lambda: arguments.put_back() or state.find_change())
        except BaseException as error:
            launcher.send(failure={"module": self.name, "traceback": format_failure(error)})
            self.leave(self.name, "fails to import")
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        os.write(self.answer, IMPORTED)
        os.close(self.answer)

    def refuse(self, culprit: Record, reason: str, variable: str) -> NoReturn:
        refusal = {"module": self.name, "culprit": culprit.name, "reason": reason}
        launcher.send(refusal={**refusal, "variable": variable, "file": location_of(culprit.spec)})
        self.leave(culprit.name, reason)

    def leave(self, culprit: str, reason: str) -> NoReturn:
        os.write(self.answer, os.fsencode(f"{culprit} {reason}"))
        os._exit(0)
