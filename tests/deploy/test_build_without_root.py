"""A user without root builds muster and runs the demo, with a toolchain from conda-forge."""

import os
import tempfile
from pathlib import Path

import pytest

from support.external_tools import need_conda
from support.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]
NOBODY = 65534


# Hides the system's compiler, headers and package database, and becomes an ordinary user.
BARE = f"""
for folder in /usr/include /usr/local/include /usr/lib/gcc /usr/lib/*/pkgconfig /usr/lib/*/cmake \\
    /usr/share/cmake* /usr/share/pkgconfig /usr/local/cuda/ /var/lib/dpkg; do
  [ ! -d "$folder" ] || mount -t tmpfs none "$folder"
done
exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --no-new-privs "$@"
"""


@pytest.mark.timeout(3000)
def test_the_demo_builds_and_runs_without_root_or_debians_packages(
    privileged, online_host, cleanup
):
    need_conda()
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    online_host.run("git", "clone", ROOT, home / "muster")
    online_host.run("chown", "-R", f"{NOBODY}:{NOBODY}", home)
    user = online_host.using(
        HOME=home, PATH=os.environ["PATH"], LD_LIBRARY_PATH=None, XDG_CONFIG_HOME=None
    )
    demo = user.start("unshare", "--mount", "sh", "-c", BARE, "-", home / "muster/scripts/demo")
    assert "healthy" in demo.finish(timeout=2900).out
    libraries = online_host.run("ldd", home / "muster/build/bin/muster").out
    assert f"{home}/muster/build/toolchain/lib/libgrpc" in libraries
