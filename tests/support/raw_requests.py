"""Calls a store without muster's client, over HTTP or PyTorch's TCPStore protocol. The functions
that take a `host` make the call from that host, as its user."""

import json
import urllib.error
import urllib.request

from support.processes import BEARER, TIMEOUT
from support.tcpstore import GET, SET, VALIDATE, encode

# A name that would break a metric, a log line or a terminal if it were not escaped.
HOSTILE_NAME = 'a"b\\\n{x="y"} 1\x1b[2J'
# For commands that must be refused at once. If the client retried instead, the test would time out.
LONG_TIMEOUT_FLAG = "--timeout=1h"

# The call is made in bash, since other users may have no permission to run the tests' Python.
BASH_CALL = r"""
exec 3<>"/dev/tcp/$1/$2" && printf "$3" >&3 && timeout 60 head -c "$4" <&3 2>/dev/null; true
"""


def call(host, address, request, count):
    """Sends `request`, and returns up to `count` bytes of the answer."""
    name, _, port = address.rpartition(":")
    escaped = "".join(f"\\x{byte:02x}" for byte in request)
    return bytes(host.run("bash", "-c", BASH_CALL, "-", name, port, escaped, count).out_bytes)


def torch_get(host, address, key="k"):
    """Returns a key's one-byte value, or None if the store closes the connection."""
    answer = call(host, address, VALIDATE + encode(GET, f"/{key}"), 9)
    return answer[8:].decode() if answer else None


def torch_set(host, address, key, value):
    """Returns whether the caller could read its one-byte value back."""
    request = VALIDATE + encode(SET, f"/{key}", value) + encode(GET, f"/{key}")
    return call(host, address, request, 9)[8:] == value.encode()


def page(host, address, path, *headers):
    """Sends an HTTP GET from `host`, and returns the whole response, with its status line."""
    request = "\r\n".join([f"GET {path} HTTP/1.0", *headers, "", ""])
    return call(host, address, request.encode(), 1 << 20).decode()


def http(url, authorization=None, context=None):
    """Sends an HTTP GET from this process, and returns the status and the body."""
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
    """Runs `muster env`, and returns the MASTER_ADDR:MASTER_PORT that it gives PyTorch."""
    variables = json.loads(host.run(host.muster, "env", "--json", *flags).out)["variables"]
    return f"{variables['MASTER_ADDR']}:{variables['MASTER_PORT']}"


def http_get(store, path):
    """Fetches `path` from the store with the tests' token, and returns the body."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = BEARER
    return opener.open(f"http://{store.address}{path}", timeout=TIMEOUT).read().decode()
