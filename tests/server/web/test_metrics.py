"""The Prometheus metrics at /metrics."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support.processes import (
    join_all,
)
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


def test_promtool_accepts_the_metrics(host, store):
    promtool = shutil.which("promtool", path=Path(sys.executable).parent) or shutil.which(
        "promtool"
    )
    if not promtool:
        pytest.skip("needs promtool")
    host.run(promtool, "check", "metrics", stdin=http_get(store, "/metrics").encode())
