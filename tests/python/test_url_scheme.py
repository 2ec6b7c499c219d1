"""`init_process_group(init_method="muster://...")`, with real PyTorch."""

import textwrap

import pytest

from support.training import PYTHON, TRAIN, start_ranks, weights

# Each test runs several PyTorch processes, so they run one at a time.
pytestmark = pytest.mark.xdist_group("torch")


def test_the_muster_scheme_assigns_ranks_and_leaves_nothing_stale(host, store, stock_weights):
    method = f"muster://{store.address}/llama"
    assert weights(start_ranks(host, INIT_METHOD=method)) == stock_weights
    assert weights(start_ranks(host, INIT_METHOD=method, RANK=None)) == stock_weights
    store.expect("attempt 2 of job `llama` ended: every rank exited")


def test_the_muster_scheme_names_a_missing_rank(user):
    env = {"RANK": 1, "WORLD_SIZE": 3, "INIT_METHOD": "muster://", "INIT_TIMEOUT": 1}
    assert "ranks 0,2 have not arrived" in user.run(PYTHON, TRAIN, env=env, code=1).err


def test_the_muster_scheme_names_a_size_mismatch_on_each_rank(user):
    ranks = [
        user.start(PYTHON, TRAIN, env={"RANK": r, "WORLD_SIZE": r + 2, "INIT_METHOD": "muster://"})
        for r in range(2)
    ]
    for rank in ranks:
        assert "said 3 ranks (from WORLD_SIZE)" in rank.finish(1).err


def test_two_spawned_processes_with_rank_0_are_told_that_it_is_claimed_twice(user, tmp_path):
    script = tmp_path / "spawn.py"
    script.write_text(
        textwrap.dedent("""
        import os, torch, muster.torch

        def work(index):
            try:
                torch.distributed.init_process_group("gloo", init_method="muster://")
            except Exception as error:
                os.write(1, f"{error}\\n".encode())

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
        """)
    )
    run = user.run(PYTHON, script, env={"RANK": 0, "WORLD_SIZE": 2})
    assert run.out.count("rank 0 is claimed twice in job `default`") == 2
    assert "already in use" not in run.out + run.err
