"""Measures what a store costs while nobody uses it: `python3 bench/idle.py [SECONDS]`."""

import re
import subprocess
import sys
import time
from pathlib import Path

MUSTER = Path(__file__).resolve().parents[1] / "build" / "bin" / "muster"


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def main() -> None:
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 60
    command = [str(MUSTER), "serve", "--bind", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as store:
        try:
            assert store.stdout is not None
            store.stdout.readline()
            before = cpu_seconds(store.pid)
            time.sleep(seconds)
            used = cpu_seconds(store.pid) - before
            print(f"memory: {resident_mib(store.pid):.1f} MiB resident")
            print(f"CPU: {used * 1000:.1f} ms in {seconds:g} s")
        finally:
            store.terminate()


if __name__ == "__main__":
    main()
