// The status page's script. It polls the store for the JSON that status_page_data.cc builds, and
// draws it. Text from the store is only ever inserted as text nodes, so it cannot inject HTML.
"use strict";

const POLL_MILLISECONDS = 1000;
const FETCH_TIMEOUT_MILLISECONDS = 10000;
// In a job of up to this many ranks, each rank gets a labelled cell. In a larger job it gets a dot.
const LABELLED_RANKS_MAX = 512;
const PROBLEM_ROWS_MAX = 48;
// The states of a rank. Each has a mark, so that it can be read without its colour.
const STATES = {
  alive: { mark: "✓", label: "alive" },
  waiting: { mark: "…", label: "waiting" },
  late: { mark: "!", label: "holding others up", isProblem: true },
  slow: { mark: "~", label: "slower than the others", isProblem: true },
  missing: { mark: "?", label: "missing", isProblem: true },
  lost: { mark: "✗", label: "lost", isProblem: true },
  exited: { mark: "–", label: "exited" },
};

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const number = (value) => value.toLocaleString("en");

// draw() redraws a section only if its data has changed, so that text in it can be selected and
// links clicked.
const drawn = new Map();
function draw(id, data, render) {
  const key = JSON.stringify(data ?? null);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  document.getElementById(id).replaceChildren(...(data ? render(data) : []).filter(Boolean));
}

function card(kind, message, notes = []) {
  const list = element("ul", "", ...notes.map((note) => element("li", "", note)));
  return element("div", `card ${kind}`, element("strong", "", message), notes.length && list);
}

function describe(row, offset) {
  const rank = row.first < 0 ? "" : `rank ${row.first + offset}, `;
  const waiting = row.waiting && `${row.state === "waiting" ? " " : ", waiting "}${row.waiting}`;
  return `${rank}${row.host || "host unknown"}: ${STATES[row.state].label}${waiting}`;
}

function cell(row, offset, count) {
  const first = row.first + offset;
  const ranks = count > 1 ? `${first}-${first + count - 1}` : `${first}`;
  const label = row.first >= 0 ? ranks : count > 1 ? `×${number(count)}` : "";
  const node = element("span", `cell ${row.state}`, `${label} ${STATES[row.state].mark}`.trim());
  node.title = describe(row, offset);
  return node;
}

// Returns a box for each host, which holds a cell for each of its ranks, or for each of its rows if
// `cellPerRank` is false.
function hostBoxes(rows, cellPerRank) {
  const hosts = new Map();
  for (const row of rows) {
    if (!hosts.has(row.host)) hosts.set(row.host, element("div", "cells"));
    for (let offset = 0; offset < (cellPerRank ? row.count : 1); ++offset) {
      hosts.get(row.host).append(cell(row, offset, cellPerRank ? 1 : row.count));
    }
  }
  const boxes = [...hosts].map(([host, cells]) =>
    element("div", "host", element("div", host ? "" : "quiet", host || "host unknown"), cells));
  return element("div", "hosts", ...boxes);
}

