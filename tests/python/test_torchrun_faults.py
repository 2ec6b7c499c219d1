"""What the torchrun backend guarantees when nodes, links and the store fail, with real torchrun.

The workers are shell scripts. Each appends its attempt to one shared file for as long as it runs,
so that file shows whether the workers of two attempts ever ran at once.
"""

import itertools
import signal

import pytest

from support.processes import MUSTER, eventually, is_alive
from support.training import TORCHRUN

pytestmark = [pytest.mark.torchrun, pytest.mark.xdist_group("torch")]

# A worker exits 0 on the file `go` or `go-NODE`, and 7 on `fail-NODE`. As in torchrun, $$ stands
# for $.
WORKER = """
attempt=$MUSTER_RUN_ID/$MUSTER_AGENT_ATTEMPT
echo "up attempt=$attempt rank=$RANK pid=$$$$ ."
until [ -e go ] || [ -e "go-$NODE" ]; do
  [ -e "fail-$NODE" ] && rm "fail-$NODE" && exit 7
  echo "$attempt" >> steps
  sleep 0.05
done
echo "done ."
"""
SAVES_SLOWLY = (
    "trap 'echo saving .; until [ -e saved ]; do sleep 0.05; done; echo saved .; exit' TERM"
)
UP = r"up attempt=(\S+)/(\d+) rank=(\d+) pid=(\d+) \."
LEASE_SECONDS = 5


class Cluster:
    """A store on a host of its own, and torchrun agents that each get a new host."""

    def __init__(self, network, folder):
        self.network = network
        self.folder = folder
        self.head = network.add("head")
        self.start_store()

    def start_store(self):
        self.store = self.head.serve("--silence-limit", "5s", bind=None, port=29400)

    def agent(self, nnodes, *flags, script=WORKER, timeout=100, last_call=0, node=None):
        node = node or self.network.add()
        settings = f"lease={LEASE_SECONDS},join_timeout={timeout},last_call_timeout={last_call}"
        command = [
            *TORCHRUN,
            "--rdzv-backend=muster",
            f"--rdzv-endpoint={self.head.address}:29400",
            "--rdzv-id=llama",
            f"--rdzv-conf={settings}",
            f"--nnodes={nnodes}",
            *flags,
            *("--no-python", "sh", "-c", script),
        ]
        agent = node.start(*command, env={"NODE": node.name}, cwd=self.folder)
        agent.node = node
        return agent

    def members(self, count, *flags, nnodes=None, **options):
        """Starts agents, and returns them in order of rank once their workers run."""
        agents = [self.agent(nnodes or count, *flags, **options) for _ in range(count)]
        return sorted(agents, key=lambda agent: agent.expect(UP)[3])

    def spares(self, count, nnodes, **options):
        agents = [self.agent(nnodes, **options) for _ in range(count)]
        eventually(lambda: self.job()["joining"] == count, "the spares to queue")
        return agents

    def job(self):
        return self.head.run(MUSTER, "status", "--json", "--job=llama").json["jobs"][0]

    def touch(self, name, agent=None):
        (self.folder / (f"{name}-{agent.node.name}" if agent else name)).touch()

    def cut_from_store(self, *agents):
        addresses = ", ".join(agent.node.address for agent in agents)
        self.head.firewall(f"ip saddr {{ {addresses} }} drop")

    def steps(self):
        return (self.folder / "steps").read_text().split()

    def await_steps(self, workers, seconds):
        """Waits until the workers have taken the steps of at least that many more seconds."""
        wanted = len(self.steps()) + workers * seconds * 20
        eventually(lambda: len(self.steps()) >= wanted, "more steps")

    def worlds(self):
        """Returns how many attempts have run, and asserts that no two of them ran at once."""
        turns = [attempt for attempt, _ in itertools.groupby(self.steps())]
        assert len(turns) == len(set(turns)), f"two attempts ran at once: {turns[:6]}"
        return len(turns)


@pytest.fixture
def cluster(network, tmp_path):
    cluster = Cluster(network, tmp_path)
    yield cluster
    cluster.touch("go")
    cluster.touch("saved")


def unplug(agent):
    agent.node.firewall("drop")


def plug_in(agent):
    agent.node.firewall()


def starts(agent):
    return agent.out.count("up attempt=")


