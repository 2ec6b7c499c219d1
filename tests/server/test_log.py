"""What the store writes to its log, as text and as JSON."""

import json
import re

from support.processes import MUSTER, join_all
from support.raw_requests import HOSTILE_NAME
from support.tcpstore import RawTorchClient


def test_a_repeated_warning_is_logged_once(store):
    for _ in range(30):
        assert RawTorchClient(store.port).send(99).is_closed()
    store.signal(15)
    assert store.finish().err.count("unknown operation") == 1


def test_the_json_log_has_a_line_for_each_event_and_none_for_a_request(host):
    store = host.serve("--log-format=json")
    members = [
        host.scripted_client(MUSTER_ADDR=store.address, MUSTER_JOB=HOSTILE_NAME) for _ in range(2)
    ]
    join_all(members)
    for _ in range(50):
        members[0].call("add", key="n", delta=1)
    members[0].begin("barrier", name=HOSTILE_NAME, timeout=0).error("timed_out")
    for member in members:
        member.exit()
    store.signal(15)
    lines = [json.loads(line) for line in store.finish().err.splitlines()]
    assert [
        (line["level"], line["event"]) for line in lines if line.get("job") == HOSTILE_NAME
    ] == [
        ("info", "attempt_started"),
        ("warning", "timeout"),
        ("info", "attempt_ended"),
    ]
    assert {line["event"] for line in lines if "job" not in line} == {"store"}
    assert all(re.fullmatch(r"[-\d]{10}T[:.\d]{12}Z", line["time"]) for line in lines)
    assert all(line["message"].isprintable() for line in lines)


def test_a_store_that_cannot_start_says_so_in_json_too(host, store):
    second = host.run(MUSTER, "serve", "--log-format=json", "--port", store.port, code=5)
    assert "address already in use" in json.loads(second.err)["message"]
