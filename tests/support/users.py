"""Runs processes as other Unix users. The tests that do so need root."""

import shutil
import tempfile
from pathlib import Path

from support.processes import MUSTER, Host


class Users:
    """Users with a home folder each, who share only the executable and the folder `common`."""

    def __init__(self, cleanup):
        self.root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.root.chmod(0o755)
        shutil.copy(MUSTER, self.root)
        self.common = self.root / "common"
        self.common.mkdir()
        self.common.chmod(0o777)

    def on(self, host, uid, home=None):
        """Returns a Host whose processes run on `host` as the user `uid`. The user has a separate
        home folder on each host, unless `home` names a shared one."""
        folder = self.root / (home or f"{getattr(host, 'name', 'here')}-{uid}")
        if not folder.exists():
            folder.mkdir(0o755)
            shutil.chown(folder, uid, uid)
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        env = {"HOME": folder, "XDG_CONFIG_HOME": None, "PATH": f"{self.root}:/usr/bin:/bin"}
        user = Host(host.cleanup, [*host.prefix, *become, "env", "-C", self.common], host.env | env)
        user.muster = self.root / "muster"
        return user
