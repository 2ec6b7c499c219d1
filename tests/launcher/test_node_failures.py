"""One node's trouble costs the job that node and no more, in set-up as in training."""

import re
import signal
import sys

import pytest

from support.access import OWNER_UID
from support.heartbeats import SILENCE_LIMIT, Cluster, Job, hosts_of
from support.launcher import WAIT_FOR_GO, await_up, final_error, launch
from support.processes import MUSTER, Host, eventually
from support.tcpstore import GLOO_PREFIX, VALIDATE, WAIT, encode

# Mounts a file system with few inodes on the folder `full`, and then runs the command.
ON_A_FULL_DISK = 'mkdir full && mount -t tmpfs -o size=4k,nr_inodes={} none full && exec "$@"'
# Sends a request to a TCPStore, and waits long enough for the store to report the wait. Between
# attempts the launcher is free to refuse or close the connection.
WAIT_FOR_A_KEY = """
import contextlib, socket, sys
with contextlib.suppress(ConnectionError, TimeoutError):
    connection = socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=4)
    connection.sendall(bytes.fromhex(sys.argv[3]))
    connection.recv(1)
"""


def train_with_room_for_a_third_node(cluster):
    job = cluster.job("--nnodes=2:3", "--max-restarts=5", "--rdzv-conf=last_call_timeout=0")
    return job, job.await_training(job.launch_on(cluster.add(2)))


def refusal(job, attempt, newcomer):
    """Asserts that the newcomer fails and that the attempt goes on to succeed. Returns the
    newcomer's exit code and its error."""
    job.until(lambda: not newcomer.running or not attempt.training, "the newcomer to exit")
    job.await_progress(attempt, 1)
    (code,) = job.exit_codes([newcomer])
    assert 1 <= code <= 6, job
    job.finish(attempt.launchers)
    assert job.attempts() == [attempt]
    return code, final_error(newcomer, code)


def is_calling(caller, callee):
    """Returns whether one host is trying to connect to another, and has had no answer."""
    return bool(caller.run("ss", "-Htn", "state", "syn-sent", "dst", callee.address).out)


@pytest.mark.slow
def test_a_newcomer_that_cannot_reach_node_0_fails_without_disturbing_the_job(network):
    cluster = Cluster(network)
    job, attempt = train_with_room_for_a_third_node(cluster)
    (host,) = cluster.add(1)
    cluster.cut([host], hosts_of(attempt.launchers))
    _, error = refusal(job, attempt, job.launch(host))
    assert attempt.workers[0].host in error


# The file system's root takes one inode, and the log folder of the run takes the second.
@pytest.mark.parametrize("inodes", [1, 2])
def test_a_newcomer_that_cannot_create_its_logs_fails_without_disturbing_the_job(
    network, cleanup, inodes
):
    cluster = Cluster(network)
    job, attempt = train_with_room_for_a_third_node(cluster)
    host = Host(
        cleanup, [*cluster.add(1)[0].prefix, "sh", "-c", ON_A_FULL_DISK.format(inodes), "sh"]
    )
    _, error = refusal(job, attempt, job.launch(host, "--log-dir=full"))
    assert "no space left" in error.lower()


def test_a_newcomer_with_the_wrong_size_is_refused_without_disturbing_the_job(network):
    cluster = Cluster(network)
    job, attempt = train_with_room_for_a_third_node(cluster)
    code, error = refusal(job, attempt, job.launch(*cluster.add(1), "--nnodes=4"))
    assert code == 6
    assert "--nnodes" in error


@pytest.mark.slow
def test_the_job_goes_on_without_a_node_0_that_falls_silent_during_set_up(network):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=2:3", "--max-restarts=5")
    node_0, *others = cluster.add(3)
    cluster.cut([node_0], others)
    job.launch(node_0)
    cluster.await_joining(job, 1)
    survivors = job.launch_on(others)
    job.until(lambda: is_calling(others[0], node_0), "set-up")
    cluster.isolate(node_0)
    job.await_training(survivors)
    job.finish(survivors)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_node_whose_workers_have_succeeded_may_go(network, how):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=3")
    attempt = job.await_training(job.launch_on(cluster.add(3)))
    *working, done = attempt.workers
    job.succeed(done)
    done.launcher.expect("waiting for the other nodes")
    done.launcher.signal(how)
    job.exit_codes([done.launcher])
    job.await_progress(attempt, 2, working)
    job.finish([worker.launcher for worker in working])


@pytest.mark.slow
def test_the_others_outlive_their_leases_with_neither_the_store_nor_a_node_that_has_succeeded(
    network,
):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=3")
    attempt = job.await_training(job.launch_on(cluster.add(3)))
    *working, done = attempt.workers
    job.succeed(done)
    done.launcher.expect("waiting for the other nodes")
    job.await_progress(attempt, 2, working)
    cluster.isolate(done.launcher.host)
    cluster.store.freeze()
    job.await_progress(attempt, 2 * SILENCE_LIMIT, working)
    job.finish([worker.launcher for worker in working])


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("successor", ["same_host", "new_host"])
def test_at_a_fixed_size_survivors_keep_their_ranks(network, rank, successor):
    cluster = Cluster(network)
    job = cluster.job("--nnodes=3", "--max-restarts=1")
    launchers = job.await_training(job.launch_on(cluster.add(3))).launchers
    stopped = launchers[rank]
    stopped.signal(signal.SIGTERM)
    stopped.finish(1)
    cluster.await_joining(job, 2)
    launchers[rank] = job.launch(stopped.host if successor == "same_host" else cluster.add(1)[0])
    assert hosts_of(job.await_training(launchers).launchers) == hosts_of(launchers), job
    job.finish(launchers)


