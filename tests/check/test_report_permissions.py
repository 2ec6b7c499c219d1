"""Logs and reports are no more open to other users than their owner expects."""

import os
import stat
import struct

import pytest

from support.processes import MUSTER, Host

NOBODY = 65534
CHECK = [MUSTER, "check", "--backend=tcp", "--size=4K"]
ACCESS_LIST = "system.posix_acl_access"


@pytest.fixture
def lax(cleanup):
    """This machine, under the usual umask."""
    return Host(cleanup, ["sh", "-c", 'umask 022; exec "$@"', "sh"])


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_only_the_user_can_enter_a_runs_log_folder(lax, tmp_path):
    lax.run(MUSTER, "run", "--tee=3", "--log-dir", tmp_path / "a/b", "--no-python", "true")
    (folder,) = (tmp_path / "a/b").iterdir()
    assert (mode_of(folder), mode_of(folder.parent)) == (0o700, 0o755)


def test_the_files_that_a_check_replaces_keep_their_modes(lax, tmp_path):
    modes = {"report": 0o600, "good-hosts": 0o664}
    for name, mode in modes.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    flags = [f"--{name}={name}" for name in [*modes, "bad-hosts"]]
    lax.run(*CHECK, *flags, cwd=tmp_path)
    assert {file.name: mode_of(file) for file in tmp_path.iterdir()} == modes | {"bad-hosts": 0o644}
    assert all(file.read_text() for file in tmp_path.iterdir())


def test_a_replaced_report_keeps_its_owner_group_and_access_list(privileged, lax, tmp_path):
    report = tmp_path / "report.html"
    report.touch()
    os.chown(report, NOBODY, NOBODY)
    # As `setfacl -m u::rw,u:4001:r,g::-,m::r,o::-` leaves it: a tag, permissions and an id each.
    entries = [(1, 6, -1), (2, 4, 4001), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    os.setxattr(report, ACCESS_LIST, access_list)
    lax.run(*CHECK, "--report", report)
    assert (report.stat().st_uid, report.stat().st_gid, mode_of(report)) == (NOBODY, NOBODY, 0o640)
    assert os.getxattr(report, ACCESS_LIST) == access_list