@pytest.mark.slow
def test_nodes_that_lose_only_the_store_train_on_and_spares_do_not_start(cluster):
    members = cluster.members(2)
    spares = cluster.spares(2, 2)
    cluster.cut_from_store(*members)
    eventually(lambda: "ending" in cluster.job()["attempt"] or starts(spares[0]))
    cluster.await_steps(2, LEASE_SECONDS + 3)
    assert cluster.worlds() == 1
    cluster.head.firewall()
    eventually(lambda: "ending" not in cluster.job()["attempt"], "the members to return")
    cluster.touch("go")
    assert [starts(agent.finish()) for agent in members + spares] == [1, 1, 0, 0]


@pytest.mark.slow
def test_one_node_that_loses_only_the_store_causes_no_restart(cluster):
    members = cluster.members(2)
    cluster.cut_from_store(members[1])
    eventually(lambda: cluster.job()["attempt"]["lost"], "the store to lose the node")
    cluster.await_steps(1, 2 * LEASE_SECONDS)
    assert "ending" not in cluster.job()["attempt"]
    cluster.touch("go")
    assert [starts(agent.finish()) for agent in members] == [1, 1]


@pytest.mark.slow
def test_a_spare_that_cannot_learn_the_result_says_so_and_does_not_start(cluster):
    (member,) = cluster.members(1)
    (spare,) = cluster.spares(1, 1, timeout=15)
    cluster.cut_from_store(member)
    cluster.touch("go", member)
    member.finish()
    eventually(lambda: starts(spare) or not spare.running)
    assert not starts(spare)
    assert "may still be running, or may have finished" in spare.finish(1).err


@pytest.mark.slow
def test_a_cut_off_nodes_workers_are_gone_before_the_rest_restart(cluster):
    first, second = cluster.members(2, script=f"trap '' TERM; {WORKER}")
    unplug(second)
    cluster.touch("fail", first)
    first.finish(1)
    # The rerun knows nothing of the cut-off node, whose worker also ignores SIGTERM.
    rerun = cluster.agent(1, node=first.node)
    rerun.expect(UP)
    cluster.await_steps(1, 1)
    assert cluster.worlds() == 2


@pytest.mark.slow
def test_a_node_that_returns_after_the_job_finished_does_not_run_it_again(cluster):
    (first,) = cluster.members(1, nnodes="1:2")
    second = cluster.agent("1:2")
    second.expect(UP)
    unplug(second)
    first.expect(UP, 3)
    cluster.await_steps(1, 1)
    cluster.touch("go", first)
    first.finish()
    plug_in(second)
    eventually(lambda: starts(second) > 1 or not second.running)
    assert starts(second) == 1
    assert "finished without this node" in second.finish().err
    assert cluster.worlds() == 3


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_killed_agents_workers_are_gone_before_a_spare_continues_the_run(cluster, count):
    victim = cluster.members(count)[0]
    (spare,) = cluster.spares(1, count)
    run, _, _, pid = victim.expect(UP).groups()
    victim.signal(signal.SIGKILL)
    started = spare.expect(UP)
    assert not is_alive(pid)
    assert started[1] == run
    cluster.touch("go")
    spare.finish()


@pytest.mark.slow
def test_a_paused_agents_workers_are_killed_when_its_lease_ends(cluster):
    first, second = cluster.members(2, "--max-restarts=1")
    second.freeze()
    pid = second.expect(UP)[4]
    eventually(lambda: not is_alive(pid), "the worker to be killed", timeout=4 * LEASE_SECONDS)
    second.signal(signal.SIGCONT)
    first.expect(UP, 2)
    cluster.touch("go")
    assert [starts(agent.finish()) for agent in (first, second)] == [2, 2]


@pytest.mark.slow
def test_workers_get_longer_than_the_lease_to_save_at_a_restart(cluster):
    first, second = cluster.members(2, "--max-restarts=1", script=f"{SAVES_SLOWLY}; {WORKER}")
    cluster.touch("fail", second)
    first.expect("saving")
    second.expect(r"has lasted (\d\d|[7-9])s")
    cluster.touch("saved")
    first.expect(r"saved \.")