// Returns a canvas with a dot for each rank, in rank order. Ranks with a problem are circled, since
// one dot in 100,000 is easily missed.
function dots(rows, total) {
  const canvas = element("canvas");
  const width = document.getElementById("ranks").clientWidth;
  const size = Math.max(1, Math.min(14, Math.floor(Math.sqrt((width * 520) / total))));
  const columns = Math.floor(width / size / 8) * 8;
  const margin = 10;
  canvas.width = width;
  canvas.height = Math.ceil(total / columns) * size + 2 * margin;
  const context = canvas.getContext("2d");
  const style = getComputedStyle(document.body);
  const colours = Object.fromEntries(
    Object.keys(STATES).map((state) => [state, style.getPropertyValue(`--${state}`)]));
  const place = (index) => [(index % columns) * size, Math.floor(index / columns) * size + margin];
  const side = size > 3 ? size - 1 : size;
  let next = 0;
  for (const row of rows) {
    row.start = next;
    context.fillStyle = colours[row.state];
    for (let i = 0; i < row.count; ++i) context.fillRect(...place(next++), side, side);
  }
  context.lineWidth = 2;
  const ringed = rows.filter((each) => STATES[each.state].isProblem && size < margin);
  for (const row of ringed.slice(0, PROBLEM_ROWS_MAX)) {
    const [x, y] = place(row.start + Math.floor(row.count / 2));
    context.strokeStyle = colours[row.state];
    context.beginPath();
    context.arc(x + side / 2, y + side / 2, margin - 1, 0, 2 * Math.PI);
    context.stroke();
  }
  canvas.onmousemove = (event) => {
    const column = Math.min(Math.floor(event.offsetX / size), columns - 1);
    const index = Math.floor((event.offsetY - margin) / size) * columns + column;
    const row = rows.find((each) => index >= each.start && index < each.start + each.count);
    canvas.title = row ? describe(row, index - row.start) : "";
  };
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${number(total)} ranks, one dot each`);
  return canvas;
}

function renderRanks(grid) {
  const rows = grid.map(([host, first, count, state, waiting]) => ({ host, first, count, state, waiting }));
  const counts = {};
  for (const row of rows) counts[row.state] = (counts[row.state] ?? 0) + row.count;
  const total = Object.values(counts).reduce((a, b) => a + b, 0);
  if (total === 0) return [];
  const legend = Object.entries(STATES).filter(([state]) => counts[state]).map(([state, { mark, label }]) =>
    element("span", "", element("span", `cell ${state}`, mark), `${number(counts[state])} ${label}`));
  const head = [element("h3", "", "Who is here"), element("div", "legend", ...legend)];
  if (total <= LABELLED_RANKS_MAX) return [...head, hostBoxes(rows, true)];
  const problems = rows.filter((row) => STATES[row.state].isProblem);
  const more = problems.length - PROBLEM_ROWS_MAX;
  return [
    ...head,
    hostBoxes(problems.slice(0, PROBLEM_ROWS_MAX), false),
    more > 0 && element("p", "quiet", `and ${number(more)} more`),
    dots(rows, total),
  ];
}

function attemptHeadline(attempt) {
  return `Attempt ${attempt.number}: ${attempt.label}${attempt.culprit && `, ${attempt.culprit}`}`;
}

// Returns the run as a bar, with a span for each attempt and gaps for the times between them.
function renderTimeline({ summary, attempts }) {
  const spans = attempts.map((attempt) => {
    const span = element("a", `span ${attempt.result}`, `${attempt.number}`);
    span.style.left = `min(${100 * attempt.start}%, 100% - 3px)`;
    span.style.width = `${100 * attempt.width}%`;
    span.title = `${attemptHeadline(attempt)} (${attempt.duration})`;
    span.href = `#attempt-${attempt.number}`;
    span.onclick = () => (document.getElementById(`attempt-${attempt.number}`).open = true);
    return span;
  });
  return [element("h3", "", "Attempts"), element("p", "quiet", summary), element("div", "bar", ...spans)];
}

// Returns an entry for each attempt, newest first. Those that the reader has opened stay open.
function renderAttempts(attempts) {
  return attempts.toReversed().map((attempt) => {
    const when = attempt.duration ? `${attempt.started}, for ${attempt.duration}` : attempt.started;
    const entry = element("details", `attempt ${attempt.result}`,
      element("summary", "", element("strong", "", attemptHeadline(attempt)),
        element("span", "quiet", ` ${when}, on ${attempt.hosts}`),
        ...attempt.notes.map((note) => element("p", "", note))),
      element("p", "", attempt.cause),
      attempt.details.length && element("pre", "", attempt.details.join("\n")));
    entry.id = `attempt-${attempt.number}`;
    entry.open = document.getElementById(entry.id)?.open ?? false;
    return entry;
  });
}

