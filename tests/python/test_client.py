"""What is particular to the Python package: signals, forks, the GIL and its wheel."""

import pickle
import signal
import sys
import textwrap
import zipfile
from concurrent.futures import ThreadPoolExecutor

import muster
import pytest

from support.processes import BUILD, ROOT, eventually, is_alive


def python(host, source, **options):
    source = "import muster, os, sys\n" + textwrap.dedent(source)
    return host.start(sys.executable, "-u", "-c", source, **options)


@pytest.fixture
def client(store):
    with muster.Client(store.address, "default", timeout=100) as opened:
        yield opened


def test_values_are_binary_safe_and_may_be_large(client):
    key, value = b"\xff\0k", bytes(range(256)) * 40_000
    client.set(key, value)
    assert client.get(key) == value
    assert client.get(client.list()[0]) == value


def test_an_exception_carries_the_diagnosis_and_can_be_pickled(client):
    with pytest.raises(TimeoutError, match="ranks 0,2-3 have not arrived") as caught:
        client.barrier("b", timeout=0, guest=muster.Guest(1, 4))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.arrived, error.expected, error.missing_ranks) == (1, 4, [0, 2, 3])
    assert (str(error), error.missing[0].presence) == (str(caught.value), "not_seen")


def test_mistakes_are_refused_and_leave_the_client_usable(client):
    for call in (
        lambda: muster.Client("host:99999"),
        lambda: client.get("k", timeout=-1),
        lambda: client.add("k", 2**63),
        lambda: client.add("k", 1.5),
        lambda: client.join(2, rank=-1),
        lambda: client.barrier("b"),
    ):
        with pytest.raises(muster.InvalidError):
            call()
    with pytest.raises(TypeError, match="not int"):
        client.set("k", 5)
    assert client.list() == []


def test_threads_share_a_client_and_closing_cancels_their_waits(client):
    with ThreadPoolExecutor(9) as pool:
        waiter = pool.submit(client.get, "never")
        assert sorted(pool.map(lambda _: client.add("n"), range(200))) == list(range(1, 201))
        client.close()
        with pytest.raises(muster.CancelledError):
            waiter.result(100)


def test_ctrl_c_interrupts_a_wait_and_withdraws_it(user):
    process = python(
        user,
        """
        client = muster.Client()
        try:
            client.join(world_size=2)
        except KeyboardInterrupt:
            print("alone:", client.join(world_size=1).world_size)
        """,
    )
    user.await_status("1 of 2")
    process.signal(signal.SIGINT)
    assert process.finish().out == "alone: 1\n"


def test_a_forked_child_can_use_the_client_and_does_not_hide_a_crash(user):
    user = user.using(MUSTER_JOB="two programs")
    process = python(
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


def test_the_helper_process_ends_with_its_parent(user):
    source = "c = muster.Client(); print('helper', c._bridge._process.pid); sys.stdin.read()"
    process = python(user, source, stdin=None)
    helper = int(process.expect(r"helper (\d+)\n")[1])
    process.signal(signal.SIGKILL)
    eventually(lambda: not is_alive(helper))


def test_data_loader_workers_and_spawned_processes(user, tmp_path):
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


@pytest.mark.parametrize("seconds", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_a_rank_that_holds_the_gil_is_not_lost(user, seconds):
    user = user.using(MUSTER_JOB="two programs")
    process = python(
        user,
        f"""
        import ctypes
        client = muster.Client()
        client.join(world_size=2, rank=1)
        ctypes.PyDLL(None).sleep({seconds})
        client.barrier("after")
        """,
    )
    peer = user.scripted_client()
    peer.call("join", world_size=2, rank=0)
    assert "claimed twice" in user.scripted_client().begin("join", world_size=2, rank=1).error(
        "conflict"
    )
    peer.call("barrier", name="after")
    process.finish()


@pytest.mark.parametrize("ranks", [[0, 1, 2], [None] * 3])
def test_sharing_a_value_is_one_line(user, ranks):
    source = "print(muster.share({'pid': os.getpid()}), muster.share(b'\\xff'))"
    processes = [python(user, source, env={"RANK": rank, "WORLD_SIZE": 3}) for rank in ranks]
    (line,) = {process.finish().out for process in processes}
    assert line in [f"{{'pid': {p.pid}}} b'\\xff'\n" for p in processes[: 1 if ranks[1] else 3]]


def test_a_process_that_is_alone_shares_without_a_store_and_without_torch(host):
    process = python(host, "print(muster.share('x'), 'torch' in sys.modules)")
    assert process.finish().out == "x False\n"


def test_importing_torch_does_not_import_muster_and_survives_a_broken_one(host, tmp_path):
    (tmp_path / "muster.py").write_text("raise ImportError('broken')")
    source = "import sys, torch; print('muster' in sys.modules, '_muster_hooks' in sys.modules)"
    assert host.run(sys.executable, "-c", source, cwd=tmp_path).out == "False True\n"


def try_installation(host, folder, source, timeout=500):
    host.run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    install = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install"]
    host.start(*install, source).finish(timeout=timeout)
    away = host.using(PATH="/usr/bin:/bin")
    assert "healthy" in away.run(folder / "venv/bin/muster", "check", "--backend=tcp", cwd="/").out
    source = f"import muster; print(muster.Client('{host.serve().address}').add('n', 4))"
    assert away.run(folder / "venv/bin/python", "-c", source, cwd="/").out == "4\n"


@pytest.mark.unsanitized
def test_the_wheel_holds_the_package_and_the_executable(host, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    host.run(*build, cwd=ROOT, env={"MUSTER_BUILD": BUILD})
    (wheel,) = tmp_path.glob("muster_store-*-py3-none-linux_*.whl")
    assert "muster/py.typed" in zipfile.ZipFile(wheel).namelist()
    try_installation(host, tmp_path, wheel)


@pytest.mark.slow
@pytest.mark.timeout(3000)
def test_pip_builds_it_from_a_git_url(online_host, tmp_path):
    try_installation(online_host, tmp_path, f"git+file://{ROOT}", timeout=2900)
