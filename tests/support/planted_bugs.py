"""Builds a program with a bug planted in its source, to show that a test would catch that bug."""

import json
import os
import shlex
import subprocess
from pathlib import Path

from support.processes import BUILD, ROOT


def run_in_build(*command):
    env = os.environ | {"PATH": f"{BUILD}/toolchain/bin:{os.environ['PATH']}"}
    options = {"cwd": BUILD, "env": env, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **options).stdout


def compile_with(changed, copy, output):
    """Compiles all the sources of the folder that `changed` is in, with `copy` in its place."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = (
        each
        for each in entries
        if "/Unity/" in each["file"] and f'"{changed}"' in Path(each["file"]).read_text()
    )
    unity = output.with_suffix(".cc")
    unity.write_text(Path(entry["file"]).read_text().replace(str(changed), str(copy)))
    words = shlex.split(entry["command"])
    run_in_build(*words[: words.index("-o")], "-O1", "-w", "-o", output, "-c", unity)


def link_with(replacement, target, program):
    """The replacement defines every symbol of its library, so the linker takes none from there."""
    last = run_in_build("ninja", "-t", "commands", target).splitlines()[-1]
    words = [word for word in shlex.split(last) if word not in (":", "&&")]
    words[words.index("-o") + 1] = program
    run_in_build(words[0], replacement, *words[1:])


def build_with_bug(target, name, old, new, folder):
    """Returns a copy of the program `target`, in whose source file `name` `new` replaces `old`."""
    source = (ROOT / name).read_text()
    assert source.count(old) == 1
    (folder / "changed.cc").write_text(source.replace(old, new))
    compile_with(ROOT / name, folder / "changed.cc", folder / "folder.o")
    link_with(folder / "folder.o", target, folder / target)
    return folder / target
