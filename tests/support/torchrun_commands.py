"""Generates torchrun's command lines and environments from a seed."""

import random
import sys
from dataclasses import dataclass, field

from support.processes import PROGRAMS

SCRIPT = str(PROGRAMS / "describe_worker.py")
# The values that are tried for each flag which may join any command. None marks a switch.
VALUES = {
    "max-restarts": ["0", "1", "3", " 2", "+1"],
    "monitor-interval": ["0.05", "0.02", "1e-2"],
    "start-method": ["spawn", "fork", "forkserver"],
    "event-log-handler": ["null", "console"],
    "role": ["trainer", "a b", "rôle"],
    "log-dir": ["logs", "logs/deeper/", "/dev/null", ""],
    "redirects": ["0", "1", "2", "3", "0:1", "0:3,1:2"],
    "tee": ["0", "1", "2", "3", "1:3", "0:2,2:1"],
    "local-ranks-filter": ["0", "1", "0,2", "0, 1", ""],
    "duplicate-stdout-filters": ["out", "nothing,0 1", "t 0,,x", " 1"],
    "duplicate-stderr-filters": ["err", "nothing"],
    "local-addr": ["127.0.0.1", "localhost"],
    "signals-to-handle": ["SIGTERM", "SIGTERM,SIGINT,SIGUSR1", "SIGTERM, SIGHUP", "SIGTERM,SIGNOT"],
    "shutdown-timeout": ["1", "60"],
    "virtual-local-rank": [None],
    "rdzv-id": ["job", "12345", "none", "a-b_c.d"],
    "rdzv-conf": ["read_timeout=70", "timeout=90,join_timeout=90", " close_timeout = 9 ", ""],
}
# These are chosen together, since they must agree.
CHOSEN_TOGETHER = {
    *("nnodes", "nproc-per-node", "node-rank", "standalone", "master-addr", "master-port"),
    *("rdzv-backend", "rdzv-endpoint", "module", "no-python", "run-path"),
}
LETTERS = {"module": "-m", "redirects": "-r", "tee": "-t"}
WRONG_VALUES = {
    "nnodes": ["0", "2:1", "1:2:3", "one", ""],
    "nproc-per-node": ["many", "", "1.5"],
    "max-restarts": ["-1", "x", ""],
    "tee": ["4", "0:4"],
    "local-ranks-filter": ["a"],
    "rdzv-conf": ["timeout"],
    "no-such-flag": ["1"],
}
VARIABLES = {
    "OMP_NUM_THREADS": ["3", ""],
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": ["0", "3", ""],
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": ["1", "0"],
    "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE": ["[${rank}] ", "<${role_name}|$local_rank|$$|${x}>"],
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": ["5"],
    "TORCH_ELASTIC_WORKER_IDENTICAL": ["0"],
    "CUDA_VISIBLE_DEVICES": ["4,7,5", "GPU-a, GPU-b,GPU-c"],
    "PYTHON_EXEC": [sys.executable, "python3"],
    "PYTHONPATH": ["/nowhere", "/a b:/c", ""],
    "RANK": ["9"],
    "WORLD_SIZE": ["64"],
    "LOCAL_RANK": ["-1"],
    "MASTER_ADDR": ["stale"],
    "MASTER_PORT": ["1"],
    "NODE_RANK": ["5"],
    "TORCHELASTIC_RESTART_COUNT": ["7"],
    "ODD VALUE": ["a\nb\r", " ", "é$x"],
}
ARGUMENTS = [
    *("--lr", "0.1", "-m", "--nnodes=9", "--tee", "--", "--", "--help", "", " ", "a b", "é\n"),
    *("'", '"', "\\", "*", "-", "$", "$$", "$$$", "$x", "${", "${x}", "$local_ranks", "[1,2]"),
    *("$local_rank", "out/${local_rank}.pt", "$$local_rank", "--r=16", "--local-rank=3"),
]


@dataclass
class Case:
    """One job. Each node has its words and its variables, in which @PORT stands for a free port."""

    nodes: list = field(default_factory=list)
    # The flags of node 0, however they are written.
    flags: dict = field(default_factory=dict)
    file_limit: int = 1024
    umask: int = 0o022
    has_one_console: bool = False


