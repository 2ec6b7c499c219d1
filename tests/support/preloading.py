"""Under pytest's option `--preload`, adds that flag to each `muster run` of a Python script."""

import os
import re
from pathlib import Path

# conftest.py sets it, so that it also reaches pytest's other processes.
PRELOAD_VARIABLE = "MUSTER_TESTS_PRELOAD"


def with_preload(command, cwd):
    """PyTorch is listed for a script that names it, since `auto` has nothing to go by at first."""
    words = [os.fsdecode(word) for word in command]
    starts = (
        i + 2
        for i, word in enumerate(words)
        if Path(word).name == "muster" and words[i + 1 : i + 2] == ["run"]
    )
    start = next(starts, None)
    if (
        not os.environ.get(PRELOAD_VARIABLE)
        or start is None
        or {"--no-python", "--no_python"} & set(words)
    ):
        return command
    scripts = [Path(cwd or ".", word) for word in words[start:] if word.endswith(".py")]
    if not scripts or not scripts[0].is_file():
        return command
    imports_torch = re.search(rb"\b(import ([\w.]+, )*|from )torch\b", scripts[0].read_bytes())
    modules = "torch" if imports_torch else "auto"
    return [*command[:start], f"--preload={modules}", *command[start:]]
