"""A job leaves a bad host out, and takes it back if the script was at fault."""

import re

import pytest

from support.faults import run_on_double
from support.gpu_doubles import LIBNCCL, with_gpus
from support.launcher import WAIT_FOR_GO, await_up, final_error, history, launch
from support.processes import MUSTER, PROGRAMS, eventually, is_alive
from support.training import PYTHON, weights

AT_ONCE = ["--restart-delay-cap", 0]


def start_with_spare(start, user, names):
    """Starts a launcher for each name. Those after the first two come late, and so are spares."""
    launchers = [start(name) for name in names[:2]]
    for launcher in launchers:
        await_up(launcher)
    launchers += [start(name) for name in names[2:]]
    waiting = len(names) - 2
    eventually(lambda: user.run(MUSTER, "status", "--json").json["jobs"][0]["joining"] == waiting)
    return launchers


def test_a_spare_takes_the_rank_of_a_host_that_fails_twice(on, user, launch_waiting, tmp_path):
    flags = ["--nnodes", 2, "--max-restarts", 2, *AT_ONCE]
    a, b, spare = start_with_spare(lambda name: launch_waiting(on(name), *flags), user, "abc")
    for attempt in (1, 2):
        await_up(a, attempt)
        (tmp_path / "fail0").touch()
    assert await_up(spare, 3)[0] == 0
    assert await_up(b, 3)[0] == 1
    why = r"a is excluded: 2 failures in a row began there \(rank 0, exit code 7\)"
    b.expect(why)
    assert re.search(why, user.status())
    assert re.search(why, user.run(MUSTER, "exclude").out)
    (tmp_path / "go").touch()
    assert "finished without this node, which was excluded" in a.finish().err
    b.finish()
    spare.finish()


def test_a_failure_that_follows_the_rank_leaves_no_host_excluded(on, user, tmp_path):
    script = WAIT_FOR_GO.replace("until", '[ -e bug ] && [ "$RANK" = 1 ] && exit 7; until')
    flags = ["--nnodes", 2, "--max-restarts", 4, *AT_ONCE]
    launchers = start_with_spare(
        lambda name: launch(on(name), *flags, script=script, cwd=tmp_path), user, "abc"
    )
    (tmp_path / "bug").touch()
    (tmp_path / "fail1").touch()
    for launcher in launchers:
        launcher.finish(1)
    story = history(user)
    assert [attempt["hosts"] for attempt in story["attempts"]] == ["a,b"] * 2 + ["a,c"] * 3
    assert story["attempts"][2]["notes"] == [
        "b is no longer excluded: the failure has followed its rank to c"
    ]
    assert story["exclusions"] == []


@pytest.mark.parametrize(
    ("others", "is_excluded"),
    [
        ("raise OSError('no data')", False),
        ("raise RuntimeError('a peer has gone')", True),
        # The others say nothing, so they may have failed only because the first did.
        ("os._exit(1)", True),
    ],
)
def test_other_nodes_clear_a_host_only_by_failing_with_the_same_message(
    on, user, tmp_path, others, is_excluded
):
    script = f"""
    import atexit
    atexit.register(print, "a footer\\n" * 20, file=sys.stderr)
    dist.init_process_group()
    dist.all_reduce(4)
    attempt = os.environ["MUSTER_ATTEMPT"]
    if attempt == "3":
        sys.exit(0)
    if rank == 0:
        while not os.path.exists("up" + attempt): time.sleep(0.01)
        open("failing" + attempt, "w").close()
        raise OSError("no data")
    open("up" + attempt, "w").close()
    while not os.path.exists("failing" + attempt): time.sleep(0.01)
    time.sleep(0.5)
    {others}
    """
    flags = ["--nnodes", "1:2", "--max-restarts", 2, *AT_ONCE]
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()
    script = script.replace('"up"', f'"{tmp_path}/up"').replace(
        '"failing"', f'"{tmp_path}/failing"'
    )
    launchers = [
        run_on_double(on(folder.name), folder, script, *flags, "--job", "j", workers=1)
        for folder in folders
    ]
    launchers[1].finish()
    assert history(user, "--job", "j")["attempts"][2]["hosts"] == ("b" if is_excluded else "a,b")


@pytest.fixture
def on_gpus(on, tmp_path):
    """Returns a host with a simulated GPU, whose driver is in the folder `driver-NAME`."""

    def make(name):
        driver = tmp_path / f"driver-{name}"
        driver.symlink_to(LIBNCCL.parent)
        (tmp_path / name).mkdir()
        return with_gpus(on(name), tmp_path / name, 1, LD_LIBRARY_PATH=driver, DOUBLE_HOST=name)

    return make


