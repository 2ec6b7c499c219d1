"""Who is admitted to a store that one of the job's own nodes hosts. The tests use real user ids and
network namespaces."""

import queue

import grpc
import pytest

from support.access import OTHER_UID, OWNER_UID, assert_shut_out
from support.launcher import WAIT_FOR_GO, await_up, launch, ranks
from support.processes import MUSTER, TIMEOUT, eventually
from support.raw_requests import torch_get, torch_set
from support.training import TORCHRUN


def hosted_by(node, style):
    """Returns a function from a node rank to the flags that make `node` host the store."""
    if style == "static":
        return lambda rank: [
            "--master-addr",
            node.address,
            "--master-port=29400",
            "--node-rank",
            rank,
        ]
    return lambda _: ["--rdzv-backend=c10d", "--rdzv-endpoint", f"{node.address}:29400"]


@pytest.mark.parametrize("style", ["static", "c10d"])
def test_a_hosted_store_needs_no_shared_secret_and_refuses_outsiders(network, users, style):
    *nodes, far = (network.add() for _ in range(3))
    where = hosted_by(nodes[0], style)
    users.on(nodes[1], OWNER_UID).run("muster", "token")
    script = (
        'muster set k v && echo "master $MASTER_ADDR:$MASTER_PORT $MUSTER_TOKEN ."' + WAIT_FOR_GO
    )
    launchers = [
        launch(
            users.on(node, OWNER_UID),
            "--nnodes=2",
            "--job=llama",
            "--check",
            *where(rank),
            script=script,
        )
        for rank, node in enumerate(nodes)
    ]
    workers_store, workers_token = launchers[1].expect(r"master (\S+) (\S+) \.").groups()
    for launcher in launchers:
        await_up(launcher)
    address = f"{nodes[0].address}:29400"
    for outsider in (users.on(far, OWNER_UID), users.on(nodes[0], OTHER_UID)):
        assert_shut_out(outsider, address, "llama", [workers_store])
    assert all(torch_set(users.on(node, OWNER_UID), workers_store, "t", "v") for node in nodes)
    owner = users.on(nodes[0], OWNER_UID)
    assert owner.run("muster", "get", "k", "--job=llama").out == "v"

    # The token that the workers are given does not open the owner's other stores.
    other = owner.serve(bind=None)
    far.using(MUSTER_TOKEN=workers_token).run(MUSTER, "list", "--addr", other.address, code=6)
    (users.common / "go").touch()
    for launcher in launchers:
        launcher.finish()


def test_a_one_machine_run_shuts_other_users_out(network, users):
    node = network.add()
    script = 'echo "at $MUSTER_ADDR $MASTER_ADDR:$MASTER_PORT ."' + WAIT_FOR_GO
    launcher = launch(users.on(node, OWNER_UID), "--job=llama", script=script)
    address, workers_store = launcher.expect(r"at (\S+) (\S+) \.").groups()
    assert_shut_out(users.on(node, OTHER_UID), address, "llama", [workers_store])
    assert torch_set(users.on(node, OWNER_UID), workers_store, "t", "v")


def test_the_torchrun_backends_store_admits_only_the_jobs_nodes(network, users, tmp_path):
    *nodes, far = (network.add() for _ in range(3))
    store = nodes[0].serve(bind=None)
    flags = ["--rdzv-backend=muster", f"--rdzv-endpoint={store.address}", "--nnodes=2"]
    script = 'echo "at $MASTER_ADDR:$MASTER_PORT ."' + WAIT_FOR_GO
    command = [*TORCHRUN, *flags, "--no-python", "sh", "-c", script]
    agents = [node.start(*command, cwd=tmp_path) for node in nodes]
    address = agents[1].expect(r"at (\S+) \.")[1]
    assert all(torch_set(node, address, "k", "v") for node in nodes)
    for outsider in (far, users.on(nodes[0], OTHER_UID)):
        assert torch_get(outsider, address) is None
    (tmp_path / "go").touch()
    for agent in agents:
        agent.finish()
    assert f"a caller from {far.address} was refused" in agents[0].err
    eventually(lambda: address.rpartition(":")[2] not in nodes[0].run("ss", "-Hltn").out, "its end")


