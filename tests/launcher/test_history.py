"""`muster history`."""

import pytest

from support.launcher import await_up, history, launch
from support.processes import MUSTER, eventually


def test_history_tells_each_attempt_and_a_workers_text_stays_text(user, launch_waiting, tmp_path):
    (tmp_path / "last-words").write_bytes(b"\x1b[2Jout of \xff memory\n")
    launcher = launch_waiting(user, "--max-restarts", 1, workers=2)
    await_up(launcher, count=2)
    (tmp_path / "fail1").touch()
    await_up(launcher, 2, count=2)
    text = user.run(MUSTER, "history").out
    assert "    stderr: \\x1b[2Jout of \\xff memory\n" in text
    assert "attempt 2: running for" in text
    assert "has been running for" in text
    (tmp_path / "go").touch()
    launcher.finish()

    story = history(user)
    first, second = story["attempts"]
    assert (first["result"], first["culprit"]["ranks"], first["culprit"]["exit_code"]) == (
        "FAILED",
        "1",
        7,
    )
    assert (second["result"], story["result"]) == ("SUCCEEDED", "SUCCEEDED")
    spent = sum(float(attempt["duration"][:-1]) for attempt in story["attempts"])
    assert story["share_in_attempts"] == pytest.approx(spent / float(story["duration"][:-1]))
    assert story["share_in_attempts"] < 1
    assert history(user, "--last", 1)["attempts"] == [second]


def test_history_survives_a_crash_of_the_store_and_keeps_earlier_runs(durable):
    user = durable.start()
    launch(user, "--max-restarts", 1, script="echo broken >&2; exit 3").finish(1)
    launch(user).finish()
    before = history(user)
    assert [attempt["result"] for attempt in before["attempts"]] == [
        "FAILED",
        "FAILED",
        "SUCCEEDED",
    ]
    durable.crash()
    assert history(user) == before
    user.run(MUSTER, "reset", "--force")
    durable.crash()


def test_history_is_bounded_and_its_totals_cover_what_it_has_dropped(user):
    script = "head -c 9000 /dev/zero | tr '\\0' '\\1' | fold -w 600 >&2; exit 1"
    launch(
        user, "--max-restarts", 204, "--restart-delay-cap", 0, "--no-watch", script=script
    ).finish(1)
    shown = user.run(MUSTER, "history", "--json")
    story = shown.json
    assert [int(story["attempts"][i]["number"]) for i in (0, -1)] == [6, 205]
    assert len(shown.out) < 200 * 10_000
    listed = sum(float(attempt["duration"][:-1]) for attempt in story["attempts"])
    assert float(story["time_in_attempts"][:-1]) > listed
    assert "its attempts before attempt 6 are not listed" in user.run(MUSTER, "history").out


def test_a_run_whose_launchers_have_all_vanished_is_not_shown_as_running(host, launch_waiting):
    user = host.using(MUSTER_ADDR=host.serve("--silence-limit", 5).address)
    launcher = launch_waiting(user)
    await_up(launcher)
    launcher.freeze()
    story = eventually(lambda: (shown := history(user))["result"] != "RUNNING" and shown)
    assert (story["result"], story["attempts"][0]["result"]) == ("UNKNOWN", "UNKNOWN")
