"""The package works in a program that has changed how Python makes sockets."""

import sys

import pytest

from support.processes import start_python

# The child has read all its input, and is waiting for more, when each of the later calls is made.
CALLS = """
    client = muster.Client()
    for count in range(1, 200):
        assert client.add("n", 1) == count
    client.set("k", bytes(8 << 20))
    assert len(client.get("k")) == 8 << 20
    try:
        client.get("never", timeout=0.2)
    except muster.TimedOutError as error:
        print(error.missing_keys)
"""


@pytest.mark.parametrize("seconds", [60, 0.001, 0])
def test_the_client_ignores_the_default_timeout(user, seconds):
    source = f"    import socket; socket.setdefaulttimeout({seconds})" + CALLS
    assert "never" in start_python(user, source).finish().out


@pytest.mark.slow
def test_the_client_works_under_gevent(user, online_host, tmp_path):
    online_host.run(sys.executable, "-m", "pip", "install", "--target", tmp_path, "gevent")
    source = "if True:\n    from gevent import monkey; monkey.patch_all(); import muster" + CALLS
    assert "never" in user.run(sys.executable, "-c", source, env={"PYTHONPATH": tmp_path}).out


@pytest.mark.slow
@pytest.mark.torchrun
def test_the_torchrun_backend_ignores_the_default_timeout(user, store):
    source = """
        import socket
        from torch.distributed.run import main
        socket.setdefaulttimeout(0.001)
        main(["--rdzv-backend=muster", "--rdzv-endpoint", os.environ["MUSTER_ADDR"],
              "--rdzv-id", "llama\\r", "--no-python", "printenv", "MUSTER_JOB"])
    """
    assert "llama/workers\n" in start_python(user, source).finish().out
