"""A mistake in how a script starts is named by one message that says what to change. A script that
works under torchrun hears nothing."""

import re
import textwrap

import pytest

from support.external_tools import from_conda
from support.faults import run_watched
from support.launcher import final_error
from support.processes import MUSTER
from support.training import ON_LOOPBACK, PYTHON

slow = pytest.mark.slow

PRELUDE = """\
import argparse, os, signal, subprocess, sys, time
import torch, torch.distributed as dist, torch.multiprocessing as mp
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
def train(**arguments):
    dist.init_process_group("gloo", **arguments)
    total = torch.ones(1)
    dist.all_reduce(total)
    sys.stdout.write(f"trained with {total.item():.0f}\\n")
    dist.destroy_process_group()
def child(rank, size, arguments={}): train(rank=rank, world_size=size, **arguments)
def child_from_variables(_): train()
def data_work(_): torch.ones(3).sum()
if __name__ == "__main__":
"""


def write(folder, body, port=0):
    """Writes train.py. The word PORT in `body` stands for `port`."""
    body = re.sub(r"\bPORT\b", str(port), textwrap.dedent(body).strip("\n"))
    (folder / "train.py").write_text(PRELUDE + textwrap.indent(body, "    ") + "\n")


def run(host, folder, *flags, workers=2, **options):
    return run_watched(host, *flags, "train.py", workers=workers, cwd=folder, **options)


def run_on_two_nodes(network, folder, workers=1):
    nodes = [network.add(), network.add()]
    words = ["--nnodes=2", f"--nproc-per-node={workers}", "--max-restarts=3"]
    words += [f"--master-addr={nodes[0].address}", "train.py"]
    env = {"PYTHON_EXEC": PYTHON}
    return [node.start(MUSTER, "run", *words, env=env, cwd=folder) for node in nodes]


def only_error(launcher):
    """Waits for a failure that no restart followed, and returns its message."""
    error = final_error(launcher)
    assert "restart 1" not in launcher.err
    return error


def warnings(launcher):
    return re.findall(r"^warning: .*", launcher.err, re.MULTILINE)


OWN_URL = 'train(init_method="tcp://localhost:PORT", rank=RANK, world_size=WORLD_SIZE)'
OWN_VARIABLES = 'os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="PORT")\n'
NO_STORE = r"its own address, `localhost:\d+`, where nothing listens.* at \S*train.py:5 .*hint: "
SPAWN = "mp.spawn(child, (2,), nprocs=2)"
SPAWNS = r"ranks of its own .* two processes are rank . of 2.*hint: .*without mp.spawn"
# The script, the number of workers, and what the error says.
MISTAKES = {
    "own url": (OWN_URL, 2, NO_STORE + "remove the `init_method`"),
    "own variables": (OWN_VARIABLES + "train()", 2, NO_STORE + "remove the lines that set"),
    "own port for RPC": (
        OWN_VARIABLES + 'dist.rpc.init_rpc(f"w{RANK}", rank=RANK, world_size=WORLD_SIZE)',
        2,
        r"where nothing listens.*hint: .*`--master-port \d+`",
    ),
    "spawn": (SPAWN, 2, SPAWNS),
    "the tutorial": (OWN_VARIABLES + SPAWN, 2, SPAWNS),
    "the tutorial in one worker": (OWN_VARIABLES + SPAWN, 1, NO_STORE + "remove the lines"),
    "spawn at one file": (
        'mp.spawn(child, (2, {"init_method": f"file://{os.getcwd()}/store"}), nprocs=2)\n'
        "signal.pause()",
        2,
        SPAWNS,
    ),
    "children inherit a rank": (
        "mp.spawn(child_from_variables, nprocs=2) if RANK == 0 else signal.pause()",
        2,
        "two processes are rank 0 of 2.*hint: pass each child's own `rank`",
    ),
    "rank 0 everywhere": (
        "train(rank=0, world_size=WORLD_SIZE)",
        2,
        "two processes are rank 0 of 2.*hint: pass no `rank`",
    ),
    "world too large": (
        "train(rank=0, world_size=2)",
        1,
        "asks for a world of 2, but `muster run` started 1 worker.*hint: start 2 workers",
    ),
    "world too small": ("train(rank=RANK, world_size=1)", 2, "rank 1 in a world of 1.*hint: "),
}


@slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_script_that_cannot_work_fails_with_what_to_change(host, tmp_path, port, mistake):
    body, workers, says = MISTAKES[mistake]
    write(tmp_path, body, port)
    launcher = run(host, tmp_path, "--max-restarts=3", workers=workers)
    assert re.search(says, only_error(launcher), re.DOTALL)


ON_TWO_NODES = {
    "local rank as rank": (
        'train(rank=int(os.environ["LOCAL_RANK"]), world_size=WORLD_SIZE)',
        r"two processes are rank 0 of 2(?=.*\(node1\))(?=.*\(node2\))",
    ),
    "localhost": (
        'os.environ["MASTER_ADDR"] = "localhost"\ntrain()',
        r"`localhost:\d+`, where nothing listens.*\(node2\).*rank 0 is on another",
    ),
    "spawn": (SPAWN + "\nsignal.pause()", SPAWNS + ".*each node's children"),
}


@slow
@pytest.mark.parametrize("mistake", ON_TWO_NODES)
def test_a_mistake_that_shows_only_on_two_nodes_is_named_on_both(network, tmp_path, mistake):
    body, says = ON_TWO_NODES[mistake]
    write(tmp_path, body)
    for launcher in run_on_two_nodes(network, tmp_path):
        assert re.search(says, only_error(launcher), re.DOTALL)


@slow
def test_the_flag_in_the_hint_runs_a_script_with_its_own_port(host, tmp_path, port):
    write(tmp_path, OWN_VARIABLES + "train()", port)
    flag = re.search(r"`(--master-port \d+)`", only_error(run(host, tmp_path)))[1]
    assert run(host, tmp_path, *flag.split()).finish(0).out.count("trained with 2") == 2


@slow
def test_another_address_of_the_only_node_leads_to_the_launchers_store(network, tmp_path):
    node = network.add()
    body = f"""
    url = f"tcp://{node.address}:{{os.environ['MASTER_PORT']}}"
    os.environ["MASTER_ADDR"] = "{node.address}"
    train(init_method=url, rank=RANK, world_size=2) if RANK else train()
    """
    write(tmp_path, body)
    launcher = run(node, tmp_path).finish(0)
    assert (launcher.out.count("trained with 2"), warnings(launcher)) == (2, [])


AT_FILE = 'train(init_method=f"file://{os.getcwd()}/store", rank=RANK, world_size=4'
UNMET = {
    "a port for each rank": (
        'if RANK == 1: os.environ["MASTER_PORT"] = "PORT"\ntrain()',
        r"different addresses or world sizes.*world of 2 at `\S+:\d+` has only 1 rank; rank 1",
    ),
    "too large at a file": (AT_FILE + ")", r"world of 4 at `\S+/store` has only 2 ranks"),
    "too large until its timeout": (
        "from datetime import timedelta\n" + AT_FILE + ", timeout=timedelta(seconds=8))",
        r"world of 4 at `\S+/store` has only 2 ranks",
    ),
}


@slow
@pytest.mark.parametrize("mistake", UNMET)
def test_ranks_that_cannot_meet_are_not_put_down_to_the_hardware(host, tmp_path, port, mistake):
    body, says = UNMET[mistake]
    write(tmp_path, body, port)
    flags = [] if "timeout" in mistake else ["--hang-timeout=8"]
    error = final_error(run(host, tmp_path, *flags))
    assert re.search(says, error, re.DOTALL)
    assert "network or a GPU" not in error


@slow
@pytest.mark.parametrize(
    "body", ["train(rank=0, world_size=1)", "mp.spawn(child, (1,))"], ids=["itself", "in a child"]
)
def test_workers_that_each_make_a_world_of_one_get_one_warning(host, tmp_path, body):
    write(tmp_path, body)
    (warning,) = warnings(run(host, tmp_path, workers=3).finish(0))
    assert "each make a world of 1, so they do not train together" in warning


@slow
def test_a_world_that_a_helper_process_might_fill_gets_a_warning(host, tmp_path):
    write(tmp_path, 'subprocess.Popen(["sleep", "500"])\ntrain(rank=0, world_size=2)')
    launcher = run(host, tmp_path, workers=1)
    launcher.expect("warning: the script asks for a world of 2")
    assert launcher.running


