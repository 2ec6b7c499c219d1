"""Decides whether a script is sure to import a module before it does any work.

An import may change other modules, as one that sets PyTorch's default type does, and preloading
cannot hide that. So `auto` preloads only what the script's opening imports lead to. A worker notes
the lines of the user's code that led to an import. The server later looks for those lines in the
files as they are by then.
"""

from __future__ import annotations

import ast
import binascii
import os
from collections.abc import Iterator

# These two leave other packages as they are, so they are preloaded wherever they are imported.
SAFE_PACKAGES = ("numpy", "torch")
# A script uses these to prepare for its imports, so calling them does not count as work.
SET_UP_MODULES = ("dotenv", "faulthandler", "logging", "os", "pathlib", "site", "sys", "warnings")
MAIN_TEST = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)


def read_source(file: str) -> bytes:
    # Reading a pipe would take the script away from Python.
    if not os.path.isfile(file):
        return b""
    with open(file, "rb") as source:
        return source.read()


def key_of_line(file: str, text: bytes) -> str:
    """Identifies a line wherever it moves in its file, without holding its text."""
    return f"{binascii.crc32(text.strip())} {file}"


def file_of_key(key: str) -> str:
    return key.partition(" ")[2]


def flatten(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements that run unconditionally, also from `try` and from a main block."""
    for statement in body:
        is_main_block = isinstance(statement, ast.If) and ast.dump(statement.test) == MAIN_TEST
        if is_main_block or isinstance(statement, ast.Try):
            yield from flatten(statement.body)  # type: ignore[attr-defined]
        else:
            yield statement


def find_called_names(statement: ast.stmt) -> set[str]:
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    return {node.id for call in calls for node in ast.walk(call) if isinstance(node, ast.Name)}


def find_opening_lines(file: str) -> set[str]:
    """Returns the keys of the file's imports that come before its first call of a package or of a
    function of its own."""
    try:
        source = read_source(file)
        body = ast.parse(source).body
    except (OSError, SyntaxError, ValueError):
        return set()
    lines, keys, working_names = source.splitlines(), set(), set()
    for statement in flatten(body):
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            keys.add(key_of_line(file, lines[statement.lineno - 1]))
            for alias in statement.names:
                module = getattr(statement, "module", None) or alias.name
                if module.partition(".")[0] not in SET_UP_MODULES:
                    working_names.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            working_names.add(statement.name)
        elif find_called_names(statement) & working_names:
            break
    return keys


class OpeningImports:
    def __init__(self) -> None:
        self.keys_by_file: dict[str, set[str]] = {}

    def lead_to(self, name: str, keys: list[str]) -> bool:
        """`keys` are those of the lines through which a worker has imported that module."""
        for file in set(map(file_of_key, keys)) - self.keys_by_file.keys():
            self.keys_by_file[file] = find_opening_lines(file)
        if not keys:
            return name.partition(".")[0] in SAFE_PACKAGES
        return all(key in self.keys_by_file[file_of_key(key)] for key in keys)
