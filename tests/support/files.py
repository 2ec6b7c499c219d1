"""Helpers for tests of file permissions and file locks."""

import stat

from support.processes import BUILD

FLOCK_DOUBLE = BUILD / "doubles" / "libflock_double.so"


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def with_locks(host, domain):
    """Returns `host` with the test double of flock, under which a lock excludes only the hosts of
    the same `domain`. Some network file systems behave so."""
    assert FLOCK_DOUBLE.exists()
    return host.using(LD_PRELOAD=FLOCK_DOUBLE, DOUBLE_LOCK_DOMAIN=domain)
