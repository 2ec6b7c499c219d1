"""A worker does not see the keys that the workers of another attempt wrote, unless it asks to."""

import re
import sys

import pytest

from support.launcher import launch
from support.processes import MUSTER, ROOT, join_all
from support.training import ON_LOOPBACK, TORCHRUN

# After the first attempt, rank 0 writes `port` only once rank 1 is waiting for it. Rank 1 would not
# wait if it could see the earlier attempt's value.
EXCHANGE = """
if [ $RANK = 0 ]; then
  [ $MUSTER_ATTEMPT = 1 ] || until muster status | grep -q 'wait for key .port'; do sleep 0.05; done
  muster set port $MUSTER_ATTEMPT
fi
leader=$(muster set leader $RANK --if-absent 2>/dev/null && echo yes || echo no)
echo "attempt=$MUSTER_ATTEMPT port=$(muster get port) ticket=$(muster add tickets 1) leader=$leader"
muster barrier over
"""


def assert_started_afresh(output):
    seen = re.findall(r"attempt=2 port=(\d) ticket=(\d) leader=(\w+)", output)
    assert [sorted(each) for each in zip(*seen, strict=True)] == [
        ["2", "2"],
        ["1", "2"],
        ["no", "yes"],
    ]


def test_a_restarted_worker_does_not_see_the_earlier_attempts_keys(host):
    script = EXCHANGE + "[ $MUSTER_ATTEMPT = 2 ]"
    assert_started_afresh(launch(host, "--max-restarts=1", script=script, workers=2).finish().out)


def test_the_next_run_starts_without_old_keys_even_after_the_store_crashed(durable):
    user = durable.start()
    launch(user, script=EXCHANGE, workers=2).finish()
    durable.crash()
    assert_started_afresh(launch(user, script=EXCHANGE, workers=2).finish().out)


COUNT = 'echo "ticket $(muster add tickets 1 {})"; [ $TORCHELASTIC_RESTART_COUNT = 1 ]'


def test_a_workers_sub_job_starts_without_old_keys_after_a_restart(user):
    script = COUNT.format("--job $MUSTER_JOB/part")
    assert launch(user, "--max-restarts=1", script=script).finish().out == "ticket 1\n" * 2


@pytest.mark.parametrize("job", ["", "--job j", "--job j/eval"])
def test_workers_of_the_torchrun_backend_start_without_old_keys(user, job):
    flags = ["--rdzv-backend=muster", "--rdzv-id=j", "--max-restarts=1", "--no-python"]
    agent = user.run(*TORCHRUN, *flags, "sh", "-c", COUNT.format(job), env=ON_LOOPBACK)
    assert agent.out == "ticket 1\n" * 2


def test_a_scripts_own_client_sees_no_old_keys_once_its_process_has_joined(user):
    source = """
import muster, torch.distributed
client = muster.Client()
torch.distributed.init_process_group("gloo", init_method="muster://", rank=0, world_size=1)
print(client.add("tickets", 1))
"""
    for _ in ("monday", "tuesday"):
        assert user.run(sys.executable, "-c", source, env=ON_LOOPBACK).out == "1\n"


JOINS = """
import muster, os
job = os.environ["MUSTER_JOB"] + "/part"
client = muster.Client(job=job)
client.add("count", 5)
client.join(world_size=1)
client.add("count", 1)
print(muster.Client(job=job).add("count", 1))
raise SystemExit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
"""


@pytest.mark.parametrize(
    "launcher", [[MUSTER, "run"], [*TORCHRUN, "--rdzv-backend=muster"]], ids=["run", "backend"]
)
def test_a_worker_that_joins_a_job_keeps_its_own_attempts_keys(user, launcher):
    command = [*launcher, "--max-restarts=1", "--no-python", sys.executable, "-c", JOINS]
    assert user.run(*command, env=ON_LOOPBACK).out == "7\n" * 2


