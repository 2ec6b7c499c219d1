"""`muster.share()`, which gives every rank the value of rank 0."""

import pytest

from support.processes import start_python


@pytest.mark.parametrize("ranks", [[0, 1, 2], [None] * 3])
def test_share_gives_every_rank_the_value_of_rank_0(user, ranks):
    source = "print(muster.share({'pid': os.getpid()}), muster.share(b'\\xff'))"
    processes = [start_python(user, source, env={"RANK": rank, "WORLD_SIZE": 3}) for rank in ranks]
    (line,) = {process.finish().out for process in processes}
    assert line in [f"{{'pid': {p.pid}}} b'\\xff'\n" for p in processes[: 1 if ranks[1] else 3]]


def test_a_process_that_is_alone_shares_without_a_store_and_without_torch(host):
    process = start_python(host, "print(muster.share('x'), 'torch' in sys.modules)")
    assert process.finish().out == "x False\n"
