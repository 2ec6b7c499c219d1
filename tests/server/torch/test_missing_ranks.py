"""What the store can tell about missing ranks from PyTorch's TCPStore traffic alone."""

import re

from support import tcpstore as op
from support.tcpstore import GLOO_PREFIX, gloo_address


def test_gloo_traffic_shows_who_is_missing_and_who_came_twice(user, store, connect):
    for pid, rank in [(11, 0), (12, 2)]:
        caller = connect(pid).send(op.SET, f"{GLOO_PREFIX}{rank}", gloo_address(f"gpu-{pid}", 5))
        caller.send(op.WAIT, 1, f"{GLOO_PREFIX}1").sync()
    assert connect(13).send(op.SET, f"{GLOO_PREFIX}2", gloo_address("gpu-13", 5)).is_closed()
    store.expect("rank 2 is claimed twice in job `default`; first gpu-12, pid 12; then gpu-13")
    store.expect("2 of 5 ranks arrived; ranks 1,3-4 have not arrived")
    status = user.status()
    assert re.search(r"0 +gpu-11, pid 11 +waiting for key `default_pg/0//cpu//0/1`", status)
    assert "ranks 1,3-4 have not arrived" in status


def test_nccl_traffic_shows_who_waits_but_no_ranks_are_guessed(user, store, connect):
    connect(21).send(op.WAIT, 1, "/default_pg/0//cuda//0").sync()
    store.expect("1 of 1 PyTorch client in job `default` waits for key `default_pg/0//cuda//0`")
    assert "arrived" not in user.status() + store.err
