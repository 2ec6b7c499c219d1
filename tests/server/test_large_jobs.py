"""What a store does differently for a large job: shared diagnoses, slices and several queues."""

import signal

import pytest

from support.processes import BIN, MUSTER


def test_ranks_that_put_their_rank_in_a_barriers_name_get_one_message(user):
    size = 12
    ranks = [
        user.start(MUSTER, "barrier", f"ckpt-{rank}", "--rank", rank, "--world-size", size)
        for rank in range(size - 1)
    ]
    user.await_status("11 ranks wait under 11 names")
    status = user.run(MUSTER, "status").out
    assert status.count("1 of 12 ranks arrived") == 1
    assert "rank 11 has not arrived" in status
    for rank in ranks:
        rank.kill()


@pytest.mark.slow
@pytest.mark.parametrize("has_state", [False, True])
def test_a_store_with_thousands_of_sessions_serves_newcomers_and_stops(host, tmp_path, has_state):
    store = host.serve(*(["--state", tmp_path / "state"] if has_state else []))
    user = host.using(MUSTER_ADDR=store.address)
    # These fill two completion queues, so the sessions that follow use a third.
    user.start(BIN / "many_nodes", 3500, 7, stdin=None).expect("at the barrier")
    small = user.using(MUSTER_JOB="small")
    reader = small.start(MUSTER, "get", "key")
    small.await_status("key `key`")
    small.run(MUSTER, "set", "key", "value")
    assert reader.finish().out == "value"
    store.signal(signal.SIGTERM)
    store.finish(0)
