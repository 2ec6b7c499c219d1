"""Processes join a job and get their ranks, or are told who is missing and why."""

import re

import pytest

from support.processes import BIN, MUSTER, join_all


def test_the_example_meets_with_assigned_ranks(user):
    workers = [user.start(BIN / "rendezvous", env={"WORLD_SIZE": 4}) for _ in range(4)]
    lines = {worker.finish().out: worker.pid for worker in workers}
    leader = next(pid for line, pid in lines.items() if line.startswith("rank 0 "))
    assert sorted(lines) == [f"rank {r} of 4: rank 0 is pid {leader}\n" for r in range(4)]


def test_two_jobs_share_a_store_and_nothing_else(user):
    def rank(job, number):
        where = ["--job", job, "--rank", number, "--world-size", 2]
        return user.start(MUSTER, "allgather", "hosts", f"{job}{number}", *where)

    ranks = [rank(job, number) for number in (0, 1) for job in "ab"]
    assert [r.finish().out for r in ranks] == ["a0\na1\n", "b0\nb1\n"] * 2


def test_waiters_see_who_is_missing_and_again_as_it_changes(user):
    first = user.scripted_client().begin("join", world_size=4, rank=0)
    first.process.expect(r"1 of 4 ranks arrived\n.*ranks 1-3 ")
    user.scripted_client().begin("join", world_size=4, rank=2)
    first.process.expect(r"2 of 4 ranks arrived\n.*ranks 1,3 ")
    assert "ranks 1,3 " in user.status()


def test_a_timeout_names_the_missing_as_data_too(user):
    answer = user.scripted_client().begin("join", world_size=5, rank=1, timeout=1).answer()
    assert (answer["error"], answer["missing"]) == ("timed_out", [0, 2, 3, 4])


def test_a_timeout_says_what_each_missing_rank_is_doing(user):
    clients = [user.scripted_client() for _ in range(3)]
    join_all(clients)
    clients[1].begin("barrier", name="load")
    user.await_status("waiting at barrier `load`")
    error = clients[0].begin("barrier", name="init", timeout=1).error("timed_out")
    assert "barrier `init` in job `default` timed out after 1s: 1 of 3 ranks arrived" in error
    assert f"pid {clients[1].pid}) is alive but waiting at barrier `load`" in error
    assert f"pid {clients[2].pid}) is alive" in error


@pytest.mark.parametrize("twice", [0, 1])
def test_a_duplicate_rank_is_refused_naming_both_processes(user, twice):
    waiting = [user.scripted_client().begin("join", world_size=3, rank=r) for r in range(twice + 1)]
    user.await_status(f"{twice + 1} of 3 ranks arrived")
    duplicate = user.scripted_client()
    error = duplicate.begin("join", world_size=3, rank=twice).error("conflict")
    assert f"rank {twice} is claimed twice" in error
    assert f"pid {waiting[twice].pid}" in error
    assert f"pid {duplicate.pid}" in error
    waiting[0].process.expect(f"a call was refused: rank {twice} is claimed twice")


def test_a_disagreement_on_size_names_both_sides_and_their_sources(user):
    first = user.start(MUSTER, "barrier", "b", "--rank", 0, "--world-size", 3)
    user.await_status("1 of 3")
    error = user.run(MUSTER, "barrier", "b", env={"RANK": 1, "WORLD_SIZE": 4}, code=6).err
    assert f"pid {first.pid} said 3 ranks (from --world-size)" in error
    assert "said 4 ranks (from WORLD_SIZE)" in error


def test_a_rank_out_of_range_is_refused(user):
    error = user.run(MUSTER, "barrier", "b", "--rank", 4, "--world-size", 4, code=6).err
    assert "rank 4 is out of range" in error
    assert "the last is 3" in error


def test_a_rerun_takes_the_rank_of_a_frozen_process(user):
    frozen = user.scripted_client().begin("join", world_size=2, rank=0)
    user.await_status("1 of 2")
    frozen.process.freeze()
    rerun = user.scripted_client().begin("join", world_size=2, rank=0)
    rerun.process.expect("1 of 2")
    assert user.scripted_client().call("join", world_size=2, rank=1)["rank"] == 1
    assert rerun.result()["rank"] == 0


def test_a_killed_member_is_named_to_those_who_need_it(user):
    clients = [user.scripted_client() for _ in range(4)]
    join_all(clients)
    clients[0].begin("barrier", name="all")
    clients[1].begin("barrier", name="pair", group=[1, 2])
    user.await_status("barrier `pair`")
    clients[3].process.kill()
    error = clients[0].error("peer_failed")
    assert re.search(rf"rank 3 \(.*pid {clients[3].pid}\) was lost", error)
    clients[2].call("barrier", name="pair", group=[1, 2])
    clients[1].result()
    assert clients[2].begin("barrier", name="all").error("peer_failed") == error


def test_keys_outlive_rank_0_and_an_exit_is_not_a_crash(user):
    leader, other = user.scripted_client(), user.scripted_client()
    join_all([leader, other])
    leader.call("set", key="id", value="42")
    leader.exit()
    assert other.call("get", key="id") == "42"
    error = other.begin("barrier", name="end").error("peer_failed")
    assert f"pid {leader.pid}) exited" in error
    assert "lost" not in error


def test_a_thousand_members_pass_a_barrier(user):
    user = user.using(MUSTER_JOB="many")
    batches = [user.start(BIN / "many_clients", first, 250, 1000) for first in range(0, 1000, 250)]
    for batch in batches:
        batch.finish()
    assert user.run(MUSTER, "get", "after").out == "1000"


def test_hosts_get_node_ranks_in_natural_order(network):
    nodes = [network.add(name) for name in ("node10", "node2", "node1")]
    store = nodes[0].serve(bind=None)
    assert store.address == f"{nodes[0].address}:{store.port}"
    clients = [node.scripted_client(MUSTER_ADDR=store.address) for node in nodes for _ in range(2)]
    for client in clients:
        client.begin("join", world_size=6)
    places = [client.result() for client in clients]
    assert [place["node_rank"] for place in places] == [2, 2, 1, 1, 0, 0]
    assert all(p["rank"] == 2 * p["node_rank"] + p["local_rank"] for p in places)
    assert {place["leader_addresses"][0] for place in places} == {nodes[2].address}
