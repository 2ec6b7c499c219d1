"""Shared file systems whose locks hold only within a host, through the test double of flock."""

import pytest

from support.launcher import WAIT_FOR_GO, await_up, final_error, launch, ranks
from support.processes import BUILD, MUSTER, Host

FLOCK_DOUBLE = BUILD / "doubles" / "libflock_double.so"

# A sanitizer's runtime must be the first library that is loaded.
pytestmark = pytest.mark.unsanitized


def with_locks(host, domain):
    """Locks on files exclude only the hosts of the same domain."""
    assert FLOCK_DOUBLE.exists()
    return host.using(LD_PRELOAD=FLOCK_DOUBLE, DOUBLE_LOCK_DOMAIN=domain)


@pytest.fixture
def meeting(tmp_path):
    """The file through which nodes meet, alone in its folder."""
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared" / "job"


def add_nodes(network, count):
    return [with_locks(network.add(), domain) for domain in range(count)]


def test_a_second_host_is_refused_the_state_folder_and_told_who_has_it(network, tmp_path):
    first, second = (with_locks(network.add(name), 0) for name in ("first", "second"))
    store = first.serve("--state", tmp_path / "state")
    refusal = second.run(MUSTER, "serve", "--state", tmp_path / "state", code=6).err
    assert "another store is using it" in refusal
    assert f"pid {store.pid} on first" in refusal


def test_a_state_folder_is_refused_even_if_no_flock_holds_across_hosts(host, tmp_path):
    with_locks(host, 0).serve("--state", tmp_path)
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", tmp_path]
    owner = (tmp_path / "lock").read_text()
    assert "another store is using it" in with_locks(host, 1).run(*serve, code=6).err
    assert (tmp_path / "lock").read_text() == owner


def test_nodes_that_start_at_once_meet_at_one_store(network, meeting):
    # Each node waits for a line of input, so that they reach the file together.
    pause = ["sh", "-c", 'echo ready; read -r _; exec "$@"', "sh"]
    nodes = [Host(each.cleanup, each.prefix + pause, each.env) for each in add_nodes(network, 6)]
    flags = ["--nnodes=6", "--addr", f"file://{meeting}", "--timeout=20"]
    for _ in range(3):
        launchers = [launch(node, *flags, stdin=None) for node in nodes]
        for launcher in launchers:
            launcher.expect("ready")
        for launcher in launchers:
            launcher.close_input(b"\n")
        assert sorted(ranks(launchers)) == [[f"{rank}/6"] for rank in range(6)]
    assert list(meeting.parent.iterdir()) == [meeting]


def test_only_the_user_can_read_or_change_the_file(network, meeting):
    launch(network.add(), "--nnodes=2", "--addr", f"file://{meeting}").expect("1 of 2 nodes")
    assert meeting.stat().st_mode & 0o077 == 0


def test_a_node_that_cannot_reach_the_store_starts_no_second_one_and_says_why(
    network, meeting, tmp_path
):
    head, other = network.add(), network.add()
    flags = ["--nnodes=1:2", "--rdzv-conf=last_call_timeout=0", "--addr", f"file://{meeting}"]
    await_up(launch(with_locks(head, 0), *flags, script=WAIT_FOR_GO, cwd=tmp_path))
    entry = meeting.read_text()
    head.firewall("meta l4proto tcp reject with tcp reset")
    outsider = launch(with_locks(other, 1), *flags, "--timeout=8")
    assert "`flock` there does not hold across hosts" in final_error(outsider, 4)
    assert meeting.read_text() == entry


def test_what_killed_nodes_left_is_taken_over_by_one_node(network, meeting):
    nodes = add_nodes(network, 3)
    flags = ["--nnodes=3", "--addr", f"file://{meeting}", "--timeout=25"]
    killed = launch(nodes[0], *flags)
    killed.expect("1 of 3 nodes")
    killed.kill()
    # As a node leaves it that dies while it takes over.
    meeting.with_name("job.claim0").touch()
    assert sorted(ranks([launch(node, *flags) for node in nodes])) == [["0/3"], ["1/3"], ["2/3"]]
    assert list(meeting.parent.iterdir()) == [meeting]