def test_a_process_that_joins_beside_a_worker_shares_its_keys_through_a_crash(durable):
    source = """
import muster
client = muster.Client(job="j/part")
client.join(world_size=2, rank={})
print("joined", flush=True)
client.wait("go")
print("ticket", client.add("tickets"))
client.barrier()
"""
    user = durable.start()
    command = [sys.executable, "-c"]
    members = [
        user.start(MUSTER, "run", "--job=j", "--no-python", *command, source.format(0)),
        user.start(*command, source.format(1)),
    ]
    for member in members:
        member.expect("joined")
    durable.crash()
    user.run(MUSTER, "set", "go", "1", "--job=j/part")
    assert sorted(member.finish().expect(r"ticket (\d)")[1] for member in members) == ["1", "2"]


def test_a_worker_that_asks_for_an_earlier_attempts_key_is_told_how_to_get_it(user):
    launch(user, script="muster set checkpoint 9000").finish()
    for command, code in [
        ("get checkpoint --timeout 0", 1),
        ("list", 0),
        ("set checkpoint 1 --if-equal 9000", 1),
    ]:
        worker = launch(user, script=f"muster {command}").finish(code)
        assert "key `checkpoint` is from attempt 1 of run" in worker.err
        assert "MUSTER_ALL_ATTEMPTS=1" in worker.err
        assert worker.out == ""
    python = "import muster; print(muster.Client(all_attempts=True).get('checkpoint').decode())"
    for script in (
        "muster get checkpoint --all-attempts",
        "MUSTER_ALL_ATTEMPTS=1 muster get checkpoint",
        f'{sys.executable} -c "{python}"',
    ):
        assert launch(user, script=script).finish().out.strip() == "9000"
    assert user.run(MUSTER, "get", "checkpoint").out == "9000"


def test_an_earlier_attempts_value_is_kept_under_another_key(user):
    launch(user, script="muster append log first").finish()
    kept = launch(user, script="muster append log second").finish().expect("kept in key `(.*)`")[1]
    assert [user.run(MUSTER, "get", key).out for key in (kept, "log")] == ["first", "second"]


def test_keys_written_outside_any_attempt_are_seen_by_every_attempt(user):
    user.run(MUSTER, "set", "config", "big")
    user.run(MUSTER, "set", "epochs", 10)
    for count in (11, 12):
        worker = launch(user, script="muster get config; muster add epochs 1").finish()
        assert worker.out == f"big{count}\n"
        assert "warning" not in worker.err


def test_clients_that_join_without_a_launcher_start_without_old_keys(user):
    for day in ("monday", "tuesday"):
        members = [user.scripted_client(), user.python_scripted_client()]
        join_all(members)
        members[1].begin("get", key="port/0")
        user.await_status("wait for key `port/0`")
        members[0].call("set", key="port/0", value=day)
        assert members[1].result() == day
        for member in members:
            member.exit()


def test_a_process_left_from_an_earlier_attempt_cannot_overwrite_a_key(user):
    script = 'muster set k $MUSTER_ATTEMPT; echo "$MUSTER_RUN_ID"'
    run_id = launch(user, script=script).finish().out.strip()
    launch(user, script=script).finish()
    left = user.using(MUSTER_JOB="default", MUSTER_ATTEMPT=1, MUSTER_RUN_ID=run_id)
    assert "belongs to attempt 2" in left.run(MUSTER, "set", "k", "late", code=1).err
    assert user.run(MUSTER, "get", "k").out == "2"


def test_the_manuals_example_keeps_its_folder_through_a_restart(host, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    ending = """
import os
os.write(1, f"folder {folder}\\n".encode())
muster.share(0)
raise SystemExit(os.environ["MUSTER_ATTEMPT"] == "1")
"""
    (tmp_path / "example.py").write_text(example + ending)
    flags = ["--nproc-per-node=2", "--max-restarts=1"]
    folders = re.findall(
        "folder (.*)", host.run(MUSTER, "run", *flags, tmp_path / "example.py").out
    )
    assert len(folders) == 4
    assert len(set(folders)) == 1