// The running attempt's times change at each poll, and its entry must not be redrawn for that.
function withoutLiveTimes(attempt) {
  return { ...attempt, start: 0, width: 0, duration: attempt.result === "running" ? "" : attempt.duration };
}

const phaseOf = (job) => (job.stalled ? "stalled" : job.phase);

function renderJobs({ jobs, count, shown }) {
  const links = jobs.map((job) => {
    const size = job.ranks ? `, ${number(job.ranks)} rank${job.ranks > 1 ? "s" : ""}` : "";
    const link = element("a", "", job.label, element("small", "", phaseOf(job) + size));
    link.href = `?job=${encodeURIComponent(job.name)}`;
    if (job.name === shown) link.setAttribute("aria-current", "page");
    return link;
  });
  const more = count - jobs.length;
  return [...links, more > 0 && element("p", "quiet", `and ${number(more)} more`)];
}

function render(data) {
  const job = data.job;
  document.title = job ? `${job.label}: ${phaseOf(job)} · muster` : "muster";
  document.getElementById("version").textContent = [`${data.version} at ${location.host}`, data.role].filter(Boolean).join(" · ");
  draw("jobs", { jobs: data.jobs, count: data.job_count, shown: job?.name }, renderJobs);
  const absent = location.search ? "The store holds nothing for that job" : "No jobs yet";
  const advice = "A job appears here as soon as one of its processes calls the store.";
  const empty = data.standby ? ["This store is a standby", data.standby] : [absent, advice];
  draw("heading", job ? [job.label, `${phaseOf(job)} · ${job.facts}`] : empty,
    ([name, facts]) => [element("h2", "", name), element("p", "quiet", facts)]);
  draw("problems", job && [job.stall, job.stragglers, job.exclusions, job.waits, job.first_failure, job.ending, job.phase],
    ([stall, stragglers, exclusions, waits, first, ending, phase]) => [
      stall && card("bad", stall.message, stall.notes),
      ...stragglers.map((straggler) => card("", straggler)),
      ...exclusions.map((exclusion) => card("", exclusion)),
      ...waits.map((wait) => card("", wait.message, wait.notes)),
      first && card("bad", `First failure, at ${first.time}`, [first.text]),
      ending && card({ finished: "good", stopped: "" }[phase] ?? "bad", ending.message, ending.notes),
    ]);
  draw("ranks", job && [job.grid, innerWidth], ([grid]) => renderRanks(grid));
  draw("timeline", job?.timeline, renderTimeline);
  draw("attempts", job?.timeline?.attempts.map(withoutLiveTimes), renderAttempts);
  draw("verdict", job?.verdict, ({ verdict, backend, notes }) => [
    element("h3", "", "Last check"),
    card(verdict === "HEALTHY" ? "good" : "bad",
      `${verdict.toLowerCase().replaceAll("_", " ")}, over ${backend.toUpperCase()}`, notes),
  ]);
  draw("events", data.events.length ? data.events : null, (events) => [
    element("h3", "", "Recent events"),
    ...events.map((event) =>
      element("p", "", element("time", "", event.time), element("span", event.warning && "warning", event.text))),
  ]);
}

async function poll() {
  const contact = document.getElementById("contact");
  const started = performance.now();
  try {
    // The URL is built without any user name and password in the page's address, which fetch()
    // would refuse.
    const url = new URL(`page/data${location.search}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MILLISECONDS) });
    if (!response.ok) throw new Error(response.statusText);
    render(await response.json());
    contact.className = "quiet";
    contact.textContent = "live";
  } catch (error) {
    contact.className = "broken";
    contact.textContent = `No answer from the store (${error.message}). This is its last; still trying.`;
  }
  // The slower the store answers, the less often it is asked, so that watching a large job does not
  // slow it.
  const pause = Math.max(POLL_MILLISECONDS, 10 * Math.min(performance.now() - started, 500));
  setTimeout(pollWhenVisible, pause);
}

function pollWhenVisible() {
  if (document.hidden) document.addEventListener("visibilitychange", poll, { once: true });
  else poll();
}

poll();
