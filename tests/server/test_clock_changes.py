"""The store loses no live member when it is paused, or when the wall clock jumps."""

import signal

import pytest

from support.fake_clock import FakeClock
from support.processes import MUSTER, join_all


def test_a_store_that_was_paused_loses_only_the_members_that_died(host):
    store, clock = host.serve("--silence-limit=5"), host.serve()
    user = host.using(MUSTER_ADDR=store.address)
    *living, dead = members = [user.scripted_client() for _ in range(3)]
    join_all(members)
    living[0].begin("barrier", name="b", group=[0, 1])
    user.await_status("barrier `b`")
    store.freeze()
    dead.process.kill()
    host.run(MUSTER, "get", "never", "--timeout=12", "--addr", clock.address, code=3)
    store.signal(signal.SIGCONT)
    assert living[1].call("barrier", name="b", group=[0, 1]) == living[0].result()
    assert "rank 2 is gone" in living[0].begin("barrier", name="all").error("peer_failed")
    store.expect("(?s)the store did not run for.*was lost")
    assert store.err.count("was lost") == 1


@pytest.mark.unsanitized
@pytest.mark.parametrize("jump", ["+3d", "-3d"])
def test_setting_the_wall_clock_changes_nothing(host, tmp_path, jump):
    clock = FakeClock(tmp_path)
    faked = host.using(**clock.env, FAKETIME_DONT_FAKE_MONOTONIC=1)
    store = faked.serve("--silence-limit=5")
    a, b = members = [faked.scripted_client(MUSTER_ADDR=store.address) for _ in range(2)]
    join_all(members)
    a.begin("barrier", name="b", timeout=100)
    b.begin("get", key="never", timeout=8).process.expect("waiting")
    clock.set_offset(jump)
    assert faked.run("date", "+%F").out != host.run("date", "+%F").out
    assert "timed out after 8s" in b.error("timed_out")
    assert b.call("barrier", name="b") == a.result()
    assert "warning" not in store.err
