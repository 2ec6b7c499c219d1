"""The Prometheus metrics at /metrics."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.launcher import await_up, launch_waiting_in
from support.processes import MUSTER, ROOT, eventually, join_all, with_hostname
from support.raw_requests import HOSTILE_NAME, http_get


def metrics(store):
    samples = re.findall(r"^([^#].*) (\S+)$", http_get(store, "/metrics"), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def test_metrics_follow_a_job_and_no_client_can_add_a_series(store, user):
    before = metrics(store)
    members = [user.scripted_client(MUSTER_JOB=HOSTILE_NAME) for _ in range(3)]
    join_all(members)
    members[0].call("set", key=HOSTILE_NAME, value="v")
    members[2].process.kill()
    store.expect("was lost")
    after = metrics(store)
    assert after.keys() == before.keys()
    expected = {
        'muster_jobs{state="running"}': 1,
        "muster_ranks": 3,
        "muster_lost_ranks": 1,
        "muster_keys": 1,
        'muster_clients{protocol="grpc"}': 2,
        "muster_requests_total": 7,
        'muster_events_total{event="member_lost"}': 1,
    }
    assert {name: after[name] - before[name] for name in expected} == expected


def test_metrics_show_restarts_stalls_and_exclusions(privileged, store, user, tmp_path):
    flags = ["--nnodes", "1:2", "--max-restarts", 1, "--stall-warning", 1]
    a, _ = (launch_waiting_in(tmp_path, with_hostname(user, name), *flags) for name in "ab")
    await_up(a)
    (tmp_path / "fail0").touch()
    await_up(a, 2)
    user.run(MUSTER, "exclude", "b")
    pid = await_up(a, 3)[2]
    before = metrics(store)
    assert before['muster_restarts_total{after="failed"}'] == 1
    assert before['muster_restarts_total{after="restarted"}'] == 1
    assert before["muster_excluded_hosts"] == 1
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: metrics(store)["muster_stalled_ranks"] == 1)
    assert metrics(store)["muster_time_since_progress_seconds"] >= 1
    os.kill(pid, signal.SIGCONT)
    (tmp_path / "go").touch()
    a.finish()
    after = metrics(store)
    assert after["muster_time_since_progress_seconds"] == after["muster_excluded_hosts"] == 0


@pytest.fixture
def promtool():
    found = shutil.which("promtool", path=Path(sys.executable).parent) or shutil.which("promtool")
    return found or pytest.skip("needs promtool")


def test_promtool_accepts_the_metrics(host, store, promtool):
    host.run(promtool, "check", "metrics", stdin=http_get(store, "/metrics").encode())


def test_the_example_alerts_use_real_metrics_and_fire_when_they_should(host, etcd, promtool):
    store = host.serve("--state", etcd.url())
    rules = ROOT / "deploy/prometheus-alerts.yaml"
    served = {name.partition("{")[0] for name in metrics(store)}
    assert set(re.findall(r"muster_\w+", rules.read_text())) <= served
    host.run(promtool, "check", "rules", rules)
    host.run(promtool, "test", "rules", Path(__file__).parent / "alerts_test.yaml")
