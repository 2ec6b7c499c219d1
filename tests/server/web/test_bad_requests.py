"""Malformed and slow HTTP requests do not disturb the store's other callers."""

import contextlib
import socket

from support.processes import (
    TIMEOUT,
    TOKEN,
)
from support.raw_requests import http_get


def test_bad_and_slow_http_costs_only_its_own_connection(store):
    with contextlib.ExitStack() as stack:

        def call(request):
            caller = stack.enter_context(
                socket.create_connection(("127.0.0.1", store.port), TIMEOUT)
            )
            caller.sendall(request)
            return caller

        for _ in range(50):
            call(b"GET /metrics HTTP/1.1\r\nHost: ")
        for request, status in [
            (b"GET\r\n\r\n", b"400"),
            (b"GET /../../etc/passwd HTTP/1.1\r\n\r\n", b"404"),
            (b"DELETE / HTTP/1.1\r\n\r\n", b"405"),
            (b"GET /page/data?job=%ff%0%&job HTTP/1.1\r\n\r\n", b"200"),
        ]:
            with_token = request.replace(b"\n", f"\nAuthorization: Bearer {TOKEN}\r\n".encode(), 1)
            assert call(with_token).recv(12) == b"HTTP/1.1 " + status
        assert http_get(store, "/healthz") == "ok\n"
