"""The status page, in a real browser. Set PAGE_SHOTS to a folder to keep screenshots there."""

import os
import shutil
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from support.faults import FAULTY_TRAINING, run_on_double, run_watched
from support.launcher import await_up, launch_waiting_in
from support.processes import BIN, MUSTER, TIMEOUT, TOKEN, join_all, with_hostname

expect.set_options(timeout=TIMEOUT * 1000)
HOSTILE = '<img src=x onerror="document.title=1">\x1b[2J&amp;'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=program, args=[offline, "--no-proxy-server"]
        )


@pytest.fixture
def visit(browser):
    errors, requests, contexts = [], [], []

    def open_page(store, password=TOKEN):
        options = {"http_credentials": {"username": "", "password": password}}
        contexts.append(browser.new_context(viewport={"width": 1180, "height": 640}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"http://{store.address}/")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
    assert [url for url in requests if not url.startswith("http://127.0.0.1:")] == []


def save_screenshot(page, name):
    if folder := os.environ.get("PAGE_SHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_the_page_shows_a_stall_and_a_workers_text_stays_text(visit, store, user, tmp_path):
    script = f"""
    dist.init_process_group()
    if rank == 2:
        exec(compile("while not os.path.exists('go'): time.sleep(0.05)", {"x" + HOSTILE!r}, "exec"))
    dist.all_reduce(4, finishes=False)
    while not os.path.exists("go"): time.sleep(0.05)
    while True: dist.all_reduce(4); time.sleep(0.05)
    """
    run_on_double(user, tmp_path, script)
    page = visit(store)
    card = page.locator("#problems .card.bad")
    expect(card).to_contain_text("holds up 3 ranks: it is idle at x<img src=x onerror=")
    expect(card).to_contain_text("ranks 0-1,3 wait for rank 2 in all_reduce #1")
    expect(page.locator(".hosts .cell")).to_have_text(["0 …", "1 …", "2 !", "3 …"])
    expect(page).to_have_title("default: stalled · muster")
    assert page.locator("main img").count() == 0
    save_screenshot(page, "stalled")
    (tmp_path / "go").touch()
    expect(card).to_have_count(0)


@pytest.mark.slow
def test_the_page_shows_a_straggler(visit, store, user):
    run_watched(user, FAULTY_TRAINING, "slow", 3)
    page = visit(store)
    expect(page.locator("#problems")).to_contain_text("keeps the others waiting")
    expect(page.locator(".hosts .slow")).to_have_text("3 ~")


def test_the_page_follows_a_job_with_a_missing_rank(privileged, visit, store, user):
    page = visit(store)
    expect(page.locator("h2")).to_have_text("No jobs yet")
    user = user.using(MUSTER_JOB="llama")
    user.run(MUSTER, "check", "--backend=tcp")
    members = [with_hostname(user, f"gpu-0{rank // 4 + 1}").scripted_client() for rank in range(8)]
    for rank in (0, 1, 2, 3, 4, 6, 7):
        members[rank].begin("join", world_size=8, rank=rank)
    expect(page.locator("#problems")).to_contain_text("7 of 8 ranks arrived")
    expect(page.locator(".hosts .missing")).to_have_text("5 ?")
    expect(page.locator("#verdict")).to_contain_text("healthy, over TCP")
    save_screenshot(page, "forming")

    members[5].begin("join", world_size=8, rank=5)
    for member in members:
        member.result()
    members[5].begin("get", key="dataset")
    for member in members[:5] + members[6:]:
        member.begin("barrier", name="init")
    expect(page.locator("#problems")).to_contain_text("barrier `init` in job `llama` has lasted")
    expect(page.locator(".hosts .waiting")).to_have_count(7)
    expect(page.locator(".host", has_text="gpu-02").locator(".late")).to_have_text("5 !")
    save_screenshot(page, "8-ranks")

    members[5].process.kill()
    expect(page.locator(".hosts .lost")).to_have_text("5 ✗")
    expect(page.locator(".card", has_text="First failure")).to_contain_text("rank 5 (gpu-02")
    save_screenshot(page, "lost")
    page.locator("nav a", has_text="llama/check").click()
    expect(page.locator("h2")).to_have_text("llama/check")
    store.signal(15)
    expect(page.locator("#contact")).to_contain_text("No answer from the store")


def test_names_are_escaped_and_values_are_never_shown(privileged, visit, store, user):
    user = with_hostname(user.using(MUSTER_JOB=HOSTILE), HOSTILE)
    member = user.scripted_client()
    join_all([member])
    member.call("multi_set", entries={"k": "a secret", "muster/check": '{"x": "a secret"}'})
    member.begin("get", key=HOSTILE)
    page = visit(store)
    shown = HOSTILE.replace("\x1b", "\\x1b")
    for part in ("h2", "nav", ".host", "#problems", "#events"):
        expect(page.locator(part)).to_contain_text(shown)
    page.locator("nav a").click()
    expect(page.locator("h2")).to_have_text(shown)
    expect(page.locator("img")).to_have_count(0)
    assert "secret" not in page.request.get(f"http://{store.address}/page/data").text()


def test_a_browser_gives_the_token_as_a_password(visit, host):
    store = host.using(MUSTER_TOKEN="sesame").serve()
    page = visit(store, "sesame")
    expect(page.locator("h2")).to_have_text("No jobs yet")


@pytest.mark.parametrize("nodes", [100, pytest.param(12500, marks=pytest.mark.slow)])
def test_one_late_node_stands_out_among_many(visit, store, user, nodes):
    late = nodes * 2 // 3
    user.start(BIN / "many_nodes", nodes, late, stdin=None).expect("at the barrier")
    page = visit(store)
    expect(page.locator(".legend")).to_contain_text(f"{nodes * 8 - 8:,} waiting")
    expect(page.locator(".host")).to_have_text(f"gpu-{late:05}{late * 8}-{late * 8 + 7} !")
    assert page.evaluate("document.querySelectorAll('*').length") < 200
    page.locator("canvas").hover(position={"x": 1, "y": 10})
    assert page.locator("canvas").get_attribute("title").startswith("rank 0, gpu-00000: waiting at")
    save_screenshot(page, f"{nodes * 8}-ranks")


def test_the_timeline_shows_each_attempt_and_a_workers_text_stays_text(
    privileged, visit, store, user, tmp_path
):
    (tmp_path / "last-words").write_text(HOSTILE + "\n")
    flags = ["--nnodes", "1:2", "--max-restarts", 5, "--restart-delay-cap", 0]
    good, bad = (
        launch_waiting_in(tmp_path, with_hostname(user, name), *flags) for name in ("a", "b")
    )
    for attempt in (1, 2):
        await_up(bad, attempt)
        (tmp_path / "fail1").touch()
    await_up(good, 3)
    page = visit(store)
    spans = page.locator("#timeline .span")
    expect(spans).to_have_class(["span failed", "span failed", "span running"])
    expect(page.locator("#timeline")).to_contain_text("% of that time was spent in attempts")
    expect(page.locator("#problems")).to_contain_text("b is excluded: 2 failures in a row")
    expect(page.locator("#attempts strong")).to_have_text(
        [
            "Attempt 3: running",
            *(f"Attempt {n}: failed, rank 1 (b), exit code 7, first to fail" for n in (2, 1)),
        ]
    )

    lines = page.locator("#attempt-2 pre")
    expect(lines).to_be_hidden()
    spans.nth(1).dispatch_event("click")
    expect(lines).to_be_visible()
    expect(lines).to_contain_text('stderr: <img src=x onerror="document.title=1">\\x1b[2J&amp;')
    assert page.locator("main img").count() == 0

    user.run(MUSTER, "stop")
    expect(spans.last).to_have_class("span stopped")
    expect(page).to_have_title("default: stopped · muster")
    expect(lines).to_be_visible()
    save_screenshot(page, "timeline")
    # Each span lies on the bar where its attempt lies in the run.
    history = user.run(MUSTER, "history", "--json").json
    bar = page.locator("#timeline .bar").bounding_box()
    for span, attempt in zip(spans.all(), history["attempts"], strict=True):
        start = datetime.fromisoformat(attempt["started"]) - datetime.fromisoformat(
            history["started"]
        )
        scale = bar["width"] / float(history["duration"][:-1])
        box = span.bounding_box()
        assert box["x"] - bar["x"] == pytest.approx(start.total_seconds() * scale, abs=3)
        assert box["width"] == pytest.approx(float(attempt["duration"][:-1]) * scale, abs=3)
