"""Uses CPython's extension modules, each of them a shared object, and checks what they answer.

Usage: tour.py CERTIFICATE_AND_KEY
"""

import bz2
import ctypes
import lzma
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable
from types import ModuleType


def say(module: ModuleType, text: str) -> None:
    assert module.__file__ and module.__file__.endswith(".so"), f"{module.__name__} is not a shared object"
    print(f"{os.path.basename(module.__file__)}: {text}")


def tls() -> None:
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(sys.argv[1])
    client = ssl.create_default_context(cafile=sys.argv[1])

    with socket.create_server(("127.0.0.1", 0)) as listener:

        def shout() -> None:
            with server.wrap_socket(listener.accept()[0], server_side=True) as connection:
                connection.sendall(connection.recv(100).upper())

        threading.Thread(target=shout).start()
        plain = socket.create_connection(listener.getsockname())
        with client.wrap_socket(plain, server_hostname="localhost") as connection:
            connection.sendall(b"hello")
            assert connection.recv(100) == b"HELLO"
            say(sys.modules["_ssl"], f"two threads talked over {connection.version()}, with {ssl.OPENSSL_VERSION}")


def database() -> None:
    with sqlite3.connect("visits.db") as visits:
        visits.execute("CREATE TABLE IF NOT EXISTS visit(time)")
        visits.execute("INSERT INTO visit VALUES (datetime())")
        (count,) = visits.execute("SELECT count(*) FROM visit").fetchone()
    say(sys.modules["_sqlite3"], f"this is visit {count} in a database on the encrypted volume")


def foreign_calls() -> None:
    libc = ctypes.CDLL(None)
    text = ctypes.create_string_buffer(100)
    libc.snprintf(text, len(text), b"%s %d %.2f", b"pi", 3, ctypes.c_double(3.14159))
    assert text.value == b"pi 3 3.14"
    assert ctypes.CDLL("libz.so.1").adler32(1, b"a", 1) == 0x620062
    say(sys.modules["_ctypes"], f"snprintf from the C library wrote {text.value.decode()!r}")


def compression() -> None:
    text = "".join(f"line {number}\n" for number in range(20_000)).encode()
    for module, extension in ((zlib, "zlib"), (bz2, "_bz2"), (lzma, "_lzma")):
        packed = module.compress(text)
        assert module.decompress(packed) == text
        say(sys.modules[extension], f"{len(text)} bytes became {len(packed)}, and came back")


def child() -> None:
    printed = subprocess.check_output([sys.executable, "-c", "import decimal; print(decimal.Decimal(2).sqrt())"])
    assert printed == b"1.414213562373095048801688724\n"
    say(sys.modules["_posixsubprocess"], f"another SIP says that the root of 2 is {printed.decode().strip()}")


STEPS: list[Callable[[], None]] = [tls, database, foreign_calls, compression, child]
for step in STEPS:
    step()
