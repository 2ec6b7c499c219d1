"""With real users and hosts, under default settings: who gets in, and to what."""

import contextlib
import queue
import resource
import signal
import socket

import grpc
import pytest

from support.launcher import WAIT_FOR_GO, await_up, launch, ranks
from support.processes import MUSTER, TIMEOUT, eventually, join_all
from support.raw_requests import LONG_TIMEOUT_FLAG, page, torch_address, torch_get, torch_set
from support.tcpstore import GET, SET, VALIDATE, RawTorchClient, encode
from support.training import PYTHON, TORCHRUN, TRAIN, weights

OWNER, OTHER = 4001, 4002
PROBES = [["get", "k"], ["set", "k", "x"], ["list"], ["reset", "--force"], ["status"], ["env"]]


def assert_shut_out(stranger, address, job, torch_addresses):
    for command in PROBES:
        words = [*command, LONG_TIMEOUT_FLAG, "--addr", address, "--job", job]
        assert "`muster token`" in stranger.run(stranger.muster, *words, code=6).err
    for path in ("/", "/page/data", "/metrics"):
        assert page(stranger, address, path).startswith("HTTP/1.1 401")
    assert job not in page(stranger, address, "/healthz")
    for each in (address, *torch_addresses):
        assert torch_get(stranger, each) is None
        assert not torch_set(stranger, each, "k", "x")


@pytest.mark.parametrize("has_own_token", [False, True])
def test_serve_shuts_out_other_hosts_and_other_users(network, users, has_own_token):
    head, far = network.add(), network.add()
    store = users.on(head, OWNER).serve(bind=None, port=29400)
    owner = users.on(head, OWNER).using(MUSTER_ADDR=store.address)
    for job in ("default", "llama"):
        owner.run("muster", "set", "k", "v", "--job", job)
    job_port = torch_address(owner, "--job=llama")
    # A client of the owner's that is connected admits nobody else on its host.
    owner.start("muster", "wait", "never")
    owner.await_status("never")
    for stranger in (users.on(far, OWNER), users.on(head, OTHER)):
        if has_own_token:
            stranger.run("muster", "token")
        assert_shut_out(stranger, store.address, "llama", [job_port])
    assert not torch_set(users.on(head, OTHER), "127.0.0.1:29400", "k", "x")
    assert [torch_get(owner, each) for each in (store.address, job_port)] == ["v", "v"]
    store.expect(f"a caller from {far.address} was refused: PyTorch.*muster env")


def test_a_write_from_a_socket_that_has_already_closed_is_not_roots(network, users):
    head = network.add()
    store = head.serve()
    store.freeze()
    request = "".join(f"\\x{byte:02x}" for byte in VALIDATE + encode(SET, "/k", "x"))
    users.on(head, OTHER).run("bash", "-c", f"printf '{request}' >/dev/tcp/127.0.0.1/{store.port}")
    store.signal(signal.SIGCONT)
    store.expect("was refused: PyTorch")
    assert head.run(MUSTER, "list", "--addr", store.address).out == ""


def test_env_admits_its_host_to_that_job_alone_until_a_reset(network, users):
    head, far = network.add(), network.add()
    flags = ["--state", users.common / "state"]
    store = users.on(head, OWNER).serve(*flags, bind=None, port=29400)
    owner = users.on(head, OWNER).using(MUSTER_ADDR=store.address)
    token = owner.run("muster", "token", "--job=llama").out
    gemma = torch_address(owner, "--job=gemma")
    for host in (far, head):
        member = users.on(host, OTHER).using(MUSTER_ADDR=store.address, MUSTER_TOKEN=token)
        member.start("muster", "wait", "never")
        owner.await_status("never")
        llama = torch_address(member)
        admitted = [torch_set(member, each, "k", "v") for each in (llama, gemma, store.address)]
        assert admitted == [True, False, False]
    assert torch_get(users.on(head, 4003), llama) is None

    store.kill()
    users.on(head, OWNER).serve(*flags, bind=None, port=29400)
    assert torch_get(far, llama) == "v"
    owner.run("muster", "reset", "--job=llama")
    assert torch_get(far, llama) is None


def test_a_new_token_shuts_out_the_hosts_that_the_old_one_admitted(network, tmp_path):
    head, far = network.add(), network.add()
    flags = ["--state", tmp_path / "state"]
    store = head.using(MUSTER_TOKEN="leaked").serve(*flags, bind=None, port=29400)
    llama = torch_address(
        far.using(MUSTER_ADDR=store.address, MUSTER_TOKEN="leaked"), "--job=llama"
    )
    assert torch_set(far, llama, "k", "v")
    store.kill()
    head.using(MUSTER_TOKEN="new").serve(*flags, bind=None, port=29400)
    assert torch_get(far, llama) is None
    assert (
        torch_address(far.using(MUSTER_ADDR=store.address, MUSTER_TOKEN="new"), "--job=llama")
        == llama
    )
    assert torch_get(far, llama) == "v"