OWN_STORE = 'os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "False"\n'
SMALL_GROUP = (
    "import torch.distributed as d; d.init_process_group('gloo', rank=0, world_size=1); d.barrier()"
)
# The script, the number of workers, and the size of the world that trains.
RIGHT = {
    "localhost on one host": ('os.environ["MASTER_ADDR"] = "localhost"\ntrain()', 2, 2),
    "its own url and store": (OWN_STORE + OWN_URL, 2, 2),
    "a store that rank 0 starts late": (
        'if RANK == 0: time.sleep(7); store = dist.TCPStore("localhost", PORT, is_master=True)\n'
        + OWN_URL,
        2,
        2,
    ),
    "one worker spawns": (SPAWN, 1, 2),
    "one worker spawns twice": (
        'for name in "ab":\n'
        '    mp.spawn(child, (2, {"init_method": f"file://{os.getcwd()}/store"}), nprocs=2)',
        1,
        2,
    ),
    "one worker spawns at its own store": (
        OWN_STORE + 'mp.spawn(child, (2, {"init_method": "tcp://localhost:PORT"}), nprocs=2)',
        1,
        2,
    ),
    "one worker is rank 0 and starts rank 1": (
        "if len(sys.argv) == 1: other = subprocess.Popen([sys.executable, __file__, 'other'])\n"
        "train(rank=len(sys.argv) - 1, world_size=2)\n"
        "if len(sys.argv) == 1: other.wait()",
        1,
        2,
    ),
    "one worker starts its ranks slowly": (
        'ranks = [mp.get_context("fork").Process(target=child, args=(i, 4)) for i in range(4)]\n'
        "ranks[0].start()\n"
        "time.sleep(9)  # That is longer than muster waits for further ranks.\n"
        "for each in ranks[1:]: each.start()\n"
        "for each in ranks: each.join()",
        1,
        4,
    ),
    "two groups whose long paths differ at the end": (
        'os.makedirs(folder := os.path.abspath("x" * 220), exist_ok=True)\n'
        'train(init_method=f"file://{folder}/{RANK // 2}", rank=RANK % 2, world_size=2)',
        4,
        2,
    ),
    "spawn for data": ("mp.spawn(data_work, nprocs=1)\ntrain()", 2, 2),
    "a subprocess has a small group": (
        'dist.init_process_group("gloo")\ndist.barrier()\n'
        f'subprocess.run([sys.executable, "-c", "{SMALL_GROUP}"], check=True)\n'
        'dist.barrier()\nprint("trained with", dist.get_world_size())\n'
        "dist.destroy_process_group()",
        2,
        2,
    ),
    "ranks in another order": ("train(rank=1 - RANK, world_size=2)", 2, 2),
}


@slow
@pytest.mark.parametrize("script", RIGHT)
def test_a_script_that_is_right_hears_nothing(host, tmp_path, port, script):
    body, workers, size = RIGHT[script]
    write(tmp_path, body, port)
    launcher = run(host, tmp_path, workers=workers).finish(0)
    assert launcher.out.count(f"trained with {size}") >= size
    assert not [each for each in warnings(launcher) if "no progress" not in each]


