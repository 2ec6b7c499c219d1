"""`torchrun --rdzv-backend=muster`, with real PyTorch."""

import pytest

from support.training import torchrun, weights

# Each test runs several PyTorch processes, so they run one at a time.
pytestmark = pytest.mark.xdist_group("torch")


@pytest.mark.torchrun
@pytest.mark.parametrize(
    "run", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 20))]
)
def test_the_torchrun_backend_restarts_on_fresh_keys(user, stock_weights, tmp_path, run):
    flags = ["--rdzv-backend=muster", "--nnodes=2", "--max-restarts=1"]
    assert weights([torchrun(user, *flags, ONCE=tmp_path) for _ in range(2)]) == stock_weights
    assert (tmp_path / "again").exists()


@pytest.mark.torchrun
def test_the_torchrun_backend_says_how_many_nodes_arrived_when_it_times_out(host, store):
    flags = ["--rdzv-backend=muster", f"--rdzv-endpoint={store.address}", "--rdzv-id=llama"]
    run = torchrun(host, *flags, "--nnodes=3", "--rdzv-conf=join_timeout=1")
    assert "job `llama` timed out after 1s: 1 of 3 nodes arrived" in run.finish(1).err
