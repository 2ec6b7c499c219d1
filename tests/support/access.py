"""Helpers for tests of tokens, and of whom a store admits."""

import grpc

from support.processes import MUSTER
from support.raw_requests import LONG_TIMEOUT_FLAG, page, torch_get, torch_set

OWNER_UID, OTHER_UID = 4001, 4002
# A caller that is not admitted must be refused each of these commands.
COMMANDS = [["get", "k"], ["set", "k", "x"], ["list"], ["reset", "--force"], ["status"], ["env"]]
GIVEN_TOKEN = "sesame-0123456789"


def holder_of(user, job):
    """Returns a host that has only the token for `job`."""
    return user.using(MUSTER_TOKEN=user.run(MUSTER, "token", "--job", job).out.strip())


def assert_shut_out(outsider, address, job, torch_addresses):
    """Asserts that the store refuses `outsider` over gRPC, HTTP and PyTorch's protocol."""
    for command in COMMANDS:
        words = [*command, LONG_TIMEOUT_FLAG, "--addr", address, "--job", job]
        assert "`muster token`" in outsider.run(outsider.muster, *words, code=6).err
    for path in ("/", "/page/data", "/metrics"):
        assert page(outsider, address, path).startswith("HTTP/1.1 401")
    assert job not in page(outsider, address, "/healthz")
    for each in (address, *torch_addresses):
        assert torch_get(outsider, each) is None
        assert not torch_set(outsider, each, "k", "x")


def token_of(host, *flags):
    return host.run(MUSTER, "token", *flags).out.strip()


def status_by_grpc(store, token=None, request=b""):
    """Calls Status with a generic gRPC client, and returns the reply's bytes."""
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return channel.unary_unary("/muster.v1.Store/Status")(request, metadata=metadata)
