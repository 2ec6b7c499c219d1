"""A minimal client of PyTorch's TCPStore protocol, for requests that PyTorch's own client cannot be
made to send."""

import socket
import struct

from support.processes import TIMEOUT

# A client's first message: the operation 0 and a magic number.
VALIDATE = b"\x00\xce\xf7\x85\x3c"
SET, COMPARE_SET, GET, ADD, CHECK, WAIT, COUNT, DELETE = range(1, 9)
APPEND, MULTI_GET, MULTI_SET, CANCEL, PING, PUSH, POP, QUEUE_LENGTH, LIST, BARRIER = range(9, 19)
# gloo publishes each rank's address under this prefix, followed by the rank.
GLOO_PREFIX = "/default_pg/0//cpu//0/"


def encode(op, *fields):
    """Numbers become 64-bit words; text and bytes get their length in front."""
    encoded = bytes([op])
    for field in fields:
        data = field.encode() if isinstance(field, str) else field
        number = data if isinstance(data, int) else len(data)
        encoded += struct.pack("<q", number) + (b"" if isinstance(data, int) else data)
    return encoded


def gloo_address(host, world_size):
    """Returns a value shaped like the address that a gloo rank on `host` publishes."""
    return encode(0, host, bytes(136))[1:] + bytes(8 * world_size)


class RawTorchClient:
    """One connection. `pid` is sent in each ping, where PyTorch sends its process id."""

    def __init__(self, port, pid=1, greeting=VALIDATE):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pid = pid
        self.socket.sendall(greeting)
        if greeting == VALIDATE:
            self.sync()

    def send(self, op, *fields):
        self.socket.sendall(encode(op, *fields))
        return self

    def read(self, count):
        data = b""
        while len(data) < count and (more := self.socket.recv(count - len(data))):
            data += more
        return data

    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def value(self):
        return self.read(self.number())

    def sync(self):
        """Returns once all that was sent has been handled, and asserts that it had no reply."""
        nonce = struct.pack("<I", self.pid)
        self.socket.sendall(bytes([PING]) + nonce)
        assert self.read(4) == nonce
        return self

    def is_closed(self):
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True
