"""The real PyTorch, preloaded."""

import pytest

SCRIPT = """
    import os, sys, torch, torch.distributed as dist
    seed = torch.initial_seed()
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(12, 8), batch_size=4, num_workers=1):
        loss = model(batch).square().sum(); loss.backward(); optimizer.step()
    os.write(1, f"{seed} {dist.get_rank()} {loss.item()} {torch.get_num_threads()}\\n".encode())
    dist.barrier()
    if os.environ["MUSTER_ATTEMPT"] == "1" and dist.get_rank() == 1: raise ValueError("no")
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.parametrize("threads", [None, 2])
def test_ddp_gives_the_same_losses_with_seeds_of_its_own_and_is_watched(project, threads):
    project.write("train.py", SCRIPT)
    env = {"OMP_NUM_THREADS": threads, "PYTHONDONTWRITEBYTECODE": None}
    fresh = project.run("--max-restarts=1", env=env)
    forked = project.run("--max-restarts=1", "--preload=torch,torch._dynamo", env=env)
    assert "preload" not in forked.err
    assert "rank 1" in forked.err.partition("warning: ")[2].splitlines()[0]
    ours, theirs = ([line.split() for line in ran.out.splitlines()] for ran in (forked, fresh))
    assert len({seed for seed, *_ in ours}) == 4
    assert sorted(rest for _, *rest in ours) == sorted(rest for _, *rest in theirs)


@pytest.mark.slow
def test_a_thread_count_that_the_script_sets_before_it_imports_torch_takes_effect(project):
    project.write("set_up.py", "import os; os.environ.update(OMP_NUM_THREADS='2')")
    project.write("train.py", "import set_up, torch; assert torch.get_num_threads() == 2")
    assert (
        "reads OMP_NUM_THREADS, which the script or another module sets"
        in project.run("--preload=torch").err
    )
