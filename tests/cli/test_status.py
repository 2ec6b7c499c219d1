"""`muster status`, with `--json` and with `--watch`."""

import os
import pty
import re
import select
import subprocess

from support.processes import (
    MUSTER,
    clean_environment,
    eventually,
)
from support.raw_requests import HOSTILE_NAME


def test_status_as_json_lists_jobs_and_their_members(user):
    member = user.scripted_client(MUSTER_JOB="llama")
    member.call("join", world_size=1)
    (job,) = user.run(MUSTER, "status", "--json").json["jobs"]
    assert (job["name"], job["members"][0]["pid"]) == ("llama", member.pid)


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


def test_on_a_terminal_watch_redraws_and_escapes_job_names(user):
    user.run(MUSTER, "set", "k", "v", "--job", HOSTILE_NAME)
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
            user.run(MUSTER, "set", "other", "v", "--job", HOSTILE_NAME)
            eventually(lambda: shows(b"2 keys"))
        finally:
            watch.kill()
    assert re.findall(rb"\x1b\[\w+", shown) == [b"\x1b[H", b"\x1b[Jstore"] * 2
