"""A standby takes over from the active store, and clients carry on with it."""

import signal

import pytest

from support.certificates import issue_certificate
from support.etcd import SHORT_LEASE, Etcd, Stores
from support.launcher import await_up, history, launch, launch_waiting_in, ranks
from support.processes import MUSTER, TOKEN, eventually, join_all, start_python
from support.raw_requests import http, http_get, page, torch_address, torch_get
from support.wire import call, field, open_channel

LONG_LEASE = "lease=60"
LOSSES = {"killed": signal.SIGKILL, "paused": signal.SIGSTOP, "stopped": signal.SIGTERM}


@pytest.fixture
def stores(host, etcd):
    return Stores([host] * 2, etcd.url(SHORT_LEASE))


@pytest.fixture
def steady_stores(host, etcd):
    return Stores([host] * 2, etcd.url(LONG_LEASE))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_pending_barrier_completes_and_nobody_is_lost(stores, loss):
    members = [stores.user.scripted_client(), stores.user.python_scripted_client()]
    join_all(members)
    members[0].call("set", key="k", value="v")
    members[1].begin("barrier", name="b")
    stores.user.await_status("waiting at barrier")
    active = stores.active()
    stores[active].signal(LOSSES[loss])
    assert members[0].call("barrier", name="b") == members[1].result()
    assert members[1].call("get", key="k") == "v"
    status = stores.status()
    assert status["replication"]["active"] == stores.addresses[1 - active]
    assert [member["presence"] for member in status["jobs"][0]["members"]] == ["ALIVE"] * 2


def test_clients_leave_a_silent_store_without_waiting_for_their_connection_to_fail(host, etcd):
    """The connection itself would last for 15 s or more."""
    stores = Stores([host] * 2, etcd.url(SHORT_LEASE))
    client = stores.user.scripted_client()
    client.call("set", key="k", value="v")
    stores[stores.active()].freeze()
    assert client.call("get", key="k", timeout=14) == "v"


