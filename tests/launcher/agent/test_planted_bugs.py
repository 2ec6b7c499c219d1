"""The launchers' simulator catches a bug planted against each rule.

Each test compiles one folder's sources with a line changed, links the simulator with that in place
of the folder's library, and expects some seed to break the rule.
"""

import subprocess

import pytest

from support.planted_bugs import build_with_bug
from support.processes import BIN

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(900)]

RUN = "server/core/launchers/run.cc"
LAUNCHERS = "server/core/launchers/launchers.cc"
ATTEMPT = "launcher/agent/attempt.cc"
HOST_POLICY = "launcher/agent/host_policy.cc"

# Each is the number of the rule or else words from the simulator's complaint, the file, the text to replace and its replacement.
BUGS = {
    "the store does not wait for a lease to end": (
        1,
        RUN,
        "if (nodes_.awaited().empty()) return absl::InfinitePast();",
        "return absl::InfinitePast();",
    ),
    "the store forgets that nodes renew each other's leases": (
        1,
        RUN,
        "std::max(nodes_.LastHeardOfAwaited(), last_word_)",
        "nodes_.LastHeardOfAwaited()",
    ),
    "a store that lost its state believes any launcher": (
        1,
        RUN,
        "return is_latest_ || (",
        "return true || (",
    ),
    "only the store renews leases": (
        2,
        ATTEMPT,
        "std::max(stores_lease_end_, peers_->LastWord() + lease)",
        "stores_lease_end_",
    ),
    "the job restarts although all its workers may have finished": (
        3,
        RUN,
        "if (!ending_ || over() || !is_unfinished || !has_witness || !IsLatest())",
        "if (!ending_ || over() || !IsLatest())",
    ),
    "a spare exits 0 whatever its command": (
        4,
        LAUNCHERS,
        "if (finished && !ended.works.contains(work)) {",
        "if (false) {",
    ),
    "a running job's settings are not compared": (
        5,
        "server/core/rendezvous/rendezvous.cc",
        "if (!setting) setting = FirstDifference(spec.stated, joiner.request.agree());",
        "setting.reset();\n  const_cast<v1::JoinRequest&>(joiner.request).clear_agree();",
    ),
    "the death of a finished node ends the attempt": (
        6,
        ATTEMPT,
        "if (peers_->HasFinished(dead.node_rank)) continue;",
        "",
    ),
    "a failure is not counted": (
        7,
        "server/core/jobs/job_join.cc",
        "(attempt_->failed() ? 1 : 0)",
        "0",
    ),
    "a failure is printed only once the store confirms it": (
        8,
        ATTEMPT,
        "!facts_.confirmed && !context_.Due(*ended_at_ + kConfirmationWait)",
        "!facts_.confirmed",
    ),
    "a node that has finished waits for ever": (
        8,
        "launcher/agent/agent.cc",
        "if (workers.finished()) AwaitOtherNodes();",
        "",
    ),
    "a host needs three failures to be excluded": (
        "bad host",
        HOST_POLICY,
        "return 2U << ",
        "return 3U << ",
    ),
    "no exclusion is taken back": (
        "excluded a host for good",
        HOST_POLICY,
        "plan.add_readmit(excluded.host());",
        "{}",
    ),
    "the other nodes' failures are ignored": (
        "hit all nodes alike",
        HOST_POLICY,
        "evidence.failed_alike > std::max",
        "0 > std::max",
    ),
    "a stop is reported once the nodes in contact have stopped": (
        "`muster stop` said",
        RUN,
        "if (nodes_.running().empty()) return absl::InfinitePast();",
        "if (nodes_.working().empty()) return absl::InfinitePast();",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_simulator_catches_a_planted_bug(bug, tmp_path):
    rule, *change = BUGS[bug]
    simulate = build_with_bug("simulate_launchers", *change, tmp_path)
    result = subprocess.run([simulate, "0", "100000"], capture_output=True, text=True)
    complaint = f": rule {rule}: " if isinstance(rule, int) else rule
    failures = [line for line in result.stderr.splitlines() if complaint in line]
    assert failures, result.stderr
    print(failures[0])
    seed = failures[0].split()[1].rstrip(":")
    subprocess.run([BIN / "simulate_launchers", seed, "1"], check=True, capture_output=True)
