"""`python -m muster`, which runs the `muster` command with this Python for its workers."""

import os
import signal
import sys

from muster._bridge import find_executable
from muster._errors import MusterError


def main() -> None:
    try:
        executable = find_executable()
    except MusterError as error:
        sys.exit(f"error: {error}")
    if not os.environ.get("PYTHON_EXEC"):
        os.environ["PYTHON_EXEC"] = sys.executable
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(executable, [executable, *sys.argv[1:]])


if __name__ == "__main__":
    main()
