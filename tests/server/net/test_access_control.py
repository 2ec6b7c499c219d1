"""Which users and hosts `muster serve` admits, by default and with `--allow`. The tests use real
user ids and network namespaces."""

import signal

import pytest

from support.access import OTHER_UID, OWNER_UID, assert_shut_out
from support.launcher import launch, ranks
from support.processes import MUSTER
from support.raw_requests import page, torch_address, torch_get, torch_set
from support.tcpstore import SET, VALIDATE, encode
from support.training import PYTHON, TRAIN, weights


@pytest.mark.parametrize("has_own_token", [False, True])
def test_serve_shuts_out_other_hosts_and_other_users(network, users, has_own_token):
    head, far = network.add(), network.add()
    store = users.on(head, OWNER_UID).serve(bind=None, port=29400)
    owner = users.on(head, OWNER_UID).using(MUSTER_ADDR=store.address)
    for job in ("default", "llama"):
        owner.run("muster", "set", "k", "v", "--job", job)
    job_port = torch_address(owner, "--job=llama")
    # The owner keeps a client connected, which must not admit other users of the same host.
    owner.start("muster", "wait", "never")
    owner.await_status("never")
    for outsider in (users.on(far, OWNER_UID), users.on(head, OTHER_UID)):
        if has_own_token:
            outsider.run("muster", "token")
        assert_shut_out(outsider, store.address, "llama", [job_port])
    assert not torch_set(users.on(head, OTHER_UID), "127.0.0.1:29400", "k", "x")
    assert [torch_get(owner, each) for each in (store.address, job_port)] == ["v", "v"]
    store.expect(f"a caller from {far.address} was refused: PyTorch.*muster env")


def test_a_write_from_a_socket_that_has_already_closed_is_not_taken_for_roots(network, users):
    head = network.add()
    store = head.serve()
    store.freeze()
    request = "".join(f"\\x{byte:02x}" for byte in VALIDATE + encode(SET, "/k", "x"))
    users.on(head, OTHER_UID).run(
        "bash", "-c", f"printf '{request}' >/dev/tcp/127.0.0.1/{store.port}"
    )
    store.signal(signal.SIGCONT)
    store.expect("was refused: PyTorch")
    assert head.run(MUSTER, "list", "--addr", store.address).out == ""


def test_env_admits_its_host_to_that_job_alone_until_a_reset(network, users):
    head, far = network.add(), network.add()
    flags = ["--state", users.common / "state"]
    store = users.on(head, OWNER_UID).serve(*flags, bind=None, port=29400)
    owner = users.on(head, OWNER_UID).using(MUSTER_ADDR=store.address)
    token = owner.run("muster", "token", "--job=llama").out
    gemma = torch_address(owner, "--job=gemma")
    for host in (far, head):
        member = users.on(host, OTHER_UID).using(MUSTER_ADDR=store.address, MUSTER_TOKEN=token)
        member.start("muster", "wait", "never")
        owner.await_status("never")
        llama = torch_address(member)
        admitted = [torch_set(member, each, "k", "v") for each in (llama, gemma, store.address)]
        assert admitted == [True, False, False]
    assert torch_get(users.on(head, 4003), llama) is None

    store.kill()
    users.on(head, OWNER_UID).serve(*flags, bind=None, port=29400)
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
    owner, guest = users.on(head, OWNER_UID), users.on(friend, OTHER_UID)
    store = owner.serve("--allow", friend.address, bind=None)
    script = "muster set k v && echo rank=0/1"
    assert ranks([launch(guest, "--addr", store.address, "--check", script=script)]) == [["0/1"]]
    assert torch_get(guest, store.address) == "v"
    assert page(guest, store.address, "/metrics").startswith("HTTP/1.1 200")
    for outsider in (users.on(far, OTHER_UID), users.on(head, OTHER_UID)):
        assert_shut_out(outsider, store.address, "default", [])

    strict = owner.using(MUSTER_TOKEN="sesame").serve("--allow", friend.address, bind=None)
    guest.run("muster", "list", "--addr", strict.address, code=6)
    assert torch_set(guest, strict.address, "k", "v")


def test_a_page_is_not_served_without_a_token_under_a_foreign_name(host):
    store = host.serve("--allow", "127.0.0.1")
    for name, status in [(store.address, 200), ("localhost", 200), ("rebound.example", 401)]:
        assert f"HTTP/1.1 {status}" in page(host, store.address, "/page/data", f"Host: {name}")
    assert "pid" not in page(host, store.address, "/healthz", "Host: rebound.example")
