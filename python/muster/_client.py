"""The Python client of a muster store. client/include/muster/client.h is the same API in C++.

Each call is sent to a child process, the bridge (see _bridge.py), which talks to the store. Any
thread may call a Client.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from muster._bridge import Bridge, Buffer
from muster._errors import InvalidError, LimitError, PeerFailedError
from muster._types import AttemptState, Guest, Json, Membership, read_attempt, read_membership

Data = str | bytes | bytearray | memoryview
Timeout = float | timedelta | None
FilePath = str | os.PathLike[str]
T = TypeVar("T")

# Longer timeouts, including infinity, are cut to this.
_TIMEOUT_MAX_SECONDS = 365 * 24 * 3600.0
# These are the limits of base/limits.h, so that what is longer is refused before it is encoded.
_KEYS_MAX = 1 << 18
_RANKS_MAX = 1 << 20
_NAME_BYTES_MAX = 256
_TEXT_BYTES_MAX = 64 << 10
_REQUEST_BYTES_MAX = 129 << 20

# The clients that are members of a job, by their id().
_members: weakref.WeakValueDictionary[int, Client] = weakref.WeakValueDictionary()


def _encode(data: Data) -> Buffer:
    if isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if not isinstance(data, bytearray | memoryview):
        raise TypeError(f"keys and values are str or bytes, not {type(data).__name__}")
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def _limited(items: Iterable[T], what: str, limit: int) -> list[T]:
    taken = [*itertools.islice(items, limit + 1)]
    if len(taken) > limit:
        raise LimitError(f"the number of {what} is over the limit of {limit}")
    return taken


def _check_text(what: str, texts: Iterable[object], limit: int = _NAME_BYTES_MAX) -> None:
    """Refuses texts that together have more characters than `limit` allows bytes. The bridge makes
    the exact check, but sending it a huge text takes many seconds."""
    strings = [text for text in texts if isinstance(text, str)]
    size = sum(map(len, strings))
    if size > limit:
        unit = "bytes" if all(map(str.isascii, strings)) else "characters"
        shift, name = (20, "MiB") if limit >> 20 else (10, "KiB") if limit >> 10 else (0, "B")
        raise LimitError(f"{what} has {size} {unit}, over the limit of {limit >> shift} {name}")


def _check_hosts(hosts: Iterable[str]) -> list[str]:
    taken = _limited(hosts, "hosts", _RANKS_MAX)
    names = [host for host in taken if isinstance(host, str)]
    _check_text("the host name", [max(names, key=len, default="")])
    _check_text("the list of hosts", names, _REQUEST_BYTES_MAX)
    return taken


def _encode_all(
    items: Data | Iterable[Data], what: str = "keys", limit: int = _KEYS_MAX
) -> list[Buffer]:
    return [*map(_encode, [items] if isinstance(items, Data) else _limited(items, what, limit))]


def _values(reply: Json) -> list[bytes]:
    values: list[bytes] = reply["values"]
    return values


def _seconds(time: float | timedelta) -> float:
    seconds = time.total_seconds() if isinstance(time, timedelta) else float(time)
    if not seconds >= 0:
        raise InvalidError(f"a time must be zero or more seconds, not {time}")
    return min(seconds, _TIMEOUT_MAX_SECONDS)


def _print_progress(text: str) -> None:
    sys.stderr.write(f"waiting: {text}\n")


def _own_command() -> list[str]:
    """Returns `sys.argv` with the script's full path, which stays right after a chdir()."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and sys.argv and os.path.basename(script) == os.path.basename(sys.argv[0]):
        return [script, *sys.argv[1:]]
    return sys.argv


class _UnnamedJob(str):
    """A job name that was a default rather than the user's choice. A forked or pickled copy of a
    client is given this, so that the store still treats its job as unnamed."""


