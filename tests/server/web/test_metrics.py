"""Metrics, the log, `muster status --watch`, and the store as a service."""

import contextlib
import json
import os
import pty
import re
import select
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from support.launcher import launch, ranks
from support.processes import (
    BEARER,
    MUSTER,
    TIMEOUT,
    TOKEN,
    clean_environment,
    eventually,
    join_all,
)

HOSTILE = 'a"b\\\n{x="y"} 1\x1b[2J'


def get(store, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = BEARER
    return opener.open(f"http://{store.address}{path}", timeout=TIMEOUT).read().decode()


def metrics(store):
    samples = re.findall(r"^([^#].*) (\S+)$", get(store, "/metrics"), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def test_metrics_follow_a_job_and_no_client_can_add_a_series(store, user):
    before = metrics(store)
    members = [user.scripted_client(MUSTER_JOB=HOSTILE) for _ in range(3)]
    join_all(members)
    members[0].call("set", key=HOSTILE, value="v")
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


def test_promtool_accepts_them(host, store):
    promtool = shutil.which("promtool", path=Path(sys.executable).parent) or shutil.which(
        "promtool"
    )
    if not promtool:
        pytest.skip("needs promtool")
    host.run(promtool, "check", "metrics", stdin=get(store, "/metrics").encode())


def test_the_json_log_has_a_line_for_each_event_and_none_for_a_request(host):
    store = host.serve("--log-format=json")
    members = [
        host.scripted_client(MUSTER_ADDR=store.address, MUSTER_JOB=HOSTILE) for _ in range(2)
    ]
    join_all(members)
    for _ in range(50):
        members[0].call("add", key="n", delta=1)
    members[0].begin("barrier", name=HOSTILE, timeout=0).error("timed_out")
    for member in members:
        member.exit()
    store.signal(15)
    lines = [json.loads(line) for line in store.finish().err.splitlines()]
    assert [(line["level"], line["event"]) for line in lines if line.get("job") == HOSTILE] == [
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


def test_bad_and_slow_http_costs_only_its_own_connection(store):
    with contextlib.ExitStack() as stack:

        def call(request):
            caller = stack.enter_context(
                socket.create_connection(("127.0.0.1", store.port), TIMEOUT)
            )
            caller.sendall(request)
            return caller

        for _ in range(50):
            call(b"GET /metrics HTTP/1.1\r\nHost: ")
        for request, status in [
            (b"GET\r\n\r\n", b"400"),
            (b"GET /../../etc/passwd HTTP/1.1\r\n\r\n", b"404"),
            (b"DELETE / HTTP/1.1\r\n\r\n", b"405"),
            (b"GET /page/data?job=%ff%0%&job HTTP/1.1\r\n\r\n", b"200"),
        ]:
            with_token = request.replace(b"\n", f"\nAuthorization: Bearer {TOKEN}\r\n".encode(), 1)
            assert call(with_token).recv(12) == b"HTTP/1.1 " + status
        assert get(store, "/healthz") == "ok\n"


def test_watch_follows_a_job_and_a_restart_of_the_store(host, port):
    store = host.serve(port=port)
    user = host.using(MUSTER_ADDR=store.address)
    watch = user.start(MUSTER, "status", "--watch", "--timeout=1")
    watch.expect("it holds no jobs")
    user.scripted_client().begin("join", world_size=2, rank=0)
    watch.expect("rank 1 has not arrived")
    store.kill()
    watch.expect("lost contact with the store.*still trying")
    host.serve(port=port)
    watch.expect("it holds no jobs", count=2)
    assert "\x1b" not in watch.out


def test_on_a_terminal_watch_redraws_and_names_stay_text(user):
    user.run(MUSTER, "set", "k", "v", "--job", HOSTILE)
    ours, theirs = pty.openpty()
    command = [MUSTER, "status", "--watch"]
    with subprocess.Popen(command, stdout=theirs, env=clean_environment() | user.env) as watch:
        shown = bytearray()

        def shows(text):
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 4096))
            return text in shown

        try:
            eventually(lambda: shows(b"1 key"))
            user.run(MUSTER, "set", "other", "v", "--job", HOSTILE)
            eventually(lambda: shows(b"2 keys"))
        finally:
            watch.kill()
    assert re.findall(rb"\x1b\[\w+", shown) == [b"\x1b[H", b"\x1b[Jstore"] * 2


def test_systemd_is_told_when_it_is_ready(host):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"muster-test-{os.getpid()}"
        systemd.bind("\0" + name)
        systemd.settimeout(TIMEOUT)
        store = host.using(NOTIFY_SOCKET="@" + name).serve()
        assert systemd.recv(100) == b"READY=1"
        store.signal(15)
        assert systemd.recv(100) == b"STOPPING=1"


def test_exit_when_done_outlasts_a_check_and_ends_with_the_run(host, tmp_path):
    earlier = host.serve("--exit-when-done", "--state", tmp_path)
    assert ranks([launch(host, "--addr", earlier.address)]) == [["0/1"]]
    earlier.finish()
    store = host.serve("--exit-when-done", "--state", tmp_path)
    user = host.using(MUSTER_ADDR=store.address)
    user.run(MUSTER, "check", "--backend=tcp")
    # Longer than the store takes to conclude that all is over, and it hears nothing of this.
    pause = f"muster get never --timeout=4 --addr {host.serve().address}"
    user.run("sh", "-c", pause, code=3)
    assert ranks([launch(user, script=f"{pause}; muster list && echo rank=0/1")]) == [["0/1"]]
    assert "stopping, since its jobs are done" in store.finish().err