@slow
def test_a_rank_that_is_started_by_hand_may_fill_the_world(host, tmp_path, port):
    body = """
    print("imported", flush=True)
    while not os.path.exists("go"): time.sleep(0.05)
    dist.init_process_group("gloo", rank=RANK, world_size=2)
    time.sleep(8)  # That is longer than muster waits for further ranks.
    dist.barrier()
    """
    write(tmp_path, body)
    launcher = run(host, tmp_path, f"--master-port={port}", workers=1)
    env = {"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    other = host.start(PYTHON, "train.py", env=env | ON_LOOPBACK, cwd=tmp_path)
    launcher.expect("imported")
    other.expect("imported")
    (tmp_path / "go").touch()
    assert not warnings(launcher.finish(0))


def run_parser(host, folder, option, use, *flags):
    (folder / "train.py").write_text(
        "import argparse, os\n"
        "parser = argparse.ArgumentParser()\n"
        f"parser.add_argument({option})\n"
        "args = parser.parse_args()\n" + use
    )
    return run(host, folder, *flags, workers=3, env={"PYTHONPATH": folder / "site-packages"})


@pytest.mark.parametrize(
    ("option", "style"),
    [
        ("'--local_rank', type=int, default=0", "underscore"),
        ('"--local-rank", type=int, default=-1', "dash"),
    ],
)
def test_a_local_rank_that_stays_at_its_default_gets_one_warning(host, tmp_path, option, style):
    use = "print(args.local_rank, end=' ')"
    launcher = run_parser(host, tmp_path, option, use).finish(0)
    assert len(warnings(launcher)) == 1
    assert re.search(
        rf"is -?\d where LOCAL_RANK is 1\n.* at \S*train.py:5.*\n"
        rf"  hint: add `--local-rank-arg {style}`",
        launcher.err,
    )
    mended = run_parser(host, tmp_path, option, use, f"--local-rank-arg={style}").finish(0)
    assert (sorted(re.findall(r"\d", mended.out)), warnings(mended)) == (["0", "1", "2"], [])


@pytest.mark.parametrize(
    "use",
    [
        "class Trainer:\n  def __init__(self): self.local_rank = args.local_rank\nTrainer()",
        "if 'LOCAL_RANK' not in os.environ: os.environ['LOCAL_RANK'] = str(args.local_rank)\n"
        "print(args.local_rank)",
        "LOCAL_RANK = args.local_rank  # torchrun wants os.environ['LOCAL_RANK']",
    ],
    ids=["copied", "exported", "only named"],
)
def test_a_wrong_local_rank_is_noticed_however_it_is_used(host, tmp_path, use):
    (warning,) = warnings(run_parser(host, tmp_path, "'--local_rank', default=0", use).finish(0))
    assert "its local rank from `--local_rank`" in warning


def test_watching_the_local_rank_leaves_the_arguments_as_they_are(host, tmp_path):
    use = """import copy, json, pickle
assert type(args) is argparse.Namespace and json.dumps(vars(args)) == '{"local_rank": 0}'
assert pickle.loads(pickle.dumps(args)) == copy.deepcopy(args) == parser.parse_args()
assert not hasattr(argparse.Namespace(), "local_rank") and not hasattr(type(args), "local_rank")
del args.local_rank
assert vars(args) == {}
"""
    assert not warnings(run_parser(host, tmp_path, "'--local_rank', default=0", use).finish(0))


@pytest.mark.parametrize("flags", [[], ["--no-watch"]])
def test_a_required_local_rank_is_named_and_uses_no_restart(host, tmp_path, flags):
    option = "'--local_rank', required=True"
    launcher = run_parser(host, tmp_path, option, "", "--max-restarts=3", *flags)
    assert "add `--local-rank-arg underscore`" in only_error(launcher)


def test_another_mistake_in_the_arguments_is_not_put_down_to_the_local_rank(host, tmp_path):
    use = "parser.add_argument('--data', required=True); parser.parse_args()"
    assert "hint:" not in final_error(run_parser(host, tmp_path, "'--local_rank'", use))


@pytest.mark.parametrize(
    "use",
    [
        "pass",
        "print(os.environ.get('LOCAL_RANK', args.local_rank))",
        "args.local_rank = int(os.environ['RANK']) % 8\nprint(args.local_rank)",
        "library.set_up(args)\nprint(args.local_rank)",
        "if args.local_rank == -1: args.local_rank = 5",
        "import late\nlate.set_up(args)\nprint(args.local_rank)",
        "class Trainer: local_rank = 5\nprint(Trainer.local_rank)",
        "for name in vars(args): print(getattr(args, name))",
    ],
    ids=["unused", "variable", "assigned", "library", "tested", "late", "namesake", "logged"],
)
def test_a_script_that_only_declares_the_local_rank_hears_nothing(host, tmp_path, use):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text("def set_up(args): args.local_rank = 7\n")
    (tmp_path / "late.py").write_text("def set_up(args): args.local_rank = 0\n")
    option = "'--local_rank', default=-1"
    if "library" in use:
        option += "); library = __import__('library'"
    assert not warnings(run_parser(host, tmp_path, option, use).finish(0))


@slow
@pytest.mark.parametrize("mistake", ["none", "own url", "spawn"])
def test_torch_2_3_raises_no_false_alarm_and_has_its_mistakes_named(host, tmp_path, port, mistake):
    """That release does not tell the store its pid."""
    folder = from_conda("torch-2-3", "python=3.11", "numpy", "pytorch-cpu=2.3")
    env = {"PYTHON_EXEC": folder / "bin/python"}
    healthy = """
    dist.init_process_group("gloo")
    for _ in range(50): dist.barrier(); time.sleep(0.1)  # The store looks for ranks every 2 s.
    """
    write(tmp_path, healthy if mistake == "none" else MISTAKES[mistake][0], port)
    launcher = run(host, tmp_path, env=env)
    if mistake == "none":
        assert "0 of 2 ranks arrived" not in launcher.finish(0).err
    else:
        assert re.search(MISTAKES[mistake][2], only_error(launcher), re.DOTALL)