def test_with_check_one_failure_and_a_failed_check_are_enough(
    on_gpus, user, launch_waiting, tmp_path
):
    flags = [
        "--nnodes",
        "1:2",
        "--max-restarts",
        3,
        "--check",
        "--rdzv-conf",
        "last_call_timeout=1",
    ]
    a = launch_waiting(on_gpus("a"), *flags)
    await_up(a)
    b = launch_waiting(on_gpus("b"), *flags)
    await_up(b, 2)
    (tmp_path / "fail0").touch()
    b.expect("a passed a check")
    await_up(b, 3)
    (tmp_path / "driver-b").unlink()
    (tmp_path / "fail1").touch()
    assert await_up(a, 4)[:2] == (0, 1)
    (exclusion,) = history(user)["exclusions"]
    assert (exclusion["host"], exclusion["evidence"]) == ("b", "CHECK")
    assert "GPU" in exclusion["reason"]


def test_a_spare_that_goes_bad_while_it_waits_is_not_used(on_gpus, user, launch_waiting, tmp_path):
    flags = [
        "--nnodes",
        "1:2",
        "--check",
        "--check-interval",
        1,
        "--rdzv-conf",
        "last_call_timeout=1",
    ]
    a = launch_waiting(on_gpus("a"), *flags)
    await_up(a)
    await_up(launch_waiting(on_gpus("b"), *flags), 2)
    bad, good = (launch_waiting(on_gpus(name), *flags) for name in "cd")
    for spare in (bad, good):
        spare.expect("healthy: 1 rank")
    (tmp_path / "driver-c").unlink()
    bad.expect("this host is excluded from job `default`: it failed a check")
    a.kill()
    assert await_up(good, 3)[:2] == (0, 2)


def test_a_late_node_that_fails_its_first_check_stays_out(on_gpus, launch_waiting):
    flags = ["--nnodes", "1:2", "--check", "--rdzv-conf", "last_call_timeout=1"]
    first = launch_waiting(on_gpus("a"), *flags)
    pid = await_up(first)[2]
    late = launch_waiting(on_gpus("b").using(DOUBLE_CUINIT=999), *flags)
    assert "did not pass the check, so the job goes on without it" in final_error(late)
    assert is_alive(pid)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_ddp_goes_through_a_bad_host_a_killed_node_and_a_hang(network, host, tmp_path):
    nodes = [network.add() for _ in range(5)]
    head = network.add("head")
    user = head.using(MUSTER_ADDR=head.serve(bind=None).address)
    script = PROGRAMS / "train_with_checkpoints.py"
    env = {"PYTHON_EXEC": PYTHON, "OMP_NUM_THREADS": 1}
    undisturbed = nodes[0].start(
        MUSTER, "run", "--nproc-per-node", 4, script, tmp_path / "calm", env=env
    )
    expected = weights([undisturbed], 4)

    flags = ["--nnodes", "3:4", "--nproc-per-node", 1, "--max-restarts", 3, "--hang-timeout", 10]
    flags += [
        "--addr",
        user.env["MUSTER_ADDR"],
        "--job",
        "llama",
        "--result",
        tmp_path / "result.json",
    ]

    def start(node):
        words = [MUSTER, "run", *flags, script, tmp_path / "rough", "--bad-host", "node2"]
        return node.start(*words, env=env)

    launchers = [start(node) for node in nodes[:4]]
    launchers[0].expect("this is node 0 of 4")
    launchers.append(start(nodes[4]))
    launchers[0].expect("waiting for a node to be killed")
    launchers.pop(2).kill()
    assert weights(launchers, 3) == expected

    story = history(user, "--job", "llama")
    assert [
        (
            each["result"],
            each["hosts"],
            *(each.get("culprit", {}).get(k) for k in ("ranks", "hosts")),
        )
        for each in story["attempts"]
    ] == [
        ("FAILED", "node[1-4]", "1", ["node2"]),
        ("FAILED", "node[1-4]", "1", ["node2"]),
        ("LOST_NODE", "node[1,3-5]", "", ["node3"]),
        ("HUNG", "node[1,4-5]", "2", ["node4"]),
        ("SUCCEEDED", "node[1,4-5]", None, None),
    ]
    assert "uncorrectable ECC error" in story["attempts"][1]["details"][-1]
    assert [each["host"] for each in story["exclusions"]] == ["node2"]
    assert (story["result"], story["restart_count"]) == ("SUCCEEDED", 3)
    print(user.run(MUSTER, "history", "--job", "llama").out)
