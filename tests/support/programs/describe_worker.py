"""A worker that writes all that it was given to `worker-ATTEMPT-RANK.json` in its folder.

Rank 0 exits with $FAIL_WITH, or is killed by that signal if it is negative, in the first
$FAILING_ATTEMPTS attempts.
"""

import json
import os
import resource
import socket
import sys
import time
from pathlib import Path

rank, attempt = os.environ["RANK"], int(os.environ["TORCHELASTIC_RESTART_COUNT"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
try:
    socket.create_connection(master).close()
    has_store = True
except ConnectionRefusedError:
    has_store = False
status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
facts = {
    "arguments": sys.argv[1:],
    "script": Path(sys.argv[0]).name,
    "python": sys.executable,
    "is unbuffered": sys.stdout.write_through,
    "leads its session": os.getsid(0) == os.getpid(),
    "file limit": resource.getrlimit(resource.RLIMIT_NOFILE),
    "a store listens": has_store,
    **{name: status[name].strip() for name in ("Umask", "SigBlk", "SigIgn")},
    **os.environ,
}
os.write(1, f"out {attempt} {rank}\n".encode())
os.write(2, f"err {attempt} {rank}\n".encode())
Path(f"partial-{rank}").write_text(json.dumps(facts))
Path(f"partial-{rank}").rename(f"worker-{attempt}-{rank}.json")

# Nobody exits before all have looked for the store and written their facts.
deadline = time.monotonic() + 60
while len(list(Path().glob(f"worker-{attempt}-*"))) < int(os.environ["WORLD_SIZE"]):
    assert time.monotonic() < deadline
    time.sleep(0.005)
if rank == "0" and attempt < int(os.environ.get("FAILING_ATTEMPTS", "0")):
    if (code := int(os.environ["FAIL_WITH"])) < 0:
        os.kill(os.getpid(), -code)
    sys.exit(code)
