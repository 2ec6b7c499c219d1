"""Other users and hosts, and the three ways in which they can call a store."""

import json
import shutil
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from support.processes import MUSTER, TIMEOUT, Host
from support.tcpstore import GET, SET, VALIDATE, encode

# A refusal that was retried would take this long, and fail the test.
LONG_TIMEOUT_FLAG = "--timeout=1h"

# Other users may be unable to run the tests' Python, but not this.
BASH_CALL = r"""
exec 3<>"/dev/tcp/$1/$2" && printf "$3" >&3 && timeout 60 head -c "$4" <&3 2>/dev/null; true
"""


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
        """That user on `host`. Its home is that host's own, unless `home` names a shared one."""
        folder = self.root / (home or f"{getattr(host, 'name', 'here')}-{uid}")
        if not folder.exists():
            folder.mkdir(0o755)
            shutil.chown(folder, uid, uid)
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        env = {"HOME": folder, "XDG_CONFIG_HOME": None, "PATH": f"{self.root}:/usr/bin:/bin"}
        user = Host(host.cleanup, [*host.prefix, *become, "env", "-C", self.common], host.env | env)
        user.muster = self.root / "muster"
        return user


def call(host, address, request, count):
    """Sends bytes, and returns up to `count` of the answer."""
    name, _, port = address.rpartition(":")
    escaped = "".join(f"\\x{byte:02x}" for byte in request)
    return bytes(host.run("bash", "-c", BASH_CALL, "-", name, port, escaped, count).out_bytes)


def torch_get(host, address, key="k"):
    """The one-byte value of a key, over PyTorch's protocol; None if the caller is cut off."""
    answer = call(host, address, VALIDATE + encode(GET, f"/{key}"), 9)
    return answer[8:].decode() if answer else None


def torch_set(host, address, key, value):
    """Returns whether the caller could read its one-byte value back."""
    request = VALIDATE + encode(SET, f"/{key}", value) + encode(GET, f"/{key}")
    return call(host, address, request, 9)[8:] == value.encode()


def page(host, address, path, *headers):
    """The whole response, with its status line."""
    request = "\r\n".join([f"GET {path} HTTP/1.0", *headers, "", ""])
    return call(host, address, request.encode(), 1 << 20).decode()


def http(url, authorization=None, context=None):
    """The status and the body."""
    headers = {"Authorization": authorization} if authorization else {}
    handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)]
    try:
        reply = urllib.request.build_opener(*handlers).open(
            urllib.request.Request(url, headers=headers), timeout=TIMEOUT
        )
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read().decode()


def torch_address(host, *flags):
    """Runs `muster env`, and returns where it sends PyTorch."""
    variables = json.loads(host.run(host.muster, "env", "--json", *flags).out)["variables"]
    return f"{variables['MASTER_ADDR']}:{variables['MASTER_PORT']}"
