"""Starts `muster run` with shell scripts for workers."""

import re

# A worker that prints its rank, and then waits for the test to create a file in its folder. It
# exits 0 on the file `go`, and 7 on `fail` followed by its rank, such as `fail1`. Its last words are
# then "oh no", or the file `last-words`.
WAIT_FOR_GO = """
echo "up rank=$RANK/$WORLD_SIZE node=$GROUP_RANK attempt=$MUSTER_ATTEMPT pid=$$ ."
until [ -e go ]; do [ -e "fail$RANK" ] && rm "fail$RANK" && { cat last-words 2>/dev/null || echo "oh no"; } >&2 && exit 7; sleep 0.05; done
"""
# A worker that prints its rank and the workers' store, and exits.
PRINT_RANK = (
    'echo "rank=$RANK/$WORLD_SIZE master=$MASTER_ADDR:$MASTER_PORT gloo=$GLOO_SOCKET_IFNAME ."'
)


def launch(host, *flags, script=PRINT_RANK, workers=1, **options):
    """Starts `muster run`, whose workers run the shell script `script`."""
    # As in torchrun, $$ in an argument stands for $.
    command = ["--no-python", "sh", "-c", script.replace("$$", "$$$$")]
    return host.start(host.muster, "run", "--nproc-per-node", workers, *flags, *command, **options)


def launch_waiting_in(folder, host, *flags, **options):
    """Starts `muster run` with WAIT_FOR_GO workers, which look for their files in `folder`."""
    return launch(host, *flags, script=WAIT_FOR_GO, cwd=folder, **options)


def history(user, *flags):
    return user.run(user.muster, "history", "--json", *flags).json


def ranks(launchers):
    """Waits for success, and returns each launcher's "rank/size" texts."""
    return [sorted(re.findall(r"rank=(\d+/\d+)", each.finish().out)) for each in launchers]


def await_up(launcher, attempt=1, count=1):
    """Waits until `count` WAIT_FOR_GO workers have started in that attempt. Returns the rank, the
    world size and the pid of the last one."""
    match = launcher.expect(rf"up rank=(\d+)/(\d+) node=\d+ attempt={attempt} pid=(\d+) \.", count)
    return tuple(map(int, match.groups()))


def final_error(launcher, code=1):
    """Waits for the launcher to exit with `code`, and returns the last error that it printed."""
    error = launcher.finish(code).err
    return error[error.rindex("error: ") :]


def start_nodes(launch_waiting, host, count, *flags):
    """Starts a launcher for each node rank. Returns the launchers, and their workers' pids."""
    launchers = [launch_waiting(host, *flags, "--node-rank", i) for i in range(count)]
    return launchers, [await_up(launcher)[2] for launcher in launchers]
