"""`muster.share()`, which gives every rank the value of rank 0."""

import pytest

from support.manual import code_blocks
from support.processes import ROOT, start_python


@pytest.mark.parametrize("ranks", [[0, 1, 2], [None] * 3])
def test_share_gives_every_rank_the_value_of_rank_0(user, ranks):
    source = "print(muster.share({'pid': os.getpid()}), muster.share(b'\\xff'))"
    processes = [start_python(user, source, env={"RANK": rank, "WORLD_SIZE": 3}) for rank in ranks]
    (line,) = {process.finish().out for process in processes}
    assert line in [f"{{'pid': {p.pid}}} b'\\xff'\n" for p in processes[: 1 if ranks[1] else 3]]


def test_a_process_that_is_alone_shares_without_a_store_and_without_torch(host):
    process = start_python(host, "print(muster.share('x'), 'torch' in sys.modules)")
    assert process.finish().out == "x False\n"


def run_two_ranks(user, source):
    """Runs `source` with WORLD_SIZE but no RANK, and returns the ranks' outputs, sorted."""
    processes = [start_python(user, source, env={"WORLD_SIZE": 2}) for _ in range(2)]
    return sorted(process.finish().out for process in processes)


def test_the_manuals_example_works_with_a_world_size_and_no_rank(user):
    example = code_blocks(ROOT / "docs/python.md", "python")[0]
    assert run_two_ranks(user, example)[1].startswith("rank 1 got port 4000")


def test_a_client_that_joins_after_share_has_the_same_rank_until_it_joins_again(user):
    source = """
        first = muster.share(os.getpid())
        client = muster.Client(timeout=60)
        me = client.join()
        print(me.rank, first == os.getpid(), me.attempt, end=" ")
        client.barrier()
        me = client.join()
        print(me.attempt, muster.share(me.rank), muster.membership().attempt)
    """
    assert run_two_ranks(user, source) == ["0 True 1 2 0 2\n", "1 False 1 2 0 2\n"]


def test_share_works_while_a_client_is_a_member_and_after_it_has_closed(user):
    source = """
        with muster.Client() as client:
            me = client.join()
            print(me.rank, muster.share(me.rank, timeout=60), end=" ")
        print(muster.share("later", timeout=60))
    """
    assert run_two_ranks(user, source) == ["0 0 later\n", "1 0 later\n"]
