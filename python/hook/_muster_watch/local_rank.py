"""Notices a script that takes its local rank from --local_rank, which it has not been given.

Many scripts declare that option and then ignore or overwrite it. So it is reported only when the
script's own code reads the wrong value, and none of that code looks as if it will correct it.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import dis
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import launcher
from .frames import distance_from_user, site_of

NAME = "local_rank"


def own_syntax() -> Iterator[ast.AST]:
    """Yields the nodes of the user's loaded modules that mention a local rank."""
    for module in list(sys.modules.values()):
        try:
            # getattr() would make a lazy module load itself.
            file = object.__getattribute__(module, "__dict__")["__file__"]
            if file.endswith(".py") and distance_from_user(file) == 0:
                with open(file, "rb") as source:
                    text = source.read()
                if NAME.encode() in text.lower():
                    yield from ast.walk(ast.parse(text))
        except (AttributeError, KeyError, OSError, SyntaxError):
            continue


def names_variable(node: ast.AST) -> bool:
    # Python 3.8 wraps a subscript in an Index.
    return any(getattr(each, "value", None) == "LOCAL_RANK" for each in ast.walk(node))


def may_correct(node: ast.AST) -> bool:
    """Returns whether `node` reads the variable LOCAL_RANK, or assigns to `args.local_rank`."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Load) and names_variable(node.slice)
    if isinstance(node, ast.Call):
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        reads = function != "setdefault" and any(map(names_variable, node.args[:1]))
        return reads or function == "get_node_local_rank"
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        return node.attr == NAME and getattr(node.value, "id", None) != "self"
    return False


def reads_by_name(frame: FrameType) -> bool:
    """Tells `args.local_rank` from a loop over all the arguments, such as one that logs them."""
    started = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    return bool(started[-1].argval == NAME)


class WatchedAttribute:
    """Is `local_rank` of the class argparse.Namespace, until that is first used or assigned. The
    value stays in each object's __dict__, so vars(), copies and pickles are as without it."""

    def __init__(self, option: str, value: str) -> None:
        self.wrong = {
            "option": option,
            "value": value,
            "right_value": os.environ["LOCAL_RANK"][:20],
        }

    def __get__(self, arguments: Any, owner: Any = None) -> Any:
        if arguments is None or NAME not in vars(arguments):
            raise AttributeError(f"'{owner.__name__}' object has no attribute '{NAME}'")
        value = vars(arguments)[NAME]
        # The check must never fail the script.
        with contextlib.suppress(Exception):
            self.on_read(value, sys._getframe(1))
        return value

    def __set__(self, arguments: Any, value: Any) -> None:
        vars(arguments)[NAME] = value
        if sys._getframe(1).f_globals is not vars(argparse):
            stop_watching()

    def __delete__(self, arguments: Any) -> None:
        stop_watching()
        delattr(arguments, NAME)

    def on_read(self, value: Any, frame: FrameType) -> None:
        if distance_from_user(frame.f_code.co_filename) != 0 or not reads_by_name(frame):
            return
        stop_watching()
        if str(value)[:20] == self.wrong["value"] and not any(map(may_correct, own_syntax())):
            launcher.report_start_up(local_rank=self.wrong, site=site_of(frame))


def stop_watching() -> None:
    with contextlib.suppress(AttributeError):
        delattr(argparse.Namespace, NAME)


def watch(option: str, arguments: Any) -> None:
    """`arguments` is what argparse has made of a command line, for a parser that has `option`."""
    value = str(vars(arguments)[NAME])
    if value != os.environ["LOCAL_RANK"]:
        setattr(argparse.Namespace, NAME, WatchedAttribute(option, value[:20]))
