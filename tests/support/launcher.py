"""Starts `muster run` with shell scripts for workers."""

import re

# Says where it stands, then waits for the test to create the file `go` in its folder.
WAIT_FOR_GO = """
echo "up rank=$RANK/$WORLD_SIZE node=$GROUP_RANK attempt=$MUSTER_ATTEMPT pid=$$ ."
until [ -e go ]; do [ -e "fail$RANK" ] && rm "fail$RANK" && echo "oh no" >&2 && exit 7; sleep 0.05; done
"""
PRINT_RANK = (
    'echo "rank=$RANK/$WORLD_SIZE master=$MASTER_ADDR:$MASTER_PORT gloo=$GLOO_SOCKET_IFNAME ."'
)


def launch(host, *flags, script=PRINT_RANK, workers=1, **options):
    # As in torchrun, $$ in an argument stands for $.
    command = ["--no-python", "sh", "-c", script.replace("$$", "$$$$")]
    return host.start(host.muster, "run", "--nproc-per-node", workers, *flags, *command, **options)


def ranks(launchers):
    """Waits for success, and returns each launcher's "rank/size" texts."""
    return [sorted(re.findall(r"rank=(\d+/\d+)", each.finish().out)) for each in launchers]


def await_up(launcher, attempt=1, count=1):
    """Returns the rank, the world size and the pid of the worker that came up last."""
    match = launcher.expect(rf"up rank=(\d+)/(\d+) node=\d+ attempt={attempt} pid=(\d+) \.", count)
    return tuple(map(int, match.groups()))


def final_error(launcher, code=1):
    error = launcher.finish(code).err
    return error[error.rindex("error: ") :]
