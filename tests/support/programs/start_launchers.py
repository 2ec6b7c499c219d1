"""Starts the real torchrun, or `muster run`, from one process that has imported PyTorch once.

It first prints torchrun's flags as a line of JSON. Each line of its input is then a list of
launchers to run at the same time, and it answers with their exit codes.
"""

import json
import os
import resource
import signal
import sys
import traceback

from torch.distributed import run as torchrun

# In seconds. A launcher that is still running then has hung.
DEADLINE = 100


def become(launcher):
    os.chdir(launcher["folder"])
    os.environ.clear()
    os.environ.update(launcher["env"])
    os.umask(launcher["umask"])
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (launcher["file_limit"], hard_limit))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for fd, path in zip((1, 2), launcher["streams"], strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
    signal.alarm(DEADLINE)
    if launcher["executable"]:
        os.execv(launcher["executable"], [launcher["executable"], "run", *launcher["words"]])
    code = 0
    try:
        torchrun.main(launcher["words"])
    except SystemExit as request:
        code = request.code
    except Exception:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    actions = torchrun.get_args_parser()._actions
    print(json.dumps([name for action in actions for name in action.option_strings]), flush=True)
    for line in sys.stdin:
        children = [os.fork() or become(launcher) for launcher in json.loads(line)]
        codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]
        print(json.dumps(codes), flush=True)
