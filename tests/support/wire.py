"""Encodes Protobuf by hand, for requests that muster's clients refuse to send."""

import grpc

from support.processes import BEARER, TIMEOUT


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """Encodes a number, or text, bytes or an encoded message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def open_channel(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(address, options)


def call(channel, method, request):
    """Makes a unary call with the tests' token, and returns the encoded Reply."""
    stub = channel.unary_unary(f"/muster.v1.Store/{method}")
    return stub(request, timeout=TIMEOUT, metadata=BEARER)
