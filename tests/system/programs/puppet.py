"""The Python twin of tests/client/puppet.cc."""

import dataclasses
import json
import re
import sys

import muster


def plain(value):
    return value.decode() if isinstance(value, bytes) else dataclasses.asdict(value)


client = muster.Client(command=["puppet"])
for line in sys.stdin:
    arguments = json.loads(line)
    try:
        answer = {"result": getattr(client, arguments.pop("call"))(**arguments)}
    except muster.MusterError as error:
        kind = "_".join(re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]).lower()
        answer = {"error": kind, "text": str(error), "missing": error.missing_ranks}
    print(json.dumps(answer, default=plain), flush=True)
