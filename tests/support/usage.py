"""Reads from /proc what a process has used."""

import re
from pathlib import Path


def memory_mib(pid, name="VmRSS"):
    """`name` is VmRSS for the memory in use, or VmHWM for the most that ever was."""
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def bytes_written(pid):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])