@pytest.mark.slow
def test_training_goes_on_through_an_emptied_store_and_still_restarts(cluster):
    members = cluster.members(2, "--max-restarts=1")
    spares = cluster.spares(2, 2)
    run = members[0].expect(UP)[1]
    cluster.store.kill()
    cluster.start_store()
    cluster.await_steps(2, LEASE_SECONDS + 3)
    assert cluster.worlds() == 1
    cluster.touch("fail", members[1])
    agents = members + spares
    eventually(lambda: sum(map(starts, agents)) == 4 or not members[1].running)
    cluster.await_steps(2, 1)
    cluster.touch("go")
    for agent in agents:
        agent.finish()
    assert cluster.worlds() == 2
    assert {step.partition("/")[0] for step in cluster.steps()} == {run}


def test_a_run_keeps_its_id_and_ranks_if_the_store_is_emptied_between_attempts(cluster):
    first, second = cluster.members(2, "--max-restarts=1")
    run = first.expect(UP)[1]
    cluster.store.kill()
    cluster.touch("fail", second)
    # The first node hears of the failure without the store.
    eventually(lambda: not is_alive(first.expect(UP)[4]), "the worker to stop", timeout=20)
    cluster.start_store()
    started = [agent.expect(UP, 2).group(1, 2, 3) for agent in (first, second)]
    assert started == [(run, "2", "0"), (run, "2", "1")]
    assert (cluster.job()["run_id"], cluster.job()["restart_count"]) == (run, 1)


@pytest.mark.slow
def test_only_a_spare_with_the_same_command_exits_0_when_the_job_finishes(cluster):
    (member,) = cluster.members(1)
    other = cluster.agent(1, script=WORKER + ": another job")
    same = cluster.agent(1)
    eventually(lambda: cluster.job()["joining"] == 2, "the spares to queue")
    cluster.touch("go")
    member.finish()
    assert not starts(same.finish())
    assert "this node's command was not run" in other.finish(1).err


def test_a_node_whose_workers_succeeded_fails_if_the_job_fails_elsewhere(cluster):
    first, second = cluster.members(2)
    cluster.touch("go", first)
    first.expect("done")
    cluster.await_steps(1, 1)
    cluster.touch("fail", second)
    second.finish(1)
    assert f"torchrun on {second.node.name} gave up" in first.finish(1, timeout=20).err


@pytest.mark.slow
def test_a_spare_takes_over_from_a_stopped_agent_instead_of_exiting_0(cluster):
    (member,) = cluster.members(1)
    (spare,) = cluster.spares(1, 1)
    member.signal(signal.SIGTERM)
    member.finish(1)
    assert spare.expect(UP)[1] == member.expect(UP)[1]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_node_whose_workers_succeeded_costs_nothing_by_going(cluster, number):
    first, second = cluster.members(2)
    cluster.touch("go", second)
    second.expect("done")
    cluster.await_steps(1, 2)
    second.signal(number)
    pid = first.expect(UP)[4]
    wanted = len(cluster.steps()) + 20 * LEASE_SECONDS
    eventually(lambda: len(cluster.steps()) > wanted or not is_alive(pid))
    assert is_alive(pid)
    cluster.touch("go")
    assert starts(first.finish(timeout=20)) == 1


@pytest.mark.slow
def test_a_job_finishes_although_its_nodes_can_reach_only_the_store(cluster):
    first, second = cluster.members(2)
    first.node.firewall(f"ip saddr {second.node.address} drop")
    cluster.await_steps(2, LEASE_SECONDS + 1)
    cluster.touch("go")
    assert [starts(agent.finish(timeout=30)) for agent in (first, second)] == [1, 1]


@pytest.mark.slow
def test_a_newcomer_that_cannot_reach_node_0_costs_only_itself(cluster):
    (first,) = cluster.members(1, nnodes="1:2")
    node = cluster.network.add()
    first.node.firewall(f"ip saddr {node.address} drop")
    assert "cannot reach node 0" in cluster.agent("1:2", node=node).finish(1).err
    eventually(lambda: starts(first) == 2, "the first node to train again", timeout=20)
    cluster.touch("go")
    first.finish()


@pytest.mark.slow
def test_losing_node_0_during_set_up_costs_only_that_node(cluster):
    first, second, third = cluster.members(3, "--max-restarts=1", nnodes="1:3", last_call=60)
    unplug(third)
    first.expect("waiting up to .* for its lease to end")
    first.signal(signal.SIGKILL)
    assert second.expect(UP, 2)[3] == "0"
    cluster.await_steps(1, 1)
    assert cluster.worlds() == 2
    assert "stopping this node's workers: torchrun on " in third.err
