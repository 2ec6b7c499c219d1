"""Notices a script that takes its local rank from --local_rank, which it has not been given.

Many scripts declare that option and then ignore or overwrite it. So the option is reported only if
the script's own source declares and reads it, and no source that is loaded corrects its value.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import launcher
from .frames import distance_from_user, site_of

READS = re.compile(r"\.local_rank\b")
CORRECTS = re.compile(
    r"LOCAL_RANK|get_node_local_rank|(?m:^[\w., \t]*\.local_rank\b[\w., ]*=(?!=))"
)
# DeepSpeed and timm set it on the arguments that they are handed.
LIBRARY_CORRECTS = re.compile(r"args\.local_rank *=(?!=)")


def loaded_sources(distance: int) -> Iterator[str]:
    """Yields the text of each loaded module for which distance_from_user() gives `distance`."""
    for module in list(sys.modules.values()):
        try:
            # getattr() would make a lazy module load itself.
            file = object.__getattribute__(module, "__dict__")["__file__"]
            if file.endswith(".py") and distance_from_user(file) == distance:
                with open(file, encoding="utf-8", errors="replace") as source:
                    yield source.read()
        except (AttributeError, KeyError, OSError):
            continue


def check(option: str, arguments: Any, caller: FrameType) -> None:
    """`arguments` is what argparse has made of a command line, for a parser that has `option`."""
    value, right_value = str(arguments.local_rank), os.environ["LOCAL_RANK"]
    if value == right_value:
        return
    own = "\n".join(loaded_sources(0))
    is_declared = f'"{option}"' in own or f"'{option}'" in own
    if not is_declared or not READS.search(own) or CORRECTS.search(own):
        return
    if not any(map(LIBRARY_CORRECTS.search, loaded_sources(1))):
        wrong = {"option": option, "value": value[:20], "right_value": right_value[:20]}
        launcher.report_start_up(local_rank=wrong, site=site_of(caller))
