"""A server that speaks AESM's protocol on a Unix socket, and is as strict about requests as it knows how to be."""

import socketserver
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

INIT_QUOTE_EX, GET_QUOTE_EX = 15, 17
PARAMETER_ERROR, KEY_NOT_INITIALIZED = 3, 42
INTEL_SIGNER = bytes.fromhex("8C4F5775D796503E96137F77C68A829A0056AC8DED70140B081B094490C57BFF")
KEY_ID = struct.pack("<HHH48sI16x64x16xI", 0, 0, 32, INTEL_SIGNER, 1, 2).ljust(256, b"\0")

# The fields of a protocol buffer, by number: integers and bytes.
Message = dict[int, Any]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encode(fields: Message) -> bytes:
    def field(number: int, value: int | bytes) -> bytes:
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields.items())


def decode(message: bytes) -> Message:
    stream, fields = iter(message), {}

    def number() -> int:
        byte = next(stream, 0)
        return byte if byte < 0x80 else byte & 0x7F | number() << 7

    while key := number():
        fields[key >> 3] = bytes(next(stream) for _ in range(number())) if key & 7 else number()
    return fields


class Handler(socketserver.StreamRequestHandler):
    server: "MockAesm"

    def handle(self) -> None:
        [length] = struct.unpack("<I", self.rfile.read(4))
        [(kind, request)] = decode(self.rfile.read(length)).items()
        response = encode({kind: encode(self.server.answer(kind, decode(request)))})
        self.wfile.write(self.server.garble(struct.pack("<I", len(response)) + response))


class MockAesm(socketserver.UnixStreamServer):
    """Tests replace `quote`, `error` or `garble` to make it misbehave."""

    def __init__(self, path: Path, quote: Callable[[bytes], bytes]) -> None:
        super().__init__(str(path), Handler)
        self.env = {"OCCLUM_AESM_SOCKET": str(path)}
        self.quote, self.error = quote, 0
        self.garble: Callable[[bytes], bytes] = lambda response: response
        self.has_key = False

    def answer(self, kind: int, request: Message) -> Message:
        if self.error:
            return {1: self.error}
        if kind == INIT_QUOTE_EX and request == {1: KEY_ID, 3: 1, 4: 32}:
            self.has_key = True
            return {1: 0, 2: b"T" * 48 + bytes(464), 3: 32, 4: bytes(32)}
        if kind == GET_QUOTE_EX and len(request[1]) == 432 and request[2] == KEY_ID:
            return (
                {1: 0, 2: self.quote(request[1]).ljust(request[4], b"\0")} if self.has_key else {1: KEY_NOT_INITIALIZED}
            )
        return {1: PARAMETER_ERROR}
