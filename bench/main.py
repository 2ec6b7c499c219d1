"""Measures muster and the servers that it is compared with, and prints the figures as Markdown.

It fails if a server gives a wrong result, and never because a server is slow.
"""

import argparse
import importlib.metadata
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import failover
import growth
import large_jobs
import launchers
import plot
import recovery
import report
import restart
import servers
import workloads

# PyTorch's store looks up the name of every client, and stalls unless the hosts file has it.
HOSTS = "127.0.0.1 localhost {name}\n::ffff:127.0.0.1 localhost\n"
# This variable holds our pid once isolate() has entered the namespaces.
ISOLATED = "MUSTER_BENCH_ISOLATED"
BENCHMARKS = workloads.BENCHMARKS | {
    "growth": growth.growth,
    "restart": restart.restart,
    "launchers": launchers.launchers,
    "check": large_jobs.check,
    "sizes": large_jobs.other_work,
    "recovery": recovery.recovery,
    "failover": failover.failover,
    "replicated": failover.replicated,
}
# These benchmarks get fewer runs, because each run takes a minute or more.
SLOW_RUNS = {
    "growth": 1,
    "fairness": 3,
    "idle": 3,
    "quiet": 3,
    "curve": 3,
    "launchers": 3,
    "check": 1,
    "sizes": 1,
    "recovery": 3,
    "failover": 3,
    "restart": 3,
}
RUNS = 9
PLOT = "startup.svg"


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:10} {work.__doc__}" for name, work in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="BENCHMARK", help="which to run (default: all)")
    add(
        "--runs", type=int, metavar="N", help=f"turns for each side (default: {RUNS}, or 3 if slow)"
    )
    add("--tiny", action="store_true", help="a few clients and one run, to see that it works")
    add("--json", type=Path, metavar="FILE", help="write every run's figures there")
    add("--page", type=Path, metavar="FILE", help="refresh the figures in docs/performance.md")
    arguments = parser.parse_args()
    arguments.names = arguments.names or list(BENCHMARKS)
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark named {unknown[0]}")
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.page and not arguments.page.is_file():
        parser.error(f"there is no page at {arguments.page}")
    return arguments


def isolate() -> None:
    """Restarts this program in new network and mount namespaces, with only a loopback interface."""
    if os.environ.get(ISOLATED) != str(os.getpid()):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", *as_root, "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {ISOLATED: str(os.getpid())})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=60)
    with servers.scratch() as folder:
        hosts = Path(folder, "hosts")
        hosts.write_text(HOSTS.format(name=socket.gethostname()))
        subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True, timeout=60)
    # If a listen queue overflowed, that side's client would wait a second before it tried again.
    Path("/proc/sys/net/core/somaxconn").write_text("65535")
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))


def describe_machine() -> str:
    def version(*command: str) -> str:
        said = subprocess.check_output([*command, "--version"], text=True, timeout=60)
        return str(re.findall(r"\d+\.\d+\.\d+", said)[0])

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else os.uname().machine}, "
        f"Linux {os.uname().release}; muster {version(str(servers.MUSTER))}, "
        f"PyTorch {importlib.metadata.version('torch')}, "
        f"Redis {version(*servers.peer_command('redis-server'))}, "
        f"etcd {version(*servers.peer_command('etcd'))}"
    )


def measure(name: str, sizes: workloads.Sizes, runs: int) -> report.Results:
    results: report.Results = {}
    for run in range(runs):
        print(f"{name}: run {run + 1} of {runs}", file=sys.stderr)
        for work, side, figures in BENCHMARKS[name](sizes):
            results.setdefault((work, side), []).append(figures)
    return results


def refresh(page: Path, name: str, text: str) -> None:
    """Replaces the page's text between `<!-- name -->` and the next `<!-- end -->`."""
    start, end = f"<!-- {name} -->\n", "<!-- end -->"
    before, found, rest = page.read_text().partition(start)
    servers.require(bool(found) and end in rest, f"{page} has no place for `{name}`")
    page.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}")


def main() -> None:
    arguments = parse_arguments()
    isolate()
    # The stores create a token file in this folder, and the clients read it from there.
    os.environ.pop("MUSTER_TOKEN", None)
    os.environ["XDG_CONFIG_HOME"] = str(servers.BUILD / "bench-config")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers on SIGTERM too.
    sizes = workloads.TINY if arguments.tiny else workloads.Sizes()
    machine = describe_machine()
    print(machine, end="\n\n", flush=True)
    records: list[dict[str, object]] = []
    for name in arguments.names:
        runs = arguments.runs or (1 if arguments.tiny else SLOW_RUNS.get(name, RUNS))
        results = measure(name, sizes, runs)
        text = report.describe(name, results, sizes)
        print(f"## {name}\n\n{text}", flush=True)
        records += (
            {"benchmark": name, "work": work, "side": side, "runs": figures}
            for (work, side), figures in results.items()
        )
        if arguments.json:
            arguments.json.write_text(json.dumps(records, indent=1) + "\n")
        if arguments.page:
            if name == "curve":
                arguments.page.with_name(PLOT).write_text(plot.draw(results))
                text = f"![The server's CPU time for a start-up, against ranks]({PLOT})\n"
            refresh(arguments.page, "machine", f"{machine}.\n")
            command = f"`scripts/bench {name} --runs {runs}`"
            load = f"at a load average of {os.getloadavg()[0]:.1f}"
            refresh(arguments.page, name, f"{command}, {load}:\n\n{text}")


if __name__ == "__main__":
    try:
        main()
    except servers.BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