def test_an_add_that_was_committed_but_not_answered_counts_once(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=5"))
    client = stores.user.scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    head = etcd.keys("/muster/control/head")
    # The store sends its commit to etcd, and is gone before it hears that etcd has applied it.
    etcd.members[0].freeze()
    client.begin("add", key="n", delta=1)
    stores[0].expect("replies have waited")
    stores[0].freeze()
    etcd.members[0].signal(signal.SIGCONT)
    eventually(lambda: etcd.keys("/muster/control/head") != head, "the commit")
    stores[0].kill()
    assert client.result() == 2
    assert client.call("get", key="n") == "2"


def test_a_clean_stop_hands_over_without_waiting_for_the_lease(steady_stores):
    stores = steady_stores
    stores.user.run(MUSTER, "set", "k", "v")
    stores[0].signal(signal.SIGTERM)
    assert stores.user.run(MUSTER, "get", "k", "--timeout=30").out == "v"
    stores[0].finish()


def test_a_store_that_was_paused_answers_nothing_from_its_old_state(stores):
    stores.user.run(MUSTER, "set", "k", "old value")
    active = stores.active()
    with open_channel(stores.addresses[active]) as channel:
        assert b"old value" in call(channel, "Get", field(2, "k"))
        stores[active].freeze()
        stores.user.run(MUSTER, "set", "k", "new value")
        options = {"metadata": [("authorization", f"Bearer {TOKEN}")], "timeout": 100}
        read = channel.unary_unary("/muster.v1.Store/Get").future(field(2, "k"), **options)
        entry = field(2, field(1, "k") + field(2, "stale write"))
        write = channel.unary_unary("/muster.v1.Store/Set").future(entry, **options)
        stores[active].signal(signal.SIGCONT)
        for reply in (read.result(), write.result()):
            assert b"no longer the active one" in reply or b"standby" in reply
    stores[active].expect("no longer the active one")
    assert stores.user.run(MUSTER, "get", "k").out == "new value"


def test_a_store_whose_key_is_deleted_stops_at_once_although_its_lease_runs(etcd, steady_stores):
    stores = steady_stores
    reader = stores.user.scripted_client(MUSTER_ADDR=stores.addresses[0])
    reader.call("set", key="k", value="old")
    stores[0].freeze()
    etcd.ctl("del", "/muster/control/active")
    stores.user.run(MUSTER, "set", "k", "new")
    reader.begin("get", key="k", timeout=2)
    stores[0].signal(signal.SIGCONT)
    assert f"the active store is {stores.addresses[1]}" in reader.error("no_store")


def test_the_stores_can_take_turns_again_and_again(steady_stores):
    stores, client = steady_stores, steady_stores.user.scripted_client()
    for turn in range(6):
        assert client.call("add", key="n", delta=1) == turn + 1
        stores[turn % 2].signal(signal.SIGTERM)
        stores[turn % 2].finish()
        stores[1 - turn % 2].expect("this store is active")
        stores.start(turn % 2)


def test_launchers_keep_their_workers_and_restart_at_the_standby(stores, tmp_path):
    flags = ["--nnodes=2", "--max-restarts=1", "--job=j"]
    launchers = [launch_waiting_in(tmp_path, stores.user, *flags) for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    stores[stores.active()].freeze()
    (tmp_path / "fail1").touch()
    for launcher in launchers:
        await_up(launcher, attempt=2)
    (tmp_path / "go").touch()
    for launcher in launchers:
        launcher.finish()
    attempts = stores.user.run(MUSTER, "history", "--job=j", "--json").json["attempts"]
    assert [attempt["result"] for attempt in attempts] == ["FAILED", "SUCCEEDED"]


def test_workers_and_copies_of_a_client_get_the_whole_list(steady_stores):
    stores = steady_stores
    listed = ",".join(reversed(stores.addresses))
    user = stores.user.using(MUSTER_ADDR=listed.replace(",", " , "))
    assert launch(user, script="echo $MUSTER_ADDR").finish().out == listed + "\n"
    source = "import pickle; print(pickle.loads(pickle.dumps(muster.Client())).address)"
    assert start_python(user, source).finish().out == listed + "\n"
    variables = user.run(MUSTER, "env", "--json").json["variables"]
    assert variables["MUSTER_ADDR"] == listed
    assert f"{variables['MASTER_ADDR']}:{variables['MASTER_PORT']}" == stores.addresses[0]
    assert ranks([launch(user, "--nnodes=2", "--check") for _ in range(2)]) in (
        [["0/2"], ["1/2"]],
        [["1/2"], ["0/2"]],
    )


def test_a_jobs_port_for_pytorch_moves_to_the_new_active_store(steady_stores):
    stores, user = steady_stores, steady_stores.user.using(MUSTER_JOB="j")
    user.run(MUSTER, "set", "k", "v")
    address = torch_address(user)
    assert torch_get(user, stores.addresses[1]) is None
    stores[0].signal(signal.SIGTERM)
    stores[0].finish()
    assert torch_address(user) == address
    assert torch_get(user, address) == "v"


def test_every_interface_shows_the_role(steady_stores):
    stores = steady_stores
    active, standby = stores.addresses
    shown = stores.user.await_status("1 standby")
    assert f"store {active}: " in shown
    assert f"it is active, with 1 standby: {standby}; its state is in etcd://" in shown
    shown = stores.user.status("--addr", standby)
    assert "it is a standby" in shown
    assert f"the active store, which has the jobs, is {active}" in shown
    assert "no jobs" not in shown
    assert f"MUSTER_ADDR={active},{standby}" in stores[1].out
    for store, role in zip(stores, ("active", "standby"), strict=True):
        is_active = role == "active"
        status = stores.user.run(MUSTER, "status", "--json", "--addr", store.address).json
        assert status["replication"]["role"] == role.upper()
        assert f"\nmuster_active {int(is_active)}\n" in http_get(store, "/metrics")
        assert "\nmuster_standbys 1\n" in eventually(
            lambda s=store: (text := http_get(s, "/metrics")).count("standbys 1") and text
        )
        assert f'"role":"{role}' in http_get(store, "/page/data")
        assert http(f"http://{store.address}/healthz")[0] == 200
        assert http(f"http://{store.address}/readyz")[0] == (200 if is_active else 503)


def test_grpcs_health_check_follows_the_role(steady_stores):
    serving, not_serving = field(1, 1), field(1, 2)
    with open_channel(steady_stores.addresses[1]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=100)
        assert check(b"") == next(watch) == not_serving
        steady_stores[0].signal(signal.SIGTERM)
        assert next(watch) == serving == check(b"")
        watch.cancel()


def test_a_standby_refuses_and_names_the_active_store(steady_stores):
    stores = steady_stores
    for command in (["set", "k", "v"], ["get", "k"], ["history"], ["status", "--job=j"]):
        words = [*command, "--timeout=1", "--addr", stores.addresses[1]]
        error = stores.user.run(MUSTER, *words, code=4).err
        assert "this store is a standby" in error
        assert f"the active store is {stores.addresses[0]}" in error
    with open_channel(stores.addresses[1]) as channel:
        assert b"this store is a standby" in call(channel, "List", b"")


def test_a_list_of_stores_that_share_no_state_is_refused(host, etcd):
    plain = [host.serve().address for _ in range(2)]
    error = host.run(MUSTER, "set", "k", "v", "--addr", ",".join(plain), code=2).err
    assert "shares its state with no other" in error
    separate = [Stores([host], etcd.url(LONG_LEASE, prefix=name)).addresses[0] for name in "ab"]

    # A client waits only briefly for the second store's answer, which a busy machine may delay.
    def refusal():
        return host.run(MUSTER, "list", "--addr", ",".join(separate), code=None).err

    assert "these are separate stores" in eventually(refusal, "a refusal")


def test_a_store_with_another_token_cannot_stand_by(host, etcd, steady_stores):
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", etcd.url()]
    error = host.run(*serve, env={"MUSTER_TOKEN": "another-token-0123456789"}, code=6).err
    assert "the active store has another token" in error
    assert not any(TOKEN.encode() in value for value, _ in etcd.keys().values())


def test_one_name_with_several_addresses_leads_to_the_active_store(network, tmp_path):
    nodes = [network.add() for _ in range(3)]
    etcd = Etcd(nodes[:1], tmp_path).start()
    stores = Stores(nodes[1:], etcd.url(SHORT_LEASE), client_host=nodes[0])
    nodes[0].bind_mount("host.conf", "/etc/host.conf").write_text("multi on\n")
    for node in reversed(nodes[1:]):
        nodes[0].add_hosts_entry("muster", node.address)
    user = nodes[0].using(MUSTER_ADDR="muster")
    client = user.scripted_client()
    assert client.call("add", key="n", delta=1) == 1
    active = stores.active()
    assert torch_address(user) == stores.addresses[active]
    nodes[1 + active].firewall("drop")
    assert client.call("add", key="n", delta=1) == 2
    assert user.run(MUSTER, "get", "n").out == "2"


def test_one_address_that_is_moved_to_the_ready_store_works_as_a_service_does(network, tmp_path):
    nodes = [network.add() for _ in range(3)]
    etcd = Etcd(nodes[:1], tmp_path).start()
    stores = Stores(nodes[1:], etcd.url(SHORT_LEASE), client_host=nodes[0])

    def route_to(index):
        """Does what kube-proxy does for a Service. Connections that are open keep their route."""
        rule = f"ip daddr 10.7.0.100 dnat to {nodes[1 + index].address}"
        chain = f"chain output {{ type nat hook output priority 0; {rule}; }}"
        nodes[0].run(
            "nft", "-f", "-", stdin=f"flush ruleset\ntable ip nat {{ {chain}; }}\n".encode()
        )

    active = stores.active()
    route_to(active)
    client = nodes[0].scripted_client(MUSTER_ADDR="10.7.0.100")
    assert client.call("add", key="n", delta=1) == 1
    nodes[1 + active].firewall("drop")
    client.begin("add", key="n", delta=1)
    standby = stores.addresses[1 - active]
    eventually(lambda: "200 OK" in page(nodes[0], standby, "/readyz"), "readiness")
    route_to(1 - active)
    assert client.result() == 2


def test_a_member_that_closes_during_a_failover_has_exited_and_is_not_lost(host, etcd):
    stores = Stores([host] * 2, etcd.url("lease=5"))
    members = [stores.user.scripted_client(), stores.user.python_scripted_client()]
    join_all(members)
    stores[stores.active()].kill()
    for member in members:
        member.process.close_input()
    for member in members:
        member.process.finish()
    assert stores.status()["jobs"][0]["attempt"]["ending"]["cause"] == "every rank exited"


@pytest.mark.parametrize(
    ("file", "code", "result"), [("go", 0, "SUCCEEDED"), ("fail1", 1, "FAILED")]
)
def test_a_job_that_ends_during_a_failover_is_recorded_as_it_ended(
    host, etcd, tmp_path, file, code, result
):
    stores = Stores([host] * 2, etcd.url("lease=8"))
    flags = ["--nnodes=2", "--job=j"]
    launchers = [launch_waiting_in(tmp_path, stores.user, *flags) for _ in range(2)]
    for launcher in launchers:
        await_up(launcher)
    stores[stores.active()].kill()
    (tmp_path / file).touch()
    for launcher in launchers:
        launcher.finish(code)
    (attempt,) = history(stores.user, "--job=j", "--timeout=100")["attempts"]
    assert attempt["result"] == result


def test_a_launcher_says_so_if_no_store_has_taken_its_result(stores, tmp_path):
    launcher = launch_waiting_in(tmp_path, stores.user)
    await_up(launcher)
    for store in stores:
        store.kill()
    (tmp_path / "go").touch()
    assert "no store has recorded how this node ended" in launcher.finish().err


def test_stores_on_a_state_and_on_its_copy_are_separate_stores(host, etcd, steady_stores):
    host.run(MUSTER, "copy-state", etcd.url(), etcd.url(prefix="copy"))
    copy = Stores([host], etcd.url(LONG_LEASE, prefix="copy"))
    for original in steady_stores.addresses:
        command = [MUSTER, "list", "--addr", f"{copy.addresses[0]},{original}"]
        refusal = eventually(lambda c=command: host.run(*c, code=None).err, "a refusal", timeout=20)
        assert "these are separate stores" in refusal


def test_a_store_without_tls_cannot_stand_by_for_one_with_it(host, etcd, tmp_path):
    Stores([host], etcd.url(), *issue_certificate(host, tmp_path, "store"))
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", etcd.url()]
    assert "TLS" in host.start(*serve).finish(6, timeout=20).err