def choose_rendezvous(rng):
    """Returns the rendezvous flags of each node."""
    host = rng.choice(["127.0.0.1", "localhost"])
    one = rng.choice([{}, {"nnodes": "1"}, {"nnodes": "1:1"}])
    two = {"nnodes": rng.choice(["2", "2:2"])}
    master = {"master-addr": host, "master-port": "@PORT"}
    endpoint = {"rdzv-endpoint": f"{host}:@PORT"}
    c10d = {"rdzv-backend": "c10d"}
    # torchrun ignores these under c10d and under --standalone.
    ignored = {"node-rank": rng.choice(["0", "1", "7", "-1"]), "master-addr": "ignored.invalid"}
    ignored = dict(rng.sample(sorted(ignored.items()), rng.randint(0, 2)))
    overridden = rng.choice([{}, {"rdzv-backend": "etcd"}, {"rdzv-endpoint": "ignored.invalid:1"}])
    static = rng.choice([master, endpoint, endpoint | {"rdzv-backend": "static"}])
    return rng.choice(
        [
            [one],
            [one | {"master-addr": host}],
            [{"nnodes": "1", "node-rank": rng.choice(["0", "1"])}],
            [one | {"standalone": None} | ignored | overridden],
            [one | {"standalone": None, "master-port": "@PORT"}],
            [one | {"master-port": "@PORT"}],
            [one | static | rng.choice([{}, {"node-rank": "0"}])],
            [one | c10d | endpoint | ignored],
            [one | c10d | {"rdzv-endpoint": f"{host}:0"}],
            [two | static | {"node-rank": str(rank)} for rank in range(2)],
            [two | c10d | endpoint | ignored] * 2,
        ]
    )


def write_flag(rng, name, value, torchrun_flags):
    """Returns the words and the variables of one of the ways to give a flag."""
    way = rng.choice(["words", "words", "equals", "equals", "variable", "overridden", "letter"])
    variable = "PET_" + name.upper().replace("-", "_")
    if way == "variable" and f"--{name}" in torchrun_flags and value != "":
        return [], {variable: value or rng.choice(["1", "2"])}
    flag = "--" + rng.choice([name, name.replace("-", "_")])
    prefix = flag[: rng.randint(3, len(flag))]
    if sum(other.startswith(prefix) for other in torchrun_flags) == 1:
        flag = prefix
    if way == "letter" and name in LETTERS:
        return rng.choice(
            [[LETTERS[name] + (value or "")], [LETTERS[name], value][: 2 if value else 1]]
        ), {}
    if value is None:
        return [flag], {variable: "0"} if way == "overridden" else {}
    if way == "overridden" and name in VALUES:
        other = rng.choice(VALUES[name])
        return [f"{flag}={other}", flag, value], {variable: other}
    return [f"{flag}={value}"] if way == "equals" else [flag, value], {}


def generate(seed, torchrun_flags):
    rng = random.Random(seed)
    rendezvous = choose_rendezvous(rng)
    shared = {name: rng.choice(values) for name, values in VALUES.items() if rng.random() < 0.25}
    env = {name: rng.choice(values) for name, values in VARIABLES.items() if rng.random() < 0.15}
    if shared.get("log-dir") == "/dev/null":
        # torchrun crashes on a filter that has no folder to write to.
        shared = {name: value for name, value in shared.items() if not name.startswith("duplicate")}
    program, kind = rng.choices(
        [
            ([SCRIPT], {}),
            (["describe_worker"], {"module": None}),
            ([sys.executable, SCRIPT], {"no-python": None}),
            ([SCRIPT], {"run-path": None}),
        ],
        weights=[30, 10, 10, 1],
    )[0]
    shared |= kind
    if "run-path" in kind and env.get("OMP_NUM_THREADS") == "":
        del env["OMP_NUM_THREADS"]  # torchrun's workers then fail before they reach the script.
    if "module" in kind:
        env["PYTHONPATH"] = str(PROGRAMS)
    if len(rendezvous) == 1 and rng.random() < 0.25:
        env |= {
            "FAILING_ATTEMPTS": rng.choice("12"),
            "FAIL_WITH": rng.choice(["1", "2", "77", "-9"]),
        }
    arguments = rng.choices(ARGUMENTS, k=rng.randint(0, 5))
    program = ["--"] * (rng.random() < 0.1) + program + ["--"] * (rng.random() < 0.1) + arguments
    if rng.random() < 0.07:
        name = rng.choice(sorted(WRONG_VALUES))
        shared[name] = rng.choice(WRONG_VALUES[name])

    case = Case(file_limit=rng.choice([512, 1024]), umask=rng.choice([0o022, 0o077]))
    case.has_one_console = rng.random() < 0.5
    sizes = rng.choices([None, "1", "2", "3", "cpu", "auto"], weights=[8, 8, 20, 12, 2, 1], k=2)
    for index, own in enumerate(rendezvous):
        # Only the static backend gives each node a known place, so only there may the nodes differ.
        size = sizes[0 if own.get("rdzv-backend") == "c10d" else index]
        flags = own | ({"nproc-per-node": size} if size else {}) | shared
        case.flags = case.flags or flags
        words, variables = [], dict(env)
        for name in rng.sample(sorted(flags), len(flags)):
            more_words, more_variables = write_flag(rng, name, flags[name], torchrun_flags)
            words += more_words
            variables |= more_variables
        case.nodes.append((words + program, variables))
    return case
