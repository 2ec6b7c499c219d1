"""The Python twin of tests/client/scripted_client.cc."""

import dataclasses
import json
import re
import sys

import muster


def plain(value):
    return value.decode() if isinstance(value, bytes) else dataclasses.asdict(value)


# The argument is the C++ program's path. Both then name one command, so they can share a job.
client = muster.Client(command=sys.argv[1:])
for line in sys.stdin:
    arguments = json.loads(line)
    try:
        answer = {"result": getattr(client, arguments.pop("call"))(**arguments)}
    except muster.MusterError as error:
        kind = "_".join(re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]).lower()
        answer = {"error": kind, "text": str(error), "missing": error.missing_ranks}
    print(json.dumps(answer, default=plain), flush=True)