@pytest.mark.parametrize("route", ["env", "url"])
def test_stock_pytorch_trains_from_other_hosts_with_a_jobs_token(network, route):
    head, *nodes = (network.add() for _ in range(3))
    store = head.serve(bind=None)
    token = head.run(MUSTER, "token", "--job=llama").out
    env = {"MUSTER_ADDR": store.address, "MUSTER_TOKEN": token, "WORLD_SIZE": 2}
    env |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": 1}
    start = 'eval "$(muster env)"' if route == "env" else "export INIT_METHOD=muster://"
    script = ["sh", "-c", f'{start}; exec "$@"', "-", PYTHON, TRAIN]
    assert weights([node.start(*script, env=env | {"RANK": r}) for r, node in enumerate(nodes)])


def test_env_says_when_the_jobs_port_cannot_be_reached(network):
    head, far = network.add(), network.add()
    store = head.serve(bind=None, port=29400)
    head.firewall("tcp dport 29401-29499 reject with tcp reset")
    refused = far.run(MUSTER, "env", "--job=llama", "--addr", store.address, code=4)
    assert "open the store's job ports" in refused.err
    assert refused.out == "false\n"


def test_allow_admits_a_range_without_a_token_unless_one_was_given(network, users):
    head, friend, far = (network.add(subnet="203.0.113") for _ in range(3))
    owner, guest = users.on(head, OWNER), users.on(friend, OTHER)
    store = owner.serve("--allow", friend.address, bind=None)
    script = "muster set k v && echo rank=0/1"
    assert ranks([launch(guest, "--addr", store.address, "--check", script=script)]) == [["0/1"]]
    assert torch_get(guest, store.address) == "v"
    assert page(guest, store.address, "/metrics").startswith("HTTP/1.1 200")
    for stranger in (users.on(far, OTHER), users.on(head, OTHER)):
        assert_shut_out(stranger, store.address, "default", [])

    strict = owner.using(MUSTER_TOKEN="sesame").serve("--allow", friend.address, bind=None)
    guest.run("muster", "list", "--addr", strict.address, code=6)
    assert torch_set(guest, strict.address, "k", "v")


def test_a_page_is_not_served_without_a_token_under_a_foreign_name(host):
    store = host.serve("--allow", "127.0.0.1")
    for name, status in [(store.address, 200), ("localhost", 200), ("rebound.example", 401)]:
        assert f"HTTP/1.1 {status}" in page(host, store.address, "/page/data", f"Host: {name}")
    assert "pid" not in page(host, store.address, "/healthz", "Host: rebound.example")


