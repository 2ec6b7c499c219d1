"""What `muster check` reports, and where: the terminal, the HTML file and a key in the store."""

import os
import pty
import signal
import subprocess
from html.parser import HTMLParser

import pytest

from support.check_cluster import Cluster
from support.check_local import COLLECTIVES, QUICK_CHECK
from support.gpu_doubles import with_gpus
from support.processes import MUSTER, TIMEOUT, clean_environment, serve_with_user


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_a_check_over_tcp_says_that_no_gpu_was_tested(host, workers):
    out = host.run(*QUICK_CHECK, "--backend", "tcp", "--nproc-per-node", workers).out
    assert out.startswith(f"healthy: {workers} rank")
    assert "no GPU was tested" in out
    assert all(name in out for name in COLLECTIVES)


def test_the_headline_says_when_speed_was_not_judged(host, tmp_path):
    out = with_gpus(host, tmp_path, 2, DOUBLE_FAULTS="slow@*").run(*QUICK_CHECK).out
    assert out.splitlines()[0].endswith("; speed was not judged")
    assert "raise --size" in out


def test_nccl_logs_reach_the_user_only_when_asked_for(host, tmp_path):
    gpus = with_gpus(host, tmp_path, 1, NCCL_DEBUG_FILE=tmp_path / "log", NCCL_DEBUG_SUBSYS="COLL")
    quiet, loud = (
        gpus.run(*QUICK_CHECK, "--json", env={"NCCL_DEBUG": at}) for at in ("WARN", "INFO")
    )
    assert quiet.json["nodes"][0]["network"] == "Socket"
    assert ("NCCL INFO" in quiet.err, "NCCL INFO Using network" in loud.err) == (False, True)


def test_the_verdict_is_stored_in_a_key_of_the_job(user):
    user.run(*QUICK_CHECK, "--job=llama", "--backend=tcp")
    assert user.run(MUSTER, "get", "muster/check", "--job=llama").json["verdict"] == "HEALTHY"


@pytest.mark.parametrize(
    "command", [["check"], ["run", "--check", "--no-python", "true"]], ids=["check", "run"]
)
def test_an_earlier_verdict_does_not_outlast_a_check_that_gives_none(user, command):
    user.run(MUSTER, "set", "muster/check", '{"verdict":"HEALTHY"}')
    check = user.start(MUSTER, command[0], "--nnodes=2", *command[1:])
    user.await_status("default/check")
    check.kill()
    assert user.run(MUSTER, "list").out == ""


@pytest.mark.slow
@pytest.mark.parametrize("hosted", [False, True], ids=["served", "hosted"])
def test_a_check_that_loses_its_store_ends_within_its_own_limits(host, tmp_path, hosted):
    store, user = serve_with_user(host)
    where = [f"--addr=file://{tmp_path}/meet"] if hosted else []
    flags = ["--backend=tcp", "--nnodes=2", "--test-timeout=2", "--iterations=100000", *where]
    first = user.start(MUSTER, "check", *flags)
    if hosted:
        first.until(lambda: any(file.read_text() for file in tmp_path.glob("meet")), "a store")
    second = user.start(MUSTER, "check", *flags)
    second.expect("round 2")
    (first if hosted else store).signal(signal.SIGKILL)
    error = second.finish(4).err.partition("error: ")[2]
    assert "gave up after 22s" in error
    assert ("muster serve" in error) != hosted


def test_a_terminal_shows_live_progress_in_one_line():
    ours, theirs = pty.openpty()
    command = [*map(str, QUICK_CHECK), "--backend=tcp"]
    subprocess.run(command, env=clean_environment(), stderr=theirs, timeout=TIMEOUT, check=True)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"round 1: 1 node alone\r" in shown
    assert b"\n" not in shown


@pytest.mark.xdist_group("cluster")
def test_the_html_report_is_self_contained_and_escapes_host_names(network, tmp_path):
    cluster = Cluster(network, 3)
    evil = network.add('<script>"&')
    evil.firewall("tcp flags syn / syn,ack reject with tcp reset")
    cluster.check("--report", tmp_path / "report.html", hosts=[*cluster.nodes, evil], nodes=4)
    tags, attributes, texts = [], set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, found):
            tags.append(tag)
            attributes.update(name for name, _ in found)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed((tmp_path / "report.html").read_text())
    assert "svg" in tags
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert any(text.startswith('bad node: <script>"&: fails') for text in texts)
