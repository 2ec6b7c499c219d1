"""Nodes find the store through a shared file (`--addr file://...`), even on a file system whose
locks hold only within a host."""

import pytest

from support.files import with_locks
from support.launcher import WAIT_FOR_GO, await_up, final_error, launch, ranks
from support.processes import Host


@pytest.fixture
def rendezvous_file(tmp_path):
    """The file through which nodes meet, alone in its folder."""
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared" / "job"


def add_nodes(network, count):
    return [with_locks(network.add(), domain) for domain in range(count)]


@pytest.mark.unsanitized
def test_nodes_that_start_at_once_meet_at_one_store(network, rendezvous_file):
    # Each node waits for a line of input, so that they reach the file together.
    pause = ["sh", "-c", 'echo ready; read -r _; exec "$@"', "sh"]
    nodes = [Host(each.cleanup, each.prefix + pause, each.env) for each in add_nodes(network, 6)]
    flags = ["--nnodes=6", "--addr", f"file://{rendezvous_file}", "--timeout=20"]
    for _ in range(3):
        launchers = [launch(node, *flags, stdin=None) for node in nodes]
        for launcher in launchers:
            launcher.expect("ready")
        for launcher in launchers:
            launcher.close_input(b"\n")
        assert sorted(ranks(launchers)) == [[f"{rank}/6"] for rank in range(6)]
    assert list(rendezvous_file.parent.iterdir()) == [rendezvous_file]


@pytest.mark.unsanitized
def test_only_the_user_can_read_or_change_the_file(network, rendezvous_file):
    launch(network.add(), "--nnodes=2", "--addr", f"file://{rendezvous_file}").expect(
        "1 of 2 nodes"
    )
    assert rendezvous_file.stat().st_mode & 0o077 == 0


@pytest.mark.unsanitized
def test_a_node_that_cannot_reach_the_store_starts_no_second_one_and_says_why(
    network, rendezvous_file, tmp_path
):
    head, other = network.add(), network.add()
    flags = [
        "--nnodes=1:2",
        "--rdzv-conf=last_call_timeout=0",
        "--addr",
        f"file://{rendezvous_file}",
    ]
    await_up(launch(with_locks(head, 0), *flags, script=WAIT_FOR_GO, cwd=tmp_path))
    entry = rendezvous_file.read_text()
    head.firewall("meta l4proto tcp reject with tcp reset")
    outsider = launch(with_locks(other, 1), *flags, "--timeout=8")
    assert "`flock` there does not hold across hosts" in final_error(outsider, 4)
    assert rendezvous_file.read_text() == entry


@pytest.mark.unsanitized
def test_what_killed_nodes_left_is_taken_over_by_one_node(network, rendezvous_file):
    nodes = add_nodes(network, 3)
    flags = ["--nnodes=3", "--addr", f"file://{rendezvous_file}", "--timeout=25"]
    killed = launch(nodes[0], *flags)
    killed.expect("1 of 3 nodes")
    killed.kill()
    # A node that dies while it takes the file over leaves this claim behind.
    rendezvous_file.with_name("job.claim0").touch()
    assert sorted(ranks([launch(node, *flags) for node in nodes])) == [["0/3"], ["1/3"], ["2/3"]]
    assert list(rendezvous_file.parent.iterdir()) == [rendezvous_file]


def test_a_stale_file_is_reused_and_a_foreign_one_is_left_alone(network, tmp_path):
    nodes = [network.add(decoy="docker0") for _ in range(3)]
    flags = ["--nnodes=3", "--addr", f"file://{tmp_path}/job"]
    killed = launch(nodes[2], *flags)
    killed.expect("1 of 3 nodes")
    killed.kill()
    assert (tmp_path / "job").read_text()
    assert ranks([launch(node, *flags) for node in nodes]) == [["0/3"], ["1/3"], ["2/3"]]
    (tmp_path / "job").write_text("precious")
    assert "left alone" in final_error(launch(nodes[0], *flags), 2)
    assert (tmp_path / "job").read_text() == "precious"