@pytest.mark.parametrize("fault", ["killed", pytest.param("silent", marks=pytest.mark.slow)])
def test_losing_the_node_that_hosts_the_store_ends_the_job_and_names_that_node(
    network, cleanup, tmp_path, fault
):
    hosts = [network.add() for _ in range(3)]
    where = ["--rdzv-backend=c10d", f"--rdzv-endpoint={hosts[0].address}"]
    limits = ["--max-restarts=5", "--timeout=1h", f"--silence-limit={SILENCE_LIMIT}s"]
    job = Job(cleanup, tmp_path / "job", "--nnodes=2:3", *where, *limits)
    hosting, *others = launchers = job.launch_on(hosts)
    job.await_training(launchers)
    if fault == "killed":
        hosting.signal(signal.SIGKILL)
    else:
        hosts[0].firewall("drop")
        for host in hosts[1:]:
            host.firewall(f"ip saddr {hosts[0].address} drop")
    assert job.exit_codes(others) == [1, 1], job
    for launcher in others:
        assert re.search(rf"\b{hosts[0].name}\b", final_error(launcher))


@pytest.mark.slow
def test_with_a_shared_file_the_survivors_move_to_a_new_store(network, cleanup, tmp_path):
    file = tmp_path / "rendezvous"
    flags = [f"--addr=file://{file}", f"--silence-limit={SILENCE_LIMIT}s"]
    job = Job(cleanup, tmp_path / "job", "--nnodes=2:3", *flags)
    hosting = job.launch(network.add())
    eventually(lambda: file.exists() and file.read_text(), "the first node to host the store")
    survivors = job.launch_on([network.add(), network.add()])
    first = job.await_training([hosting, *survivors])
    hosting.signal(signal.SIGKILL)
    assert job.await_training(survivors).run_id == first.run_id
    job.finish(survivors)


def test_a_client_may_wait_on_the_master_port_after_a_peer_has_left_during_set_up(
    network, cleanup, tmp_path
):
    node_0, node_1, unreachable = (network.add() for _ in range(3))
    unreachable.firewall("drop")
    where = [f"--master-addr={node_0.address}", "--master-port=29500"]
    job = Job(cleanup, tmp_path / "job", "--nnodes=2", "--max-restarts=3", *where)
    # Node 1 tries this address first, which holds it in set-up.
    stays = job.launch(node_0, "--node-rank=0", f"--local-addr={unreachable.address}")
    leaves = job.launch(node_1, "--node-rank=1")
    job.until(lambda: is_calling(node_1, unreachable) or job.attempts(), "set-up")
    leaves.signal(signal.SIGKILL)
    status = [MUSTER, "status", "--json", "--addr=127.0.0.1:29500"]
    job.until(lambda: any(x["joining"] for x in node_0.run(*status).json["jobs"]), "a rendezvous")
    request = VALIDATE + encode(WAIT, 1, f"{GLOO_PREFIX}1")
    node_0.run(sys.executable, "-c", WAIT_FOR_A_KEY, node_0.address, 29500, request.hex())
    job.finish(job.await_training([stays, job.launch(node_1, "--node-rank=1")]).launchers)


def test_a_job_moves_to_a_new_store_although_its_nodes_share_no_token(network, users):
    file = users.common / "rendezvous"
    flags = ["--nnodes=3:4", f"--addr=file://{file}", "--silence-limit=10m"]

    def start():
        return launch(users.on(network.add(), OWNER_UID), *flags, script=WAIT_FOR_GO)

    hosting = start()
    eventually(lambda: file.exists() and file.read_text(), "the first node to host the store")
    survivors = [start() for _ in range(3)]
    for launcher in survivors:
        await_up(launcher)
    hosting.signal(signal.SIGKILL)
    assert sorted(await_up(launcher, attempt=2)[0] for launcher in survivors) == [0, 1, 2]


@pytest.mark.slow
def test_with_a_shared_file_the_job_moves_on_from_a_host_that_is_paused(network, cleanup, tmp_path):
    file = tmp_path / "rendezvous"
    job = Job(cleanup, tmp_path / "job", "--nnodes=2:3", f"--addr=file://{file}")
    hosting = job.launch(network.add())
    eventually(lambda: file.exists() and file.read_text(), "the first node to host the store")
    survivors = job.launch_on([network.add(), network.add()])
    first = job.await_training([hosting, *survivors])
    hosting.freeze()
    job.await_training(survivors)
    hosting.signal(signal.SIGCONT)
    hosting.expect("no longer names this node's store")
    assert job.await_training([hosting, *survivors], after=first).run_id == first.run_id
    job.finish([hosting, *survivors])
