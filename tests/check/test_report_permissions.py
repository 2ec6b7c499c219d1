"""A file that `muster check` replaces keeps its mode, its owner and its access list."""

import os
import struct

from support.files import mode_of
from support.processes import MUSTER

NOBODY = 65534
CHECK = [MUSTER, "check", "--backend=tcp", "--size=4K"]
ACCESS_LIST = "system.posix_acl_access"


def test_the_files_that_a_check_replaces_keep_their_modes(host_with_umask_022, tmp_path):
    modes = {"report": 0o600, "good-hosts": 0o664}
    for name, mode in modes.items():
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    flags = [f"--{name}={name}" for name in [*modes, "bad-hosts"]]
    host_with_umask_022.run(*CHECK, *flags, cwd=tmp_path)
    assert {file.name: mode_of(file) for file in tmp_path.iterdir()} == modes | {"bad-hosts": 0o644}
    assert all(file.read_text() for file in tmp_path.iterdir())


def test_a_replaced_report_keeps_its_owner_group_and_access_list(
    privileged, host_with_umask_022, tmp_path
):
    report = tmp_path / "report.html"
    report.touch()
    os.chown(report, NOBODY, NOBODY)
    # As `setfacl -m u::rw,u:4001:r,g::-,m::r,o::-` leaves it: a tag, permissions and an id each.
    entries = [(1, 6, -1), (2, 4, 4001), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    os.setxattr(report, ACCESS_LIST, access_list)
    host_with_umask_022.run(*CHECK, "--report", report)
    assert (report.stat().st_uid, report.stat().st_gid, mode_of(report)) == (NOBODY, NOBODY, 0o640)
    assert os.getxattr(report, ACCESS_LIST) == access_list