class Client:
    """A client of one job in one store.

    Every call has a timeout. Until it runs out, the client keeps trying to reach the store, so
    either may start first. A request that has to be resent is applied only once. Text is stored as
    UTF-8, and values come back as bytes.

    It is thread-safe, and Ctrl-C interrupts any call. A copy that reaches another process, by fork
    or by pickle, works there as a new client that has not joined.
    """

    def __init__(
        self,
        address: str | None = None,
        job: str | None = None,
        timeout: float | timedelta = 300,
        on_progress: Callable[[str], None] | None = None,
        *,
        token: str | None = None,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        all_attempts: bool = False,
        command: Sequence[str] | None = None,
    ) -> None:
        """`address` defaults to MUSTER_ADDR, else this host. `job` defaults to MUSTER_JOB, else
        the scheduler's job, else the token's job, else "default". `timeout`, in seconds, applies
        to each call that has no timeout of its own. While a call waits, `on_progress` is called
        with the reason. By default the reason is printed to stderr.

        `token` defaults to MUSTER_TOKEN, else your token file, and is left out of a pickle. The
        three PEM files default to MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY.

        A worker, or a client that has joined, does not see the keys that other attempts' workers
        wrote, unless `all_attempts` or MUSTER_ALL_ATTEMPTS=1 is set. In a job without a name,
        processes meet only if their `command` matches, which defaults to `sys.argv`.
        """
        _check_text("the job name", [job.strip() if isinstance(job, str) else job])
        for what, text in (("the address", address), ("the job name", job), ("the token", token)):
            _check_text(what, [text], _TEXT_BYTES_MAX)
        for path in (tls_ca, tls_cert, tls_key):
            _check_text("the path of a TLS file", [path and os.fspath(path)], _TEXT_BYTES_MAX)
        self._all_attempts = all_attempts
        self._command = None if command is None else [*command]
        files = {"MUSTER_TLS_CA": tls_ca, "MUSTER_TLS_CERT": tls_cert, "MUSTER_TLS_KEY": tls_key}
        self._credentials = {name: os.path.abspath(path) for name, path in files.items() if path}
        self._token = token or ""
        self._timeout = _seconds(timeout)
        self._on_progress = on_progress or _print_progress
        # Set for the client that share() and `muster://` use.
        self._is_process_client = False
        self._locks: dict[int, threading.Lock] = {}
        self._start(address or "", job or "")

    def _start(self, address: str, job: str) -> None:
        self._membership_json: Json | None = None
        # The member whose rank this client acts for, if it has not joined by itself.
        self._holder: Client | None = None
        _members.pop(id(self), None)
        # ascii() lets an argument that is not UTF-8 pass as JSON.
        words = [
            ascii(str(word))[1:-1]
            for word in (_own_command() if self._command is None else self._command)
        ]
        settings = {
            "token": self._token,
            "command": words,
            "all_attempts": bool(self._all_attempts),
            "job_is_unnamed": isinstance(job, _UnnamedJob),
        }
        self._bridge = Bridge(address, job, self._credentials, settings)
        weakref.finalize(self, self._bridge.close)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            # A child of multiprocessing skips `atexit`, so its exit would be taken for a crash.
            from multiprocessing.util import Finalize

            Finalize(self, self._bridge.close, exitpriority=0)

    def _own_bridge(self) -> Bridge:
        """Returns this process's bridge. In a forked child, the first call starts a new one."""
        if self._bridge.owner != os.getpid():
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._bridge.owner != os.getpid():
                    self._start(self.address, self._job_for_copy())
        return self._bridge

    def _job_for_copy(self) -> str:
        return self.job if self._bridge.job_is_named else _UnnamedJob(self.job)

    def _seconds_for(self, timeout: Timeout) -> float:
        return self._timeout if timeout is None else _seconds(timeout)

    def _is_launched_worker(self) -> bool:
        return self._own_bridge().is_launched_worker()

    def _call(self, operation: str, fields: Json, timeout: Timeout = None) -> Json:
        seconds = self._seconds_for(timeout)
        return self._own_bridge().call(operation, fields, seconds, self._on_progress)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles end up in checkpoints, so the token stays out.
        given: dict[str, Any] = {
            name.removeprefix("MUSTER_").lower(): path for name, path in self._credentials.items()
        }
        make = functools.partial(Client, all_attempts=self._all_attempts, **given)
        return make, (self.address, self._job_for_copy(), self._timeout)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the session, so that other ranks are told that this one "exited" rather than was
        "lost". A normal exit of the process does the same."""
        _members.pop(id(self), None)
        self._bridge.close()

    @property
    def address(self) -> str:
        return self._bridge.address

    @property
    def job(self) -> str:
        return self._bridge.job

    # Keys

    def set(self, key: Data, value: Data) -> None:
        self._call("set", {"entries": [_encode(key), _encode(value)]})

    def multi_set(self, entries: Mapping[str, Data] | Mapping[bytes, Data]) -> None:
        """Sets several keys at once. Readers see all the entries or none."""
        pairs: list[tuple[Data, Data]] = _limited(entries.items(), "keys", _KEYS_MAX)
        self._call("set", {"entries": [_encode(item) for pair in pairs for item in pair]})

    def set_if_absent(self, key: Data, value: Data) -> bool:
        """Sets the key unless it exists, and returns whether it wrote."""
        entry = [_encode(key), _encode(value)]
        return bool(self._call("set", {"entries": entry, "if_absent": True})["written"])

    def compare_set(
        self, key: Data, expected: Data | None, desired: Data
    ) -> tuple[bool, bytes | None]:
        """Writes if the key holds `expected`; None stands for a key that does not exist.
        Returns whether it wrote, and what the key holds now."""
        fields = {"key": _encode(key), "desired": _encode(desired)}
        if expected is not None:
            fields["expected"] = _encode(expected)
        reply = self._call("compare_set", fields)
        return reply["written"], next(iter(_values(reply)), None)

    def add(self, key: Data, delta: int = 1) -> int:
        """Adds to a decimal value, from zero if the key does not exist, and returns the sum."""
        return int(self._call("add", {"key": _encode(key), "delta": str(delta)})["number"])

    def append(self, key: Data, value: Data) -> int:
        """Appends to the key's value, and returns the value's new length."""
        return int(self._call("append", {"key": _encode(key), "value": _encode(value)})["number"])

    def delete(self, keys: Data | Iterable[Data]) -> int:
        """Deletes the keys, and returns how many of them existed."""
        return int(self._call("delete", {"keys": _encode_all(keys)})["number"])

    def get(self, key: Data, timeout: Timeout = None) -> bytes:
        """Waits until the key exists, and returns its value."""
        return self.multi_get([key], timeout)[0]

    def multi_get(self, keys: Iterable[Data], timeout: Timeout = None) -> Sequence[bytes]:
        return _values(self._call("get", {"keys": _encode_all(keys)}, timeout))

    def wait(self, keys: Data | Iterable[Data], timeout: Timeout = None) -> None:
        self._call("wait", {"keys": _encode_all(keys)}, timeout)

    def list(self, prefix: Data = "") -> Sequence[str]:
        """Returns the keys that start with `prefix`, sorted. Bytes that are not UTF-8 come back as
        surrogate escapes, as they do from `os.listdir`."""
        keys = _values(self._call("list", {"prefix": _encode(prefix)}))
        return [key.decode(errors="surrogateescape") for key in keys]

    # Membership

    def join(
        self,
        world_size: int | None = None,
        rank: int | None = None,
        timeout: Timeout = None,
        *,
        rank_count: int = 1,
        sized_in_nodes: bool = False,
        world_size_min: int | None = None,
        last_call: float | timedelta = 30,
        world_size_source: str = "",
        hosts: Iterable[str] = (),
        agree: Mapping[str, str] | None = None,
        hold_place: float | timedelta = 0,
        fail_on_conflict: bool = False,
    ) -> Membership:
        """Joins the job's next attempt, and waits until all its ranks have arrived. A client that
        has joined before first leaves its current attempt.

        `world_size` and `rank` default to WORLD_SIZE and RANK; without a rank the store assigns
        one. Under `muster run` the launcher has joined already, so this returns the worker's own
        rank. It does the same if share() or `muster://` has joined for this process. The other
        arguments are those of JoinOptions in muster/types.h.
        """
        hosts, agree = _check_hosts(hosts), dict(agree or {})
        _check_text("the size's source", [world_size_source])
        _check_text("the list of agreed settings", [*agree, *agree.values()], _TEXT_BYTES_MAX)
        if holder := self._find_holder():
            if rank_count == 1 and not sized_in_nodes and self._attach(holder, world_size, rank):
                return read_membership(self._membership_json or {})
            # Otherwise this process would wait for the end of an attempt that it keeps going.
            holder.leave()
        if self._holder:
            self.leave()
        _members.pop(id(self), None)
        options = {
            "world_size": world_size,
            "rank": rank,
            "rank_count": rank_count,
            "sized_in_nodes": bool(sized_in_nodes),
            "world_size_min": world_size_min or None,
            "last_call": _seconds(last_call),
            "world_size_source": world_size_source or "",
            "hosts": hosts,
            "agree": agree,
            "hold_place": _seconds(hold_place),
            "fail_on_conflict": bool(fail_on_conflict),
        }
        reply = self._own_bridge().join(options, self._seconds_for(timeout), self._on_progress)
        self._membership_json = reply["membership"]
        _members[id(self)] = self
        return read_membership(reply["membership"])

    def _find_holder(self) -> Client | None:
        """Returns another client that has joined this job for the same process. Only share() and
        `muster://` make such a pair: the clients that a program makes are separate members."""
        for other in [*_members.values()]:
            if (
                other is not self
                and (self._is_process_client or other._is_process_client)
                and other._bridge.owner == os.getpid()
                and (other.address, other.job) == (self.address, self.job)
            ):
                return None if self._is_launched_worker() else other
        return None

    def _attach(self, holder: Client, world_size: int | None, rank: int | None) -> bool:
        """Acts for the rank of `holder` from now on. Returns False if that is not what was asked
        for, if this client has done so before, or if that attempt is over."""
        held = holder.membership
        if held is None or self.membership is not None or held.rank_count != 1:
            return False
        if world_size not in (None, held.world_size) or rank not in (None, held.rank):
            return False
        fields = {"attempt": held.attempt, "run_id": held.run_id, "rank": held.rank}
        with contextlib.suppress(PeerFailedError):
            self._call("attach", fields)
            self._holder, self._membership_json = holder, holder._membership_json
            return True
        return False

    def _holder_is_member(self) -> bool:
        """Returns whether `_holder` still has the rank that this client acts for."""
        holder = _members.get(id(self._holder))
        return holder is not None and holder._membership_json is self._membership_json

    @property
    def membership(self) -> Membership | None:
        """What the last join() returned, or None before a join() and after leave()."""
        mine = self._membership_json if self._bridge.owner == os.getpid() else None
        if self._holder and not self._holder_is_member():
            return None
        return read_membership(mine) if mine else None

    def leave(self) -> None:
        self._call("leave", {})
        if self._holder and self._holder_is_member():
            self._holder.leave()
        _members.pop(id(self), None)
        self._holder = self._membership_json = None

    def end_attempt(
        self, cause: str, outcome: str = "failed", last: bool = False, timeout: Timeout = None
    ) -> AttemptState:
        """Ends this member's attempt and fails its collectives. The first cause given is kept."""
        _check_text("the cause", [cause], _TEXT_BYTES_MAX)
        _check_text("the outcome", [outcome])
        ending = {"outcome": outcome.upper(), "cause": " ".join(cause.split()), "last": last}
        fields = {"attempt": (self._membership_json or {}).get("attempt"), "ending": ending}
        return read_attempt(self._call("end", fields, timeout)["attempt"])

    def watch_attempt(self, seen_version: int = 0, timeout: Timeout = None) -> AttemptState:
        """Returns once the attempt's version exceeds `seen_version`, or at the timeout."""
        return read_attempt(self._call("watch", {"seen_version": seen_version}, timeout)["attempt"])

    # Collectives. Each one succeeds on every rank or fails on every rank. A name can be used again:
    # a rank's nth call with that name is matched with the other ranks' nth call. `group` lists the
    # ranks that take part, by default all of them.

    def barrier(
        self,
        name: str = "barrier",
        timeout: Timeout = None,
        *,
        group: Iterable[int] = (),
        guest: Guest | None = None,
    ) -> None:
        self._call("barrier", _collective(name, group, guest), timeout)

    def broadcast(
        self,
        name: str,
        value: Data = b"",
        timeout: Timeout = None,
        *,
        root: int | None = None,
        group: Iterable[int] = (),
        guest: Guest | None = None,
    ) -> bytes:
        """Returns the value of `root`, by default the lowest rank. Other values are ignored."""
        fields = {**_collective(name, group, guest), "values": [_encode(value)], "root": root}
        return _values(self._call("broadcast", fields, timeout))[0]

    def all_gather(
        self,
        name: str,
        value: Data | Iterable[Data],
        timeout: Timeout = None,
        *,
        group: Iterable[int] = (),
        guest: Guest | None = None,
    ) -> Sequence[bytes]:
        """Returns every rank's value, in rank order. A member with several ranks gives a list."""
        values = _encode_all(value, "values", _RANKS_MAX)
        fields = {**_collective(name, group, guest), "values": values}
        return _values(self._call("all_gather", fields, timeout))

    # The job

    def status(self) -> Json:
        """Returns what `muster status --job NAME --json` prints."""
        status: Json = self._call("status", {})["status"]
        return status

    def reset(self, force: bool = False) -> int:
        """Deletes the job's keys, fails its waiters, and returns how many keys there were."""
        return int(self._call("reset", {"force": force})["number"])

    def torch_port(self) -> int:
        """Returns the store's port on which a `TCPStore` shares this job's keys. From then on, the
        store admits this host to that port."""
        return int(self._call("torch_port", {})["number"])


def _collective(name: str, group: Iterable[int], guest: Guest | None) -> Json:
    _check_text("the collective's name", [name])
    ranks = ",".join(map(str, _limited(group, "ranks in the group", _RANKS_MAX)))
    _check_text("the group", [ranks], 8 * _RANKS_MAX)
    fields: Json = {"name": name, "group": ranks}
    if guest is not None:
        fields |= {"rank": guest.rank, "world_size": guest.world_size}
    return fields
