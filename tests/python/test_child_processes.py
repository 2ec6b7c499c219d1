"""The Python client across fork and spawn, and the lifetime of its bridge process."""

import signal
import sys
import textwrap

from support.processes import eventually, is_alive, start_python


def test_a_forked_child_can_use_the_client_and_does_not_hide_a_crash(user):
    user = user.using(MUSTER_JOB="two programs")
    process = start_python(
        user,
        """
        client = muster.Client()
        client.join(world_size=2, rank=1)
        for leaves in (True, False):
            if (child := os.fork()) == 0:
                print("child", client.add("n"), client.membership)
                sys.exit() if leaves else sys.stdin.read()
            leaves and os.waitpid(child, 0)
        client.barrier("forked")
        sys.stdin.read()
        """,
        stdin=None,
    )
    peer = user.scripted_client()
    peer.call("join", world_size=2, rank=0)
    peer.call("barrier", name="forked")
    process.expect("child 2 None")
    process.signal(signal.SIGKILL)
    assert f"pid {process.pid}) was lost" in peer.begin("barrier", name="b").error("peer_failed")
    process.close_input()


def test_the_bridge_process_ends_with_its_parent(user):
    source = "c = muster.Client(); print('helper', c._bridge._process.pid); sys.stdin.read()"
    process = start_python(user, source, stdin=None)
    bridge = int(process.expect(r"helper (\d+)\n")[1])
    process.signal(signal.SIGKILL)
    eventually(lambda: not is_alive(bridge))


def test_a_client_works_in_data_loader_workers_and_spawned_processes(user, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
        import muster, torch

        class Counting(torch.utils.data.Dataset):
            def __init__(self, client): self.client = client
            def __len__(self): return 6
            def __getitem__(self, index): return self.client.add("items")

        def work(rank, client):
            client.join(2, rank)
            loader = torch.utils.data.DataLoader(
                Counting(client), num_workers=2, multiprocessing_context="fork")
            assert len(list(loader)) == 6
            client.barrier()

        if __name__ == "__main__":
            client = muster.Client()
            torch.multiprocessing.spawn(work, (client,), nprocs=2)
            print(client.get("items"))
        """)
    )
    assert user.run(sys.executable, script).out == "b'12'\n"
    assert "every rank exited" in user.status()