def hosted_by(node, style):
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
def test_a_hosted_store_needs_no_shared_secret_and_shuts_strangers_out(network, users, style):
    *nodes, far = (network.add() for _ in range(3))
    where = hosted_by(nodes[0], style)
    users.on(nodes[1], OWNER).run("muster", "token")
    script = (
        'muster set k v && echo "master $MASTER_ADDR:$MASTER_PORT $MUSTER_TOKEN ."' + WAIT_FOR_GO
    )
    launchers = [
        launch(
            users.on(node, OWNER),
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
    for stranger in (users.on(far, OWNER), users.on(nodes[0], OTHER)):
        assert_shut_out(stranger, address, "llama", [workers_store])
    assert all(torch_set(users.on(node, OWNER), workers_store, "t", "v") for node in nodes)
    owner = users.on(nodes[0], OWNER)
    assert owner.run("muster", "get", "k", "--job=llama").out == "v"

    # What its members are given is of no use at the owner's other stores.
    other = owner.serve(bind=None)
    far.using(MUSTER_TOKEN=workers_token).run(MUSTER, "list", "--addr", other.address, code=6)
    (users.common / "go").touch()
    for launcher in launchers:
        launcher.finish()


def test_a_one_machine_run_shuts_other_users_out(network, users):
    node = network.add()
    script = 'echo "at $MUSTER_ADDR $MASTER_ADDR:$MASTER_PORT ."' + WAIT_FOR_GO
    launcher = launch(users.on(node, OWNER), "--job=llama", script=script)
    address, workers_store = launcher.expect(r"at (\S+) (\S+) \.").groups()
    assert_shut_out(users.on(node, OTHER), address, "llama", [workers_store])
    assert torch_set(users.on(node, OWNER), workers_store, "t", "v")


def test_the_torchrun_backends_store_admits_only_the_jobs_nodes(network, users, tmp_path):
    *nodes, far = (network.add() for _ in range(3))
    store = nodes[0].serve(bind=None)
    flags = ["--rdzv-backend=muster", f"--rdzv-endpoint={store.address}", "--nnodes=2"]
    script = 'echo "at $MASTER_ADDR:$MASTER_PORT ."' + WAIT_FOR_GO
    command = [*TORCHRUN, *flags, "--no-python", "sh", "-c", script]
    agents = [node.start(*command, cwd=tmp_path) for node in nodes]
    address = agents[1].expect(r"at (\S+) \.")[1]
    assert all(torch_set(node, address, "k", "v") for node in nodes)
    for stranger in (far, users.on(nodes[0], OTHER)):
        assert torch_get(stranger, address) is None
    (tmp_path / "go").touch()
    for agent in agents:
        agent.finish()
    assert f"a caller from {far.address} was refused" in agents[0].err
    eventually(lambda: address.rpartition(":")[2] not in nodes[0].run("ss", "-Hltn").out, "its end")


def field(number, value):
    value = value.encode() if isinstance(value, str) else value
    head = bytes([number << 3 | 2] if number < 16 else [(number << 3 | 2) & 127 | 128, number >> 4])
    return head + bytes([len(value)]) + value


def test_an_applicant_may_only_ask_to_join_beside_the_jobs_own_node(host, port, cleanup):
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


def test_under_a_scheduler_only_the_jobs_hosts_may_ask(network, users):
    first, second, neighbour = (network.add() for _ in range(3))
    for node in (second, neighbour):
        node.add_hosts_entry(first.name, first.address)

    def task(node, rank, *flags):
        slurm = {"SLURM_JOB_ID": 7, "SLURM_STEP_NODELIST": "node[1-2]", "SLURM_NODEID": rank}
        return launch(users.on(node, OWNER).using(**slurm), "--master-port=29400", *flags)

    head = task(first, 0)
    plain = ["--nnodes=2", "--job=slurm-7.0", *hosted_by(first, "static")(1)]
    error = launch(users.on(neighbour, OTHER), *plain).finish(6).err
    assert f"{neighbour.address} is not one" in error
    # Its name does not resolve yet, as that of a pod which has just started.
    late = task(second, 1)
    head.expect(f"a caller from {second.address} was refused")
    first.add_hosts_entry(second.name, second.address)
    assert ranks([head, late]) == [["0/2"], ["1/2"]]


def test_nodes_on_the_link_of_a_public_address_may_ask(network, users):
    nodes = [network.add(subnet="203.0.113") for _ in range(2)]
    where = hosted_by(nodes[0], "static")
    launchers = [launch(users.on(n, OWNER), "--nnodes=2", *where(r)) for r, n in enumerate(nodes)]
    assert ranks(launchers) == [["0/2"], ["1/2"]]


def test_a_hosted_store_with_a_given_token_takes_no_applicant(network, users):
    nodes = [network.add() for _ in range(2)]
    where = hosted_by(nodes[0], "static")
    first, second = (users.on(node, OWNER) for node in nodes)
    head = launch(first.using(MUSTER_TOKEN="sesame"), "--nnodes=2", *where(0))
    assert "needs a token" in launch(second, "--nnodes=2", *where(1)).finish(6).err
    holder = launch(second.using(MUSTER_TOKEN="sesame"), "--nnodes=2", *where(1))
    assert ranks([head, holder]) == [["0/2"], ["1/2"]]


def is_closed(connection):
    try:
        while connection.recv(4096, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


def flood(cleanup, port, count, opening, source="127.0.0.2"):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    connections = []
    for _ in range(count):
        connection = cleanup.enter_context(socket.socket())
        connection.bind((source, 0))
        connection.connect(("127.0.0.1", port))
        with contextlib.suppress(ConnectionError):
            connection.sendall(opening)
        connections.append(connection)
    return connections


IDLE_GRPC = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


@pytest.mark.parametrize("opening", [b"", b"GET / HT", IDLE_GRPC], ids=["silent", "http", "grpc"])
def test_strangers_cannot_fill_a_store(host, cleanup, opening):
    store = host.serve("--max-connections=16", "--first-bytes-timeout=1h")
    user = host.using(MUSTER_ADDR=store.address)
    earlier = RawTorchClient(store.port)
    strangers = flood(cleanup, store.port, 200, opening)
    eventually(lambda: all(map(is_closed, strangers[:150])), "the oldest to be closed")
    join_all([user.scripted_client() for _ in range(8)])
    assert earlier.send(GET, "/k").value() == b""


def test_one_host_keeps_only_its_newest_unproved_connections(host, cleanup):
    store = host.serve("--first-bytes-timeout=1h")
    (bystander,) = flood(cleanup, store.port, 1, IDLE_GRPC, source="127.0.0.3")
    strangers = flood(cleanup, store.port, 1024 + 50, IDLE_GRPC)
    eventually(lambda: all(map(is_closed, strangers[:50])), "the oldest to be closed")
    assert not any(map(is_closed, [bystander, *strangers[50:]]))


def test_a_client_that_is_closed_for_a_crowd_on_its_host_gets_in_at_its_next_try(host, cleanup):
    store = host.serve("--first-bytes-timeout=1h")
    user = host.using(MUSTER_ADDR=store.address)

    def connections():
        return host.run("ss", "-Htn", "state", "established", "dport", store.port).out

    store.freeze()
    client = user.start(MUSTER, "add", "n", "1")
    first = eventually(connections, "the client to connect").split()[2]
    client.freeze()
    store.signal(signal.SIGCONT)
    flood(cleanup, store.port, 1024, IDLE_GRPC, source="127.0.0.1")
    eventually(lambda: first not in connections().split(), "the client's connection to be closed")
    client.signal(signal.SIGCONT)
    assert client.finish().out == "1\n"
