"""Reads calls as lines of JSON, makes them with the Python client, and prints each answer. It takes
the same input as scripted_client.cc."""

import dataclasses
import json
import re
import sys

import muster


def plain(value):
    return value.decode() if isinstance(value, bytes) else dataclasses.asdict(value)


# Processes share an unnamed job only if their commands match, so this one gives the C++ program's
# path, which is its argument, as its command.
client = muster.Client(command=sys.argv[1:])
for line in sys.stdin:
    arguments = json.loads(line)
    try:
        answer = {"result": getattr(client, arguments.pop("call"))(**arguments)}
    except muster.MusterError as error:
        kind = "_".join(re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]).lower()
        answer = {"error": kind, "text": str(error), "missing": error.missing_ranks}
    print(json.dumps(answer, default=plain), flush=True)