def field(number, value):
    """Encodes a short length-delimited protobuf field."""
    value = value.encode() if isinstance(value, str) else value
    head = bytes([number << 3 | 2] if number < 16 else [(number << 3 | 2) & 127 | 128, number >> 4])
    return head + bytes([len(value)]) + value


def test_a_caller_without_a_token_may_only_ask_to_join_the_hosted_job(host, port, cleanup):
    launcher = launch(
        host,
        "--nnodes=2",
        "--job=llama",
        "--master-addr=127.0.0.1",
        "--master-port",
        port,
        "--node-rank=0",
    )
    host.using(MUSTER_ADDR=port).await_status("1 of 2")

    def ask(job, *requests):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        channel = cleanup.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}", options))
        sent = queue.SimpleQueue()
        cleanup.callback(sent.put, None)
        session = channel.stream_stream("/muster.v1.Store/Session")
        replies = session(iter(sent.get, None), TIMEOUT, [("muster-login", "1")])
        hello = field(3, field(1, f"{job:>16}") + field(2, job) + field(7, b"\x18\x01"))
        answers = []
        for number, request in enumerate([hello, *requests], 1):
            sent.put(bytes([8, number]) + request)
            answers.append(next(replies))
        return answers

    one_node, briefly = field(1, b"\x08\x01\x10\x01"), field(2, b"\x10\x01")
    restore = b"\x20\x00\x48\x01" + field(10, b"\x08\x01" + field(4, b"\x10\x01"))
    forbidden = [field(11, field(2, "k")), field(17, b""), field(41, b""), field(42, b"")]
    forbidden += [
        field(40, b"\x10\x01"),
        field(30, one_node + restore),
        field(30, field(1, b"\x10\x02")),
    ]
    assert all(b"may only ask to join" in each for each in ask("llama", *forbidden)[1:])
    assert b"timed out" in ask("llama/check", field(30, one_node + briefly))[1]
    (refusal,) = ask("gemma")
    assert b"belongs to another job" in refusal
    assert launcher.running


def test_under_a_scheduler_only_the_jobs_hosts_may_ask_to_join(network, users):
    first, second, neighbour = (network.add() for _ in range(3))
    for node in (second, neighbour):
        node.add_hosts_entry(first.name, first.address)

    def task(node, rank, *flags):
        slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_NODELIST": "node[1-2]", "SLURM_NODEID": rank}
        return launch(users.on(node, OWNER_UID).using(**slurm), "--master-port=29400", *flags)

    head = task(first, 0)
    plain = ["--nnodes=2", "--job=slurm-7.0", *hosted_by(first, "static")(1)]
    error = launch(users.on(neighbour, OTHER_UID), *plain).finish(6).err
    assert f"{neighbour.address} is not one" in error
    # The second node's name does not resolve yet, like that of a pod which has just started.
    late = task(second, 1)
    head.expect(f"a caller from {second.address} was refused")
    first.add_hosts_entry(second.name, second.address)
    assert ranks([head, late]) == [["0/2"], ["1/2"]]


def test_nodes_on_the_link_of_a_public_address_may_ask_to_join(network, users):
    nodes = [network.add(subnet="203.0.113") for _ in range(2)]
    where = hosted_by(nodes[0], "static")
    launchers = [
        launch(users.on(n, OWNER_UID), "--nnodes=2", *where(r)) for r, n in enumerate(nodes)
    ]
    assert ranks(launchers) == [["0/2"], ["1/2"]]


def test_a_hosted_store_that_was_given_a_token_requires_it(network, users):
    nodes = [network.add() for _ in range(2)]
    where = hosted_by(nodes[0], "static")
    first, second = (users.on(node, OWNER_UID) for node in nodes)
    head = launch(first.using(MUSTER_TOKEN="sesame"), "--nnodes=2", *where(0))
    assert "needs a token" in launch(second, "--nnodes=2", *where(1)).finish(6).err
    holder = launch(second.using(MUSTER_TOKEN="sesame"), "--nnodes=2", *where(1))
    assert ranks([head, holder]) == [["0/2"], ["1/2"]]
