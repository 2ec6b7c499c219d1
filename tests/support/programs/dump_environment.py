"""Writes its arguments and environment to $DUMP_DIR/RANK.json."""

import json
import os
import sys
from pathlib import Path

facts = {"argv": [Path(sys.argv[0]).name, *sys.argv[1:]], "python": sys.executable, **os.environ}
Path(os.environ["DUMP_DIR"], f"{os.environ['RANK']}.json").write_text(json.dumps(facts))
sys.stdout.write(f"out {os.environ['RANK']}\n")
sys.stderr.write(f"err {os.environ['RANK']}\n")
