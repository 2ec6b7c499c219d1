"""One node judges a check, and no other is sent anything that grows with the number of nodes.

`simulate_check` runs the check's protocol and its judging over real clients and a real store. Only
the nodes' hardware is simulated."""

import pytest

from support.check_local import QUICK_CHECK
from support.processes import BIN, MUSTER

# In the simulated cluster, the fault "pairs" makes this node fail with every partner.
BAD_NODE = ["BAD_NODE", "gpu-00005"]


def simulate(user, nodes, faults, *departures, job="check"):
    return (
        user.using(MUSTER_JOB=job)
        .run(BIN / "simulate_check", "store", nodes, faults, *departures)
        .json
    )


@pytest.mark.slow
def test_the_bytes_of_a_check_grow_in_proportion_to_its_nodes(user):
    small, large = (simulate(user, nodes, "none", job=f"of-{nodes}") for nodes in (40, 160))
    assert (large["findings"], large["errors"], large["group_size"]) == ([], {}, 160 * 8)
    assert len(large["bytes_by_node"]) == 160
    # The last is the judge.
    assert large["bytes_by_node"][-2] < 1.2 * small["bytes_by_node"][-2]
    assert sum(large["bytes_by_node"]) < 4 * 1.2 * sum(small["bytes_by_node"])


def test_only_the_nodes_that_ask_for_the_whole_report_get_it(user):
    assert simulate(user, 3, "none")["reports"] == 1
    # This report takes more than one key.
    result = simulate(user, 24, "reports", job="other")
    assert (result["reports"], result["different_texts"]) == (24, 1)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["working", "judging"])
def test_the_verdict_survives_the_loss_of_the_judge_in_any_step(user, when):
    undisturbed = simulate(user, 8, "pairs")
    assert undisturbed["findings"] == [BAD_NODE]
    for step in range(1, undisturbed["steps"] + (when == "judging")):
        result = simulate(user, 8, "pairs", f"0:{step}:{when}", job=f"step-{step}")
        (verdict, _), *others = result["findings"]
        assert (verdict, others) == ("MISSING", [BAD_NODE]), step
        assert (list(result["errors"]), result["different_texts"]) == (["0"], 1), step
        assert result["group_size"] == 6 * 8


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_the_first_node_that_remains_publishes_the_verdict(user, lost):
    result = simulate(user, 8, "pairs", *(f"{node}:0:publishing" for node in range(lost)))
    assert result["published"] == {str(lost): "BAD_NODE"}


def test_the_verdict_survives_the_loss_of_several_judges(user):
    result = simulate(user, 8, "pairs", "0:3:judging", "1:2:judging", "2:6:working")
    assert result["findings"] == [*(["MISSING", f"gpu-0000{n}"] for n in range(3)), BAD_NODE]
    assert (list(result["errors"]), result["different_texts"]) == (["0", "1", "2"], 1)


@pytest.mark.slow
def test_a_judge_that_stalls_is_replaced_and_gives_no_verdict_of_its_own(user):
    result = simulate(user, 8, "pairs", "0:4:stalls")
    assert result["findings"] == [["MISSING", "gpu-00000"], BAD_NODE]
    assert list(result["errors"]) == ["0"]
    assert "fell so far behind" in result["errors"]["0"]


def test_a_check_leaves_no_keys_of_its_own_or_of_one_that_was_interrupted(user):
    simulate(user, 2, "none", job="llama/check")
    keys = [MUSTER, "list", "--job", "llama/check"]
    assert user.run(*keys).out
    user.run(*QUICK_CHECK, "--job", "llama", "--nnodes", 1)
    assert user.run(*keys).out == ""


def test_a_full_store_gives_no_verdict_and_blames_no_node(host):
    store = host.serve("--max-job-bytes", "20K")
    result = simulate(host.using(MUSTER_ADDR=store.address), 8, "none")
    assert len(result["errors"]) == 8
    assert "findings" not in result
